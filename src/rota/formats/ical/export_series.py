"""Convert a schedule to iCalendar series that other programs expand to the same occurrences.

Calendar apps support one rule per event, at one time of day, and handle UTC offset transitions
inconsistently. A schedule is therefore split into series that all of them expand identically:

- a rule with few times of day becomes one series per time;
- a rule that is independent of the UTC offset is written in UTC;
- a denser rule is split at each transition, and the occurrences there become single dates.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from rota.errors import BadInputError
from rota.recurrence import Schedule, get_zone, local_to_ms
from rota.recurrence.expansion.bitmasks import build_pattern
from rota.recurrence.expansion.scala_steps import iter_segments
from rota.recurrence.rule import Freq, Rule, Weekday
from rota.recurrence.shift import build_rules_for_times, list_times_of_day
from rota.recurrence.zones import (
    DAY_S,
    END_WALL_S,
    MAX_MS,
    OffsetPeriod,
    from_wall_seconds,
    list_offset_periods,
    to_naive_time,
)

# Transitions are expanded within this range around now. Feeds are refreshed long before it ends.
_EXACT_BEFORE_S, _EXACT_AFTER_S = 366 * DAY_S, 5 * 366 * DAY_S
_MAX_SERIES = 12
# Two hours of a minutely rule. A transition with more occurrences is not split out.
_MAX_LISTED_PER_TRANSITION = 120
# Up to this many single dates get an event each, as some apps ignore RDATE.
_MAX_SINGLE_EVENTS = 10


class ExportSeries(NamedTuple):
    """The start, rules and single dates of one exported VEVENT."""

    start: datetime  # wall time in `zone`
    zone: str
    rules: tuple[Rule, ...] = ()
    added_ms: tuple[int, ...] = ()
    skipped_ms: tuple[int, ...] = ()


def build_export_series(schedule: Schedule, now_ms: int) -> list[ExportSeries]:
    """Return series that together contain each occurrence of `schedule` exactly once."""
    if not schedule.rules:
        return _build_single_events(
            schedule.list_next_occurrences(-MAX_MS, len(schedule.added_ms) + 1), schedule.zone
        )
    rules_only = replace(schedule, added_ms=())
    single_dates_ms = [
        ms for ms in schedule.added_ms if rules_only.find_next_occurrence(ms - 1) != ms
    ]
    transitions = _list_nearby_transitions(
        schedule.zone, max(now_ms, schedule.start_ms) // 1000 // DAY_S
    )
    if schedule.is_elapsed_interval or _is_offset_independent(rules_only, transitions):
        series = [_build_rule_series(replace(rules_only, zone="UTC"), rules_only.skipped_ms)]
    elif schedule.is_stepped:
        series = [
            _build_rule_series(subschedule, rules_only.skipped_ms)
            for subschedule in _split_at_overflows(rules_only)
        ]
    elif subschedules := _split_by_time_of_day(rules_only, transitions):
        series = [
            _build_rule_series(subschedule, rules_only.skipped_ms) for subschedule in subschedules
        ]
    else:
        series, listed_ms = _split_at_transitions(rules_only, transitions)
        single_dates_ms += listed_ms
    return [*filter(None, series), *_build_single_events(sorted(single_dates_ms), schedule.zone)]


@lru_cache(maxsize=64)
def _list_nearby_transitions(zone: str, day: int) -> Sequence[OffsetPeriod]:
    periods = list_offset_periods(get_zone(zone))
    first_index, end_index = (
        bisect_left(periods, (day * DAY_S + delta_s,))
        for delta_s in (-_EXACT_BEFORE_S, _EXACT_AFTER_S)
    )
    return periods[first_index:end_index]


def _build_single_events(instants: list[int], zone: str) -> list[ExportSeries]:
    if len(instants) > _MAX_SINGLE_EVENTS:
        has_ambiguous_time = any(_select_unambiguous_zone(ms, zone) != zone for ms in instants)
        zone = "UTC" if has_ambiguous_time else zone
        return [ExportSeries(to_naive_time(instants[0], zone), zone, added_ms=tuple(instants[1:]))]
    return [
        ExportSeries(
            to_naive_time(ms, _select_unambiguous_zone(ms, zone)),
            _select_unambiguous_zone(ms, zone),
        )
        for ms in instants
    ]


def _select_unambiguous_zone(ms: int, zone: str) -> str:
    """Return `zone`, or UTC if `ms` is in the second instance of a repeated hour."""
    return zone if local_to_ms(to_naive_time(ms, zone), zone) // 1000 == ms // 1000 else "UTC"


def _build_rule_series(schedule: Schedule, skipped_ms: tuple[int, ...]) -> ExportSeries | None:
    """Return the series for a `schedule` without added dates, or None if it has no occurrence."""
    schedule = replace(schedule, skipped_ms=())
    first_ms = schedule.first_ms
    if first_ms is None:
        return None
    origin, start = (
        to_naive_time(schedule.start_ms, schedule.zone),
        to_naive_time(first_ms, schedule.zone),
    )
    rules = []
    for rule in schedule.rules:
        if schedule.until_ms is not None:  # iCalendar forbids COUNT together with UNTIL
            last_ms = (
                replace(schedule, rules=(rule,)).find_last_occurrence(MAX_MS)
                if rule.limit
                else None
            )
            end_times_ms = filter(None, (last_ms, rule.until_ms, schedule.until_ms))
            rule = rule._replace(limit=None, until_ms=min(end_times_ms, default=0))
        rules.append(rule if schedule.is_elapsed_interval else rule.to_explicit(origin))
    if not schedule.is_start_movable:
        start = origin
    elif rules[0].freq >= Freq.DAILY and len(times := list_times_of_day(rules[0])) == 1 == len(
        rules
    ):
        # Undo a gap's shift of the first occurrence: DTSTART sets the time of day of the series.
        gap_shift_s = (start.hour * 3600 + start.minute * 60 + start.second - times[0]) % DAY_S
        start -= timedelta(seconds=gap_shift_s)
    excluded_ms = tuple(ms for ms in skipped_ms if schedule.find_next_occurrence(ms - 1) == ms)
    if not schedule.is_start_movable and first_ms != schedule.start_ms:
        excluded_ms = (
            schedule.start_ms,
            *excluded_ms,
        )  # in iCalendar, DTSTART is always an occurrence
    return ExportSeries(
        start, schedule.zone, tuple(rule.to_minimal(start) for rule in rules), (), excluded_ms
    )


def _is_offset_independent(schedule: Schedule, transitions: Sequence[OffsetPeriod]) -> bool:
    """Return whether every hour has the same occurrences, and all UTC offsets are whole hours."""
    start = to_naive_time(schedule.start_ms, schedule.zone)
    return (
        bool(transitions)
        and all(period.offset % 3600 == 0 for period in transitions)
        and all(
            build_pattern(rule, start).covers_every_hour
            and rule.freq <= Freq.DAILY
            and (rule.freq < Freq.DAILY or rule.interval == 1)
            and not (rule.months or rule.yeardays or rule.monthdays or rule.weekdays)
            and not (rule.limit or rule.positions)
            for rule in schedule.rules
        )
    )


def _split_at_overflows(schedule: Schedule) -> Iterator[Schedule]:
    start = to_naive_time(schedule.start_ms, schedule.zone)
    for segment_start, last_wall_s in iter_segments(schedule.rules[0], start, schedule.tz):
        end_times_ms = (
            [local_to_ms(from_wall_seconds(last_wall_s), schedule.zone)]
            if last_wall_s < END_WALL_S - 1
            else []
        )
        until_ms = min([*end_times_ms, *filter(None, [schedule.until_ms])], default=None)
        yield Schedule(
            local_to_ms(segment_start, schedule.zone), schedule.zone, schedule.rules, until_ms
        )


def _split_by_time_of_day(
    schedule: Schedule, transitions: Sequence[OffsetPeriod]
) -> list[Schedule]:
    """Return one schedule per time of day, or an empty list if the split would be inexact."""
    rules = schedule.explicit_rules
    time_count = sum(rule.time_count for rule in rules)
    if time_count > _MAX_SERIES or any(rule.freq < Freq.DAILY for rule in rules):
        return []
    if time_count == 1:
        return [schedule]
    if any(rule.limit or rule.positions for rule in rules):
        return []
    times = [set(list_times_of_day(rule)) for rule in rules]
    if len(rules) == 2 and times[0] == times[1] and _is_cron_day_union(*rules):
        other_weekdays = tuple(
            day for day in map(Weekday, range(7)) if day not in rules[1].weekdays
        )
        rules[0] = rules[0]._replace(weekdays=other_weekdays)
    elif len(set().union(*times)) < time_count:
        return []
    all_times = set().union(*times)
    if any(
        (time - (period.start + period.offset - period.offset_change)) % DAY_S
        < period.offset_change
        and (time + period.offset_change) % DAY_S in all_times
        for period in transitions
        for time in all_times
    ):
        return []  # a gap shifts one time of day onto another
    try:
        return [
            replace(
                schedule, rules=tuple(build_rules_for_times(rule, [time])), skipped_ms=()
            ).validate()
            for rule in rules
            for time in list_times_of_day(rule)
        ]
    except BadInputError:
        return []


def _is_cron_day_union(by_date: Rule, by_weekday: Rule) -> bool:
    """Return whether the two rules are a cron expression's day-of-month and day-of-week fields."""
    return (
        bool(by_date.monthdays and not by_date.weekdays and not by_weekday.monthdays)
        and (by_weekday.freq, by_weekday.interval) == (Freq.WEEKLY, 1)
        and (by_date.months, by_date.until_ms) == (by_weekday.months, by_weekday.until_ms)
        and len(by_weekday.weekdays) < 7
    )


