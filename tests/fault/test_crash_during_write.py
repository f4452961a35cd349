"""SIGKILL of each service at each step of a session's write, which the session then retries."""

import signal

import grpc
import pytest

from rota.v1.schedule_pb2 import ApplyRequest, ListRoutinesRequest, RoutineName
from tests.support.waiting import wait_until


def mark_long(*step):
    return pytest.param(*step, marks=pytest.mark.long)


# Service, crash point, and whether the write is stored by then.
CRASH_POINTS = [
    mark_long("toolgate", "before ScheduleProxy._call_and_release_lock", False),
    mark_long("toolgate", "before TokenBucket.consume", True),
    mark_long("sync", "before WriteCoordinator.apply", False),
    mark_long("sync", "before SyncStore.append_rows", False),
    mark_long("sync", "after _to_columns", False),
    mark_long("sync", "before CalendarLog.apply_entries", True),
    mark_long("sync", "before RunnerSubscription.handle_log_change", True),
    ("sync", "after WriteCoordinator.apply", True),
    mark_long("sync", "before RunnerSubscription._build_session_updates", True),
    mark_long("sync", "after _limit_notices", True),
    mark_long("runner", "before CalendarReconciler.apply_update", True),
    mark_long("runner", "after CalendarReconciler.apply_update", True),
    mark_long("runner", "before NoticeRouter.push_notice", True),
    mark_long("runner", "after NoticeRouter.push_notice", True),
    mark_long("runner", "before DeliveryWorker._send_all", True),
]


def list_titles(services, session):
    response = services.schedule.ListRoutines(ListRoutinesRequest(session=session, all=True))
    return [listing.standing.newest.routine.title for listing in response.routines]


def try_apply(services, session, request):
    try:
        return services.as_session(session).Apply(request)
    except grpc.RpcError as error:
        assert error.code() is grpc.StatusCode.UNAVAILABLE, error


@pytest.mark.parametrize(("service", "step", "is_stored"), CRASH_POINTS)
def test_write_is_atomic_and_retry_is_idempotent(
    services, recorder, session, service, step, is_stored
):
    services.add_session(session, agent="command", agent_command="echo Done.")
    expected_titles = [f"{session} sow", f"{session} water"]
    changes = [
        {"put": {"title": title, "when": "in 1h", "prompt": "Go."}} for title in expected_titles
    ]
    request = ApplyRequest(request_id=session, changes=changes)
    wait_until(lambda: not services.get_status().deliveries_pending, "earlier messages to be sent")

    services.set_crash_point(service, step)
    first_response = try_apply(services, session, request)
    assert services.wait_for_exit(service) == -signal.SIGKILL
    services.start()
    assert list_titles(services, session) == (expected_titles if is_stored else [])

    response = wait_until(
        lambda: try_apply(services, session, request), "the repeat to be answered"
    )
    assert first_response in (None, response)
    assert list_titles(services, session) == expected_titles
    history = services.schedule.GetHistory(RoutineName(session=session, routine=expected_titles[0]))
    assert [revision.version.id for revision in history.revisions] == [response.results[0].undo]
    assert [notice.kind for notice in services.list_notices(session)] == ["change"]
    assert services.run_now(expected_titles[0], session=session).run.outcome == "ok"

    wait_until(lambda: recorder.find_messages(expected_titles[1]), "the owner to be told")
    wait_until(lambda: not services.get_status().deliveries_pending, "every message to be sent")
    assert len(recorder.find_messages(expected_titles[1])) == 1


def test_acknowledged_writes_survive_crash_of_all_services(services, session):
    services.add_session(session)
    expected_titles = [f"routine {index}" for index in range(10)]
    for title in expected_titles:
        services.add_routine(session, title, prompt="Go.")
    services.stop(signal.SIGKILL)
    assert list_titles(services.start(), session) == expected_titles
