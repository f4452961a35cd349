"""Shift a whole schedule to a new start, as a calendar app does when the first event is moved."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from rota.recurrence.expansion.bitmasks import build_day_mask, build_pattern
from rota.recurrence.rule import Freq, Rule, Weekday
from rota.recurrence.schedule import Schedule
from rota.recurrence.zones import DAY_S, FIRST_WALL_S, local_to_ms, to_naive_time, to_wall_seconds


def build_rules_for_times(rule: Rule, times: Iterable[int]) -> list[Rule]:
    """Return a minimal list of rules with the days of `rule` at `times`, in seconds of the day."""
    hours_by_time: dict[tuple[int, int], list[int]] = {}
    for time in sorted(set(times)):
        hours_by_time.setdefault((time // 60 % 60, time % 60), []).append(time // 3600)
    minutes_by_hours: dict[tuple[tuple[int, ...], int], list[int]] = {}
    for (minute, second), hours in sorted(hours_by_time.items()):
        minutes_by_hours.setdefault((tuple(hours), second), []).append(minute)
    seconds_by_minutes: dict[tuple[tuple[int, ...], tuple[int, ...]], list[int]] = {}
    for (same_hours, second), minutes in sorted(minutes_by_hours.items()):
        seconds_by_minutes.setdefault((same_hours, tuple(minutes)), []).append(second)
    return [
        rule._replace(hours=hours, minutes=minutes, seconds=tuple(seconds))
        for (hours, minutes), seconds in seconds_by_minutes.items()
    ]


def list_times_of_day(rule: Rule) -> list[int]:
    """Return the times of an explicit daily or longer `rule`, in seconds of the day."""
    return [h * 3600 + m * 60 + s for h in rule.hours for m in rule.minutes for s in rule.seconds]


def move_start(schedule: Schedule, start_ms: int) -> Schedule:
    """Return `schedule` shifted to start at `start_ms`, which becomes an occurrence.

    Times of day shift by the same offset as the start. The days shift only if they do not include
    the new start. Skipped dates shift with the time of day; added dates are unchanged.
    """
    zone = schedule.zone
    start_ms -= start_ms % 1000
    if not schedule.rules or schedule.is_elapsed_interval or schedule.is_stepped:
        return replace(schedule, start_ms=start_ms).validate()
    old_start, new_start = to_naive_time(schedule.start_ms, zone), to_naive_time(start_ms, zone)
    shift = datetime.combine(old_start, new_start.time()) - old_start
    explicit_rules = schedule.explicit_rules
    if not any(_matches_date(rule, new_start) for rule in explicit_rules):
        explicit_rules = [_shift_days(rule, old_start, new_start) for rule in explicit_rules]
    rules = [
        moved for rule in explicit_rules for moved in _shift_times(rule, int(shift.total_seconds()))
    ]
    skipped = [local_to_ms(to_naive_time(ms, zone) + shift, zone) for ms in schedule.skipped_ms]
    moved = Schedule.build(
        new_start,
        zone,
        rules,
        until_ms=schedule.until_ms,
        added_ms=schedule.added_ms,
        skipped_ms=skipped,
    )
    return moved if moved.start_ms == start_ms else moved.add_occurrence(start_ms)


def _matches_date(rule: Rule, local: datetime) -> bool:
    day = (to_wall_seconds(local) - FIRST_WALL_S) // DAY_S
    return day >= 0 and bool(build_day_mask(build_pattern(rule, local).days) >> day & 1)


def _shift_days(rule: Rule, old_start: datetime, new_start: datetime) -> Rule:
    days = (new_start.date() - old_start.date()).days
    if len(rule.weekdays) == 1 and rule.weekdays[0].nth and not rule.monthdays:
        rule = rule._replace(weekdays=(Weekday(new_start.weekday(), (new_start.day + 6) // 7),))
    elif not rule.positions:
        rotated = (Weekday((weekday.day + days) % 7, weekday.nth) for weekday in rule.weekdays)
        rule = rule._replace(weekdays=tuple(sorted(rotated)))
    if len(rule.monthdays) == 1:
        rule = rule._replace(monthdays=(new_start.day,))
    elif all(1 <= day + new_start.day - old_start.day <= 31 for day in rule.monthdays):
        rule = rule._replace(
            monthdays=tuple(day + new_start.day - old_start.day for day in rule.monthdays)
        )
    months = {(month + new_start.month - old_start.month - 1) % 12 + 1 for month in rule.months}
    return rule if new_start.month in rule.months else rule._replace(months=tuple(sorted(months)))


def _shift_times(rule: Rule, seconds: int) -> list[Rule]:
    """Return `rule` with its times of day shifted by `seconds`, modulo one day."""
    time_count = len(rule.hours) * len(rule.minutes) * len(rule.seconds)
    if rule.freq >= Freq.DAILY and time_count <= 24 * 60 and not (rule.limit and time_count > 1):
        return build_rules_for_times(
            rule, ((time + seconds) % DAY_S for time in list_times_of_day(rule))
        )
    # Too many times to list: shift each part alone.
    hours, remainder_s = divmod(seconds % DAY_S, 3600)
    return [
        rule._replace(
            hours=tuple(sorted((hour + hours) % 24 for hour in rule.hours)),
            minutes=tuple(sorted((minute + remainder_s // 60) % 60 for minute in rule.minutes)),
            seconds=tuple(sorted((second + remainder_s) % 60 for second in rule.seconds)),
        )
    ]
