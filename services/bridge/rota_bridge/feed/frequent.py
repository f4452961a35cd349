"""Converts frequent schedules to recurrence rules that calendar apps can display.

Apple's and Google's calendars show an HOURLY or MINUTELY rule once or never, and read one time of
day from any other rule.
"""

from dataclasses import replace
from datetime import date, datetime, time, timedelta
from math import lcm

from rota.formats.ical.export_series import build_export_series
from rota.recurrence import Schedule, local_to_ms, to_local_time
from rota.recurrence.rule import UNIT_SECONDS, Freq, Rule, Weekday
from rota.recurrence.zones import DAY_S, MAX_MS

# Enough for any interval of whole hours.
MAX_DAILY_SERIES = 24
# The feed is rendered again every day, so this window advances.
SUMMARY_PAST_DAYS, SUMMARY_FUTURE_DAYS = 31, 400


def needs_summary(schedule: Schedule, now_ms: int) -> bool:
    """Return whether no small set of displayable rules has exactly the times of `schedule`."""
    if schedule.is_elapsed_interval:
        step_s, period_s = _get_step_and_period_s(schedule)
        return step_s <= UNIT_SECONDS[Freq.HOURLY] or period_s // step_s > MAX_DAILY_SERIES
    return not all(map(_is_displayable, schedule.rules)) and not all(
        _is_displayable(rule)
        for series in build_export_series(schedule, now_ms)
        for rule in series.rules
    )


def split_into_daily_series(schedule: Schedule) -> list[Schedule]:
    """Return an interval of elapsed time as DAILY rules in UTC, and any other schedule as it is."""
    if not schedule.is_elapsed_interval:
        return [schedule]
    step_s, period_s = _get_step_and_period_s(schedule)
    until_ms = schedule.until_ms
    if schedule.rules[0].limit:
        until_ms = replace(schedule, added_ms=(), skipped_ms=()).find_last_occurrence(MAX_MS)
    rules = (Rule(Freq.DAILY, period_s // DAY_S),)
    series = [
        Schedule(
            schedule.start_ms + offset_s * 1000, "UTC", rules, until_ms, (), schedule.skipped_ms
        )
        for offset_s in range(0, period_s, step_s)
    ]
    rules_only = replace(schedule, added_ms=())
    added_schedules = [
        Schedule(timestamp_ms, schedule.zone)
        for timestamp_ms in schedule.added_ms
        if rules_only.find_next_occurrence(timestamp_ms - 1) != timestamp_ms
    ]
    return [*series, *added_schedules]


def summarize_by_day(schedule: Schedule, now_ms: int) -> Schedule | None:
    """Return the midnights, in UTC, of the local dates on which `schedule` has an occurrence."""
    dates = _list_due_dates(schedule, now_ms)
    if not dates:
        return None
    first_date, last_date = dates[0], dates[-1]
    if first_date == last_date:
        return Schedule(_to_midnight_ms(first_date, "UTC"), "UTC")
    weekdays = sorted({day.weekday() for day in dates})
    date_range = (first_date + timedelta(offset) for offset in range((last_date - first_date).days))
    excluded_dates = sorted(
        {day for day in date_range if day.weekday() in weekdays}.difference(dates)
    )
    weekly_rule = Rule(Freq.WEEKLY, weekdays=tuple(map(Weekday, weekdays)))
    return Schedule(
        _to_midnight_ms(first_date, "UTC"),
        "UTC",
        (Rule(Freq.DAILY) if len(weekdays) == 7 else weekly_rule,),
        until_ms=_to_midnight_ms(last_date, "UTC"),
        skipped_ms=tuple(_to_midnight_ms(day, "UTC") for day in excluded_dates),
    )


def _list_due_dates(schedule: Schedule, now_ms: int) -> list[date]:
    zone = schedule.zone
    next_date = to_local_time(now_ms, zone).date() - timedelta(SUMMARY_PAST_DAYS)
    end_ms = (schedule.find_next_occurrence(now_ms) or now_ms) + SUMMARY_FUTURE_DAYS * DAY_S * 1000
    dates = []
    while (
        due_ms := schedule.find_next_occurrence(_to_midnight_ms(next_date, zone) - 1)
    ) and due_ms < end_ms:
        dates.append(max(next_date, to_local_time(due_ms, zone).date()))
        next_date = dates[-1] + timedelta(1)
    return dates


def _to_midnight_ms(day: date, zone: str) -> int:
    return local_to_ms(datetime.combine(day, time()), zone)


def _get_step_and_period_s(schedule: Schedule) -> tuple[int, int]:
    """Return an elapsed schedule's interval, and the time after which its times of day repeat."""
    step_s = UNIT_SECONDS[schedule.rules[0].freq] * schedule.rules[0].interval
    return step_s, lcm(step_s, DAY_S)


def _is_displayable(rule: Rule) -> bool:
    return rule.freq >= Freq.DAILY and max(map(len, (rule.hours, rule.minutes, rule.seconds))) <= 1
