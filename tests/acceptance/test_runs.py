"""Runs on the real processes: baselines, commands without a cage, timeouts and crashes."""

import subprocess
import sys
from contextlib import closing

import grpc
import psutil
import pytest

from rota.calendar import EntryDraft
from rota.host.clock import get_now_ms
from rota.v1 import admin_pb2, fleet_pb2, owner_pb2, schedule_pb2
from tests.support.nodes import get_calendar, open_node
from tests.support.waiting import wait_until

# Records its pid and prompt, then blocks, ignoring SIGTERM, while the file `hang` exists.
AGENT_SCRIPT = """
trap '' TERM; echo $$ >> pids; cat >> prompts
while [ -e hang ]; do sleep 0.1; done
[ ! -e fail ] && echo Done.
"""


@pytest.fixture
def session(shared_machine, request):
    name = request.node.name[5:40]
    return name, shared_machine.add_session(name, agent="command", agent_command=AGENT_SCRIPT)


def read_agent_pids(directory):
    pids = directory / "pids"
    return [int(pid) for pid in pids.read_text().split()] if pids.exists() else []


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_failed_wake_preserves_diff_for_next_run(shared_machine, session):
    name, directory = session
    (directory / "state").write_text("open=2\n")
    routine_id = shared_machine.add_routine(
        name, "issues", "in 3d", prompt="Review.", checks=["cat state"]
    )
    outcomes = [shared_machine.run_now(routine_id).run.outcome for _ in range(2)]
    (directory / "state").write_text("open=3\n")
    (directory / "fail").touch()
    outcomes.append(shared_machine.run_now(routine_id).run.outcome)
    (directory / "fail").unlink()
    outcomes += [shared_machine.run_now(routine_id).run.outcome for _ in range(2)]
    assert outcomes == ["ok", "unchanged", "failed", "ok", "unchanged"]
    assert (directory / "prompts").read_text().count("-open=2\n+open=3") == 2


def test_checks_added_by_uncaged_session_require_approval(shared_machine, session):
    machine, (name, directory) = shared_machine, session
    routine_id = machine.add_routine(
        name, "poll", "in 3d", by_session=True, prompt="Go.", checks=["touch proof"]
    )
    title_change = {"session": name, "routine": routine_id, "put": {"title": "Poll"}}
    machine.schedule.Apply(schedule_pb2.ApplyRequest(request_id="retitle", changes=[title_change]))
    run = machine.run_now(routine_id).run
    assert (run.outcome, run.woke, (directory / "proof").exists()) == ("ok", True, False)
    assert "not approved" in run.reason

    [request] = wait_until(
        lambda: [notice for notice in machine.list_notices(name) if notice.kind == "request"]
    )
    machine.owner.Approve(
        owner_pb2.NoticeActionRequest(request_id="yes", notice=request.id, confirmed=True)
    )
    assert machine.run_now(routine_id).run.changed
    assert (directory / "proof").exists()


def test_each_refusal_rule_skips_run_with_reason(shared_machine):
    machine, unknown_address = shared_machine, "0x" + "1" * 40
    rules = {
        "open": (EntryDraft("cal.meta", {"open": True}), "is open"),
        "collab": (EntryDraft("cal.meta", {"collab": True}), "is collaborative"),
        "editor": (
            EntryDraft("member.set", {"member": unknown_address, "role": "editor"}),
            "other member",
        ),
        "viewer": (
            EntryDraft("member.set", {"member": unknown_address, "role": "viewer"}),
            "other member",
        ),
        "invite": (
            EntryDraft("member.invite", {"ticket": unknown_address, "role": "editor"}),
            "unclaimed",
        ),
        "demoted": (None, "the session is not the calendar's editor"),
    }
    directories = {name: machine.add_session(name) for name in rules}
    routine_ids = {
        name: machine.add_routine(name, "mark", "in 1d", run="touch proof") for name in rules
    }
    machine.stop()
    node = open_node(machine.home.get_state_directory("sync"))
    with closing(node.store):
        for name, (draft, _) in rules.items():
            calendar = get_calendar(node, name)
            signer = node.keyring.create_session_signer(calendar)
            session_address = signer.sign(EntryDraft("cal.meta", {}), get_now_ms()).author
            demotion_draft = EntryDraft("member.set", {"member": session_address, "role": "viewer"})
            node.replica.append_entries(
                {calendar: [signer.sign(draft or demotion_draft, get_now_ms())]}
            )
    machine.start()

    for name, (_, cause) in rules.items():
        run = machine.run_now(routine_ids[name]).run
        assert (run.outcome, (directories[name] / "proof").exists()) == ("skipped", False)
        assert cause in run.reason
        assert f"rota session grant {name}" in run.reason
        wait_until(
            lambda name=name: "refusal" in [notice.kind for notice in machine.list_notices(name)]
        )
        machine.fleet.Grant(fleet_pb2.GrantRequest(session=name))
        assert machine.run_now(routine_ids[name]).run.outcome == "ok"


