"""Classify a phrase's clauses as repeating or one-off."""

from itertools import groupby

from rota.recurrence.parsing.clause_groups import DATE_KINDS
from rota.recurrence.parsing.clauses import (
    Clause,
    ClauseKind,
    select_values,
)
from rota.recurrence.rule import make_schedule_error

ONE_OFF_KINDS = DATE_KINDS - {
    ClauseKind.WEEKDAYS,
    ClauseKind.ORDINALS,
    ClauseKind.SCOPE,
    ClauseKind.MONTHS,
    ClauseKind.DATE,
}
REPEATING_KINDS = {
    ClauseKind.INTERVAL,
    ClauseKind.STEP,
    ClauseKind.FREQUENCY,
    ClauseKind.EVERY,
    ClauseKind.MINUTES,
    ClauseKind.FIELDS,
}


def is_repeating(clauses: list[Clause]) -> bool:
    """Return whether `clauses` describe a recurrence rule rather than single instants."""
    kinds = {clause.kind for clause in clauses}
    weekdays = [clause for clause in clauses if clause.kind is ClauseKind.WEEKDAYS]
    is_plural = any(
        clause.text.endswith("s")
        and clause.kind in (ClauseKind.WEEKDAYS, ClauseKind.PART, ClauseKind.ORDINALS)
        for clause in clauses
    )
    if kinds & {*REPEATING_KINDS, ClauseKind.EXCEPT} or is_plural:
        return True
    if ClauseKind.ONCE in kinds:
        return False
    if any(len(clause.value) > 1 for clause in weekdays):
        return True
    if kinds & {*ONE_OFF_KINDS, ClauseKind.DATE}:
        return False
    if (
        len(weekdays) > 1
        and _count_timed_weekday_lists(clauses) > 1
        and ClauseKind.ORDINALS not in kinds
    ):
        raise make_schedule_error(
            "That may be once on each day, or every week. Write 'this' or 'every' before the days."
        )
    ordinal_count = sum(len(numbers) for numbers, _ in select_values(clauses, ClauseKind.ORDINALS))
    month_count = sum(map(len, select_values(clauses, ClauseKind.MONTHS)))
    ordinals = select_values(clauses, ClauseKind.ORDINALS)
    monthdays = {number for numbers, noun in ordinals if noun == "day" for number in numbers}
    is_semimonthly = monthdays in ({1, 15}, {15, -1})
    if len(monthdays) > 1 and not (month_count or ClauseKind.SCOPE in kinds or is_semimonthly):
        raise make_schedule_error(
            "That may be once on each day, or every month. Name the month, or add 'monthly'."
        )
    return (
        ClauseKind.SCOPE in kinds
        or (len(weekdays) > 1 and ClauseKind.ORDINALS not in kinds)
        or (ordinal_count > 1 and month_count == 0)
        or (ordinal_count > 0 and month_count > 1)
    )


def _count_timed_weekday_lists(clauses: list[Clause]) -> int:
    """Return the number of weekday lists in `clauses` that have separate times of day."""
    kinds = [
        clause.kind for clause in clauses if clause.kind in (ClauseKind.WEEKDAYS, ClauseKind.CLOCK)
    ]
    return len([kind for kind, _ in groupby(kinds)]) // 2
