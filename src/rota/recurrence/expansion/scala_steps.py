"""Scala's recurrence semantics: each occurrence is computed from the previous one, not the start.

A step to a nonexistent day or time overflows to a later one, and the series continues with the new
day or time. Each segment between two overflows is an RFC 5545 rule.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

from rota.recurrence.expansion.bitmasks import build_pattern
from rota.recurrence.expansion.series import BoundedPattern
from rota.recurrence.rule import UNIT_SECONDS, Freq, Rule
from rota.recurrence.zones import (
    DAY_S,
    END_WALL_S,
    END_YEAR,
    from_wall_seconds,
    list_offset_periods,
    to_wall_seconds,
)


def iter_segments(rule: Rule, start: datetime, zone: ZoneInfo) -> Iterator[tuple[datetime, int]]:
    """Yield the start and the last wall time of each overflow-free segment of the series."""
    while overflow := _find_first_overflow(rule, start, zone):
        yield start, to_wall_seconds(overflow) - DAY_S // 2
        start = overflow
    yield start, END_WALL_S - 1


def build_stepped_patterns(
    rule: Rule, start: datetime, zone: ZoneInfo
) -> tuple[BoundedPattern, ...]:
    return tuple(
        BoundedPattern(build_pattern(rule, first), to_wall_seconds(first), last)
        for first, last in iter_segments(rule, start, zone)
    )


def has_overflow(rule: Rule, start: datetime, zone: ZoneInfo) -> bool:
    """Return whether Scala's expansion of `rule` ever differs from RFC 5545's."""
    return _find_first_overflow(rule, start, zone) is not None


def _find_first_overflow(rule: Rule, start: datetime, zone: ZoneInfo) -> datetime | None:
    """Return the result of the first step to a nonexistent day or time, or None."""
    day, time = _find_day_overflow(rule, start), _find_gap_overflow(rule, start, zone)
    return min(filter(None, (day, time)), default=None)


def _get_months_per_step(rule: Rule) -> int:
    return rule.interval * (12 if rule.freq == Freq.YEARLY else 1)


def _find_day_overflow(rule: Rule, start: datetime) -> datetime | None:
    if rule.freq < Freq.MONTHLY or start.day <= 28:
        return None
    step = _get_months_per_step(rule)
    if step % 12 == 0 and start.month != 2:
        return None
    for months in range(start.year * 12 + start.month - 1 + step, END_YEAR * 12, step):
        step_result = start.replace(months // 12, months % 12 + 1, 1) + timedelta(
            days=start.day - 1
        )
        if step_result.day != start.day:
            return step_result
    return None


def _find_gap_overflow(rule: Rule, start: datetime, zone: ZoneInfo) -> datetime | None:
    start_wall_s = to_wall_seconds(start)
    candidates = [
        (wall_s, length)
        for (time, length), gaps in _index_gaps(zone).items()
        if (gap_offset_s := (start_wall_s - time) % DAY_S) < length
        for gap in gaps
        if (wall_s := gap + gap_offset_s) > start_wall_s
        and _is_step_multiple(rule, start, wall_s - start_wall_s)
    ]
    return from_wall_seconds(sum(min(candidates))) if candidates else None


def _is_step_multiple(rule: Rule, start: datetime, elapsed_s: int) -> bool:
    if rule.freq < Freq.MONTHLY:
        return elapsed_s % (UNIT_SECONDS[rule.freq] * rule.interval) == 0
    target = start + timedelta(seconds=elapsed_s)
    months = (target.year - start.year) * 12 + target.month - start.month
    return target.day == start.day and months % _get_months_per_step(rule) == 0


@cache
def _index_gaps(zone: ZoneInfo) -> dict[tuple[int, int], list[int]]:
    """Return the start wall times of the gaps in `zone`, keyed by (time of day, gap length)."""
    gaps: dict[tuple[int, int], list[int]] = {}
    for period in list_offset_periods(zone):
        if period.offset_change > 0:
            wall_s = period.start + period.offset - period.offset_change
            gaps.setdefault((wall_s % DAY_S, period.offset_change), []).append(wall_s)
    return gaps
