"""Backup of a running machine, restore, and rejection of invalid archives."""

import gzip
import io
import json
import os
import sqlite3
import stat
import tarfile
import threading
from contextlib import closing

import pytest

from rota.backup import archive_format
from rota.backup.create import write_backup
from rota.backup.restore import restore_backup
from rota.errors import BadInputError, RefusedError, StorageError
from rota.host.paths import Home, ensure_private_directory
from rota.host.sqlite import open_database
from tests.support.ports import find_free_address
from tests.support.waiting import wait_until

MANIFEST = json.dumps({"format": 1, "made_ms": 0, "rota": "0"}).encode()
# Files that the services recreate, and that backups exclude.
TRANSIENT_SUFFIXES = ("lock", "-wal", "-shm", ".used", ".had-sync", ".had-runner")


def read_state_files(home):
    return {
        str(path.relative_to(home.root)): path.read_bytes()
        for path in home.root.rglob("*")
        if path.is_file() and not path.name.endswith(TRANSIENT_SUFFIXES)
    }


def test_backup_of_running_machine_restores_without_repeating_runs(new_machine, tmp_path):
    original_machine = new_machine(up=["--console", find_free_address()]).start()
    directory = original_machine.add_session("work", secrets={"TOKEN": "sesame"})
    (ensure_private_directory(original_machine.home.get_session_home("work")) / "login").write_text(
        "agent's login"
    )
    feed_url = original_machine.run_json("feed", "enable", "--listen", find_free_address())["url"]
    routine_id = original_machine.add_routine(
        "work", "Beat", "every 1s", run='echo "$ROTA_DUE $TOKEN" >> beats', missed="all"
    )
    first_run = original_machine.wait_for_runs(routine_id)[0]

    backup_path = tmp_path / "saved.tar.gz"
    assert original_machine.run_json("backup", backup_path)["homes"] == ["work"]
    assert stat.S_IMODE(backup_path.stat().st_mode) == 0o600
    with tarfile.open(backup_path) as archive:
        assert set(archive.getnames()) == {
            archive_format.MANIFEST_NAME,
            *read_state_files(original_machine.home),
        }
    assert (
        "exists, and was not overwritten"
        in original_machine.run_cli("backup", backup_path, status=1).stderr
    )
    assert (
        "Stop it"
        in original_machine.run_cli(
            "backup", "--restore", backup_path, "--replace", status=1
        ).stderr
    )
    original_machine.wait_for_runs(routine_id, len(original_machine.list_runs(routine_id)) + 2)
    original_machine.stop()
    assert (
        "--replace" in original_machine.run_cli("backup", "--restore", backup_path, status=1).stderr
    )

    restored_machine = new_machine("another")
    restored_machine.run_cli("backup", "--restore", backup_path)
    assert (restored_machine.home.get_state_directory("runner") / "restored").exists()
    assert {
        stat.S_IMODE(path.stat().st_mode) & 0o77 for path in restored_machine.home.root.rglob("*")
    } == {0}
    line_count = len((directory / "beats").read_text().splitlines())
    restored_machine.start()
    wait_until(
        lambda: len((directory / "beats").read_text().splitlines()) > line_count + 1, "new runs"
    )

    assert restored_machine.get_session("work").full_name == "laptop/work"
    assert first_run in restored_machine.list_runs(routine_id)
    assert restored_machine.run_json("feed", "enable")["url"] != feed_url
    assert (restored_machine.home.get_session_home("work") / "login").read_text() == "agent's login"
    lines = (directory / "beats").read_text().splitlines()
    assert len(set(lines)) == len(lines)
    assert all(line.endswith(" sesame") for line in lines)


