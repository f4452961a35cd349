"""Warnings about schedules that often differ from the user's intent, with suggested corrections."""

from bisect import bisect_right
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from rota.recurrence.date_names import DAY_NAMES, format_date
from rota.recurrence.formatting.description import format_position, format_time_of_day
from rota.recurrence.rule import UNIT_SECONDS, WEEKDAYS, Freq, Rule
from rota.recurrence.schedule import Schedule
from rota.recurrence.zones import DAY_S, from_wall_seconds, list_offset_periods

_MIN_MONTH_LENGTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


class WarningKind(Enum):
    """Each name is also a value of `Advice.Code` in advice.proto."""

    SCALA_RECURRENCE = auto()
    ELAPSED_INTERVAL = auto()
    CRON_DAY_UNION = auto()
    FIFTH_WEEKDAY = auto()
    LEAP_YEARS_ONLY = auto()
    SHORT_MONTHS = auto()
    UNEVEN_STEP = auto()
    SKIPPED_LOCAL_TIME = auto()


class ScheduleWarning(NamedTuple):
    kind: WarningKind
    text: str
    parameters: Mapping[str, object] = {}


def list_advice(schedule: Schedule) -> list[str]:
    """Return the text of each warning for `schedule`."""
    return [warning.text for warning in list_warnings(schedule)]


def list_warnings(schedule: Schedule) -> list[ScheduleWarning]:
    """Return the distinct warnings for `schedule`, each with a suggested correction."""
    rules = schedule.explicit_rules
    if schedule.is_stepped:
        return [
            ScheduleWarning(
                WarningKind.SCALA_RECURRENCE,
                "This repeats as the Scala apps do: after a day or a time that does not exist "
                "it moves forward and stays there. Set the schedule in Rota to keep it in "
                "place.",
            )
        ]
    if schedule.is_elapsed_interval:
        is_day_multiple = UNIT_SECONDS[rules[0].freq] * rules[0].interval % DAY_S == 0
        has_time_shift = (
            is_day_multiple
            and list_offset_periods(schedule.tz)[-1].start > schedule.start_ms // 1000
        )
        return [
            ScheduleWarning(
                WarningKind.ELAPSED_INTERVAL,
                "This counts elapsed hours, so its time of day shifts when the clocks change. "
                "To keep the time of day, give the interval in days.",
            )
        ] * has_time_shift
    warnings = [
        _explain_cron_day_union(rules),
        *map(_explain_short_months, rules),
    ]
    if len(rules) == 1:
        warnings.append(_explain_uneven_step(rules[0]))
    warnings.append(_explain_skipped_time(schedule, rules))
    return list({warning.text: warning for warning in warnings if warning}.values())


def _explain_cron_day_union(rules: list[Rule]) -> ScheduleWarning | None:
    if len(rules) != 2 or not (rules[0].monthdays and rules[1].weekdays):
        return None
    dates, weekdays, first_rule = rules[0].monthdays, rules[1].weekdays, rules[0]
    time_parts = f"BYHOUR={','.join(map(str, first_rule.hours))}"
    time_parts += f";BYMINUTE={','.join(map(str, first_rule.minutes))}"
    if first_rule.months:
        time_parts += f";BYMONTH={','.join(map(str, first_rule.months))}"
    explanation = (
        "As in cron, this is due on those days of the month or on those weekdays: either is enough."
    )
    if len(weekdays) == 1 and dates[0] % 7 == 1 and dates == tuple(range(dates[0], dates[0] + 7)):
        nth, day = dates[0] // 7 + 1, weekdays[0].day
        intent = f"the {format_position(nth, as_word=True)} {DAY_NAMES[day]} of the month"
        day_parts = f"BYDAY={nth}{WEEKDAYS[day]}"
    else:
        intent = "the days that are both"
        day_parts = f"BYMONTHDAY={','.join(map(str, dates))};BYDAY={','.join(map(str, weekdays))}"
    suggested_rule = f"FREQ=MONTHLY;{day_parts};{time_parts}"
    text = f"{explanation} For only {intent}, write {suggested_rule}"
    return ScheduleWarning(WarningKind.CRON_DAY_UNION, text, {"suggested_rule": suggested_rule})


def _explain_short_months(rule: Rule) -> ScheduleWarning | None:
    if any(weekday.nth == 5 for weekday in rule.weekdays) and rule.freq == Freq.MONTHLY:
        return ScheduleWarning(
            WarningKind.FIFTH_WEEKDAY,
            "Most months have no fifth such weekday, and are skipped. 'Last' is in every month.",
        )
    day = max(rule.monthdays, default=0)
    min_month_length = min(_MIN_MONTH_LENGTHS[month - 1] for month in rule.months or range(1, 13))
    if day <= min_month_length or len(rule.monthdays) > 4 or -1 in rule.monthdays:
        return None
    if rule.months == (2,):
        return ScheduleWarning(
            WarningKind.LEAP_YEARS_ONLY,
            "This is due only in leap years. For every year, write 'every last day of February'.",
        )
    return ScheduleWarning(
        WarningKind.SHORT_MONTHS,
        f"This is due only in months that have a {format_position(day)}; the others are "
        "skipped. For the end of every month, write 'last day of the month'.",
        {"day": day},
    )


def _explain_uneven_step(rule: Rule) -> ScheduleWarning | None:
    """Warn that a cron step such as */45 restarts every hour or day, so its gaps are unequal."""
    for values, size, unit, period_name in (
        (rule.minutes, 60, "m", "hour"),
        (rule.hours, 24, "h", "day"),
    ):
        step = values[1] if len(values) > 1 else 0
        if step and size % step and values == tuple(range(0, size, step)) and len(rule.hours) > 2:
            return ScheduleWarning(
                WarningKind.UNEVEN_STEP,
                f"The step of {step} begins again each {period_name}, so one gap is "
                f"{size % step}{unit}. For even gaps, write 'every {step}{unit}'.",
                {"step": step, "unit": unit},
            )
    return None


def _explain_skipped_time(schedule: Schedule, rules: list[Rule]) -> ScheduleWarning | None:
    start = schedule.start_ms // 1000
    hours = {hour for rule in rules for hour in rule.hours}
    periods = list_offset_periods(schedule.tz)
    first_index, end_index = (
        bisect_right(periods, instant, key=lambda period: period.start)
        for instant in (start - DAY_S, start + 366 * DAY_S - 1)
    )
    for period in periods[first_index:end_index] if 0 < len(hours) < 24 else ():
        if period.offset_change > 0:
            due_ms = schedule.find_next_occurrence(period.start * 1000 - 1)
            gap_offset_s = (due_ms or 0) // 1000 - period.start
            scheduled_wall_s = period.start + period.offset - period.offset_change + gap_offset_s
            if (
                due_ms
                and gap_offset_s < period.offset_change
                and scheduled_wall_s % DAY_S // 3600 in hours
            ):
                return ScheduleWarning(
                    WarningKind.SKIPPED_LOCAL_TIME,
                    f"On {format_date(from_wall_seconds(scheduled_wall_s))} the clocks skip "
                    f"{format_time_of_day(scheduled_wall_s % DAY_S)}, so that day it is due at "
                    f"{format_time_of_day((scheduled_wall_s + period.offset_change) % DAY_S)}.",
                    {"due_ms": due_ms},
                )
    return None
