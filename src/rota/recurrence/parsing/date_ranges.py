"""Resolve date clauses, such as `next Friday` or `in March`, to a range of calendar dates."""

import re
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from rota.recurrence.date_names import DAY_NAMES, format_date
from rota.recurrence.parsing.clause_groups import DATE_KINDS
from rota.recurrence.parsing.clauses import (
    Clause,
    ClauseKind,
    make_conflict_error,
    select_value,
    select_values,
)
from rota.recurrence.parsing.dates import (
    add_duration,
    parse_calendar_date,
)
from rota.recurrence.parsing.durations import CalendarDuration
from rota.recurrence.parsing.tokenizer import DAY_TOKENS
from rota.recurrence.rule import make_schedule_error
from rota.recurrence.zones import get_zone, local_to_ms, to_naive_time
from rota.text import format_excerpt

ONE_DAY = timedelta(days=1)
# A yearless date at most this old is treated as past, instead of moved to next year.
_RECENT_PAST = timedelta(days=31)
_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12}
# Each of these determines the date, so an instant may have only one.
_ANCHOR_KINDS = {
    *(
        ClauseKind.DATE,
        ClauseKind.RELATIVE_DAY,
        ClauseKind.RELATIVE_WEEKDAY,
        ClauseKind.PERIOD,
        ClauseKind.MONTHS,
        ClauseKind.OFFSET,
    ),
    *(ClauseKind.WORKDAY_OFFSET, ClauseKind.NOW, ClauseKind.INSTANT),
}


class DateRange(NamedTuple):
    first: date
    last: date  # inclusive

    def list_dates(self) -> list[date]:
        return [self.first + ONE_DAY * n for n in range((self.last - self.first).days + 1)]


def _add_duration_to_date(day: date, duration: CalendarDuration, sign: int) -> date:
    if duration.seconds:
        raise make_schedule_error(
            "Hours and minutes count from now, so they cannot go with a date or a time."
        )
    utc = get_zone("UTC")
    midnight_ms = local_to_ms(datetime.combine(day, time()), utc)
    return to_naive_time(add_duration(midnight_ms, duration, utc, sign), utc).date()


def _resolve_period(unit: str, offset: int, today: date) -> DateRange:
    """Return the calendar week, month, quarter or year `offset` periods after today's."""
    if unit == "day":
        return DateRange(today, today)
    if unit in ("week", "weekend"):
        monday = today + ONE_DAY * (7 * offset - today.weekday())
        return DateRange(monday + ONE_DAY * 5 * (unit == "weekend"), monday + ONE_DAY * 6)
    months = _MONTHS_PER_UNIT[unit]
    current = today.replace(month=today.month - (today.month - 1) % months, day=1)
    first = _add_duration_to_date(current, CalendarDuration(months=months * offset), 1)
    return DateRange(
        first, _add_duration_to_date(first, CalendarDuration(months=months), 1) - ONE_DAY
    )


def _resolve_relative_weekday(weekday: int, modifier: str, today: date) -> date:
    days = (weekday - today.weekday()) % 7
    if modifier == "next" and days == 1:
        raise make_schedule_error(
            f"Next {DAY_NAMES[weekday]} may be tomorrow, {format_date(today + ONE_DAY)}, or "
            f"{format_date(today + ONE_DAY * 8)}. Write 'tomorrow' or '{today + ONE_DAY * 8}'."
        )
    return today + ONE_DAY * (
        days if modifier == "this" else (days or 7) + 7 * (modifier == "after")
    )


def parse_date(text: str, today: date) -> date:
    day = parse_calendar_date(text, today)
    if day is None:
        raise make_schedule_error(
            f"{format_excerpt(text)} is not a date. Write it like '2027-03-12' or '12 March'."
        )
    return day


def has_year(text: str) -> bool:
    return bool(re.search(r"\d{4}|\d+[-/.]\w+[-/.]\d", text))


def infer_next_year(clauses: list[Clause], today: date) -> list[Clause]:
    """Move the dates to next year if all of them lack a year and are older than `_RECENT_PAST`."""
    texts = select_values(clauses, ClauseKind.DATE)
    other_kinds = {clause.kind for clause in clauses} - {ClauseKind.DATE}
    if other_kinds & {*_ANCHOR_KINDS, ClauseKind.YEAR} or any(
        has_year(text) or parse_date(text, today) >= today - _RECENT_PAST for text in texts
    ):
        return clauses
    next_year = date(today.year + 1, 1, 1)
    return [
        c._replace(value=str(parse_date(c.value, next_year))) if c.kind is ClauseKind.DATE else c
        for c in clauses
    ]