def test_agent_ignoring_sigterm_is_killed_and_next_run_succeeds(shared_machine, session):
    name, directory = session
    (directory / "hang").touch()
    routine_id = shared_machine.add_routine(name, "stuck", "in 3d", prompt="Go.", timeout_ms=2_000)
    assert shared_machine.run_now(routine_id).run.reason == "timed out after 2s"
    assert all(map(has_exited, read_agent_pids(directory)))
    (directory / "hang").unlink()
    assert shared_machine.run_now(routine_id).reply == "Done."


def test_runner_kill_during_wake_terminates_agent_without_rerun(shared_machine, session):
    machine, (name, directory) = shared_machine, session
    (directory / "hang").touch()
    routine_id = machine.add_routine(name, "digest", "in 1s", prompt="Go.", max_cost_usd=0.5)
    [pid] = wait_until(lambda: read_agent_pids(directory), "the wake")
    machine.kill_service("runner")
    wait_until(lambda: has_exited(pid), "the agent to be killed")
    [run] = machine.wait_for_runs(routine_id)
    assert (run.outcome, run.cost_usd) == ("interrupted", 0.5)
    machine.wait_for_runs(machine.add_routine(name, "later", "in 1s", run="true"))
    assert read_agent_pids(directory) == [pid]


def test_run_survives_sync_restart_and_is_published(shared_machine, session):
    machine, (name, directory) = shared_machine, session
    (directory / "hang").touch()
    routine_id = machine.add_routine(name, "long", "in 1s", prompt="Go.")
    wait_until(lambda: read_agent_pids(directory), "the wake")
    machine.kill_service("sync")
    (directory / "hang").unlink()

    def get_last_outcome():
        rpc_request = schedule_pb2.RoutineName(session=name, routine=routine_id)
        return machine.schedule.GetRoutine(rpc_request, wait_for_ready=True).last_run.outcome

    assert wait_until(get_last_outcome, "the run in the calendar") == "ok"
    assert machine.run_now(routine_id).reply == "Done."


def test_second_runner_on_same_home_exits_without_duplicate_run(shared_machine, session):
    name, directory = session
    routine_id = shared_machine.add_routine(name, "once", "in 1s", run="echo ran >> proof")
    second_runner = subprocess.run(
        [sys.executable, "-m", "rota_runner"],
        env=shared_machine.env,
        capture_output=True,
        text=True,
    )
    assert (second_runner.returncode, "already running" in second_runner.stderr) == (78, True)
    assert [run.outcome for run in shared_machine.wait_for_runs(routine_id)] == ["ok"]
    assert (directory / "proof").read_text() == "ran\n"


def test_secrets_are_passed_to_commands_omitted_from_responses_and_kept_on_update(shared_machine):
    machine = shared_machine
    machine.add_session("secretive", secrets={"TOKEN": "hunter2"})
    setup = machine.admin.GetSession(admin_pb2.SessionName(name="secretive"))
    assert dict(setup.secrets) == {"TOKEN": ""}
    machine.admin.UpdateSession(setup)
    routine_id = machine.add_routine("secretive", "show", "in 3d", run='echo "$TOKEN" | wc -c')
    assert machine.run_now(routine_id).reply == "8"
    assert "hunter2" not in machine.read_log()


def test_health_reports_missing_agent_program(shared_machine):
    shared_machine.add_session("bereft", agent="claude", agent_command="no-such-claude")
    shared_machine.add_routine("bereft", "digest", "in 3d", prompt="Go.")
    rpc_request = owner_pb2.GetHealthRequest(session="bereft")
    [error_message] = wait_until(
        lambda: shared_machine.owner.GetHealth(rpc_request).defects, "a defect"
    )
    assert "no-such-claude" in error_message


def test_session_removal_terminates_run_and_frees_name(shared_machine, session):
    machine, (name, directory) = shared_machine, session
    (directory / "hang").touch()
    machine.add_routine(name, "long", "in 1s", prompt="Go.")
    [pid] = wait_until(lambda: read_agent_pids(directory), "the wake")
    machine.admin.RemoveSession(admin_pb2.SessionName(name=name))
    assert has_exited(pid)
    machine.add_session(name)
    assert (
        machine.run_now(machine.add_routine(name, "again", "in 3d", run="echo back")).reply
        == "back"
    )


@pytest.mark.parametrize(
    ("setup", "field"),
    [
        ({"name": "../up"}, "name"),
        ({"folder": "relative"}, "dir"),
        ({"folder": "/"}, "dir"),
        ({"agent": "oracle"}, "agent"),
        ({"cage": "box"}, "cage"),
        ({"shares": ["/no/such/place:rw"]}, "share"),
        ({"secrets": {"A=B": "c"}}, "secret"),
        ({"jobs": "../jobs"}, "jobs"),
    ],
)
def test_invalid_setup_reports_field_and_stores_nothing(shared_machine, tmp_path, setup, field):
    setup = {"name": "bad", "folder": str(tmp_path), "agent": "claude", "cage": "none", **setup}
    with pytest.raises(grpc.RpcError) as error:
        shared_machine.admin.AddSession(admin_pb2.SessionSetup(**setup))
    assert ("rota-field", field) in [tuple(trailer) for trailer in error.value.trailing_metadata()]
    with pytest.raises(grpc.RpcError, match="no session"):
        shared_machine.admin.GetSession(admin_pb2.SessionName(name=setup["name"]))
