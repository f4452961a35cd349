"""Lateness of one session's commands while another session floods the services."""

import statistics
from collections.abc import Iterator

from bench.harness import BenchmarkContext, Measurement, PerformanceTarget
from tests.support.floods import run_flood
from tests.support.machine import Machine
from tests.support.waiting import wait_until

RUN_COUNT = 15
# Schedules are written in whole seconds.
LATENESS_TARGET = PerformanceTarget(1_000, "within its second")


def measure_lateness_ms(machine: Machine, session: str) -> list[int]:
    """Return the lateness of each run in `session`, by the time that the command prints."""
    machine.add_session(session)
    routine = machine.add_routine(session, "tick", "every 1s", run="date +%s%3N")

    def list_lateness_ms() -> list[int]:
        runs = (run for run in machine.list_runs(routine) if run.outcome == "ok")
        return [int(run.result) - run.due_ms for run in runs]

    wait_until(lambda: len(list_lateness_ms()) >= RUN_COUNT, "the quiet session's runs")
    return list_lateness_ms()


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    with bench.create_machine() as machine:
        yield Measurement(
            "lateness alone: median", statistics.median(measure_lateness_ms(machine, "a")), "ms"
        )
        machine.add_session("noisy")
        with run_flood(machine, "noisy"):
            flooded_lateness_ms = measure_lateness_ms(machine, "b")
    yield Measurement(
        "lateness beside a flood: median", statistics.median(flooded_lateness_ms), "ms"
    )
    yield Measurement(
        "lateness beside a flood: worst", max(flooded_lateness_ms), "ms", LATENESS_TARGET
    )