def _resolve_anchor(anchor: Clause, year: int | None, today: date, earliest: date) -> DateRange:
    value = anchor.value
    if anchor.kind is ClauseKind.PERIOD:
        if value == ("weekend", 1) and today.weekday() < 5:
            raise make_schedule_error(
                "'next weekend' may be this week's or next week's. Give its dates."
            )
        return _resolve_period(value[0], value[1], today)
    if anchor.kind is ClauseKind.MONTHS:
        year = year or earliest.year + (value[-1] < earliest.month)
        last = _resolve_period("month", 0, date(year + (value[-1] < value[0]), value[-1], 1)).last
        return DateRange(date(year, value[0], 1), last)
    if anchor.kind is ClauseKind.DATE:
        day = parse_date(f"{value} {year}" if year else value, earliest)
        if today < earliest and day < earliest and not (year or has_year(value)):
            day = parse_date(value, date(earliest.year + 1, 1, 1))
    elif anchor.kind is ClauseKind.RELATIVE_DAY:
        day = today + ONE_DAY * value
    elif anchor.kind is ClauseKind.RELATIVE_WEEKDAY:
        day = _resolve_relative_weekday(value[0], value[1], today)
    elif anchor.kind is ClauseKind.OFFSET:
        day = _add_duration_to_date(today, *value)
    elif anchor.kind is ClauseKind.WORKDAY_OFFSET:
        next_dates = DateRange(today + ONE_DAY, today + ONE_DAY * (2 * value + 2)).list_dates()
        day = [candidate for candidate in next_dates if candidate.weekday() < 5][value - 1]
    else:
        raise make_schedule_error(
            f"{format_excerpt(anchor.text)} is a complete time. Remove the other date or time."
        )
    return DateRange(day, day)


def _select_ordinal(dates: DateRange, number: int, noun: str) -> date | None:
    weekdays = {"day": range(7), "weekday": range(5)}.get(noun) or [DAY_TOKENS.index(noun)]
    matching = [day for day in dates.list_dates() if day.weekday() in weekdays]
    return matching[number - (number > 0)] if 0 < abs(number) <= len(matching) else None


def _resolve_ordinal(
    clause: Clause, dates: DateRange | None, scope: str | None, earliest: date
) -> date:
    numbers, noun = clause.value
    if len(numbers) > 1 or noun == "week" or (noun in DAY_TOKENS and not (dates or scope)):
        raise make_schedule_error(
            f"{format_excerpt(clause.text)} is not one date. "
            "Write it like 'the first Monday of next month' or 'every first Monday'."
        )
    periods = (_resolve_period(scope or "month", offset, earliest) for offset in range(5))
    for period in [dates] if dates else periods:
        day = _select_ordinal(period, numbers[0], noun)
        if day and (dates or day >= earliest):
            return day
    raise make_schedule_error(
        f"There is no {format_excerpt(clause.text)} in that period. Check the date."
    )


def resolve_dates(clauses: list[Clause], today: date, earliest: date) -> DateRange | None:
    """Return the date range of `clauses`, or None. A partial date is on or after `earliest`."""
    date_clauses = [clause for clause in clauses if clause.kind in DATE_KINDS]
    if {clause.kind for clause in date_clauses} & {
        ClauseKind.DATE,
        ClauseKind.MONTHS,
    }:  # "5 January next year"
        date_clauses = [
            Clause(ClauseKind.YEAR, today.year + clause.value[1], clause.text)
            if clause.kind is ClauseKind.PERIOD and clause.value[0] == "year"
            else clause
            for clause in date_clauses
        ]
    anchors = [clause for clause in date_clauses if clause.kind in _ANCHOR_KINDS]
    ordinals = [clause for clause in date_clauses if clause.kind is ClauseKind.ORDINALS]
    year, scope = (
        select_value(date_clauses, ClauseKind.YEAR),
        select_value(date_clauses, ClauseKind.SCOPE),
    )
    weekdays = select_value(date_clauses, ClauseKind.WEEKDAYS)
    for same_role in anchors, ordinals:
        if len(same_role) > 1:
            raise make_conflict_error(same_role[0], same_role[1])
    if (year and anchors and anchors[0].kind not in (ClauseKind.DATE, ClauseKind.MONTHS)) or (
        scope and (anchors or not ordinals)
    ):
        raise make_conflict_error(date_clauses[0], date_clauses[-1])
    dates = _resolve_anchor(anchors[0], year, today, earliest) if anchors else None
    if year and not dates:
        dates = DateRange(date(year, 1, 1), date(year, 12, 31))
    if ordinals and dates and anchors and anchors[0].kind is ClauseKind.RELATIVE_WEEKDAY:
        if ordinals[0].value != ([dates.first.day], "day"):
            raise make_conflict_error(anchors[0], ordinals[0])
    elif ordinals:
        day = _resolve_ordinal(ordinals[0], dates, scope, earliest)
        dates = DateRange(day, day)
    is_week_offset = any(
        candidate.kind is ClauseKind.OFFSET and candidate.text.endswith(("week", "fortnight"))
        for candidate in anchors
    )
    if weekdays and dates and is_week_offset:
        # "Friday in 2 weeks". An earlier weekday may be in that week or in the following one.
        dates = DateRange(dates.first, dates.first + ONE_DAY * (6 - dates.first.weekday()))
    if weekdays:
        candidates = (dates or DateRange(earliest, earliest + ONE_DAY * 6)).list_dates()
        matching = [day for day in candidates if day.weekday() in weekdays]
        if not matching:
            raise make_schedule_error(
                f"{format_date(candidates[0])} is a {DAY_NAMES[candidates[0].weekday()]}, not a "
                f"{DAY_NAMES[weekdays[0]]}. Correct one of the two."
            )
        if len(matching) > 1:
            raise make_schedule_error(
                f"That may be {format_date(matching[0])} or {format_date(matching[1])}. Give one "
                "date, or write 'every' to repeat it."
            )
        dates = DateRange(matching[0], matching[0])
    if shift := select_value(date_clauses, ClauseKind.SHIFT):
        if dates is None or dates.first != dates.last:
            raise make_schedule_error("Give one date to count from, as in 'a week from Friday'.")
        day = _add_duration_to_date(dates.first, *shift)
        dates = DateRange(day, day)
    return dates
