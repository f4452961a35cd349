"""Separate a phrase's bounds (start, end, count, single dates) from its recurrence clauses."""

from dataclasses import dataclass, field
from datetime import date
from itertools import pairwise, takewhile

from rota.recurrence.parsing.classification import ONE_OFF_KINDS, REPEATING_KINDS, is_repeating
from rota.recurrence.parsing.clause_groups import DATE_KINDS, TIME_KINDS, split_groups
from rota.recurrence.parsing.clauses import (
    Clause,
    ClauseKind,
    make_conflict_error,
    select_value,
    select_values,
)
from rota.recurrence.parsing.date_ranges import has_year, infer_next_year
from rota.recurrence.parsing.meridiem import resolve_window
from rota.recurrence.parsing.tokenizer import DAY_TOKENS
from rota.recurrence.rule import make_schedule_error
from rota.recurrence.zones import from_wall_seconds
from rota.text import format_excerpt

_CLOCK_KINDS = {ClauseKind.CLOCK, ClauseKind.PART}
_FROM = Clause(ClauseKind.START, "from", "from")
_THROUGH = Clause(ClauseKind.END, "through", "through")
# After a clause of the key's kind, these kinds continue the same date.
_DATE_CONTINUATIONS = {
    ClauseKind.SHIFT: DATE_KINDS,
    ClauseKind.WEEKDAYS: {ClauseKind.DATE, ClauseKind.ORDINALS, ClauseKind.PERIOD},
    ClauseKind.RELATIVE_WEEKDAY: {ClauseKind.ORDINALS},
    ClauseKind.ORDINALS: {ClauseKind.SCOPE, ClauseKind.MONTHS, ClauseKind.PERIOD, ClauseKind.YEAR},
    ClauseKind.MONTHS: {ClauseKind.YEAR},
    ClauseKind.DATE: {ClauseKind.YEAR},
}


@dataclass
class ScheduleBounds:
    """The clauses that bound a schedule. `start` and `end` begin with their keyword clause."""

    start: list[Clause] = field(default_factory=list)
    end: list[Clause] = field(default_factory=list)
    period: list[Clause] = field(default_factory=list)  # both, as in "every day next week"
    duration: Clause | None = None  # DURATION or DAY_COUNT
    count: Clause | None = None
    skipped: list[list[Clause]] = field(default_factory=list)
    added: list[list[Clause]] = field(default_factory=list)

    @property
    def is_bounded(self) -> bool:
        return bool(self.start or self.end or self.period or self.duration or self.count)

    def infer_years(self, today: date) -> None:
        """Move long-past dates to next year, except a start without an end: it sets the phase."""
        if self.end:
            clauses = infer_next_year(self.start + self.end, today)
            self.start, self.end = clauses[: len(self.start)], clauses[len(self.start) :]
        self.period = infer_next_year(self.period, today)
        self.skipped = [infer_next_year(clauses, today) for clauses in self.skipped]


def _find_date_end(clauses: list[Clause], index: int) -> int:
    """Return the index after the date that starts at `index`; `index` if there is none."""
    allowed_kinds = DATE_KINDS
    while index < len(clauses) and clauses[index].kind in allowed_kinds:
        if clauses[index].kind is ClauseKind.WEEKDAYS and clauses[index].text not in DAY_TOKENS:
            break  # "Mondays" and "weekdays" repeat
        allowed_kinds = _DATE_CONTINUATIONS.get(clauses[index].kind, set())
        index += 1
    return index


def _find_clock_end(clauses: list[Clause], index: int) -> int:
    allowed_kinds = set(_CLOCK_KINDS)
    while index < len(clauses) and clauses[index].kind in allowed_kinds:
        allowed_kinds.remove(clauses[index].kind)
        index += 1
    return index


def _take_date_time(clauses: list[Clause], index: int, *, has_rules: bool) -> list[Clause]:
    """Remove and return the date and time clauses at `index`.

    If the rule has no other time, as in "every day starting Monday at 9", it stays in `clauses`.
    """
    date_start = _find_clock_end(clauses, index)
    date_end = _find_date_end(clauses, date_start)
    end = date_end if date_start > index else _find_clock_end(clauses, date_end)
    list_end = end
    while list_end < len(clauses) and (
        clauses[list_end].kind in _CLOCK_KINDS or clauses[list_end].kind is ClauseKind.SEPARATOR
    ):
        list_end += 1
    other_clauses = clauses[:index] + clauses[list_end:]
    if has_rules or any(clause.kind in TIME_KINDS for clause in other_clauses):
        time_clauses, clauses[index:end] = clauses[index:end], []
    else:
        time_clauses, clauses[date_start:date_end] = clauses[date_start:date_end], []
    return time_clauses


