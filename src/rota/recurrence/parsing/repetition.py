"""Assemble the rules of a repeating phrase, such as `weekdays at 8am and weekends at 10am`."""

from datetime import datetime
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from rota.recurrence.parsing.clause_groups import TIME_KINDS, split_groups
from rota.recurrence.parsing.clauses import (
    Clause,
    ClauseKind,
    make_conflict_error,
    pair_with_next,
    select_value,
    select_values,
)
from rota.recurrence.parsing.dates import DEFAULT_TIME
from rota.recurrence.parsing.day_rules import apply_positions, build_day_rules, exclude_days
from rota.recurrence.parsing.durations import CalendarDuration
from rota.recurrence.parsing.meridiem import (
    resolve_times,
    to_seconds_of_day,
)
from rota.recurrence.parsing.time_rules import (
    apply_fields,
    apply_times,
    build_interval_rule,
    get_step_seconds,
    list_step_times,
)
from rota.recurrence.rule import (
    Freq,
    Rule,
    make_schedule_error,
    to_instant_ms,
)
from rota.text import format_excerpt

_DAY_KINDS = {ClauseKind.WEEKDAYS, ClauseKind.ORDINALS, ClauseKind.MONTHS, ClauseKind.DATE}
_RULE_KINDS = {
    *_DAY_KINDS,
    *TIME_KINDS,
    *(
        ClauseKind.INTERVAL,
        ClauseKind.FREQUENCY,
        ClauseKind.EVERY,
        ClauseKind.SCOPE,
        ClauseKind.SEPARATOR,
        ClauseKind.EXCEPT,
    ),
    *(
        ClauseKind.POSITIONS,
        ClauseKind.WEEK_START,
        ClauseKind.RULE_COUNT,
        ClauseKind.RULE_END,
        ClauseKind.CONDITION,
    ),
}
_FREQUENCY_DURATIONS = {
    "day": CalendarDuration(days=1),
    "week": CalendarDuration(days=7),
    "month": CalendarDuration(months=1),
    "year": CalendarDuration(months=12),
}


class Repetition(NamedTuple):
    """The rules of a repeating phrase, before its bounds are applied."""

    rules: list[Rule]
    # For a plain interval: the time from saving to the first occurrence.
    delay: CalendarDuration | None = None


def _resolve_frequency(clauses: list[Clause]) -> list[Clause]:
    """Add the interval that `twice a week` or `biweekly` implies."""
    frequency = next((clause for clause in clauses if clause.kind is ClauseKind.FREQUENCY), None)
    if frequency is None:
        return clauses
    count, unit = frequency.value
    if unit == "hour":
        if "every" in frequency.text or 3600 % count:
            raise make_schedule_error(
                f"{format_excerpt(frequency.text)} names no interval. Write it like 'every 15m'."
            )
        step = 3600 if select_values(clauses, ClauseKind.MINUTES) else 3600 // count
        return [*clauses, Clause(ClauseKind.STEP, CalendarDuration(seconds=step), frequency.text)]
    if count == 0:
        day_count = sum(map(len, select_values(clauses, ClauseKind.WEEKDAYS)))
        day_count += sum(len(numbers) for numbers, _ in select_values(clauses, ClauseKind.ORDINALS))
        if day_count == 1:
            duration = CalendarDuration(*(2 * amount for amount in _FREQUENCY_DURATIONS[unit]))
            return [*clauses, Clause(ClauseKind.INTERVAL, duration, frequency.text)]
        if (unit, day_count) != ("month", 2):
            raise make_schedule_error(
                f"'{frequency.text}' may be twice a {unit} or every 2 {unit}s. Write it like "
                "'mon and thu at 9' or 'every 2 weeks on friday'."
            )
    if select_values(clauses, ClauseKind.INTERVAL):
        return clauses
    return [*clauses, Clause(ClauseKind.INTERVAL, _FREQUENCY_DURATIONS[unit], frequency.text)]


