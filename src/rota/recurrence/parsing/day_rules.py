"""Build the rules that select a clause group's days, without times of day."""

from collections.abc import Iterable
from datetime import date

from rota.recurrence.parsing.clauses import (
    Clause,
    ClauseKind,
    make_conflict_error,
    pair_with_next,
    select_value,
    select_values,
    split_segments,
)
from rota.recurrence.parsing.cron import restrict_to_days
from rota.recurrence.parsing.date_ranges import has_year, parse_date
from rota.recurrence.parsing.durations import CalendarDuration
from rota.recurrence.parsing.tokenizer import DAY_TOKENS
from rota.recurrence.rule import (
    MAX_INTERVAL,
    MAX_POSITIONS,
    UNIT_NAMES,
    WORKDAYS,
    Freq,
    Rule,
    Weekday,
    make_schedule_error,
)
from rota.text import format_excerpt

# Yearless dates are parsed in a leap year, so that 29 February exists.
_LEAP_YEAR_START = date(2000, 1, 1)
_FREQ_BY_UNIT = {unit: freq for freq, unit in UNIT_NAMES.items()}
_SELECTOR_KINDS = (ClauseKind.MONTHS, ClauseKind.ORDINALS, ClauseKind.WEEKDAYS)
# The maximum ordinal within (a month, a year).
_MAX_ORDINAL = {"day": (31, 366), "weekday": (23, 262), "week": (0, 53)}


def _flatten_values(clauses: list[Clause], kind: ClauseKind) -> set[int]:
    return {number for numbers in select_values(clauses, kind) for number in numbers}


def _build_date_rules(clauses: list[Clause]) -> list[Rule]:
    """Return yearly rules for dates. Dates with the same day of the month share one."""
    months_by_day: dict[int, set[int]] = {}
    for text in select_values(clauses, ClauseKind.DATE):
        if has_year(text):
            raise make_schedule_error(
                f"{format_excerpt(text)} is one date. To repeat from it, write 'starting {text}'."
            )
        day = parse_date(text, _LEAP_YEAR_START)
        months_by_day.setdefault(day.day, set()).add(day.month)
    days_by_months: dict[tuple[int, ...], list[int]] = {}
    for monthday, months in sorted(months_by_day.items()):
        days_by_months.setdefault(tuple(sorted(months)), []).append(monthday)
    return [
        restrict_to_days(Rule(Freq.DAILY, months=months), tuple(days), ())
        for months, days in days_by_months.items()
    ]


def _apply_ordinals(rule: Rule, clause: Clause, *, counts_in_year: bool) -> Rule:
    numbers, noun = clause.value
    limit = _MAX_ORDINAL.get(noun, (5, 53))[counts_in_year]
    if not all(0 < abs(number) <= limit for number in numbers):
        raise make_schedule_error(
            {
                "day": f"Days of the {'year' if counts_in_year else 'month'} go from 1 to {limit}.",
                "week": "The weeks of a month have no fixed days. Write 'the first Monday'.",
                "weekday": f"That period has at most {limit} weekdays.",
            }.get(noun, "A month has a first to a fifth of each weekday, and a last.")
        )
    if noun == "week":
        return rule._replace(weeks=tuple(numbers))
    if noun == "weekday":
        return rule._replace(weekdays=WORKDAYS, positions=tuple(numbers))
    if noun != "day":
        numbered = (Weekday(DAY_TOKENS.index(noun), number) for number in numbers)
        return rule._replace(weekdays=tuple(sorted({*rule.weekdays, *numbered})))
    if counts_in_year:
        return rule._replace(yeardays=tuple(numbers))
    return rule._replace(monthdays=tuple(sorted({*rule.monthdays, *numbers})))


def _restrict_to_quarters(rule: Rule) -> Rule:
    """Restrict `rule` to the first month of each calendar quarter, or to the last month."""
    numbers = rule.monthdays or rule.positions or tuple(day.nth for day in rule.weekdays)
    if min(numbers) < 0 < max(numbers):
        raise make_schedule_error(
            "A quarter's first and last days lie in different months. Use two routines."
        )
    return rule._replace(months=(1, 4, 7, 10) if min(numbers) > 0 else (3, 6, 9, 12))