def _insert_keywords(clauses: list[Clause]) -> None:
    """Normalize the date range notations in `clauses` to START and END clauses, in place."""
    has_month = bool(select_values(clauses, ClauseKind.SCOPE)) or any(
        duration.months for duration in select_values(clauses, ClauseKind.INTERVAL)
    )
    for index in reversed(range(len(clauses))):
        clause = clauses[index]
        next_clause = clauses[index + 1] if index + 1 < len(clauses) else None
        if (
            clause.kind is ClauseKind.START
            and next_clause
            and next_clause.kind is ClauseKind.ORDINALS
        ):
            numbers, noun = next_clause.value
            is_range = clause.value == "between" or " and " not in next_clause.text
            if len(numbers) > 1 and noun == "day" and is_range:  # "from the 10th to the 15th"
                first, last = (next_clause._replace(value=([numbers[i]], noun)) for i in (0, -1))
                days = next_clause._replace(value=(list(range(numbers[0], numbers[-1] + 1)), noun))
                as_bounds = [_FROM, first, _THROUGH, last]
                is_monthly = has_month or select_values(clauses, ClauseKind.MONTHS)
                clauses[index : index + 2] = [days] if is_monthly else as_bounds
                continue
        if clause.kind is ClauseKind.START and clause.value == "between":
            end = _find_clock_end(clauses, _find_date_end(clauses, index + 1))
            if end == len(clauses) or clauses[end].text != "and":
                raise make_schedule_error("'between' needs two dates or times, joined by 'and'.")
            clauses[end] = _THROUGH
        is_range = (
            clause.kind is ClauseKind.DATE
            and next_clause
            and next_clause.value in ("to", "through")
        )
        keywords = [c.kind for c in clauses[:index] if c.kind not in DATE_KINDS | _CLOCK_KINDS]
        if is_range and keywords[-1:] != [ClauseKind.START]:  # "1 March to 5 March"
            clauses.insert(index, _FROM)


def _resolve_then_clauses(clauses: list[Clause]) -> list[Clause]:
    """Replace THEN clauses: with START in `tomorrow at 9, then every 2h`, otherwise with `and`."""
    for index, clause in enumerate(clauses):
        if clause.kind is not ClauseKind.THEN:
            continue
        preceding = [
            c for c in clauses[:index] if c.kind not in (ClauseKind.SEPARATOR, ClauseKind.ONCE)
        ]
        subsequent = clauses[index + 1 :]
        if preceding and not is_repeating(preceding) and is_repeating(subsequent):
            rule = takewhile(lambda candidate: candidate.kind is not ClauseKind.END, subsequent)
            if {candidate.kind for candidate in rule} & {
                *_CLOCK_KINDS,
                ClauseKind.WEEKDAYS,
                ClauseKind.ORDINALS,
            }:
                raise make_schedule_error(
                    "A routine is either one time or a rule. Use two routines."
                )
            return [Clause(ClauseKind.START, "starting", "starting"), *preceding, *subsequent]
        if is_repeating(preceding) and subsequent and select_values(clauses, ClauseKind.STEP):
            raise make_schedule_error(
                "A schedule cannot change its interval over time. Use two routines."
            )
    separator = Clause(ClauseKind.SEPARATOR, True, "and")
    return [separator if clause.kind is ClauseKind.THEN else clause for clause in clauses]


def _take_dates(clauses: list[Clause], index: int, *, has_rules: bool) -> list[list[Clause]]:
    """Remove and return a list of single dates, each with its time if it has one."""
    dates: list[list[Clause]] = []
    while True:
        start = index + (
            bool(dates) and index < len(clauses) and clauses[index].kind is ClauseKind.SEPARATOR
        )
        range_end = _find_date_end(clauses, start + 1)
        keywords = [
            candidate.kind for candidate in clauses[start : range_end + 1 : range_end - start]
        ]
        if keywords == [ClauseKind.START, ClauseKind.END]:  # "except from 24 December to 2 January"
            end = _find_date_end(clauses, range_end + 1)
            dates.append(clauses[start + 1 : end])
            del clauses[index:end]
            continue
        kinds = {clause.kind for clause in clauses[start : _find_date_end(clauses, start)]}
        if not kinds & {*ONE_OFF_KINDS, ClauseKind.DATE}:
            return dates
        del clauses[index:start]
        dates.append(_take_date_time(clauses, index, has_rules=has_rules))