def _check_frequency(frequency: Clause, rules: list[Rule], clauses: list[Clause]) -> None:
    """Reject a `frequency` such as `twice a day` unless `rules` have that many occurrences."""
    count, unit = frequency.value
    if count == 0 or (unit == "hour" and not select_values(clauses, ClauseKind.MINUTES)):
        return
    named_count = 0
    for rule in rules:
        day_count = len(rule.positions or rule.monthdays or rule.weekdays)
        is_weekly = rule.freq == Freq.WEEKLY
        week_count = 2 if (unit, rule.interval) == ("month", 2) else 0 if unit != "week" else 1
        named_count += {
            "hour": len(rule.minutes),
            "day": rule.time_count,
            "year": rule.time_count * day_count * len(rule.months),
        }.get(unit, rule.time_count * day_count * (week_count if is_weekly else 1))
    if named_count != count:
        raise make_schedule_error(
            f"The phrase does not say when the {count} times a {unit} are. Name them, as in 'daily "
            "at 8:00 and 20:00', 'mon and thu at 9' or 'monthly on the 1st and 15th'."
        )


def _split_exceptions(group: list[Clause]) -> tuple[list[Clause], list[Clause]]:
    """Return the group without its `except` lists, and their clauses."""
    clauses: list[Clause] = []
    exceptions: list[Clause] = []
    in_list = False
    for clause, next_clause in pair_with_next(group):
        if clause.kind is ClauseKind.EXCEPT:
            if next_clause is None or next_clause.kind not in _DAY_KINDS:
                raise make_schedule_error(
                    "'except' takes days, months or dates, as in 'except Sunday'."
                )
            # In "daily at 7, except Sundays at 9", the second time is for the excepted days.
            index = group.index(clause)
            is_split = select_values(group[:index], ClauseKind.CLOCK) or (
                index == 1 and group[0].kind is ClauseKind.SEPARATOR
            )
            if is_split and select_values(group[index:], ClauseKind.CLOCK):
                raise make_schedule_error(
                    "An exception cannot have a time of its own. Write it like 'mon-sat at 7 and "
                    "sundays at 9'."
                )
            in_list = True
        elif in_list and clause.kind in {*_DAY_KINDS, ClauseKind.SCOPE, ClauseKind.SEPARATOR}:
            previous = next(
                (candidate for candidate in reversed(exceptions) if candidate.text != ","), clause
            )
            if previous.kind is not clause.kind and {previous.kind, clause.kind} <= _DAY_KINDS:
                raise make_conflict_error(previous, clause)  # "except Fridays in June"
            exceptions.append(clause)
        elif not (
            in_list
            and clause.value == CalendarDuration(months=1)
            and select_values(exceptions, ClauseKind.ORDINALS)
        ):
            in_list = False
            clauses.append(clause)
    return clauses, exceptions


def _build_group(
    clauses: list[Clause], exceptions: list[Clause], *, has_exact_start: bool
) -> Repetition:
    clauses = _resolve_frequency(clauses)
    kinds = {clause.kind for clause in clauses}
    names_days = bool(kinds & _DAY_KINDS or exceptions)
    duration, step = select_value(clauses, ClauseKind.INTERVAL), get_step_seconds(clauses)
    day_rules = build_day_rules(clauses) or [Rule(Freq.DAILY)]
    day_rules = [exclude_days(rule, exceptions) for rule in day_rules]
    if not (
        kinds & {ClauseKind.WEEKDAYS, ClauseKind.ORDINALS, ClauseKind.DATE} or duration or step
    ):
        if ClauseKind.MONTHS in kinds and ClauseKind.PART not in kinds:
            raise make_schedule_error(
                "That may be once in the month or on each of its days. "
                "Write it like 'every 1 March' or 'every day in March'."
            )
        if not kinds & TIME_KINDS:
            raise make_schedule_error(
                "The phrase does not say how often. Write it like 'every day at 9'."
            )
    fields = select_value(clauses, ClauseKind.FIELDS)
    if step and not (duration or kinds & {ClauseKind.WINDOW, ClauseKind.MINUTES}):
        if (
            kinds & TIME_KINDS == {ClauseKind.STEP}
            and not names_days
            and ClauseKind.POSITIONS not in kinds
        ):
            return Repetition([build_interval_rule(step)], CalendarDuration(seconds=step))
        if has_exact_start:
            freq, interval, *_ = build_interval_rule(step)
            day_rules = [rule._replace(freq=freq, interval=interval) for rule in day_rules]
            fields = fields or {}
    if step == 1 and ClauseKind.WINDOW not in kinds:  # too many times to list
        fields, kinds = fields or {}, kinds - {ClauseKind.MINUTES}
    if fields is not None:
        if kinds & TIME_KINDS - {ClauseKind.FIELDS, ClauseKind.STEP}:
            raise make_schedule_error(
                "Give the times either as clock times or as hours and minutes, not both."
            )
        return Repetition([apply_fields(rule, fields, step) for rule in day_rules])
    if step:
        times = list_step_times(clauses, step)
        if not times:
            raise make_schedule_error("No time in those hours has that minute. Widen the hours.")
    elif ClauseKind.WINDOW in kinds:
        raise make_schedule_error(
            "A range of hours needs an interval, as in 'every hour from 9 to 5'."
        )
    else:
        named_times = resolve_times(clauses)
        if not (named_times or names_days):
            return Repetition(day_rules, duration)
        if kinds & _DAY_KINDS - {ClauseKind.MONTHS} and any(
            candidate.is_next_day for candidate in named_times
        ):
            raise make_schedule_error(
                "After midnight it is the next day. Name that day, as in 'every Saturday at 01:00'."
            )
        times = [to_seconds_of_day(candidate.local_time) for candidate in named_times] or [
            to_seconds_of_day(DEFAULT_TIME)
        ]
    return Repetition([timed for rule in day_rules for timed in apply_times(rule, times)])


