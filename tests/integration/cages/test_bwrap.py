"""Mounts, environment and isolation of the bwrap cage."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import rota
from rota.errors import BadInputError
from rota.host.process import trees
from rota_runner.cages import (
    SharedPath,
    SpawnError,
    build_shell_argv,
    bwrap,
    probe_cage,
    validate_mount_path,
)
from tests.support.cages import create_test_cage
from tests.support.programs import require_program


async def capture_output(cage, script):
    completed = await cage.run(build_shell_argv(script), timeout_s=60)
    assert completed.exit_code == 0, completed.stderr
    return completed.stdout.decode().strip()


async def is_successful(cage, script):
    return (await cage.run(build_shell_argv(script), timeout_s=60)).exit_code == 0


def write_file(path, text="", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


async def test_only_working_directory_and_home_persist_writes(tmp_path):
    cage = create_test_cage(tmp_path, "bwrap")
    await capture_output(cage, "echo a > file; echo b > ~/file; echo c > /tmp/scratch")
    assert (
        await capture_output(cage, "cat file ~/file; ls /tmp/scratch 2>&1 >/dev/null | wc -l")
        == "a\nb\n1"
    )
    assert (cage.spec.home / "file").read_text() == "b\n"
    for directory in "/usr", "/etc", "/run/rota/socket", sys.prefix, Path(rota.__file__).parent:
        assert await is_successful(cage, f"test -d {directory} && ! test -w {directory}")


async def test_cage_drops_capabilities_and_isolates_pids(tmp_path):
    cage = create_test_cage(tmp_path, "bwrap")
    assert (
        await capture_output(cage, "grep CapEff /proc/self/status") == "CapEff:\t0000000000000000"
    )
    assert await capture_output(cage, "cd /proc; echo [0-9]*") == "1 2"


async def test_late_pipe_close_does_not_trigger_process_scan(tmp_path, monkeypatch):
    scan_calls = []
    monkeypatch.setattr(
        trees, "terminate_trees", lambda *arguments, **_: scan_calls.append(arguments)
    )
    process = await create_test_cage(tmp_path, "bwrap").spawn(build_shell_argv("cat"))
    (wrapper,) = (child for child in psutil.Process().children() if child.name() == "bwrap")
    # Holds the pipe open after bwrap exits, as the sandbox's pid 1 does under load.
    with Path(f"/proc/{wrapper.pid}/fd/1").open("wb"):
        completed = await process.communicate(timeout_s=60, stdin=b"all of it")
    assert (completed.stdout, completed.exit_code, completed.timed_out, scan_calls) == (
        b"all of it",
        0,
        False,
        [],
    )


async def test_environment_is_filtered_and_argv_omits_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("OWNERS_TOKEN", "owners-own")
    cage = create_test_cage(tmp_path, "bwrap", secrets={"GH_TOKEN": "for-the-session"})
    stdout = await capture_output(cage, "env; cat /proc/1/environ || true")
    assert "GH_TOKEN=[redacted GH_TOKEN]" in stdout
    assert "owners-own" not in stdout
    async with await cage.spawn(build_shell_argv("echo up; cat")) as process:
        await process.stdout.read()
        argvs = str([child.cmdline() for child in psutil.Process().children(recursive=True)])
    assert "--cap-drop" in argvs
    assert "for-the-session" not in argvs + repr(cage.spec)


async def test_system_files_are_readable_except_private_files(tmp_path):
    cage = create_test_cage(tmp_path, "bwrap")
    assert await is_successful(cage, "getent hosts localhost && id -un && echo | awk 1")
    for name in "/etc/resolv.conf", "/etc/ssl/certs/ca-certificates.crt":
        assert await is_successful(cage, f"test -e {name}") == Path(name).exists()
    assert not await is_successful(cage, "grep -q . /etc/shadow")


async def test_shares_are_read_only_by_default(tmp_path):
    read_only_directory, writable_directory = (
        write_file(tmp_path / "notes/a", "text").parent,
        write_file(tmp_path / "out/b").parent,
    )
    nested_directory = write_file(tmp_path / "work/locked/c").parent
    write_file(tmp_path / "unshared/d")
    shares = (
        SharedPath(read_only_directory),
        SharedPath(writable_directory, writable=True),
        SharedPath(nested_directory),
    )
    cage = create_test_cage(tmp_path, "bwrap", shares=shares)
    assert (
        await capture_output(
            cage, f"cp {read_only_directory}/a {writable_directory}/a; ls {tmp_path}"
        )
        == "notes\nout\nwork"
    )
    assert (writable_directory / "a").read_text() == "text"
    assert not await is_successful(
        cage, f"touch {read_only_directory}/new || touch {nested_directory}/new"
    )


async def test_state_under_mounted_directory_is_hidden(tmp_path):
    write_file(tmp_path / "pyvenv.cfg")
    agent = write_file(tmp_path / "bin/agent", "#!/bin/sh\n", 0o755)
    write_file(tmp_path / "state/sync/key", "the key")
    cage = create_test_cage(tmp_path, "bwrap", programs=(str(agent),))
    assert await capture_output(cage, f"ls {tmp_path}/bin; ls -A {tmp_path}/state") == "agent"


async def test_program_is_mounted_with_symlinks_package_and_interpreter(tmp_path, monkeypatch):
    write_file(
        tmp_path / "nvm/bin/fakenode", '#!/bin/sh\ncat "$(dirname "$(realpath "$1")")/data"', 0o755
    )
    package = tmp_path / "npm/lib/node_modules/agent"
    write_file(package / "cli.js", "#!/usr/bin/env fakenode\n", 0o755)
    write_file(package / "data", "packaged")
    write_file(tmp_path / "npm/bin/neighbour")
    (tmp_path / "npm/bin/agent").symlink_to("../lib/node_modules/agent/cli.js")
    monkeypatch.setenv("PATH", f"{tmp_path}/npm/bin:{tmp_path}/nvm/bin:{os.environ['PATH']}")
    cage = create_test_cage(tmp_path, "bwrap", programs=("agent",))
    assert await capture_output(cage, f"ls {tmp_path}/npm/bin; agent") == "agent\npackaged"


async def test_gh_outside_system_path_is_mounted(tmp_path, monkeypatch):
    write_file(tmp_path / "local/bin/gh", "#!/bin/sh\necho mine\n", 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/local/bin:{os.environ['PATH']}")
    monkeypatch.setattr(bwrap, "SYSTEM_PATH", ())
    assert await capture_output(create_test_cage(tmp_path, "bwrap"), "gh") == "mine"


async def test_program_in_working_directory_cannot_mount_other_files(tmp_path):
    private_file = write_file(tmp_path / "diary", "private")
    write_file(tmp_path / "work/script", f"#!{private_file}\n", 0o755)
    (tmp_path / "work/link").symlink_to(private_file)
    programs = str(tmp_path / "work/link"), str(tmp_path / "work/script")
    assert not await is_successful(
        create_test_cage(tmp_path, "bwrap", programs=programs), f"cat {private_file}"
    )


async def test_share_replaced_by_symlink_is_rejected(tmp_path):
    share = write_file(tmp_path / "shared/file")
    cage = create_test_cage(tmp_path, "bwrap", shares=(SharedPath(share),))
    await capture_output(cage, "true")
    share.unlink()
    share.symlink_to(write_file(tmp_path / "diary"))
    with pytest.raises(SpawnError, match="has become a symbolic link"):
        await cage.spawn(["true"])


@pytest.mark.parametrize(
    ("path", "expected_text"),
    [
        (".", "contains"),
        ("state", "contains"),
        ("state/sync", "is inside"),
        ("link", "is inside"),
        ("absent", "does not exist"),
        ("/proc", "whole machine"),
    ],
)
def test_directory_overlapping_state_is_rejected(tmp_path, path, expected_text):
    (tmp_path / "link").symlink_to(write_file(tmp_path / "state/sync/key").parent)
    with pytest.raises(BadInputError, match=expected_text) as error:
        validate_mount_path(tmp_path / path, [tmp_path / "state"], field="dir")
    assert error.value.field == "dir"


def test_interactive_command_has_same_isolation(tmp_path):
    write_file(tmp_path / "unshared")
    exec_spec = create_test_cage(tmp_path, "bwrap").build_exec_spec(
        build_shell_argv(f"ls {tmp_path}; echo $HOME")
    )
    stdout = subprocess.check_output(
        exec_spec.argv, env=exec_spec.env, cwd=exec_spec.cwd, text=True
    )
    assert stdout == "work\n/run/rota/home\n"


async def test_probe_succeeds_or_reports_remediation(tmp_path, monkeypatch):
    require_program("bwrap")
    await probe_cage("bwrap")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SpawnError, match="apt install bubblewrap"):
        await probe_cage("bwrap")
    with pytest.raises(BadInputError, match="bwrap, worker, none"):
        await probe_cage("docker")
    write_file(
        tmp_path / "bwrap", "#!/bin/sh\necho 'uid map: Permission denied' >&2; exit 1", 0o755
    )
    with pytest.raises(SpawnError, match="uid map: Permission denied"):
        await probe_cage("bwrap")
    assert "apparmor_parser" in bwrap.format_probe_error("denied", apparmor=True)
    assert "--cage worker" in bwrap.format_missing_bwrap_error("darwin")
