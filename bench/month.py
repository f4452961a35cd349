"""Wake counts of three typical sessions over 30 days, on the real runner under a virtual clock.

The cage and the agent are fakes. The checks' output changes on random days, and the expected wakes
are computed here, independently of the runner.
"""

from collections.abc import Iterator
from datetime import date, timedelta

from bench.harness import BenchmarkContext, Measurement, PerformanceTarget
from tests.support.runner_harness import RunnerHarness

FIRST_DAY, DAY_COUNT = date(2027, 3, 10), 30
HEARTBEAT_COUNT = DAY_COUNT * 48
CHANGE_PROBABILITY = 0.2
# Session, rule, hours, interval in days, and check. The digest has no check.
ROUTINES = (
    ("project", "every other day at 08:00", (8,), 2, "gh pr list; gh issue list"),
    ("scans", "daily at 8:00 and 20:00", (8, 20), 1, "scan car phone"),
    ("laptop", "daily at 03:00", (3,), 1, "gh issue list"),
    ("laptop", "daily at 09:00", (9,), 1, ""),
)


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    with RunnerHarness(bench.create_directory(), start=f"{FIRST_DAY} 00:00") as harness:
        for session in {session for session, *_ in ROUTINES}:
            harness.add_session(session)
        for session, when, _, _, check in ROUTINES:
            harness.add_routine(
                when, session=session, prompt="Look.", checks=[check] if check else []
            )

        expected_wakes, last_outputs, occurrence_count = set(), {}, 0
        for index in range(DAY_COUNT):
            for hour in range(1, 24):
                local_time = f"{FIRST_DAY + timedelta(index)} {hour:02}:00"
                due_routines = [
                    routine
                    for routine in ROUTINES
                    if hour in routine[2] and index % routine[3] == 0
                ]
                for session, _, _, _, check in due_routines:
                    if bench.rng.random() < CHANGE_PROBABILITY:
                        harness.commands[check] = bench.rng.randbytes(8).hex()
                    output = harness.commands.get(check, "")
                    if not check or last_outputs.get(check) != output:
                        expected_wakes.add((session, harness.parse_time_ms(local_time)))
                    last_outputs[check] = output
                if due_routines:
                    occurrence_count += len(due_routines)
                    harness.advance_to(local_time)
        actual_wakes = [(wake.session, wake.at_ms // 60_000 * 60_000) for wake in harness.wakes]

    unexpected_count = len(actual_wakes) - len(expected_wakes.intersection(actual_wakes))
    yield Measurement("wakes of one session by a 30-minute heartbeat", HEARTBEAT_COUNT)
    yield Measurement(
        "wakes of all three sessions by Rota", len(actual_wakes), note=f"of {occurrence_count} due"
    )
    yield Measurement(
        "wakes without a change or a due prompt", unexpected_count, target=PerformanceTarget(0)
    )
    yield Measurement(
        "wakes that were missed",
        len(expected_wakes.difference(actual_wakes)),
        target=PerformanceTarget(0),
    )
