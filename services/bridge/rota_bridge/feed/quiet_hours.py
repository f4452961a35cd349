"""Applies quiet hours to a routine's schedule for the feed."""

from dataclasses import replace
from datetime import date, timedelta
from functools import lru_cache
from math import gcd
from typing import NamedTuple

from rota.model import DailyWindow
from rota.recurrence import Schedule
from rota.recurrence.rule import Freq, Rule

# An RRULE cannot exclude a time range, so deferred occurrences are listed for this many days.
MAX_QUIET_PERIODS = 400
# Eleven nights of a five-minute routine, or about 30 KB of the feed.
MAX_DEFERRED_OCCURRENCES = 1_000


class FeedSchedules(NamedTuple):
    """A routine's occurrences, split by whether quiet hours defer them."""

    on_time: Schedule
    # One occurrence at the end of each quiet period in which the routine was due.
    deferred: Schedule | None = None


def apply_quiet_hours(
    schedule: Schedule, quiet_hours: DailyWindow, zone: str, *, today: date, max_late_ms: int = 0
) -> FeedSchedules:
    """Split `schedule` into on-time and deferred occurrences, starting the day before `today`.

    The result is exact for `MAX_QUIET_PERIODS` days or `MAX_DEFERRED_OCCURRENCES` occurrences.
    """
    deferred_ms: list[int] = []
    deferred_run_indexes: list[int] = []
    quiet_periods = _list_quiet_periods(quiet_hours, zone, today)
    for index, (start_ms, end_ms) in enumerate(quiet_periods):
        due_times_ms = schedule.list_occurrences(
            start_ms - 1, end_ms - 1, MAX_DEFERRED_OCCURRENCES + 1 - len(deferred_ms)
        )
        if len(deferred_ms) + len(due_times_ms) > MAX_DEFERRED_OCCURRENCES:
            break
        deferred_ms += due_times_ms
        is_too_late = bool(due_times_ms) and 0 < max_late_ms < end_ms - due_times_ms[-1]
        if due_times_ms and not is_too_late and schedule.find_next_occurrence(end_ms - 1) != end_ms:
            deferred_run_indexes.append(index)
    on_time = replace(
        schedule,
        added_ms=tuple(sorted(set(schedule.added_ms).difference(deferred_ms))),
        skipped_ms=tuple(sorted({*schedule.skipped_ms, *deferred_ms})),
    )
    return FeedSchedules(
        on_time,
        _build_deferred_schedule(deferred_run_indexes, quiet_periods, zone)
        if deferred_run_indexes
        else None,
    )


@lru_cache(maxsize=64)
def _list_quiet_periods(quiet_hours: DailyWindow, zone: str, today: date) -> list[tuple[int, int]]:
    return [
        quiet_hours.get_bounds_ms(today + timedelta(offset_days), zone)
        for offset_days in range(-1, MAX_QUIET_PERIODS)
    ]


def _build_deferred_schedule(
    period_indexes: list[int], quiet_periods: list[tuple[int, int]], zone: str
) -> Schedule:
    """Return a DAILY rule with exclusions for the period ends, since some clients ignore RDATE."""
    first_index, last_index = period_indexes[0], period_indexes[-1]
    if first_index == last_index:
        return Schedule(quiet_periods[first_index][1], zone)
    interval_days = gcd(*(index - first_index for index in period_indexes))
    skipped_indexes = sorted(
        set(range(first_index, last_index, interval_days)).difference(period_indexes)
    )
    return Schedule(
        quiet_periods[first_index][1],
        zone,
        (Rule(Freq.DAILY, interval_days),),
        until_ms=quiet_periods[last_index][1],
        skipped_ms=tuple(quiet_periods[index][1] for index in skipped_indexes),
    )
