"""An incident's notice has a valid remediation, and is closed when the incident ends."""

import pytest

from rota.v1.bridge_pb2 import ReportRequest
from rota.v1.bridge_pb2_grpc import BridgeStub
from rota.v1.owner_pb2 import GetInboxRequest
from rota_runner.agents import create_agent
from rota_runner.execution.login_advice import build_login_advice
from tests.support.agent_sessions import list_notice_kinds
from tests.support.cage_workers import run_cage_worker
from tests.support.mock_anthropic import MockAnthropic, find_claude_program
from tests.support.waiting import wait_until

# Fails with the file `error` as its message, while that exists.
AGENT_SCRIPT = "if [ -e error ]; then cat error >&2; exit 1; fi; echo ok"


@pytest.mark.parametrize(
    ("error", "kind"),
    [("Not logged in", "login"), ("Usage limit reached", "quota"), ("Crashed", "failing")],
)
def test_notice_closes_when_incident_ends_and_reopens_on_recurrence(shared_machine, error, kind):
    machine = shared_machine
    error_file = machine.add_session(kind, agent="command", agent_command=AGENT_SCRIPT) / "error"
    routine = machine.add_routine(kind, "Scan", prompt="Go.")
    for _ in range(2):
        error_file.write_text(error)
        for _ in range(2):
            machine.run_now(routine, force=True)
        wait_until(lambda: list_notice_kinds(machine, kind).count(kind) == 1)
        error_file.unlink()
        assert machine.run_now(routine, force=True).run.outcome == "ok"
        wait_until(lambda: kind not in list_notice_kinds(machine, kind), timeout_s=10)
    history = machine.owner.GetInbox(GetInboxRequest(session=kind, all=True)).notices
    assert [notice.kind for notice in history].count(kind) == 2


def test_routine_recovery_keeps_notice_of_other_routine(shared_machine):
    machine = shared_machine
    directory = machine.add_session("two")
    first_routine, second_routine = (
        machine.add_routine("two", name, run=f"test -e {name}") for name in "ab"
    )
    for routine in first_routine, first_routine, second_routine, second_routine:
        machine.run_now(routine)
    (directory / "a").touch()
    machine.run_now(first_routine)
    wait_until(lambda: list_notice_kinds(machine, "two") == ["failing", "recovered"], timeout_s=10)
    assert [
        notice.routine for notice in machine.list_notices("two") if notice.kind == "failing"
    ] == [second_routine]


def test_bridge_notice_closes_when_incident_ends(shared_machine):
    stub = BridgeStub(shared_machine.get_channel(shared_machine.home.get_sync_socket("bridge")))
    for title, ended in ("Down", False), ("Up", True), ("Down again", False):
        stub.Report(ReportRequest(kind="broken", subject="feed", title=title, ended=ended))
    titles = {notice.title for notice in shared_machine.list_notices() if not notice.session}
    assert titles == {"Up", "Down again"}


def test_login_advice_for_worker_cage_refers_to_container(shared_machine, tmp_path):
    with MockAnthropic() as api:
        secrets = api.build_env(credential=None)
        script = tmp_path / "claude"
        script.write_text(f'#!/bin/sh\nHOME={tmp_path} exec {find_claude_program()} "$@"\n')
        script.chmod(0o755)
        shared_machine.add_session(
            "boxed", cage="worker", agent="claude", agent_command=str(script), secrets=secrets
        )
        with run_cage_worker(shared_machine, "boxed", tmp_path / "box"):
            run = shared_machine.run_now(
                shared_machine.add_routine("boxed", "Scan", prompt="Go.")
            ).run
    assert "claude auth login` in its container" in run.reason
    assert "rota session login" not in run.reason


def test_login_advice_under_compose_uses_docker_compose_exec(monkeypatch):
    monkeypatch.setenv("ROTA_COMPOSE", "1")
    advice = build_login_advice("main", "worker", create_agent("claude"))
    assert "`docker compose exec cage-main claude auth login`" in advice
