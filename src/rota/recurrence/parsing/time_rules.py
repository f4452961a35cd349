"""Apply a clause group's times of day and sub-daily intervals to its rules."""

from rota.recurrence.parsing.clauses import (
    Clause,
    ClauseKind,
    select_value,
    select_values,
)
from rota.recurrence.parsing.meridiem import (
    make_vague_time_error,
    resolve_window,
)
from rota.recurrence.rule import (
    MAX_INTERVAL,
    UNIT_SECONDS,
    Freq,
    Rule,
    Weekday,
    make_schedule_error,
)
from rota.recurrence.shift import build_rules_for_times
from rota.recurrence.zones import DAY_S

# One every five seconds. All times are enumerated before they are grouped into rules.
_MAX_TIMES_PER_DAY = 17_280


def build_interval_rule(seconds: int) -> Rule:
    """Return the rule for an interval of elapsed time, in its largest whole unit."""
    freq = next(
        f for f in (Freq.HOURLY, Freq.MINUTELY, Freq.SECONDLY) if seconds % UNIT_SECONDS[f] == 0
    )
    if not 1 <= seconds // UNIT_SECONDS[freq] <= MAX_INTERVAL:
        raise make_schedule_error(
            f"An interval must be from 1 second to {MAX_INTERVAL:,} seconds, minutes or hours."
        )
    return Rule(freq, seconds // UNIT_SECONDS[freq])


def get_step_seconds(clauses: list[Clause]) -> int | None:
    duration = select_value(clauses, ClauseKind.STEP)
    if duration is None:
        return 3600 if select_values(clauses, ClauseKind.MINUTES) else None
    seconds = round(duration.days * DAY_S + duration.seconds, 3)
    if seconds % 1 or not seconds or duration.months:
        raise make_schedule_error(
            "An interval must be a whole number of seconds, and at least one."
        )
    return int(seconds)


def list_step_times(clauses: list[Clause], step: int) -> list[int]:
    """Return the occurrences of `step` in seconds from midnight. Values may exceed one day."""
    windows, part = (
        select_values(clauses, ClauseKind.WINDOW),
        select_value(clauses, ClauseKind.PART),
    )
    vague_clause = next(
        (clause for clause in clauses if clause.kind is ClauseKind.VAGUE_TIME), None
    )
    # "Business hours" also implies days, which the phrase must then name.
    if vague_clause and (
        not windows
        or ("hour" in vague_clause.text and not select_values(clauses, ClauseKind.WEEKDAYS))
    ):
        raise make_vague_time_error(vague_clause)
    if select_values(clauses, ClauseKind.CLOCK) or (part and not windows):
        raise make_schedule_error(
            "An interval of hours, minutes or seconds has no time of day. Say when it begins "
            "('every 6h starting 08:00') or give it hours ('every 2h from 08:00 to 18:00')."
        )
    if not windows and DAY_S % step:
        raise make_schedule_error(
            "On chosen days or minutes, the interval must divide a day, as 15m or 2h does."
        )
    minutes = {minute for values in select_values(clauses, ClauseKind.MINUTES) for minute in values}
    if max(minutes, default=0) > 59:
        raise make_schedule_error("Minutes past the hour go from 0 to 59.")
    times: list[int] = []
    ranges = [resolve_window(start, end, part) for start, end in windows]
    for first, last in ranges or [(0, DAY_S - 1)]:
        end = last + DAY_S * (last < first)
        if len(times) + (end - first) // step * max(len(minutes), 1) > _MAX_TIMES_PER_DAY:
            raise make_schedule_error(
                f"A phrase may name {_MAX_TIMES_PER_DAY:,} times a day. "
                "For more, write a rule such as FREQ=SECONDLY;BYDAY=MO;BYHOUR=9,10."
            )
        delays = {(minute * 60 - first) % min(step, 3600) for minute in minutes} or {0}
        if len(delays) > 1 and step < 3600:
            raise make_schedule_error(
                f"The minutes {sorted(minutes)} do not fit an interval of {step} seconds."
            )
        times += (second for delay in delays for second in range(first + delay, end + 1, step))
    return times


def apply_times(rule: Rule, times: list[int]) -> list[Rule]:
    """Return `rule` at `times`, in seconds from midnight. Times over 24 h move to the next day."""
    if max(times, default=0) < DAY_S or rule == Rule(Freq.DAILY):
        return build_rules_for_times(rule, (second % DAY_S for second in times))
    if rule != Rule(Freq.WEEKLY, weekdays=rule.weekdays) or not rule.weekdays:
        raise make_schedule_error(
            "Hours that pass midnight cannot go with those days. Use two routines."
        )
    next_days = tuple(sorted(Weekday((weekday.day + 1) % 7) for weekday in rule.weekdays))
    return [
        *build_rules_for_times(rule, (second for second in times if second < DAY_S)),
        *build_rules_for_times(
            rule._replace(weekdays=next_days),
            (second - DAY_S for second in times if second >= DAY_S),
        ),
    ]


def apply_fields(rule: Rule, fields: dict[str, list[int]], step: int | None) -> Rule:
    """Apply `at minute 5 of hours 1 to 9`. An omitted field matches every value, down to `step`."""
    if step not in (None, 1, 60, 3600) and rule.freq >= Freq.DAILY:
        raise make_schedule_error(
            "Give that interval a start, as in 'counted from 2027-03-12 08:00'."
        )
    values = []
    for unit, size, unit_seconds in ("hour", 24, 3600), ("minute", 60, 60), ("second", 60, 1):
        if max(fields.get(unit, [0])) >= size:
            raise make_schedule_error(f"The {unit}s go from 0 to {size - 1}.")
        finest = step or (1 if "second" in fields else 60 if "minute" in fields else 3600)
        default = (0,) if unit_seconds < finest else tuple(range(size))
        if rule.freq < Freq.DAILY:
            default = (0,) if unit_seconds < UNIT_SECONDS[rule.freq] else ()
        values.append(tuple(fields.get(unit, default)))
    return rule._replace(hours=values[0], minutes=values[1], seconds=values[2])
