"""Time to parse and expand typical schedules, and the worst cases within the limits.

Each hard case runs in a new process, so its time includes filling every cache.
"""

import gc
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

from bench import inputs
from bench.harness import BenchmarkContext, Measurement, PerformanceTarget, measure_elapsed_ms
from rota.errors import BadInputError
from rota.recurrence.limits import MAX_DATES, MAX_RULES
from rota.recurrence.parsing.parser import parse_schedule
from rota.recurrence.scala_codec import from_event_time, to_event_time

ZONE = "Europe/Prague"
NOW_MS = 1_798_902_000_000  # 2 January 2027
YEAR_MS = 365 * 86_400_000
BOUND_MS = 50

TYPICAL_SCHEDULES = (
    "in 20m",
    "every 5m",
    "daily at 8",
    "weekdays at 9",
    "*/5 * * * *",
    "0 11 8-14 * 4",
)
_OLD_RULE_PREFIX = "DTSTART:19000101T000000 RRULE:"
_WEEKDAYS = "MO,TU,WE,TH,FR,SA,SU"


def _build_date_list(name: str, count: int, second: int = 0) -> str:
    stamps = (f"20270102T{16 + n // 60:02}{n % 60:02}{second:02}" for n in range(min(count, 480)))
    return f" {name}:{','.join(stamps)}"


WORST_CASE_SCHEDULES = {
    "five minutes, since 1900": _OLD_RULE_PREFIX + "FREQ=MINUTELY;INTERVAL=5",
    "every second of Mondays, counted": _OLD_RULE_PREFIX + "FREQ=SECONDLY;BYDAY=MO;COUNT=999999999",
    "30 February": _OLD_RULE_PREFIX + "FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30",
    "Monday 29 February": _OLD_RULE_PREFIX + "FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=29;BYDAY=MO",
    "61 seconds, counted": _OLD_RULE_PREFIX
    + "FREQ=SECONDLY;INTERVAL=61;BYMONTH=1,7;COUNT=90000000",
    "12 positions a week": _OLD_RULE_PREFIX
    + f"FREQ=WEEKLY;BYDAY={_WEEKDAYS};BYHOUR=1,2,3,4;BYMINUTE=1,2,3;"
    + "BYSETPOS=1,2,3,4,5,6,7,8,9,10,11,12;COUNT=100000",
    "12 rules, each counted": "DTSTART:19000101T000000 "
    + " ".join(
        f"RRULE:FREQ=MONTHLY;BYDAY={','.join(f'{n % 3 + 1}{day}' for day in _WEEKDAYS.split(','))};"
        f"BYMINUTE={n};COUNT={20_000 + n}"
        for n in range(MAX_RULES)
    ),
    "the next 480 skipped, 480 added": _OLD_RULE_PREFIX
    + "FREQ=MINUTELY;BYSECOND=0"
    + _build_date_list("EXDATE", MAX_DATES)
    + _build_date_list("RDATE", MAX_DATES, 30),
    "Scala's steps, since 1900": "DTSTART:19000131T023000 RRULE:FREQ=MONTHLY X-STEPPED:TRUE",
    "every five seconds of a window": "every 5s from 0:00 to 23:59",
    "a megabyte of rules": "FREQ=DAILY " * 100_000,
    "an unknown zone": "DTSTART;TZID=Europe/Atlantis:20270101T000000",
}


_measure_cpu_ms = partial(measure_elapsed_ms, clock=time.process_time)


def _print_case_timings(name: str) -> None:
    """Print the time to parse and expand the case `name`, then that of its slowest query."""
    import difflib  # noqa: F401 - loading modules is not expanding
    import importlib.resources  # noqa: F401

    gc.freeze()
    schedules = []

    def expand_schedule() -> None:
        try:
            schedules.append(parse_schedule(WORST_CASE_SCHEDULES[name], zone=ZONE, now_ms=NOW_MS))
            schedules[0].list_next_occurrences(NOW_MS)
        except BadInputError:
            pass

    first_ms = _measure_cpu_ms(expand_schedule)
    queries = [
        query
        for schedule in schedules
        for query in (
            partial(schedule.find_last_occurrence, NOW_MS),
            partial(schedule.count_occurrences, NOW_MS - YEAR_MS, NOW_MS + YEAR_MS),
            partial(schedule.get_max_per_day, NOW_MS),
            partial(schedule.get_min_gap_ms, NOW_MS),
            lambda schedule=schedule: from_event_time(*to_event_time(schedule), ZONE),
        )
    ]
    print(
        first_ms,
        max(map(_measure_cpu_ms, queries), default=0),
        "expanded" if schedules else "refused",
    )


def _measure_per_call_us(operation: Callable[[], object], repeat_count: int = 1000) -> float:
    return _measure_cpu_ms(lambda: [operation() for _ in range(repeat_count)]) * 1000 / repeat_count


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    texts = [*TYPICAL_SCHEDULES, *(inputs.generate_rule(bench.rng) for _ in range(10))]
    parse_text = partial(parse_schedule, zone=ZONE, now_ms=NOW_MS)
    parse_us = max(_measure_per_call_us(partial(parse_text, text), 100) for text in texts)
    next_us = max(
        _measure_per_call_us(partial(parse_text(text).find_next_occurrence, NOW_MS))
        for text in texts
    )
    yield Measurement("the slowest ordinary schedule: parsing", parse_us, "µs")
    yield Measurement("the slowest ordinary schedule: its next time", next_us, "µs")
    elapsed_ms = {}
    for name in WORST_CASE_SCHEDULES:
        output = subprocess.check_output([sys.executable, "-m", "bench.when", name], text=True)
        first_ms, other_ms, outcome = output.split()
        elapsed_ms[name] = max(float(first_ms), float(other_ms))
        yield Measurement(name, elapsed_ms[name], "ms", note=outcome)
    yield Measurement(
        "the slowest hard schedule", max(elapsed_ms.values()), "ms", PerformanceTarget(BOUND_MS)
    )


if __name__ == "__main__":
    _print_case_timings(sys.argv[1])
