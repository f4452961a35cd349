"""Pauses, restores and health, through the real services."""

import time
from uuid import uuid4

import psutil
import pytest

from rota.v1.live_pb2 import StatusRequest
from rota.v1.owner_pb2 import GetHealthRequest, SetPolicyRequest
from rota.v1.schedule_pb2 import ApplyRequest, GetAgendaRequest, ListRoutinesRequest
from tests.support.machine import Machine
from tests.support.waiting import wait_until


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        machine.add_session("main")
        yield machine


def test_restarted_runner_skips_occurrences_within_session_pause(machine):

    routine_id = machine.add_routine("main", "tick", "every 1s", notify="Tick.", missed="all")
    machine.wait_for_runs(routine_id)
    runner = psutil.Process(machine.get_pids()["runner"])
    runner.suspend()
    time.sleep(1.1)
    machine.owner.SetPolicy(SetPolicyRequest(session="main", paused=True))
    paused_ms = time.time() * 1000
    time.sleep(2.1)
    resumed_ms = time.time() * 1000
    machine.owner.SetPolicy(SetPolicyRequest(session="main", paused=False))
    machine.kill_service("runner")
    wait_until(lambda: any(run.due_ms > resumed_ms + 1000 for run in machine.list_runs(routine_id)))
    runs = machine.list_runs(routine_id)
    paused_runs = [run for run in runs if paused_ms < run.due_ms < resumed_ms]
    assert {run.outcome for run in paused_runs} <= {"skipped"}
    [skipped_run] = [run for run in runs if run.outcome == "skipped"]
    assert skipped_run.count >= 2 and "session was paused" in skipped_run.reason
    assert any(run.outcome == "ok" and paused_ms - 1500 < run.due_ms < paused_ms for run in runs)


def test_versions_written_during_runner_downtime_get_outcomes(machine):
    def edit_routine(routine_id, **draft):
        change = {"routine": routine_id, "put": draft}
        machine.schedule.Apply(
            ApplyRequest(request_id=uuid4().hex, changes=[change], confirmed=True)
        )

    edited_id, rescheduled_id = (
        machine.add_routine("main", title, notify="Go.") for title in ("reworded", "moved")
    )
    wait_until(lambda: len(machine.owner.GetStatus(StatusRequest()).sessions[0].routines) == 2)
    # Without the supervisor, the killed runner is not restarted.
    supervisor = psutil.Process(machine.process.pid)
    supervisor.suspend()
    try:
        psutil.Process(machine.get_pids()["runner"]).kill()
        created_id = machine.add_routine("main", "created", "in 2s", notify="Go.")
        for routine_id in edited_id, rescheduled_id:
            edit_routine(routine_id, when="in 2s")
        time.sleep(3)
        for routine_id in edited_id, created_id:
            edit_routine(routine_id, notify="Go now.")
        edit_routine(rescheduled_id, when="2099-01-01 08:00")
    finally:
        supervisor.resume()
    for routine_id, expected in (edited_id, "ok"), (created_id, "ok"), (rescheduled_id, "skipped"):
        assert [run.outcome for run in machine.wait_for_runs(routine_id)] == [expected]


@pytest.mark.long
def test_restore_preserves_wake_cap_and_reports_skipped_runs(machine, tmp_path):
    machine.run_cli("session", "set", "main", "--max-wakes", "2")
    prompt_id = machine.add_routine("main", "look", "2099-01-01 08:00", prompt="Look.")
    backup = tmp_path / "backup.tar.gz"
    machine.run_cli("backup", str(backup))
    assert [machine.run_now(prompt_id).run.outcome for _ in range(2)] == ["ok", "ok"]
    machine.stop()
    machine.run_cli("backup", "--restore", str(backup), "--replace")
    machine.start()
    assert "cap of 2 wakes" in machine.run_now(prompt_id).run.reason

    titles = ["dentist", "parcel"]
    routine_ids = [machine.add_routine("main", title, "in 8s", notify="Go.") for title in titles]
    due_s = time.time() + 9
    machine.stop()
    backup.unlink()
    machine.run_cli("backup", str(backup))
    machine.run_cli("backup", "--restore", str(backup), "--replace")
    time.sleep(max(due_s - time.time(), 0))
    machine.start()
    for routine_id in routine_ids:
        assert [run.outcome for run in machine.wait_for_runs(routine_id)] == ["skipped"]
    [notice] = wait_until(
        lambda: [item for item in machine.list_notices() if "restore" in item.title]
    )
    assert all(title in notice.text for title in titles)
    assert [item["title"] for item in machine.run_json("list")] == ["look"]


def test_health_does_not_classify_check_error_as_quota(machine):
    check = "echo Disk quota exceeded >&2; exit 2"
    routine_id = machine.add_routine(
        "main", "disk", "2099-01-01 08:00", notify="Full.", checks=[check]
    )
    for _ in range(3):
        machine.run_now(routine_id)
    machine.run_cli("edit", "disk", "--when", "in 1s")

    def get_status():
        return machine.owner.GetStatus(StatusRequest()).sessions[0].routines[0]

    wait_until(lambda: "Disk quota exceeded" in get_status().waiting)
    [health] = machine.owner.GetHealth(GetHealthRequest()).routines
    assert health.state == "failing"


def test_agenda_omits_skipped_reminder_runs(machine):
    machine.run_cli("session", "pause", "main")
    routine_id = machine.add_routine("main", "call", "in 62s", notify="Call.", remind_min=[1])
    [reminder] = machine.wait_for_runs(routine_id)
    request = ListRoutinesRequest(session="main")
    wait_until(lambda: machine.schedule.ListRoutines(request).routines[0].HasField("last_run"))
    items = machine.schedule.GetAgenda(GetAgendaRequest(days=2)).items
    assert reminder.due_ms not in [item.start_ms for item in items]