def _apply_rule_options(rule: Rule, clauses: list[Clause], zone: ZoneInfo) -> Rule:
    if positions := select_value(clauses, ClauseKind.POSITIONS):
        rule = apply_positions(rule, *positions)
    if end := select_value(clauses, ClauseKind.RULE_END):
        try:
            rule = rule._replace(until_ms=to_instant_ms(datetime.fromisoformat(end), zone))
        except ValueError:
            raise make_schedule_error(
                f"{format_excerpt(end)} is not a valid date and time. Check it."
            ) from None
    return rule._replace(
        limit=select_value(clauses, ClauseKind.RULE_COUNT) or None,
        week_start=select_value(clauses, ClauseKind.WEEK_START) or 0,
    )


def _inherit_context(groups: list[list[Clause]]) -> None:
    """Copy an interval or a step that the phrase states once to the subsequent `groups`."""
    for previous, group in pairwise(groups):
        kinds = {clause.kind for clause in group}
        intervals = [clause for clause in previous if clause.kind is ClauseKind.INTERVAL]
        if not intervals or kinds & {ClauseKind.INTERVAL, ClauseKind.EVERY, ClauseKind.STEP}:
            continue
        if intervals[0].value != CalendarDuration(days=1):
            group += intervals  # "every 2 weeks on Monday at 9 and Friday at 5pm"
        elif ClauseKind.WEEKDAYS in kinds and not (
            "and" in group[0].text and group[1].kind is ClauseKind.WEEKDAYS
        ):
            raise make_schedule_error(
                "The second time may replace the daily one on those days, or add to it. Write it "
                "like 'weekdays at 8am and weekends at 10am', or 'daily at 8am and every Friday "
                "at 5pm'."
            )
    for previous, group in pairwise(groups):  # "hourly on weekdays 9 to 5 and weekends 10 to 2"
        if select_values(group, ClauseKind.WINDOW) and not select_values(group, ClauseKind.STEP):
            group += [clause for clause in previous if clause.kind is ClauseKind.STEP]


def build_repetition(clauses: list[Clause], zone: ZoneInfo, *, has_exact_start: bool) -> Repetition:
    """Return the rules of the clauses that remain after `extract_bounds`.

    With `has_exact_start`, an interval shorter than a day steps from the start, not from midnight.
    """
    for clause in clauses:
        if clause.kind not in _RULE_KINDS:
            raise make_schedule_error(
                f"{format_excerpt(clause.text)} names a single time, but the rest repeats. "
                "Remove one of them, or write 'starting' or 'until' before the time."
            )
    pairs = list(map(_split_exceptions, split_groups(clauses)))
    groups = [group for group, _ in pairs]
    frequency = next((clause for clause in clauses if clause.kind is ClauseKind.FREQUENCY), None)
    _inherit_context(groups)
    # An exception at the very end applies to every group.
    shared = pairs[-1][1] if pairs[-1][1][-1:] == clauses[-1:] else []
    rules: list[Rule] = []
    delay = None
    for group, exceptions in pairs:
        group_rules, delay = _build_group(
            group, exceptions or shared, has_exact_start=has_exact_start
        )
        if delay and len(groups) > 1 and not has_exact_start:
            raise make_schedule_error(
                "An interval without days or hours cannot be combined with other rules."
            )
        rules += (_apply_rule_options(rule, group, zone) for rule in group_rules)
    if frequency:
        _check_frequency(frequency, rules, clauses)
    return Repetition(rules, delay if len(groups) == 1 else None)
