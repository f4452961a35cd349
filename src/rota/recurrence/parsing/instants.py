"""Resolve clauses to single instants: a one-off's times, or a schedule's start or end."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time
from typing import NamedTuple
from zoneinfo import ZoneInfo

from rota.recurrence.date_names import format_date
from rota.recurrence.parsing.clause_groups import DATE_KINDS, split_groups
from rota.recurrence.parsing.clauses import (
    Clause,
    ClauseKind,
    select_values,
    split_segments,
)
from rota.recurrence.parsing.date_ranges import (
    ONE_DAY,
    infer_next_year,
    resolve_dates,
)
from rota.recurrence.parsing.dates import (
    DEFAULT_TIME,
    add_duration,
    normalize_phrase,
)
from rota.recurrence.parsing.durations import CalendarDuration
from rota.recurrence.parsing.grammar import parse_clauses
from rota.recurrence.parsing.meridiem import TimeOfDay, make_half_of_day_error, resolve_times
from rota.recurrence.parsing.zone_phrases import extract_zone
from rota.recurrence.rule import make_schedule_error, to_instant_ms
from rota.recurrence.zones import to_naive_time
from rota.text import format_excerpt

END_OF_DAY = time(23, 59, 59)
INSTANT_KINDS = DATE_KINDS | {ClauseKind.CLOCK, ClauseKind.PART, ClauseKind.VAGUE_TIME}


class ParsedInstant(NamedTuple):
    """An instant in milliseconds since the epoch, parsed from a date with an optional time."""

    ms: int
    has_time: bool  # false if only a date was given


def _resolve_exact_instant(clauses: list[Clause], zone: ZoneInfo, now_ms: int) -> int | None:
    """Return the instant if `clauses` determine it without a time of day, as `in 20m` does."""
    match [(clause.kind, clause.value) for clause in clauses if clause.kind in INSTANT_KINDS]:
        case [(ClauseKind.NOW, _)]:
            return now_ms
        case [(ClauseKind.INSTANT, ms)]:
            return int(ms)
        case [(ClauseKind.OFFSET, (duration, sign))] | [
            (ClauseKind.SHIFT, (duration, sign)),
            (ClauseKind.NOW, _),
        ]:
            return add_duration(now_ms, duration, zone, sign)
    return None


def _combine_time(
    clauses: list[Clause], day: date | None, time_of_day: TimeOfDay, zone: ZoneInfo, after_ms: int
) -> int:
    """Return the instant of a time on `day`. Without a date, it is the next after `after_ms`."""
    local_clock, is_next_day, text = time_of_day

    def to_ms(local_date: date) -> int:
        return to_instant_ms(datetime.combine(local_date, local_clock), zone)

    if day is None:
        day = to_naive_time(after_ms, zone).date()
        is_past = to_ms(day) <= after_ms
        is_bare = re.fullmatch(r"(?:[7-9]|1[0-2])(?:[:.]\d\d)?", text)
        is_ambiguous = is_bare and not select_values(clauses, ClauseKind.PART)
        if is_ambiguous and is_past and after_ms < to_ms(day) + 12 * 3_600_000:
            raise make_half_of_day_error(text)
        return to_ms(day + ONE_DAY * is_past)
    is_tonight = is_next_day and select_values(clauses, ClauseKind.RELATIVE_DAY) == [0]
    if is_tonight and day == to_naive_time(after_ms, zone).date() and to_ms(day) > after_ms:
        return to_ms(day)  # "tonight at 2am", parsed at 00:30
    if text == "midnight" and not is_next_day:
        if select_values(clauses, ClauseKind.RELATIVE_DAY) != [0]:
            raise make_schedule_error(
                f"Midnight may begin {format_date(day)} or end it. "
                f"Write '{day} 00:00' or '{day + ONE_DAY} 00:00'."
            )
        is_next_day = True
    ms = to_ms(day + ONE_DAY * is_next_day)
    if ms <= after_ms and _has_only_weekday(clauses):
        return to_ms(day + ONE_DAY * (7 + is_next_day))
    return ms


def _has_only_weekday(clauses: list[Clause]) -> bool:
    return {clause.kind for clause in clauses} & DATE_KINDS == {ClauseKind.WEEKDAYS}


def _add_implied_today(clauses: list[Clause]) -> list[Clause]:
    """Prepend a clause for today if `clauses` contain `tonight`, `this evening` or similar."""
    implied = [
        c for c in clauses if c.kind is ClauseKind.PART and c.text.startswith(("this", "tonight"))
    ]
    if implied and select_values(clauses, ClauseKind.RELATIVE_DAY) != [0]:
        return [Clause(ClauseKind.RELATIVE_DAY, 0, implied[0].text), *clauses]
    return clauses


def _check_kinds(clauses: list[Clause]) -> None:
    for clause in clauses:
        if clause.kind is ClauseKind.WINDOW:
            raise make_schedule_error(
                f"{format_excerpt(clause.text)} is a range of hours. "
                "Give only the start, or an interval "
                "as in 'every hour from 9 to 5'. Write an offset from UTC as UTC-5."
            )
        if clause.kind not in INSTANT_KINDS | {ClauseKind.SEPARATOR, ClauseKind.ONCE}:
            raise make_schedule_error(
                f"{format_excerpt(clause.text)} is not part of a single time. Write it like "
                "'2027-03-12 16:15', '12 March 4:15pm', 'tomorrow 9am' or 'in 20m'."
            )


def resolve_instant(
    clauses: list[Clause],
    zone: ZoneInfo,
    now_ms: int,
    *,
    end_of_range: bool = False,
    after_ms: int | None = None,
) -> ParsedInstant:
    """Return one instant. A date or period is its first second, or with `end_of_range` its last.

    A partial date or time is the first match after `after_ms`, which defaults to `now_ms`.
    """
    _check_kinds(clauses)
    if (ms := _resolve_exact_instant(clauses, zone, now_ms)) is not None:
        return ParsedInstant(ms, True)
    clauses, after_ms = _add_implied_today(clauses), max(after_ms or now_ms, now_ms)
    today, earliest = to_naive_time(now_ms, zone).date(), to_naive_time(after_ms, zone).date()
    dates, times = resolve_dates(clauses, today, earliest), resolve_times(clauses)
    if len(times) > 1 or not (dates or times):
        raise make_schedule_error(
            "Give one time, such as '2027-03-12 16:15', 'tomorrow 9am' or 'in 20m'."
        )
    day = dates and (dates.last if end_of_range else dates.first)
    default = TimeOfDay(END_OF_DAY if end_of_range else time(), False, "")
    return ParsedInstant(
        _combine_time(clauses, day, [*times, default][0], zone, after_ms), bool(times)
    )


def parse_instant(
    text: str, zone: ZoneInfo, now_ms: int, *, end_of_range: bool = False
) -> ParsedInstant:
    named_zone, phrase = extract_zone(normalize_phrase(text))
    return resolve_instant(
        parse_clauses(phrase), named_zone or zone, now_ms, end_of_range=end_of_range
    )


def _split_dates(group: list[Clause]) -> Iterator[list[Clause]]:
    """Yield the date clauses of each date in a list such as `3 March and 5 April`."""
    dates = [[c for c in segment if c.kind in DATE_KINDS] for segment in split_segments(group)]
    dates = [clauses for clauses in dates if clauses]
    # A period, month or year that is given once applies to every date: "mon and tue next week".
    shared_kinds = (ClauseKind.PERIOD, ClauseKind.MONTHS, ClauseKind.YEAR)
    shared = [clause for clauses in dates for clause in clauses if clause.kind in shared_kinds]
    if len({clause.kind for clause in shared}) < len(shared):
        shared = []
    unshared_dates = [
        unshared for clauses in dates if (unshared := [c for c in clauses if c not in shared])
    ]
    modifier = None
    for unshared_clauses in unshared_dates or [[]]:
        clauses = unshared_clauses
        first = clauses[0] if clauses else None
        if first and first.kind is ClauseKind.RELATIVE_WEEKDAY:
            modifier = first.value[1]
        elif modifier and _has_only_weekday(clauses) and first and len(first.value) == 1:
            clauses = [Clause(ClauseKind.RELATIVE_WEEKDAY, (first.value[0], modifier), first.text)]
        if first and first.kind is ClauseKind.ORDINALS:
            for number in first.value[0]:
                yield [first._replace(value=([number], first.value[1])), *clauses[1:], *shared]
        else:
            yield clauses + shared


def resolve_one_off(clauses: list[Clause], zone: ZoneInfo, now_ms: int) -> list[int]:
    """Return the sorted instants of a phrase that does not repeat."""
    _check_kinds(clauses)
    today = to_naive_time(now_ms, zone).date()
    kinds = {clause.kind for clause in _add_implied_today(clauses)}
    if not kinds & {*DATE_KINDS, ClauseKind.ONCE} and len(resolve_times(clauses)) > 1:
        raise make_schedule_error("Those times may be once or every day. Add a date, or 'daily'.")
    instants = set()
    for group in split_groups(clauses):
        times = resolve_times(group)
        non_date_clauses = [clause for clause in group if clause.kind not in DATE_KINDS]
        for date_clauses in _split_dates(group):
            combined_clauses = _add_implied_today(
                infer_next_year(date_clauses, today) + non_date_clauses
            )
            if (ms := _resolve_exact_instant(combined_clauses, zone, now_ms)) is not None:
                instants.add(
                    add_duration(ms, CalendarDuration(seconds=1), zone) if ms == now_ms else ms
                )
                continue
            dates = resolve_dates(combined_clauses, today, today)
            if not (dates or times):
                raise make_schedule_error(
                    "The phrase names no date or time. Write it like 'tomorrow 9am'."
                )
            if dates and dates.first != dates.last:
                raise make_schedule_error(
                    f"That may be any day from {format_date(dates.first)} to "
                    f"{format_date(dates.last)}. Name the day, or write 'every day' to repeat it."
                )
            for time_of_day in times or [TimeOfDay(DEFAULT_TIME, False, "")]:
                instants.add(
                    _combine_time(
                        combined_clauses, dates and dates.first, time_of_day, zone, now_ms
                    )
                )
    return sorted(instants)
