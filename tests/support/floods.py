"""Floods a session's socket, calendar and check output concurrently."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc

from rota.v1.schedule_pb2 import ApplyRequest, ListRoutinesRequest, ListRunsRequest
from tests.support.waiting import wait_until


@contextmanager
def run_flood(machine, session):
    """Flood `session` until exit. Yields a list with one item for each completed call."""
    for index in range(4):
        machine.add_routine(
            session, f"yes {index}", "every 1s", run="true", checks=["yes | head -c 9M"]
        )
    stub, numbers = machine.as_session(session), itertools.count()

    def add_reminders():
        drafts = (
            {"title": f"{next(numbers)}", "when": "in 2s", "notify": "Hi."} for _ in range(20)
        )
        stub.Apply(ApplyRequest(changes=[{"put": draft} for draft in drafts]))

    with _repeat_calls(
        add_reminders,
        lambda: stub.ListRuns(ListRunsRequest(limit=10**6)),
        *[lambda: stub.ListRoutines(ListRoutinesRequest(all=True))] * 8,
    ) as completed_calls:
        wait_until(lambda: len(machine.list_runs(session=session)) > 300, "the flood to run")
        yield completed_calls


@contextmanager
def _repeat_calls(*calls):
    """Repeat each of `calls` in its own thread until exit, ignoring gRPC errors."""
    stop_event, completed_calls = threading.Event(), []

    def repeat_call(call):
        while not stop_event.is_set():
            with suppress(grpc.RpcError):
                completed_calls.append(bool(call()))

    with ThreadPoolExecutor(len(calls)) as executor:
        futures = [executor.submit(repeat_call, call) for call in calls]
        try:
            yield completed_calls
        finally:
            stop_event.set()
    for future in futures:
        future.result()