def _split_at_transitions(
    schedule: Schedule, transitions: Sequence[OffsetPeriod]
) -> tuple[list[ExportSeries | None], list[int]]:
    """Return the series between skipped dates and `transitions`, and the instants they omit."""
    has_count = any(rule.limit for rule in schedule.rules)
    if not schedule.is_start_movable or (has_count and len(schedule.rules) > 1):
        return [_build_rule_series(schedule, schedule.skipped_ms)], []
    without_skips = replace(schedule, skipped_ms=())
    rules = tuple(rule._replace(limit=None) for rule in schedule.explicit_rules)
    until_ms = without_skips.find_last_occurrence(MAX_MS) if has_count else schedule.until_ms
    excluded_ranges = [(ms - 1, ms) for ms in schedule.skipped_ms]
    for period in transitions:
        transition_range = (
            (period.start + min(period.offset_change, 0)) * 1000 - 1,
            (period.start + abs(period.offset_change)) * 1000 - 1,
        )
        if 0 < without_skips.count_occurrences(*transition_range) <= _MAX_LISTED_PER_TRANSITION:
            excluded_ranges.append(transition_range)
    series: list[ExportSeries | None] = []
    listed_ms: set[int] = set()
    after_ms = schedule.start_ms - 1
    for stop_ms, resume_ms in [*sorted(excluded_ranges), (MAX_MS, MAX_MS)]:
        first_ms = without_skips.find_next_occurrence(after_ms)
        if first_ms is not None and first_ms <= stop_ms:
            last_ms = until_ms if stop_ms == MAX_MS else without_skips.find_last_occurrence(stop_ms)
            series.append(_build_rule_series(Schedule(first_ms, schedule.zone, rules, last_ms), ()))
        listed_ms.update(schedule.list_occurrences(stop_ms, resume_ms, _MAX_LISTED_PER_TRANSITION))
        after_ms = max(after_ms, resume_ms)
    return series, sorted(listed_ms)