def _build_ordinal_rule(clauses: list[Clause], months: tuple[int, ...], unit: str) -> Rule:
    """Return the rule for the ORDINALS and WEEKDAYS clauses, all of which a day must match."""
    weekdays = tuple(map(Weekday, sorted(_flatten_values(clauses, ClauseKind.WEEKDAYS))))
    rule = Rule(Freq.DAILY, months=months, weekdays=weekdays)
    ordinals = [clause for clause in clauses if clause.kind is ClauseKind.ORDINALS]
    for clause, next_clause in pair_with_next(clauses):
        if clause.kind is not ClauseKind.ORDINALS:
            continue
        if clause.value[1] == "weekday" and (weekdays or len(ordinals) > 1):
            raise make_conflict_error(clause, next(c for c in clauses if c is not clause))
        is_of_year = bool(next_clause and next_clause.value == "year")
        is_single_ordinal = len(ordinals) == 1 and not weekdays
        is_yearly = (
            unit == "year" and not months and (clause.value[1] != "day" or is_single_ordinal)
        )
        if is_yearly and not is_of_year and clause.text.endswith(("st", "nd", "rd", "th")):
            raise make_schedule_error(
                f"Name the month of the {clause.text}, as in 'yearly on 9 June'."
            )
        is_week = clause.value[1] == "week" and unit == "year"
        rule = _apply_ordinals(rule, clause, counts_in_year=is_of_year or is_yearly or is_week)
    if unit == "quarter" and ordinals and not months:
        rule = _restrict_to_quarters(rule)
    if rule.yeardays or rule.weeks or (unit == "year" and not months):
        return rule._replace(freq=Freq.YEARLY)
    if rule.positions:
        return rule._replace(freq=Freq.MONTHLY)
    return restrict_to_days(rule, rule.monthdays, rule.weekdays)


def _find_interval_frequency(duration: CalendarDuration, clauses: list[Clause]) -> Freq:
    """Return the interval's largest whole unit, or its written one if other clauses select days."""
    text = next((clause.text for clause in clauses if clause.kind is ClauseKind.INTERVAL), "")
    selects_days = {clause.kind for clause in clauses} & {*_SELECTOR_KINDS, ClauseKind.POSITIONS}
    is_literal = selects_days and text.endswith(("day", "month"))
    if duration.months:
        return Freq.MONTHLY if duration.months % 12 or is_literal else Freq.YEARLY
    return Freq.DAILY if duration.days % 7 or not duration.days or is_literal else Freq.WEEKLY


def _find_unit(clauses: list[Clause]) -> str:
    """Return the period in which ordinals count."""
    intervals = [clause for clause in clauses if clause.kind is ClauseKind.INTERVAL]
    if scope := select_value(clauses, ClauseKind.SCOPE):
        return str(scope)
    if intervals and intervals[0].text.endswith("every quarter"):
        return "quarter"
    duration = intervals[0].value if intervals else CalendarDuration()
    freq = _find_interval_frequency(duration, clauses)
    return {Freq.WEEKLY: "week", Freq.YEARLY: "year"}.get(freq, "month")


def _resolve_week_ordinals(clause: Clause) -> Clause:
    """Convert `the first day of the week` to Monday. `the last day` is ambiguous, and rejected."""
    if clause.kind is not ClauseKind.ORDINALS:
        return clause
    weekday = {((1,), "day"): 0, ((1,), "weekday"): 0, ((-1,), "weekday"): 4}.get(
        (tuple(clause.value[0]), clause.value[1])
    )
    if weekday is None:
        raise make_schedule_error(
            f"{format_excerpt(clause.text)} does not name one day of a week. Name it, as in 'every "
            "Friday' or 'every Sunday'."
        )
    return Clause(ClauseKind.WEEKDAYS, [weekday], clause.text)


def _check_counted_weekday(clauses: list[Clause]) -> None:
    """Reject the ambiguous `every second Monday`, unless `clauses` include a month or a year."""
    ordinals = [clause for clause in clauses if clause.kind is ClauseKind.ORDINALS]
    kinds = {clause.kind for clause in clauses}
    if len(ordinals) > 1 or ClauseKind.EVERY not in kinds:
        return
    if kinds & {ClauseKind.SCOPE, ClauseKind.INTERVAL, ClauseKind.MONTHS}:
        return
    numbers, noun = ordinals[0].value
    if noun != "day" and len(numbers) == 1 and numbers[0] > 1:
        raise make_schedule_error(
            "That may count weeks, or days in a month. Write it like 'every 2 weeks on Monday' or "
            "'the second Monday of the month'."
        )


def _is_condition(segment: list[Clause]) -> bool:
    """Return whether a day must match both a weekday and a number, as in `Friday the 13th`."""
    selectors = [
        clause for clause in segment if clause.kind in (ClauseKind.WEEKDAYS, ClauseKind.ORDINALS)
    ]
    if "week" in (noun for _, noun in select_values(selectors, ClauseKind.ORDINALS)):
        return True
    if len({clause.kind for clause in selectors}) < 2:
        return False
    if len(selectors) > 2 or selectors[0].text not in DAY_TOKENS or selectors[1].value[1] != "day":
        raise make_conflict_error(selectors[0], selectors[1])
    return True