def _take_period(clauses: list[Clause]) -> list[Clause]:
    """Remove and return the date or period that limits a rule: `every hour tomorrow`."""
    has_step = bool(select_values(clauses, ClauseKind.STEP))
    for index, clause in enumerate(clauses):
        if (
            clause.kind is ClauseKind.PART
            and clause.text.startswith(("this", "tonight"))
            and has_step
        ):
            return [Clause(ClauseKind.RELATIVE_DAY, 0, clause.text)]
        is_dated_month = (
            clause.kind is ClauseKind.MONTHS and _find_date_end(clauses, index) > index + 1
        )
        is_date = clause.kind in (ClauseKind.RELATIVE_DAY, ClauseKind.RELATIVE_WEEKDAY) or (
            clause.kind is ClauseKind.DATE
            and (has_year(clause.value) or not select_values(clauses, ClauseKind.INTERVAL))
        )
        if (
            clause.kind in (ClauseKind.PERIOD, ClauseKind.YEAR)
            or is_dated_month
            or (is_date and has_step)
        ):
            end = _find_date_end(clauses, index)
            period, clauses[index:end] = clauses[index:end], []
            return period
    return []


def _take_month(clauses: list[Clause]) -> list[Clause]:
    """Remove and return the month of `every Saturday in May`, which limits the rule to one May."""
    months = [clause for clause in clauses if clause.kind is ClauseKind.MONTHS]
    other_clauses = [clause for clause in clauses if clause.kind is not ClauseKind.MONTHS]
    kinds = {clause.kind for clause in other_clauses}
    if (
        sum(len(clause.value) for clause in months) != 1
        or kinds & {ClauseKind.ORDINALS, ClauseKind.DATE, ClauseKind.POSITIONS}
        or months[0] not in takewhile(lambda clause: clause.kind is not ClauseKind.EXCEPT, clauses)
        or not kinds
        & {
            ClauseKind.WEEKDAYS,
            ClauseKind.INTERVAL,
            ClauseKind.STEP,
            ClauseKind.FREQUENCY,
            ClauseKind.PART,
        }
        or any(duration.months for duration in select_values(other_clauses, ClauseKind.INTERVAL))
        or any(
            left.kind is ClauseKind.EVERY and right.kind is ClauseKind.MONTHS
            for left, right in pairwise(clauses)
        )
        or len(split_groups(clauses)) > 1
    ):
        return []
    clauses[:] = other_clauses
    return months


def _take_every_year(clauses: list[Clause]) -> bool:
    """Remove `every year` from `every day in May, every year`. Return whether it was removed."""
    other_clauses = [clause for clause in clauses if clause.text != "every year"]
    kinds = {clause.kind for clause in other_clauses}
    if (
        len(other_clauses) == len(clauses)
        or clauses[0].text == "every year"  # a description of FREQ=YEARLY
        or not (ClauseKind.MONTHS in kinds and kinds & REPEATING_KINDS)
        or kinds & {ClauseKind.ORDINALS, ClauseKind.DATE}
        or any(
            left.text == ", and" and right.text == "every year" for left, right in pairwise(clauses)
        )
    ):
        return False
    clauses[:] = other_clauses
    return True


def _take_keyword(
    clauses: list[Clause], index: int, bounds: ScheduleBounds, *, has_rules: bool
) -> None:
    keyword = clauses.pop(index)
    next_clause = clauses[index] if index < len(clauses) else None
    time_clauses = _take_date_time(clauses, index, has_rules=has_rules)
    if not time_clauses:
        # In "daily starting at 9am", the time belongs to the rule.
        if keyword.value == "starting" and next_clause and next_clause.kind in _CLOCK_KINDS:
            return
        raise make_schedule_error(
            f"{format_excerpt(keyword.text)} needs a date, as in '{keyword.text} 1 March'."
        )
    bound = bounds.start if keyword.kind is ClauseKind.START else bounds.end
    if bound:
        raise make_conflict_error(bound[-1], time_clauses[-1])
    bound += [keyword, *time_clauses]


