"""Parse a `when` value: a date and time, an English phrase, cron or iCalendar lines."""

import re
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

from rota.errors import BadInputError
from rota.recurrence.parsing.bounds import extract_bounds
from rota.recurrence.parsing.classification import is_repeating
from rota.recurrence.parsing.clauses import Clause, ClauseKind
from rota.recurrence.parsing.cron import check_steps, is_cron_like, parse_cron_rules
from rota.recurrence.parsing.dates import normalize_phrase
from rota.recurrence.parsing.durations import CalendarDuration, parse_calendar_duration
from rota.recurrence.parsing.grammar import make_syntax_error, parse_clauses
from rota.recurrence.parsing.instants import parse_instant, resolve_one_off
from rota.recurrence.parsing.repetition import Repetition, build_repetition
from rota.recurrence.parsing.schedule_builder import (
    apply_single_dates,
    build_schedule,
    get_next_second,
)
from rota.recurrence.parsing.zone_phrases import extract_zone
from rota.recurrence.rule import Rule, make_schedule_error
from rota.recurrence.schedule import Schedule
from rota.recurrence.text_codec import from_ical_lines
from rota.recurrence.zones import MAX_MS, Zone, format_iso, get_zone, to_local_time, to_naive_time
from rota.text import format_excerpt

_ICALENDAR = re.compile(r"FREQ ?=|RRULE|DTSTART|RDATE", re.IGNORECASE)
# Where the bounds begin after a cron expression.
_CRON_BOUNDS = re.compile(
    r",? (?=(?:starting|beginning|from|until|till|through|ending|for|except|\w+ times?)\b)"
)


def parse_schedule(text: str, *, zone: Zone, now_ms: int) -> Schedule:
    """Parse `text` as a schedule. Raise BadInputError if it has no occurrence after `now_ms`."""
    zone = get_zone(zone)
    if _ICALENDAR.search(text):
        schedule = from_ical_lines(
            text.lstrip("\ufeff"), zone, partial(_start_rules_now, zone=zone, now_ms=now_ms)
        )
    else:
        schedule = parse_phrase(text, zone, now_ms)
    if schedule.find_next_occurrence(now_ms) is None:
        last_ms = schedule.find_last_occurrence(MAX_MS)
        if last_ms is None:
            raise make_schedule_error(
                f"{format_excerpt(text)} is never due: it ends before its first time."
            )
        raise make_schedule_error(
            f"{format_excerpt(text)} is in the past: {'its last time was ' * schedule.repeats}"
            f"{format_iso(last_ms, schedule.zone)}, and it is now "
            f"{format_iso(now_ms, schedule.zone)}. "
            "Give a later time, with its year if that is not this one."
        )
    return schedule


def parse_time(
    text: str, *, zone: Zone, now_ms: int, end_of_day: bool = False, field: str = "when"
) -> int:
    """Parse `text` as an instant. A date is its first second, or with `end_of_day` its last."""
    zone = get_zone(zone)
    try:
        return parse_instant(text, zone, now_ms, end_of_range=end_of_day).ms
    except BadInputError as error:
        raise BadInputError(str(error), field=field) from None


def _start_rules_now(rules: list[Rule], zone: ZoneInfo, now_ms: int) -> tuple[datetime, list[Rule]]:
    """Return a start for `rules` without DTSTART. Omitted rule parts are taken from `now_ms`."""
    if all(rule.is_plain for rule in rules):  # the first occurrence is one interval after now
        now_ms += -now_ms % 1000
        unbounded_rules = tuple(Rule(rule.freq, rule.interval) for rule in rules)
        first_ms = (
            Schedule(now_ms, zone.key, unbounded_rules).validate().find_next_occurrence(now_ms)
        )
        return to_local_time(first_ms or now_ms, zone).replace(tzinfo=None), rules
    now = to_naive_time(now_ms, zone).replace(second=0)
    explicit_rules = [
        rule.to_explicit(now.replace(minute=0) if rule.hours else now) for rule in rules
    ]
    return get_next_second(now_ms, zone), explicit_rules


def parse_phrase(text: str, zone: ZoneInfo, now_ms: int) -> Schedule:
    """Parse `text`, a date, phrase or cron expression. The schedule may be entirely in the past."""
    named_zone, phrase = extract_zone(normalize_phrase(text))
    zone = named_zone or zone
    phrase = re.sub(r"^cron:? |^@(?=every )", "", phrase)
    expression, *bounds_text = _CRON_BOUNDS.split(phrase, maxsplit=1)
    if is_cron_like(expression):
        return _parse_cron(expression, "".join(bounds_text), zone, now_ms)
    if parse_calendar_duration(phrase):
        raise make_schedule_error(
            f"{format_excerpt(text)} may be once or repeated. "
            f"Write 'in {phrase}' or 'every {phrase}'."
        )
    current_time = Clause(ClauseKind.CLOCK, f"{to_naive_time(now_ms, zone):%H:%M}", "the same time")
    clauses = [current_time if c.kind is ClauseKind.SAME_TIME else c for c in parse_clauses(phrase)]
    begins_with_bound = bool(clauses) and clauses[0].kind in (ClauseKind.START, ClauseKind.END)
    bounds, clauses = extract_bounds(clauses, has_rules=False)
    bounds.infer_years(to_naive_time(now_ms, zone).date())
    is_time_only = {clause.kind for clause in clauses} <= {ClauseKind.CLOCK, ClauseKind.PART}
    if is_time_only and not is_repeating(clauses):
        has_one_bound = begins_with_bound and not (bounds.start and (bounds.end or bounds.duration))
        length = bounds.duration.value if bounds.duration else None
        if has_one_bound or (isinstance(length, CalendarDuration) and length.seconds):
            raise make_schedule_error(
                f"{format_excerpt(text)} has a start, an end or a duration, but does not say how "
                "often. Add 'daily' or another interval, or give only the date and time."
            )
    if bounds.is_bounded or is_repeating(clauses):
        has_exact_start = bool(bounds.start) and bounds.start[0].value == "counted from"
        repetition = build_repetition(clauses, zone, has_exact_start=has_exact_start)
        return build_schedule(repetition, bounds, zone, now_ms)
    first_ms, *added_ms = resolve_one_off(clauses, zone, now_ms)
    schedule = Schedule(first_ms, zone.key, added_ms=tuple(added_ms))
    return apply_single_dates(schedule, bounds, now_ms)


def _parse_cron(expression: str, bounds_text: str, zone: ZoneInfo, now_ms: int) -> Schedule:
    rules = parse_cron_rules(expression)
    check_steps(expression)
    bounds, others = extract_bounds(
        parse_clauses(bounds_text) if bounds_text else [], has_rules=True
    )
    for clause in others:
        if clause.kind is not ClauseKind.SEPARATOR:
            raise make_syntax_error(
                bounds_text, f"{format_excerpt(clause.text)} cannot follow cron."
            )
    bounds.infer_years(to_naive_time(now_ms, zone).date())
    return build_schedule(Repetition(rules), bounds, zone, now_ms)
