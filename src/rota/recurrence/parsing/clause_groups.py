"""Split a phrase's clauses into groups, each with its own days and times.

`weekdays at 8am and 5pm and weekends at 10am` has two groups; `mon and fri at 9` has one.
"""

from itertools import chain, takewhile

from rota.recurrence.parsing.clauses import (
    Clause,
    ClauseKind,
    make_conflict_error,
    pair_with_next,
    split_segments,
)

# The kinds that name a date or a range of dates.
DATE_KINDS = {
    *(
        ClauseKind.WEEKDAYS,
        ClauseKind.RELATIVE_WEEKDAY,
        ClauseKind.ORDINALS,
        ClauseKind.SCOPE,
        ClauseKind.MONTHS,
        ClauseKind.YEAR,
    ),
    *(
        ClauseKind.DATE,
        ClauseKind.RELATIVE_DAY,
        ClauseKind.PERIOD,
        ClauseKind.OFFSET,
        ClauseKind.SHIFT,
        ClauseKind.WORKDAY_OFFSET,
    ),
    *(ClauseKind.NOW, ClauseKind.INSTANT),
}
TIME_KINDS = {
    *(
        ClauseKind.CLOCK,
        ClauseKind.PART,
        ClauseKind.VAGUE_TIME,
        ClauseKind.WINDOW,
        ClauseKind.MINUTES,
        ClauseKind.FIELDS,
        ClauseKind.STEP,
    ),
}


def _classify_clauses(clauses: list[Clause]) -> list[str]:
    """Return "days" or "times" for each clause that selects either."""
    roles = []
    for clause, next_clause in pair_with_next(clauses):
        is_daily = (
            clause.kind is ClauseKind.EVERY and next_clause and next_clause.kind in TIME_KINDS
        )
        if clause.kind is ClauseKind.INTERVAL and not clause.value.days % 7:
            continue  # an interval of weeks or months still needs its days
        if clause.kind in TIME_KINDS:
            roles += ["days"] * clause.text.startswith(("tonight", "this ")) + ["times"]
        elif clause.kind in DATE_KINDS or clause.kind is ClauseKind.INTERVAL or is_daily:
            roles.append("days")
    return roles


def _starts_group(group: list[Clause], segment: list[Clause], remaining: list[Clause]) -> bool:
    """Return whether `segment`, the prefix of `remaining`, starts a new group after `group`."""
    roles, segment_roles = _classify_clauses(group), _classify_clauses(segment)
    if segment[0].text == ", and" and "every" in segment[1].text.split() and "times" in roles:
        return True  # the separator between the rules of a generated description
    # Exceptions and months narrow the group's days: "weekdays at 9am and 5pm except Friday".
    narrowing_kinds = {ClauseKind.MONTHS} - {clause.kind for clause in group}
    selectors = takewhile(lambda clause: clause.kind is not ClauseKind.EXCEPT, remaining)
    later_roles = _classify_clauses([c for c in selectors if c.kind not in narrowing_kinds])
    if len(set(roles)) < 2 or len(set(later_roles)) < 2:
        return False
    if set(segment_roles) <= {roles[-1]}:  # the group's last list continues
        return False
    earlier_kinds, later_kinds = (
        {clause.kind for clause in clauses} & TIME_KINDS for clauses in (group, remaining)
    )
    if earlier_kinds & later_kinds:
        return True
    # Different kinds of time may complete each other: "hourly on Monday and Friday from 9 to 5".
    return bool((earlier_kinds | later_kinds) & {ClauseKind.CLOCK, ClauseKind.PART}) and (
        (roles[-1], segment_roles[0]) != ("days", "days")
    )


def split_groups(clauses: list[Clause]) -> list[list[Clause]]:
    segments = split_segments(clauses)
    groups: list[list[Clause]] = [[]]
    for index, segment in enumerate(segments):
        _check_segment(segment)
        if _starts_group(groups[-1], segment, list(chain(*segments[index:]))):
            groups.append([])
        groups[-1] += segment
    return groups


def _check_segment(segment: list[Clause]) -> None:
    """Reject two non-adjacent times without a separator in `segment`, as in `at 8 daily at 9`."""
    indexes = [index for index, clause in enumerate(segment) if clause.kind is ClauseKind.CLOCK]
    if indexes and indexes[-1] - indexes[0] >= len(indexes):
        raise make_conflict_error(segment[indexes[0]], segment[indexes[-1]])