def _convert_overnight_window(clauses: list[Clause], bounds: ScheduleBounds) -> None:
    """Convert a window such as `tonight from 10pm to 2am`, which spans two dates, to `bounds`."""
    windows = [clause for clause in clauses if clause.kind is ClauseKind.WINDOW]
    if not (windows and bounds.period) or bounds.period[0].kind in (
        ClauseKind.PERIOD,
        ClauseKind.MONTHS,
    ):
        return
    start, end = windows[0].value
    first, last = resolve_window(start, end, select_value(clauses, ClauseKind.PART))
    if first <= last:
        return
    if bounds.period[0].value != 0 or len(windows) > 1 or bounds.start or bounds.end:
        raise make_schedule_error(
            "Hours that pass midnight need a start and an end, each with its date."
        )
    first_clock, last_clock = (
        Clause(ClauseKind.CLOCK, f"{from_wall_seconds(second):%H:%M:%S}", windows[0].text)
        for second in (first, last)
    )
    bounds.start, bounds.end = [_FROM, *bounds.period, first_clock], [_THROUGH, last_clock]
    bounds.period = []
    clauses[:] = [
        clause for clause in clauses if clause.kind not in (ClauseKind.WINDOW, ClauseKind.PART)
    ]


def _convert_daily_window(clauses: list[Clause], bounds: ScheduleBounds) -> None:
    """If `clauses` select days, convert `starting at 8am` from a start bound to a daily window."""
    kinds = {clause.kind for clause in clauses}
    if ClauseKind.STEP not in kinds or ClauseKind.WINDOW in kinds:
        return
    start, end = (
        bound[1].value if [clause.kind for clause in bound[1:]] == [ClauseKind.CLOCK] else None
        for bound in (bounds.start, bounds.end)
    )
    has_days = bounds.period or kinds & {
        ClauseKind.WEEKDAYS,
        ClauseKind.INTERVAL,
        ClauseKind.ORDINALS,
        ClauseKind.EXCEPT,
    }
    if (start and not (end or has_days) and bounds.start[0].value == "after") or (
        end and bounds.end[0].value == "before"
    ):
        raise make_schedule_error(
            "That may be today only or every day. Write it like 'from 6pm to 11pm'."
        )
    is_today = [clause.value for clause in bounds.period] == [0]
    if (start and end) or (has_days and (start or (end and not is_today))):
        if end and not start:
            raise make_schedule_error("Give the hours a start and an end, as in 'from 9am to 5pm'.")
        clauses.append(Clause(ClauseKind.WINDOW, (start, end or "23:59:59"), f"from {start}"))
        bounds.start, bounds.end = [], [] if end else bounds.end
    elif is_today and end:
        bounds.period = []


def extract_bounds(
    clauses: list[Clause], *, has_rules: bool
) -> tuple[ScheduleBounds, list[Clause]]:
    """Return the bounds and the other clauses. `has_rules` is true after a cron expression."""
    clauses, bounds = _resolve_then_clauses(clauses), ScheduleBounds()
    _insert_keywords(clauses)
    index = 0
    while index < len(clauses):
        clause = clauses[index]
        if clause.kind in (ClauseKind.START, ClauseKind.END):
            _take_keyword(clauses, index, bounds, has_rules=has_rules)
        elif clause.kind in (ClauseKind.DURATION, ClauseKind.DAY_COUNT, ClauseKind.COUNT):
            if other := bounds.count if clause.kind is ClauseKind.COUNT else bounds.duration:
                raise make_conflict_error(other, clause)
            if clause.kind is ClauseKind.COUNT:
                bounds.count = clauses.pop(index)
            else:
                bounds.duration = clauses.pop(index)
            # "every day, twice, at 8am and 8pm" counts the times of a day.
            times_after = select_values(clauses[index:], ClauseKind.CLOCK)
            if clause.kind is ClauseKind.COUNT and len(times_after) == clause.value > 1:
                bounds.count = None
        elif clause.kind is ClauseKind.EXCEPT or clause.text == "; and":
            dates = _take_dates(clauses, index + 1, has_rules=has_rules)
            (bounds.skipped if clause.kind is ClauseKind.EXCEPT else bounds.added).extend(dates)
            # In "except 3 March and weekends", the keyword stays for the rest of its list.
            next_kinds = [candidate.kind for candidate in clauses[index + 1 : index + 3]]
            if dates and next_kinds != [ClauseKind.SEPARATOR, ClauseKind.WEEKDAYS]:
                del clauses[index]
            else:
                del clauses[index + 1 : index + 1 + bool(dates)]
                index += 1
        else:
            index += 1
    if bounds.is_bounded or is_repeating(clauses):
        bounds.period = _take_period(clauses)
        if not (_take_every_year(clauses) or bounds.is_bounded or has_rules):
            bounds.period = _take_month(clauses)
    _convert_daily_window(clauses, bounds)
    _convert_overnight_window(clauses, bounds)
    while clauses and clauses[-1].kind is ClauseKind.SEPARATOR:
        clauses.pop()
    return bounds, clauses
