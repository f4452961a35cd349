"""Backups and join tokens are never written where a session, another user or git can read them."""

import stat
import subprocess

import pytest

from tests.support.machine import ROTA

COMMANDS = [["backup", "-"], ["machine", "add", "crib"], ["session", "link", "shop"]]


@pytest.fixture(scope="module")
def machine(shared_machine):
    share = shared_machine.directory / "share"
    share.mkdir()
    directory = shared_machine.add_session("shop", shares=[f"{share}:rw"])
    shared_machine.add_session("other")
    (directory / "nested").mkdir()
    (shared_machine.directory / "symlink").symlink_to(directory)
    return shared_machine


def run_redirected(machine, arguments, path):
    path.touch()
    path.chmod(0o644)
    with path.open("wb") as file:
        return subprocess.run(
            [ROTA, *arguments], stdout=file, stderr=subprocess.PIPE, text=True, env=machine.env
        )


@pytest.mark.parametrize("directory", ["work/shop", "work/shop/nested", "share", "symlink"])
def test_backup_in_session_directory_is_rejected(machine, directory):
    result = machine.run_cli("backup", "b.tar.gz", cwd=machine.directory / directory, status=1)
    assert "the session shop can read" in result.stderr
    assert not list((machine.directory / directory).glob("*b.tar.gz*"))


@pytest.mark.parametrize("arguments", COMMANDS, ids=" ".join)
def test_redirect_into_session_directory_is_rejected(machine, arguments):
    path = machine.directory / "work/shop/output"
    result = run_redirected(machine, arguments, path)
    assert (result.returncode, path.read_bytes()) == (1, b"")
    assert "the session shop can read" in result.stderr


@pytest.mark.parametrize("arguments", COMMANDS, ids=" ".join)
def test_redirected_secret_is_private_and_ignored_by_git(machine, arguments, tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    (tmp_path / "sub dir").mkdir()
    path = tmp_path / "sub dir" / "token [1]"
    result = run_redirected(machine, arguments, path)
    assert result.returncode == 0, result.stderr
    assert path.stat().st_size and stat.S_IMODE(path.stat().st_mode) == 0o600
    (tmp_path / "other").touch()
    assert subprocess.check_output(["git", "status", "--short"], cwd=tmp_path) == b"?? other\n"


@pytest.mark.parametrize("is_redirected", [False, True])
def test_session_directory_containing_backup_is_rejected(machine, tmp_path, is_redirected):
    path = tmp_path / "nested" / "b.tar.gz"
    path.parent.mkdir()
    if is_redirected:
        assert run_redirected(machine, ["backup", "-"], path).returncode == 0
    else:
        machine.run_cli("backup", path)
    for option in "--dir", "--share":
        result = machine.run_cli("session", "set", "other", option, tmp_path, status=None)
        assert result.returncode and f"contains the backup {path}" in result.stderr
    path.unlink()
    machine.run_cli("session", "set", "other", "--share", tmp_path)