def test_backup_command_reports_error_causes(new_machine, tmp_path):
    machine = new_machine()
    assert "nothing to back up" in machine.run_cli("backup", status=1).stderr
    assert "No such file" in machine.run_cli("backup", "--restore", "absent", status=1).stderr
    machine.run_cli("backup", "a", "--restore", "b", status=2)

    (
        ensure_private_directory(machine.home.get_state_directory("sync")) / "identity.json"
    ).write_text("{}")
    assert machine.run_cli("backup").stdout.startswith(f"{machine.home.root}/backups/rota-")

    (machine.home.get_state_directory("sync") / "sync.db").write_text("not a database" * 100)
    assert "No backup was made" in machine.run_cli("backup", tmp_path / "b", status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["laptop"]


def test_services_do_not_start_after_interrupted_restore(new_machine):
    machine = new_machine()
    (
        ensure_private_directory(machine.home.get_state_directory("sync")) / "restore-unfinished"
    ).touch()
    assert "A restore was interrupted" in machine.run_cli("up", status=1).stderr
    assert not (machine.home.get_state_directory("sync") / "identity.json").exists()


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "old")
    (ensure_private_directory(home.get_state_directory("sync")) / "identity.json").write_text(
        "keys"
    )
    return home


@pytest.fixture
def empty_home(tmp_path):
    return Home(tmp_path / "new")


def create_backup(home, *, include_homes=True):
    result = write_backup(home, output := io.BytesIO(), include_homes=include_homes, now_ms=0)
    return output.getvalue(), result


def restore_from_bytes(home, content, *, include_homes=True, replace=False):
    return restore_backup(home, io.BytesIO(content), include_homes=include_homes, replace=replace)


def test_store_snapshot_is_consistent_during_writes(home, empty_home):
    path, stop_event = home.get_state_directory("sync") / "sync.db", threading.Event()
    schema = ["CREATE TABLE pairs (n INTEGER, padding BLOB)"]
    open_database(path, schema).close()

    def run_write_loop():
        with closing(open_database(path, schema)) as database:
            while not stop_event.wait(0.001):
                database.execute("INSERT INTO pairs VALUES (1, zeroblob(5000)), (-1, NULL)")

    (writer := threading.Thread(target=run_write_loop)).start()
    try:
        wait_until(lambda: path.stat().st_size > 100_000, "some writes")
        restore_from_bytes(empty_home, create_backup(home)[0])
    finally:
        stop_event.set()
        writer.join()
    with closing(sqlite3.connect(empty_home.get_state_directory("sync") / "sync.db")) as copy:
        assert copy.execute("SELECT count(*) > 0, sum(n) FROM pairs").fetchone() == (1, 0)


def test_replace_preserves_old_state_and_backups_exclude_it(home):
    content, _ = create_backup(home)
    (home.get_state_directory("sync") / "identity.json").write_text("other keys")
    (home.get_state_directory("sync") / "sync.db-wal").write_text(
        "would be played into the restored store"
    )

    (replaced_directory,) = restore_from_bytes(home, content, replace=True).replaced_directories
    assert (home.get_state_directory("sync") / "identity.json").read_text() == "keys"
    assert sorted(os.listdir(replaced_directory)) == ["identity.json", "sync.db-wal"]  # noqa: PTH208
    assert create_backup(home)[1].file_count == 1


def test_home_backup_does_not_follow_symlinks_or_exceed_quota(home, empty_home, tmp_path):
    cage_home = ensure_private_directory(home.get_session_home("work"))
    (ensure_private_directory(tmp_path / "owner") / "diary").write_text("the owner's secret")
    (cage_home / "directory").symlink_to(tmp_path / "owner")
    (cage_home / "file").symlink_to(tmp_path / "owner" / "diary")
    os.mkfifo(cage_home / "pipe")
    with (cage_home / "huge").open("w") as oversized_file:
        oversized_file.truncate(archive_format.MAX_HOME_BYTES + 1)
    ensure_private_directory(cage_home.joinpath(*"d" * archive_format.MAX_HOME_DEPTH))
    (ensure_private_directory(cage_home / ".cache") / "junk").touch()
    non_utf8_name = os.fsdecode(b"bin/\xff\n tool")
    ensure_private_directory(cage_home / "bin")
    (cage_home / non_utf8_name).touch(mode=0o4755)

    content, result = create_backup(home)
    assert b"the owner's secret" not in gzip.decompress(content)
    assert sorted(path[:14] for path in result.omitted_paths) == [
        "homes/work/d/d",
        "homes/work/hug",
    ]
    restore_from_bytes(empty_home, content)
    copy = empty_home.get_session_home("work")
    assert sorted(path.name for path in copy.iterdir()) == ["bin", "d", "directory", "file"]
    assert (copy / "directory").readlink() == tmp_path / "owner"
    assert stat.S_IMODE((copy / non_utf8_name).stat().st_mode) == 0o700


