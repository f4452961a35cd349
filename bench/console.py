"""Latency of the console's pages, with 50 sessions and 1,000 routines.

Each time is of a whole HTTP request, including sync's work. A page is requested once, and again
after each of several edits, so that no measurement is of a cached page.
"""

import statistics
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import partial

from bench import inputs
from bench.harness import (
    BenchmarkContext,
    Measurement,
    PerformanceTarget,
    get_memory_mib,
    list_process_tree,
    measure_elapsed_ms,
    wait_until_idle,
)
from rota.recurrence import local_to_ms
from rota.units import DAY_MS, HOUR_MS
from rota.v1.runner_pb2 import RecordRequest
from rota.v1.runner_pb2_grpc import RunnerStub
from tests.support.console import ConsoleClient
from tests.support.machine import ZONE, Machine

SESSION_COUNT, ROUTINE_COUNT = 50, 1_000
REQUEST_COUNT = 7
WEEK_TARGET = PerformanceTarget(200)
PAST_MONDAY = date(2026, 6, 1)
UNCHANGED_RUN_FIELDS = {
    "outcome": "unchanged",
    "reason": "the checks' output is unchanged",
    "count": 1,
}


def fetch_page(browser: ConsoleClient, page: str) -> None:
    response = browser.get(page)
    assert response.status == 200, response.text


def measure_past_week(
    machine: Machine, browser: ConsoleClient, sessions: dict[str, list[str]]
) -> Measurement:
    """Record daily runs of every routine and hourly runs of one in ten, then time that week."""
    runner = RunnerStub(machine.get_channel(machine.home.get_sync_socket("runner")))
    first_ms, run_count = local_to_ms(datetime.combine(PAST_MONDAY, time()), ZONE), 0
    for session, routines in sessions.items():
        runs = [
            {
                "id": f"{routine}{due_ms}",
                "routine": routine,
                "due_ms": due_ms,
                **UNCHANGED_RUN_FIELDS,
            }
            for index, routine in enumerate(routines)
            for due_ms in range(
                first_ms + index * HOUR_MS,
                first_ms + 7 * DAY_MS,
                DAY_MS if index % 10 else HOUR_MS,
            )
        ]
        runner.Record(RecordRequest(session=session, runs=runs))
        run_count += len(runs)
    elapsed_ms = []
    for _ in range(REQUEST_COUNT):
        fetch_page(browser, "day")  # Evicts the cache, which holds only the last range of days.
        elapsed_ms.append(
            measure_elapsed_ms(partial(fetch_page, browser, f"week?day={PAST_MONDAY}"))
        )
    return Measurement(
        f"a past week with {run_count:,} runs", statistics.median(elapsed_ms), "ms", WEEK_TARGET
    )


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    with bench.create_machine(console=True) as machine:
        sessions: dict[str, list[str]] = {}
        for index in range(SESSION_COUNT):
            machine.add_session(session := f"session{index}")
            drafts = (
                inputs.generate_routine(bench.rng) for _ in range(ROUTINE_COUNT // SESSION_COUNT)
            )
            sessions[session] = inputs.save_routines(machine.schedule, drafts, session)
        routines = [
            routine for session_routines in sessions.values() for routine in session_routines
        ]
        browser, services = ConsoleClient().log_in(machine), list_process_tree(machine.process.pid)
        wait_until_idle(services)

        def edit_routine() -> None:
            change = {
                "routine": bench.rng.choice(routines),
                "put": inputs.generate_routine(bench.rng),
            }
            inputs.apply_changes(machine.schedule, change)

        first_day = date.fromisoformat(inputs.DISTANT_DAY)
        weeks = (f"week?day={first_day + timedelta(weeks=n)}" for n in range(1, 1 + REQUEST_COUNT))
        elapsed_ms = [measure_elapsed_ms(partial(fetch_page, browser, week)) for week in weeks]
        yield Measurement("the first page after a start: a week", elapsed_ms[0], "ms")
        yield Measurement(
            "a week that was never shown before", statistics.median(elapsed_ms), "ms", WEEK_TARGET
        )
        pages = {
            "the same week": f"week?day={first_day}",
            "month": f"month?day={first_day + timedelta(31)}",
            "agenda": f"agenda?day={first_day}",
            "routines": "routines",
            "one routine": f"routines/{routines[0]}",
            "one session": "sessions/session0",
            "runs": "runs",
            "inbox": "inbox",
        }
        for name, page in pages.items():
            first_ms, elapsed_ms = measure_elapsed_ms(partial(fetch_page, browser, page)), []
            for _ in range(REQUEST_COUNT):
                edit_routine()
                elapsed_ms.append(measure_elapsed_ms(partial(fetch_page, browser, page)))
            note = f"{first_ms:,.0f} ms at first"
            yield Measurement(
                f"{name}, after an edit", statistics.median(elapsed_ms), "ms", note=note
            )
        yield measure_past_week(machine, browser, sessions)
        yield Measurement(
            "memory of all services afterwards (PSS)", get_memory_mib(services), "MiB"
        )