def _build_selection(clauses: list[Clause], unit: str) -> list[Rule]:
    kinds = {clause.kind for clause in clauses}
    months = tuple(sorted(_flatten_values(clauses, ClauseKind.MONTHS)))
    if ClauseKind.DATE in kinds:
        other_clauses = [c for c in clauses if c.kind in _SELECTOR_KINDS]
        if other_clauses:
            raise make_conflict_error(
                next(c for c in clauses if c.kind is ClauseKind.DATE), other_clauses[0]
            )
        return _build_date_rules(clauses)
    if ClauseKind.ORDINALS not in kinds:
        if ClauseKind.SCOPE in kinds and ClauseKind.WEEKDAYS not in kinds:
            raise make_schedule_error(f"Name the day of the {unit}, as in 'the 1st of the month'.")
        weekdays = tuple(map(Weekday, sorted(_flatten_values(clauses, ClauseKind.WEEKDAYS))))
        return (
            [restrict_to_days(Rule(Freq.DAILY, months=months), (), weekdays)]
            if months or weekdays
            else []
        )
    _check_counted_weekday(clauses)
    # "and" joins alternatives. Those of one type share a rule.
    alternatives: dict[frozenset[str], list[Clause]] = {}
    segments = split_segments(clauses)
    month_lists = [
        bool(select_values(segment, ClauseKind.MONTHS))
        for segment in segments
        if select_values(segment, ClauseKind.ORDINALS)
    ]
    if sum(month_lists) > 1:  # "the first Monday of March and the last Friday of June"
        return [rule for segment in segments for rule in _build_selection(segment, unit)]
    has_condition = ClauseKind.CONDITION in kinds or any(map(_is_condition, segments))
    for segment in segments:
        nouns = {value[1] for value in select_values(segment, ClauseKind.ORDINALS)}
        types = nouns - set(DAY_TOKENS)  # plain and numbered weekdays are both BYDAY
        if nouns or select_values(segment, ClauseKind.WEEKDAYS):
            is_new = alternatives and not has_condition and frozenset(types) not in alternatives
            if is_new and not any(
                "and" in c.text for c in clauses if c.kind is ClauseKind.SEPARATOR
            ):
                raise make_conflict_error(next(iter(alternatives.values()))[-1], segment[-1])
            alternatives.setdefault(frozenset(() if has_condition else types), []).extend(segment)
    return [_build_ordinal_rule(alternative, months, unit) for alternative in alternatives.values()]


def _apply_interval(rule: Rule, duration: CalendarDuration, clauses: list[Clause]) -> Rule:
    """Return `rule` repeated at intervals of `duration`, in days, weeks, months or years."""
    if duration.months and duration.days:
        raise make_schedule_error(
            "An interval is in days or weeks, or in months or years, but not both."
        )
    freq = _find_interval_frequency(duration, clauses)
    interval = (duration.months or duration.days) / {Freq.WEEKLY: 7, Freq.YEARLY: 12}.get(freq, 1)
    if interval > MAX_INTERVAL:
        raise make_schedule_error(
            f"An interval may be at most {MAX_INTERVAL:,} days, weeks, months or years."
        )
    if (freq, interval) == (Freq.DAILY, 1):
        return rule
    kinds = {clause.kind for clause in clauses}
    if freq == Freq.WEEKLY:
        is_compatible = rule.freq <= Freq.WEEKLY
    elif freq == Freq.DAILY:
        is_compatible = not (rule.positions or any(weekday.nth for weekday in rule.weekdays))
    elif rule.freq == Freq.DAILY and rule.months:  # "yearly in March" names no day
        is_compatible = False
    elif rule.freq == Freq.WEEKLY:  # "monthly on Monday" does not specify which Monday
        is_compatible = ClauseKind.EVERY in kinds
    elif freq == Freq.MONTHLY:
        is_compatible = not (rule.yeardays or rule.weeks) and (
            ClauseKind.DATE not in kinds or interval > 1
        )
    else:
        is_compatible = not (rule.positions and len(rule.months) > 1)
    if not is_compatible:
        raise make_schedule_error(
            "Those days do not fit that interval. Write it like 'every 2 weeks on Monday', "
            "'monthly on the first Monday' or 'yearly on 9 June'."
        )
    if ClauseKind.DATE in kinds and freq == Freq.MONTHLY:
        if len(rule.months) * interval != 12:
            raise make_schedule_error(
                "To repeat from a date, write it like 'every 6 months starting 1 March'."
            )
        return rule
    return rule._replace(freq=freq, interval=int(interval))


