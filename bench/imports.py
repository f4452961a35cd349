"""`rota import` and `rota export` of a small and of a large calendar, on the real services."""

import random
from collections.abc import Iterator
from datetime import date, timedelta
from functools import partial

from bench import inputs
from bench.harness import BenchmarkContext, Measurement, PerformanceTarget, measure_elapsed_ms

SMALL_SIZE, MEDIUM_SIZE, LARGE_SIZE = 20, 2_000, 10_000
# Two timings of the same work differ by up to this much.
NOISE_FACTOR = 1.2


def generate_calendar(rng: random.Random, size: int) -> str:
    """Return meetings over ten years. One in five repeats, and one in two has an alarm."""
    lines = ["BEGIN:VCALENDAR", "VERSION:2.0"]
    for _ in range(size):
        day = date(2024, 1, 1) + timedelta(days=rng.randrange(3650))
        lines += ["BEGIN:VEVENT", f"UID:{rng.randbytes(8).hex()}@example.org"]
        lines += [
            f"SUMMARY:{inputs.generate_words(rng, 3)}",
            f"DESCRIPTION:{inputs.generate_words(rng, 8)}",
        ]
        lines += [f"DTSTART;TZID=Europe/Prague:{day:%Y%m%d}T{rng.randrange(8, 18):02}0000"]
        lines += ["DURATION:PT1H"]
        lines += ["RRULE:FREQ=WEEKLY;BYDAY=MO,TH;COUNT=20"] * (rng.random() < 0.2)
        lines += ["BEGIN:VALARM", "TRIGGER:-PT10M", "END:VALARM"] * (rng.random() < 0.5)
        lines += ["END:VEVENT"]
    return "\r\n".join([*lines, "END:VCALENDAR", ""])


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    linear_target = None
    with bench.create_machine() as machine:
        for size in SMALL_SIZE, MEDIUM_SIZE, LARGE_SIZE:
            machine.add_session(session := f"events-{size}")
            file = bench.create_directory() / "events.ics"
            file.write_text(generate_calendar(bench.rng, size), newline="")
            run_import = partial(machine.run_cli, "import", file, "--session", session)
            first_import = Measurement(
                f"{size:,} events: import",
                measure_elapsed_ms(run_import) / 1000,
                "s",
                linear_target,
            )
            yield first_import
            if size == MEDIUM_SIZE:
                linear_target = PerformanceTarget(
                    first_import.value * LARGE_SIZE / size * NOISE_FACTOR,
                    f"linear, within {NOISE_FACTOR} times",
                )
            yield Measurement(
                f"{size:,} events: the same import again",
                measure_elapsed_ms(run_import) / 1000,
                "s",
            )
            run_export = partial(machine.run_cli, "export", "--session", session)
            yield Measurement(
                f"{size:,} events: export", measure_elapsed_ms(run_export) / 1000, "s"
            )
