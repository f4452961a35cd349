"""Combine a phrase's rules and bounds into a schedule."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from math import gcd
from zoneinfo import ZoneInfo

from rota.recurrence.limits import MAX_DATES
from rota.recurrence.parsing.bounds import ScheduleBounds
from rota.recurrence.parsing.clauses import Clause, ClauseKind, make_conflict_error, select_values
from rota.recurrence.parsing.date_ranges import has_year, resolve_dates
from rota.recurrence.parsing.dates import DEFAULT_TIME, add_duration
from rota.recurrence.parsing.instants import ParsedInstant, resolve_instant
from rota.recurrence.parsing.repetition import Repetition
from rota.recurrence.rule import MAX_POSITIONS, Freq, Rule, Weekday, make_schedule_error
from rota.recurrence.schedule import Schedule
from rota.recurrence.zones import get_day_bounds, to_local_time, to_naive_time

# A count over several rules is applied by enumerating the occurrences.
_MAX_LISTED_OCCURRENCES = 200


def get_next_second(now_ms: int, zone: ZoneInfo) -> datetime:
    return to_local_time(now_ms + 1000, zone).replace(tzinfo=None)


def build_schedule_from_now(rules: Sequence[Rule], zone: ZoneInfo, now_ms: int) -> Schedule:
    """Return the schedule of `rules`, which have times of day, starting after `now_ms`."""
    return _build_from_first_match(
        rules, to_naive_time(now_ms, zone), get_next_second(now_ms, zone), zone
    )


def _build_from_first_match(
    rules: Sequence[Rule], today: datetime, start: datetime, zone: ZoneInfo
) -> Schedule:
    """Count intervals from the first matching day: `every other Monday` starts next Monday."""
    explicit_rules = [rule.to_explicit(today) for rule in rules]
    if any(rule.interval > 1 for rule in explicit_rules):
        first_ms = Schedule.build(
            start, zone, (rule._replace(interval=1) for rule in explicit_rules)
        ).start_ms
        start = max(start, to_naive_time(first_ms, zone).replace(hour=0, minute=0, second=0))
    if len({(rule.freq, rule.interval) for rule in explicit_rules}) > 1:
        # The rules share one start. WKST on its weekday puts each rule's next day in week one.
        explicit_rules = [
            rule._replace(week_start=start.weekday())
            if rule.freq == Freq.WEEKLY and rule.interval > 1
            else rule
            for rule in explicit_rules
        ]
    return Schedule.build(start, zone, explicit_rules)


def limit_occurrences(schedule: Schedule, count: int) -> Schedule:
    """Return `schedule` truncated to its first `count` occurrences."""
    if len(schedule.rules) == 1:
        rules = (schedule.rules[0]._replace(limit=count),)
        return Schedule(schedule.start_ms, schedule.zone, rules, schedule.until_ms).validate()
    if count > _MAX_LISTED_OCCURRENCES:
        raise make_schedule_error(
            f"The count is {count:,}; the limit for several rules is {_MAX_LISTED_OCCURRENCES}. "
            "End the schedule with 'until DATE'."
        )
    return schedule.with_end(
        max(schedule.list_next_occurrences(schedule.start_ms - 1, count), default=0)
    )


def _clamp_monthday(rule: Rule, start: datetime, *, is_only_rule: bool) -> Rule:
    """Make a monthly rule that takes its day from `start` due on the last day of shorter months.

    The 29th and 30th need BYSETPOS, which a schedule of several rules cannot have.
    """
    if rule.freq != Freq.MONTHLY or rule.monthdays or rule.weekdays or start.day <= 28:
        return rule
    if start.day == 31:
        return rule._replace(monthdays=(-1,))
    time_count = rule.to_explicit(start).time_count
    reaches_february = (start.month - 2) % gcd(rule.interval, 12) == 0
    if not (reaches_february and is_only_rule) or time_count > MAX_POSITIONS:
        return rule
    return rule._replace(monthdays=(-1, start.day), positions=tuple(range(1, time_count + 1)))


def _build_started_schedule(
    repetition: Repetition, requested_start: ParsedInstant | None, zone: ZoneInfo, now_ms: int
) -> Schedule:
    rules, delay = repetition
    anchor = to_naive_time(requested_start.ms if requested_start else now_ms, zone)
    rules = [_clamp_monthday(rule, anchor, is_only_rule=len(rules) == 1) for rule in rules]
    if requested_start is None and delay is None:
        return build_schedule_from_now(rules, zone, now_ms)
    if requested_start is None:
        assert delay is not None
        start_ms = add_duration(now_ms, delay, zone)
        if delay.months:  # keep today's date, even if the next month lacks it
            rules = [rules[0].to_explicit(to_naive_time(-(-now_ms // 1000) * 1000, zone))]
    else:
        start_ms = -(-requested_start.ms // 1000) * 1000
    start = to_local_time(start_ms, zone).replace(tzinfo=None)
    if requested_start and delay and not (delay.seconds or requested_start.has_time):
        start = datetime.combine(start, DEFAULT_TIME)
    return (
        Schedule.build(start, zone, rules)
        if delay
        else _build_from_first_match(rules, start, start, zone)
    )


def _resolve_start(
    bounds: ScheduleBounds, repetition: Repetition, zone: ZoneInfo, now_ms: int
) -> ParsedInstant:
    keyword, *clauses = bounds.start
    kinds = [clause.kind for clause in clauses]
    is_after = keyword.value == "after"
    start = resolve_instant(clauses, zone, now_ms, end_of_range=is_after)
    if is_after and not start.has_time:
        return ParsedInstant(start.ms + 1000, False)
    if kinds == [ClauseKind.OFFSET] and not (repetition.delay or clauses[0].value[0].seconds):
        return ParsedInstant(
            get_day_bounds(start.ms, zone)[0], False
        )  # "daily at 9 starting in 3 days"
    return start


def _resolve_end(bound: list[Clause], zone: ZoneInfo, now_ms: int, start_ms: int) -> int:
    """Return the end instant. A date is inclusive, except after `before`; `until June` is not."""
    keyword, *clauses = bound
    today = to_naive_time(now_ms, zone).date()
    is_period = False
    if {clause.kind for clause in clauses} <= {
        ClauseKind.MONTHS,
        ClauseKind.YEAR,
        ClauseKind.PERIOD,
    }:
        dates = resolve_dates(clauses, today, today)
        is_period = dates is not None and dates.first > today
        if dates and not is_period and keyword.value == "until":
            raise make_schedule_error(
                f"That period has begun. Write 'until {dates.last}' to include all of it."
            )
    is_exclusive = keyword.value == "before" or (is_period and keyword.value == "until")
    end = resolve_instant(clauses, zone, now_ms, end_of_range=not is_exclusive, after_ms=start_ms)
    return end.ms - 1000 * is_exclusive


def _resolve_range(clauses: list[Clause], zone: ZoneInfo, now_ms: int) -> tuple[int, int]:
    """Return the first and last instants of a date, period or range. They are equal for a time."""
    index = next(
        (index for index, candidate in enumerate(clauses) if candidate.kind is ClauseKind.END), None
    )
    first_ms = resolve_instant(clauses[:index], zone, now_ms).ms
    if index is None:
        return first_ms, resolve_instant(clauses, zone, now_ms, end_of_range=True).ms
    return first_ms, _resolve_end(clauses[index:], zone, now_ms, first_ms)


def _apply_length(schedule: Schedule, length: Clause, after_ms: int) -> Schedule:
    if length.kind is ClauseKind.DURATION:
        return schedule.with_end(add_duration(after_ms, length.value, schedule.tz))
    if any(rule.weekdays == (Weekday(5), Weekday(6)) for rule in schedule.rules):
        raise make_schedule_error("Give the end in weeks or as a date, as in 'for 3 weeks'.")
    for _ in range(length.value):
        if (due_ms := schedule.find_next_occurrence(after_ms)) is None:
            break
        after_ms = get_day_bounds(due_ms, schedule.zone)[1] - 1000
    return schedule.with_end(after_ms)


def apply_single_dates(schedule: Schedule, bounds: ScheduleBounds, now_ms: int) -> Schedule:
    for clauses in bounds.added:
        schedule = schedule.add_occurrence(resolve_instant(clauses, schedule.tz, now_ms).ms)
    skipped: set[int] = set()
    for clauses in bounds.skipped:
        first_ms, last_ms = _resolve_range(clauses, schedule.tz, now_ms)
        if len(clauses) == 1 and clauses[0].kind is ClauseKind.DATE and last_ms < now_ms:
            raise make_schedule_error(
                f"The exception '{clauses[0].text}' is in the past. Give its year."
            )
        occurrences = schedule.list_occurrences(first_ms - 1, last_ms, MAX_DATES + 1)
        # A description lists stored exceptions with their years, whether or not they are due.
        is_dated = any(map(has_year, select_values(clauses, ClauseKind.DATE)))
        if first_ms == last_ms and not (occurrences or is_dated):
            raise make_schedule_error(
                "Nothing is due at the time after 'except'. To move one, use `rota move`."
            )
        skipped.update(occurrences)
    return replace(schedule, skipped_ms=tuple(sorted(skipped))).validate() if skipped else schedule


def build_schedule(
    repetition: Repetition, bounds: ScheduleBounds, zone: ZoneInfo, now_ms: int
) -> Schedule:
    start = _resolve_start(bounds, repetition, zone, now_ms) if bounds.start else None
    for months in select_values(bounds.start, ClauseKind.MONTHS):
        if all(len(rule.months) == 4 and months[0] not in rule.months for rule in repetition.rules):
            raise make_schedule_error(
                "The rule is not due in the month that it starts in. To count quarters from that "
                "month, write 'every 3 months'."
            )
    until_ms = None
    if bounds.period:
        first_ms, until_ms = _resolve_range(bounds.period, zone, now_ms)
        if start is None and first_ms > now_ms:
            start = ParsedInstant(first_ms, False)
    if bounds.end:
        if other := bounds.duration or next(iter(bounds.period), None):
            raise make_conflict_error(other, bounds.end[-1])
        until_ms = _resolve_end(bounds.end, zone, now_ms, start.ms if start else now_ms)
    if start and bounds.start and bounds.start[0].value == "counted from":
        schedule = Schedule.build(to_naive_time(start.ms, zone), zone, repetition.rules)
    else:
        schedule = _build_started_schedule(repetition, start, zone, now_ms)
    if until_ms is not None:
        schedule = schedule.with_end(until_ms)
    if bounds.duration:
        if bounds.period:
            raise make_conflict_error(bounds.period[0], bounds.duration)
        schedule = _apply_length(schedule, bounds.duration, start.ms - 1000 if start else now_ms)
    if bounds.count:
        schedule = limit_occurrences(schedule, bounds.count.value)
    return apply_single_dates(schedule, bounds, now_ms)