def _split_day_sets(clauses: list[Clause]) -> list[list[Clause]]:
    """Split `every Monday and every other Friday`, in which the interval is of one set only."""
    if not select_values(clauses, ClauseKind.INTERVAL):
        return [clauses]
    day_sets: list[list[Clause]] = [[]]
    selector_kinds = {*_SELECTOR_KINDS, ClauseKind.DATE}
    for segment in split_segments(clauses):
        if segment[0].kind is ClauseKind.SEPARATOR and "and" in segment[0].text and day_sets[-1]:
            earlier_kinds = {clause.kind for clause in day_sets[-1]}
            has_days = any(clause.kind in selector_kinds for clause in segment)
            has_own_keyword = segment[1].kind in (ClauseKind.EVERY, ClauseKind.INTERVAL)
            if (
                has_days
                and has_own_keyword
                and earlier_kinds & {*selector_kinds, ClauseKind.INTERVAL}
            ):
                day_sets.append([])
            elif segment[1].kind in selector_kinds and not earlier_kinds & selector_kinds:
                raise make_conflict_error(day_sets[-1][0], segment[1])  # "daily and on weekends"
        day_sets[-1] += segment
    return day_sets


def build_day_rules(clauses: list[Clause]) -> list[Rule]:
    """Return one rule for each set of days in the group; none if it selects no days."""
    return [rule for day_set in _split_day_sets(clauses) for rule in _build_day_set(day_set)]


def _build_day_set(clauses: list[Clause]) -> list[Rule]:
    unit, duration = _find_unit(clauses), select_value(clauses, ClauseKind.INTERVAL)
    if unit == "week":
        clauses = list(map(_resolve_week_ordinals, clauses))
    rules = _build_selection(clauses, unit)
    if duration is None or (unit == "quarter" and select_values(clauses, ClauseKind.ORDINALS)):
        return rules
    return [_apply_interval(rule, duration, clauses) for rule in rules or [Rule(Freq.DAILY)]]


def exclude_days(rule: Rule, exceptions: list[Clause]) -> Rule:
    """Return the rule without the weekdays, months and days of the month in `exceptions`."""
    if months := _flatten_values(exceptions, ClauseKind.MONTHS):
        rule = rule._replace(months=_exclude_values(rule.months or range(1, 13), months, "month"))
    if weekdays := _flatten_values(exceptions, ClauseKind.WEEKDAYS):
        if rule.positions or (rule.freq > Freq.DAILY and not (rule.weekdays or rule.monthdays)):
            raise make_schedule_error(
                "Name the days to repeat on, as in 'every 2 weeks on Monday'."
            )
        allowed = _exclude_values(
            {day.day for day in rule.weekdays} or range(7), weekdays, "weekday"
        )
        remaining = tuple(day for day in rule.weekdays if day.day in allowed)
        rule = rule._replace(weekdays=remaining or tuple(map(Weekday, allowed)))
        if (rule.freq, rule.interval) == (Freq.DAILY, 1):
            rule = rule._replace(freq=Freq.WEEKLY)
    for numbers, noun in select_values(exceptions, ClauseKind.ORDINALS):
        rule = _exclude_ordinals(rule, set(numbers), noun)
    return rule


def _exclude_ordinals(rule: Rule, numbers: set[int], noun: str) -> Rule:
    is_simple = rule.interval == 1 and (rule.freq == Freq.DAILY or rule.weekdays or rule.monthdays)
    # Days are listed from the same end of the month as the exception counts.
    sign = 1 if min(numbers) > 0 else -1
    if is_simple and min(numbers) * max(numbers) > 0 and not rule.positions:
        if noun == "day" and not rule.monthdays:
            days = _exclude_values((sign * day for day in range(1, 32)), numbers, "day")
            return restrict_to_days(rule, days, rule.weekdays)
        if noun in DAY_TOKENS and (day := Weekday(DAY_TOKENS.index(noun))) in rule.weekdays:
            nths = _exclude_values((sign * nth for nth in range(1, 6)), numbers, "day")
            weekdays = {*rule.weekdays, *(day._replace(nth=nth) for nth in nths)} - {day}
            return restrict_to_days(rule, rule.monthdays, tuple(sorted(weekdays)))
    raise make_schedule_error(
        "That exception does not fit those days. List the days to repeat on instead."
    )


def _exclude_values(values: Iterable[int], excluded: set[int], unit: str) -> tuple[int, ...]:
    remaining = tuple(sorted(set(values) - excluded))
    if not remaining:
        raise make_schedule_error(f"The exception leaves no {unit}. Remove it, or add other days.")
    return remaining


def apply_positions(rule: Rule, numbers: list[int], unit: str) -> Rule:
    if len(numbers) > MAX_POSITIONS or not all(0 < abs(number) <= 366 for number in numbers):
        raise make_schedule_error(f"Give at most {MAX_POSITIONS} positions, each from 1 to 366.")
    freq = _FREQ_BY_UNIT.get(unit)
    if freq is None or rule.weeks or (freq != rule.freq and rule.interval > 1):
        raise make_schedule_error(f"Positions cannot be counted in each {unit} of that schedule.")
    return rule._replace(freq=freq, positions=tuple(numbers))