def test_homes_can_be_excluded_from_backup_or_restore(home, empty_home):
    (ensure_private_directory(home.get_session_home("work")) / "login").touch()
    assert create_backup(home, include_homes=False)[1].file_count == 1
    restore_from_bytes(empty_home, create_backup(home)[0], include_homes=False)
    assert not empty_home.get_session_home("work").exists()


def build_archive(*entries, manifest=MANIFEST, include_identity=True):
    output = io.BytesIO()
    leading_entries = [(archive_format.MANIFEST_NAME, manifest)] + [
        ("sync/identity.json", b"keys")
    ] * include_identity
    with tarfile.open(fileobj=output, mode="w:gz") as archive:
        for name, content, *entry_type in [*leading_entries, *entries]:
            entry = tarfile.TarInfo(name)
            if entry_type:
                entry.type, entry.linkname = entry_type[0], content
                archive.addfile(entry)
            else:
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return output.getvalue()


INVALID_BACKUPS = {
    "path traversal": lambda _: build_archive(("homes/work/../../../outside/x", b"")),
    "absolute path": lambda outside_directory: build_archive((f"{outside_directory}/x", b"")),
    "unknown directory": lambda _: build_archive(("run/up/x.json", b"")),
    "lock file": lambda _: build_archive(("sync/lock", b"")),
    "symlinked store": lambda outside_directory: build_archive(
        ("sync/sync.db", outside_directory, tarfile.SYMTYPE)
    ),
    "symlinked home": lambda outside_directory: build_archive(
        ("homes/work", outside_directory, tarfile.SYMTYPE)
    ),
    "file under symlink": lambda outside_directory: build_archive(
        ("homes/work/a", outside_directory, tarfile.SYMTYPE), ("homes/work/a/x", b"")
    ),
    "file over symlink": lambda outside_directory: build_archive(
        ("homes/work/a", f"{outside_directory}/x", tarfile.SYMTYPE), ("homes/work/a", b"")
    ),
    "hard link": lambda _: build_archive(("homes/work/a", "sync/identity.json", tarfile.LNKTYPE)),
    "fifo": lambda _: build_archive(("homes/work/a", "", tarfile.FIFOTYPE)),
    "invalid session name": lambda _: build_archive(("homes/-x/a", b"")),
    "duplicate entry": lambda _: build_archive(("sync/identity.json", b"")),
    "no identity": lambda _: build_archive(include_identity=False),
    "invalid manifest": lambda _: build_archive(manifest=b"[]"),
    "truncated": lambda _: build_archive()[:-4],
    "wrong checksum": lambda _: (content := build_archive())[:-8] + b"\0\0\0\0" + content[-4:],
    "plain text": lambda _: b"hello",
    "empty file": lambda _: b"",
}


@pytest.mark.parametrize("case", INVALID_BACKUPS)
def test_invalid_backup_changes_nothing(home, tmp_path, case):
    outside_directory = ensure_private_directory(tmp_path / "outside")
    (home.get_state_directory("sync") / "identity.json").write_text("present keys")
    with pytest.raises(BadInputError, match="not a complete Rota backup"):
        restore_from_bytes(home, INVALID_BACKUPS[case](str(outside_directory)), replace=True)
    assert read_state_files(home) == {"sync/identity.json": b"present keys"}
    assert not list(outside_directory.iterdir())


def test_newer_backup_format_requires_upgrade(empty_home):
    with pytest.raises(RefusedError, match="Upgrade Rota"):
        restore_from_bytes(empty_home, build_archive(manifest=b'{"format": 2}'))


def test_backup_rejects_empty_store_file(home):
    (home.get_state_directory("sync") / "sync.db").touch()
    with pytest.raises(StorageError, match="damaged"):
        create_backup(home)
