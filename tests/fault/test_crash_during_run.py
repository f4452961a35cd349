"""SIGKILL of each service at each step of a run: check, wake, result and notification."""

import signal

import pytest

from rota.v1.live_pb2 import TickRequest
from rota.v1.owner_pb2 import ExportLogRequest
from tests.support.programs import require_program
from tests.support.unsupervised_services import list_processes_in, read_lines
from tests.support.waiting import wait_until

AGENT_COMMAND = "cat >/dev/null; echo woke >>wakes; echo The beans are up."
# Leaves a child in its own process session. Both processes ignore SIGTERM.
HANGING_COMMAND = "trap '' TERM; (setsid sleep 600 &); echo began >>began; sleep 600"


def mark_long(*step):
    return pytest.param(*step, marks=pytest.mark.long)


# Service, crash point, expected outcome, expected wake count and expected reply count.
CRASH_POINTS = [
    mark_long("runner", "before RunLedger.claim", "ok", 1, 1),
    mark_long("runner", "after RunLedger.claim", "ok", 1, 1),
    mark_long("runner", "before RunExecutor._execute_in_span", "interrupted", 0, 0),
    mark_long("runner", "before build_check_output", "interrupted", 0, 0),
    mark_long("runner", "before TurnRunner.run_turn", "interrupted", 0, 0),
    mark_long("runner", "before CommandAgent.run_turn", "interrupted", 0, 0),
    mark_long("runner", "before classify_turn_result", "interrupted", 1, 0),
    mark_long("runner", "before RunRecorder.finish_run", "interrupted", 1, 0),
    ("runner", "after RunRecorder.finish_run", "interrupted", 1, 0),
    mark_long("runner", "before DeliveryWorker._send_all", "ok", 1, 1),
    # Delivery is at least once, since a target cannot be queried for a message.
    mark_long("runner", "before Outbox.mark_sent", "ok", 1, 2),
    mark_long("sync", "before RunnerService.Record", "ok", 1, 1),
    mark_long("sync", "after _to_columns", "ok", 1, 1),
    mark_long("sync", "after SyncStore.append_rows", "ok", 1, 1),
]


def drain_work(services):
    """Wait until every due run has finished, been published and been notified."""
    services.owner.RunTick(TickRequest())


def count_run_summaries(services, session):
    chunks = services.owner.ExportLog(ExportLogRequest(session=session))
    return sum(chunk.SerializeToString().count(b'"kind":"run"') for chunk in chunks)


@pytest.mark.parametrize(("service", "step", "outcome", "wake_count", "reply_count"), CRASH_POINTS)
def test_occurrence_has_one_outcome_and_at_most_one_wake(
    services, recorder, session, service, step, outcome, wake_count, reply_count
):
    directory = services.add_session(session, agent="command", agent_command=AGENT_COMMAND)
    drain_work(services)
    if service == "runner":
        services.set_crash_point(service, step)
    services.add_routine(session, "beans", "in 1s", prompt="Look.", checks=["echo up"])
    if service == "sync":
        services.set_crash_point(service, step)
    assert services.wait_for_exit(service) == -signal.SIGKILL

    services.start().wait_for_runs("beans", session=session)
    drain_work(services)
    assert [run.outcome for run in services.list_runs(session=session)] == [outcome]
    assert len(read_lines(directory / "wakes")) == wake_count
    assert len(recorder.find_messages(f"{session}: beans")) == reply_count
    assert count_run_summaries(services, session) == 1
    if outcome == "interrupted":
        assert [notice.title for notice in services.list_notices(session)] == [
            '"beans" was interrupted'
        ]
    assert not list_processes_in(directory)


@pytest.mark.parametrize(
    ("cage", "hanging_stage"),
    [
        ("none", "agent"),
        mark_long("bwrap", "agent"),
        mark_long("none", "check"),
        mark_long("bwrap", "command"),
    ],
)
def test_killed_runner_leaves_no_process_and_charges_full_limit(
    services, session, cage, hanging_stage
):
    if cage == "bwrap":
        require_program("bwrap")
    directory = services.add_session(
        session, cage=cage, agent="command", agent_command=HANGING_COMMAND
    )
    drafts = {
        "agent": {"prompt": "Look.", "max_cost_usd": 0.4},
        "check": {"prompt": "Look.", "checks": [HANGING_COMMAND]},
        "command": {"run": HANGING_COMMAND},
    }
    services.add_routine(session, "beans", "in 1s", **drafts[hanging_stage])
    wait_until(lambda: read_lines(directory / "began"), "the run to begin")
    assert list_processes_in(directory)

    services.processes["runner"].kill()
    services.wait_for_exit("runner")
    wait_until(
        lambda: not list_processes_in(directory), "its processes to end, with no runner to end them"
    )
    [run] = services.start().wait_for_runs("beans", session=session)
    assert run.outcome == "interrupted"
    assert run.cost_usd == (0.4 if hanging_stage == "agent" else 0)
    drain_work(services)
    assert read_lines(directory / "began") == ["began"]


@pytest.mark.long
@pytest.mark.parametrize("service", ["sync", "toolgate"])
def test_run_survives_crash_of_other_service(services, session, service):
    blocking_command = (
        "cat >/dev/null; echo woke >>wakes; until test -e go; do sleep 0.05; done; echo Done."
    )
    directory = services.add_session(session, agent="command", agent_command=blocking_command)
    services.add_routine(session, "beans", "in 1s", prompt="Look.")
    wait_until(lambda: read_lines(directory / "wakes"), "the wake")
    services.processes[service].kill()
    services.wait_for_exit(service)
    (directory / "go").touch()
    wait_until(lambda: not list_processes_in(directory), "the agent to end")

    [run] = services.start().wait_for_runs("beans", session=session)
    drain_work(services)
    assert (run.outcome, read_lines(directory / "wakes")) == ("ok", ["woke"])
    assert count_run_summaries(services, session) == 1
