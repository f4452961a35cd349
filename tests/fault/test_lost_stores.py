"""A store that is damaged, emptied or deleted stops Rota. It never reads as an empty schedule."""

import shutil
import sqlite3
from contextlib import closing

import grpc
import pytest

from rota.host.services import EXIT_CONFIG_ERROR
from tests.support.unsupervised_services import UnsupervisedMachine, read_lines
from tests.support.waiting import wait_until

AGENT_COMMAND = "cat >/dev/null; echo woke >>wakes; echo Done."
RESTORE_HINT = "rota backup --restore"


def delete_store(path):
    for store_file in path.parent.glob(f"{path.name}*"):
        store_file.unlink()


def empty_store(path):
    path.write_bytes(b"")


def overwrite_store(path):
    path.write_bytes(b"not a database " * 1000)


def truncate_store(path):
    path.write_bytes(path.read_bytes()[:8192])


def zero_data_pages(path):
    content = path.read_bytes()
    path.write_bytes(content[:4096].ljust(len(content), b"\0"))


def corrupt_rows(path):
    table, column = {"sync": ("entries", "wire"), "runner": ("setups", "json")}[path.stem]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"UPDATE {table} SET {column} = substr({column}, 1, 40)")


def mark_long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def get_store_path(machine, service):
    return machine.home.get_state_directory(service) / f"{service}.db"


@pytest.fixture(scope="module")
def template_machine(tmp_path_factory):
    """A stopped machine with a one-off routine that has run, and a routine that has not."""
    with UnsupervisedMachine(tmp_path_factory.mktemp("template")) as machine:
        machine.add_session("garden", agent="command", agent_command=AGENT_COMMAND)
        machine.add_routine("garden", "water", "every 30d", prompt="Water.")
        machine.wait_for_runs(machine.add_routine("garden", "sow", "in 1s", prompt="Sow."))
    return machine


@pytest.fixture
def used_machine(template_machine, tmp_path):
    machine = UnsupervisedMachine(tmp_path)
    shutil.copytree(
        template_machine.home.root, machine.home.root, ignore=shutil.ignore_patterns("run")
    )
    machine.wake_log = template_machine.directory / "work" / "garden" / "wakes"
    machine.wake_log.write_text("")
    yield machine
    machine.stop()


@pytest.mark.parametrize("service", ["sync", "runner"])
@pytest.mark.parametrize(
    "damage",
    [
        delete_store,
        *map(
            mark_long, (empty_store, overwrite_store, truncate_store, zero_data_pages, corrupt_rows)
        ),
    ],
)
def test_service_refuses_to_start_on_damaged_store(used_machine, service, damage):
    path = get_store_path(used_machine, service)
    damage(path)
    damaged_content = path.read_bytes() if path.exists() else None
    assert used_machine.spawn_service(service).wait() == EXIT_CONFIG_ERROR
    assert RESTORE_HINT in used_machine.get_failure_reason()
    assert (path.read_bytes() if path.exists() else None) == damaged_content


@pytest.mark.parametrize(
    "damage", [delete_store, mark_long(empty_store), mark_long(overwrite_store)]
)
def test_sync_rejects_writes_after_store_loss(used_machine, damage):
    damage(get_store_path(used_machine.start(), "sync"))
    with pytest.raises(grpc.RpcError) as error_info:
        used_machine.add_routine("garden", "weed", prompt="Weed.")
    assert RESTORE_HINT in error_info.value.details()
    assert used_machine.wait_for_exit("sync") == EXIT_CONFIG_ERROR


@pytest.mark.parametrize(
    "damage", [delete_store, mark_long(empty_store), mark_long(overwrite_store)]
)
def test_runner_starts_no_wake_after_store_loss(used_machine, damage):
    damage(get_store_path(used_machine.start(), "runner"))
    used_machine.add_routine("garden", "weed", "every 1s", prompt="Weed.")
    [fault] = wait_until(lambda: used_machine.get_status().defects, "the runner to notice")
    assert "Nothing runs on this machine" in fault and RESTORE_HINT in fault
    assert (
        wait_until(used_machine.list_notices)[0].title
        == "Rota has stopped running routines on laptop"
    )
    assert not read_lines(used_machine.wake_log)


@pytest.mark.parametrize("service", ["runner", mark_long("sync")])
def test_up_refuses_home_without_service_directory(used_machine, service):
    used_machine.home.used_marker.touch()
    shutil.rmtree(used_machine.home.get_state_directory(service))
    assert RESTORE_HINT in used_machine.run_cli("up", status=1).stderr
    assert not used_machine.home.get_state_directory(service).exists()


@pytest.mark.long
@pytest.mark.parametrize("remove_directory", [False, True])
def test_continuing_without_ledger_repeats_no_run(new_machine, remove_directory):
    machine = new_machine().start()
    directory = machine.add_session("garden", agent="command", agent_command=AGENT_COMMAND)
    machine.wait_for_runs(machine.add_routine("garden", "sow", "in 1s", prompt="Sow."))
    machine.stop()
    if remove_directory:
        shutil.rmtree(machine.home.get_state_directory("runner"))
    else:
        delete_store(get_store_path(machine, "runner"))

    error_message = " ".join(machine.run_cli("up", status=1).stderr.split())
    machine.home.root.joinpath(
        error_message.rpartition("also delete ")[2].removesuffix(".")
    ).unlink()
    machine.start().add_session("garden", agent="command", agent_command=AGENT_COMMAND)
    machine.run_cli("session", "grant", "garden", "--new-calendar", "--from", "laptop/garden")
    assert [routine["title"] for routine in machine.run_json("list", "--all")] == ["sow"]
    machine.run_cli("tick")
    assert read_lines(directory / "wakes") == ["woke"]
