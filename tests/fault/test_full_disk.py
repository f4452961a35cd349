"""ENOSPC on a real file system: a 32 MiB tmpfs mounted as the state directory."""

import asyncio
import errno
import os
import subprocess
from contextlib import closing

import grpc
import pytest

from rota.errors import StorageError
from rota.v1.schedule_pb2 import ListRoutinesRequest
from rota_runner.app.recovery import MIN_FREE_BYTES
from rota_runner.store.database import Database
from tests.support.unsupervised_services import UnsupervisedMachine, read_lines
from tests.support.waiting import wait_until

AGENT_COMMAND = 'cat >/dev/null; echo "$ROTA_DUE" >>wakes; echo Done.'


@pytest.fixture
def machine(tmp_path):
    machine = UnsupervisedMachine(tmp_path)
    machine.home.root.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m,mode=700", "tmpfs", machine.home.root]
    if (result := subprocess.run(mount, capture_output=True, text=True)).returncode:
        pytest.skip(f"A tmpfs cannot be mounted here: {result.stderr.strip()}")
    try:
        yield machine.start()
    finally:
        machine.stop()
        subprocess.run(["umount", "--lazy", machine.home.root], check=True)


def fill_disk(machine):
    filler_path = machine.home.root / "filler"
    with filler_path.open("ab", buffering=0) as file, pytest.raises(OSError) as error_info:
        while True:
            file.write(bytes(4096))
    assert error_info.value.errno == errno.ENOSPC
    return filler_path


def list_titles(machine):
    listings = machine.schedule.ListRoutines(ListRoutinesRequest()).routines
    return sorted(listing.standing.newest.routine.title for listing in listings)


def stop_runner_by_filling_disk(machine):
    caps = {"max_wakes": 1000, "max_cost_usd": 1000}
    directory = machine.add_session(
        "garden", agent="command", agent_command=AGENT_COMMAND, policy=caps
    )
    machine.wait_for_runs(machine.add_routine("garden", "water", "every 1s", prompt="Water."))
    filler_path = fill_disk(machine)
    [fault] = wait_until(lambda: machine.get_status().defects, "the runner to stop")
    assert "Nothing runs on this machine" in fault and "disk is full" in fault
    return directory / "wakes", filler_path


def test_full_disk_stops_writes_and_wakes_and_keeps_schedule(machine):
    wake_log, _ = stop_runner_by_filling_disk(machine)
    # Closing the runner's store freed some space.
    fill_disk(machine)
    earlier_wakes = read_lines(wake_log)
    with pytest.raises(grpc.RpcError) as error_info:
        machine.add_routine("garden", "weed", prompt="Weed. " * 5_000)
    assert "disk is full" in error_info.value.details()
    assert list_titles(machine) == ["water"]
    assert "disk is full" in " ".join(machine.run_cli("health", status=1).stdout.split())
    assert read_lines(wake_log) == earlier_wakes


@pytest.mark.long
@pytest.mark.parametrize("restarted", [False, True])
def test_work_resumes_after_space_is_freed_without_duplicate_runs(machine, restarted):
    wake_log, filler_path = stop_runner_by_filling_disk(machine)
    earlier_wakes = len(read_lines(wake_log))
    if restarted:
        machine.stop()
        fill_disk(machine)
        for service in "sync", "runner":
            machine.spawn_service(service)
            assert machine.wait_for_exit(service)
            assert "space" in machine.get_failure_reason()

    filler_path.unlink()
    machine.start()
    wait_until(lambda: len(read_lines(wake_log)) > earlier_wakes + 1, "wakes to resume")
    machine.add_routine("garden", "weed", prompt="Weed.")
    assert list_titles(machine) == ["water", "weed"]
    due_times = read_lines(wake_log)
    assert len(set(due_times)) == len(due_times)
    runs = machine.list_runs("water")
    assert sum(run.count for run in runs) == (runs[-1].due_ms - runs[0].due_ms) // 1000 + 1


@pytest.mark.long
def test_runner_does_not_restart_below_minimum_free_space(machine):
    _, filler_path = stop_runner_by_filling_disk(machine)
    machine.stop()
    fill_disk(machine)
    os.truncate(filler_path, filler_path.stat().st_size - 2 * 1024**2)

    async def probe_runner():
        with closing(Database(machine.home.get_state_directory("runner"), print)) as database:
            database.verify_writable(MIN_FREE_BYTES)

    with pytest.raises(StorageError, match="disk is full"):
        asyncio.run(probe_runner())
