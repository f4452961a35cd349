"""Describe a schedule in English. Every description is valid input for the parser."""

from collections.abc import Iterable
from datetime import datetime
from itertools import pairwise

from rota.recurrence.date_names import DAY_NAMES, MONTH_NAMES, format_date, format_ordinal
from rota.recurrence.formatting.ranges import group_ranges
from rota.recurrence.rule import UNIT_NAMES, UNIT_SECONDS, WORKDAYS, Freq, Rule, Weekday
from rota.recurrence.schedule import Schedule
from rota.recurrence.shift import list_times_of_day
from rota.recurrence.zones import DAY_S, format_iso, local_to_ms, to_naive_time

_ORDINAL_WORDS = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth"}
# More times of day than this are formatted as a pattern instead of a list.
_MAX_LISTED_TIMES = 12
# A description with more months than this cannot be misread as limited to one year.
_MAX_SEASON_MONTHS = 6
# More added or skipped dates than this are only counted.
MAX_LISTED_DATES = 2


def describe_schedule(schedule: Schedule, now_ms: int | None = None) -> str:
    """Return the description of `schedule`, without its zone.

    With `now_ms`, include the start if it affects the occurrences after that instant.
    """

    def format_instant(ms: int) -> str:
        local = to_naive_time(ms, schedule.zone)
        # The second occurrence of a repeated clock time needs its offset.
        is_repeated = local_to_ms(local, schedule.zone) != ms - ms % 1000
        return format_iso(ms, schedule.zone) if is_repeated else format_date_time(local)

    if not schedule.rules:
        description = (
            f"{'on' if schedule.added_ms else 'once, on'} {format_instant(schedule.start_ms)}"
        )
    else:
        description = describe_repetition(schedule)
        if _needs_every_year(schedule, description):
            description += ", every year"
        if _depends_on_start(schedule) or (now_ms is not None and _has_phase(schedule, now_ms)):
            description += f", counted from {format_instant(schedule.start_ms)}"
        elif now_ms is not None and _is_deferred(schedule, now_ms):
            description += f", starting {format_instant(schedule.start_ms)}"
        if len(schedule.rules) == 1 and (count := schedule.rules[0].limit):
            description += f", {count} time{'s' * (count > 1)}"
        if schedule.until_ms is not None:
            until = to_naive_time(schedule.until_ms, schedule.zone)
            is_end_of_day = (until.hour, until.minute, until.second) == (23, 59, 59)
            end_text = format_date(until) if is_end_of_day else format_instant(schedule.until_ms)
            description += f", until {end_text}"
    for name, dates in ("also", schedule.added_ms), ("not", schedule.skipped_ms):
        if len(dates) > MAX_LISTED_DATES:
            description += f"; {name} on {len(dates)} single dates"
        elif dates:
            description += f"; {name} on {format_list(map(format_instant, dates))}"
    return description


def describe_repetition(schedule: Schedule) -> str:
    """Describe the rules of `schedule`, without its start, end and single dates."""
    if schedule.is_elapsed_interval:
        return _format_interval(schedule.rules[0].freq, schedule.rules[0].interval)
    rules_by_days: dict[Rule, list[Rule]] = {}
    for explicit_rule in schedule.explicit_rules:
        is_separate = (
            explicit_rule.freq < Freq.DAILY or explicit_rule.positions or explicit_rule.limit
        )
        day_rule = (
            explicit_rule
            if is_separate
            else explicit_rule._replace(hours=(), minutes=(), seconds=())
        )
        rules_by_days.setdefault(day_rule, []).append(explicit_rule)
    return ", and ".join(
        description + _format_rule_options(day_rule, schedule)
        for day_rule, rules in rules_by_days.items()
        for description in _describe_rules(day_rule, rules)
    )


def _depends_on_start(schedule: Schedule) -> bool:
    """Return whether the description and the first occurrence leave later ones undetermined."""
    return not schedule.is_elapsed_interval and (
        not schedule.is_start_movable
        or any(
            rule.freq < Freq.DAILY and (rule.interval > 1 or rule.positions)
            for rule in schedule.rules
        )
    )


def _needs_every_year(schedule: Schedule, description: str) -> bool:
    """Return whether `description`, such as `every Saturday in May`, could mean one year only."""
    months = {month for rule in schedule.rules for month in rule.months}
    has_ordinals = any(
        rule.monthdays or rule.positions or any(day.nth for day in rule.weekdays)
        for rule in schedule.explicit_rules
    )
    is_explicit = "month" in description or "year" in description or schedule.until_ms is not None
    return 0 < len(months) <= _MAX_SEASON_MONTHS and not (has_ordinals or is_explicit)


def _has_phase(schedule: Schedule, now_ms: int) -> bool:
    """Return whether occurrences after `now_ms` depend on the start of an interval or a count."""
    return any(
        (rule.interval > 1 and not schedule.is_elapsed_interval)
        or (rule.limit and schedule.start_ms <= now_ms)
        for rule in schedule.rules
    )


def _is_deferred(schedule: Schedule, now_ms: int) -> bool:
    """Return whether rules started at `now_ms` would have an occurrence before the actual start."""
    if schedule.start_ms <= now_ms:
        return False
    if (
        schedule.is_elapsed_interval
    ):  # the first occurrence is one interval after saving, in whole seconds
        rule = schedule.rules[0]
        return schedule.start_ms > now_ms + (UNIT_SECONDS[rule.freq] * rule.interval + 1) * 1000
    rules = tuple(rule._replace(limit=None) for rule in schedule.explicit_rules)
    first_ms = Schedule(now_ms - now_ms % 1000, schedule.zone, rules).find_next_occurrence(
        now_ms + 1000
    )
    return first_ms is not None and first_ms < schedule.start_ms


def _format_rule_options(rule: Rule, schedule: Schedule) -> str:
    description = ""
    if rule.positions and not _has_weekday_positions(rule):
        positions = _format_positions(rule.positions, as_word=True)
        description += f", only the {positions} of these each {UNIT_NAMES[rule.freq]}"
    if rule.week_start and (
        rule.weeks or (rule.freq == Freq.WEEKLY and (rule.interval > 1 or rule.positions))
    ):
        description += f" with weeks starting on {DAY_NAMES[rule.week_start]}"
    if rule.limit and len(schedule.rules) > 1:
        description += f" limited to {rule.limit} time{'s' * (rule.limit > 1)}"
    if rule.until_ms is not None:
        description += f" limited by {to_naive_time(rule.until_ms, schedule.zone).isoformat(' ')}"
    return description


def _has_weekday_positions(rule: Rule) -> bool:
    """Return whether BYSETPOS selects among a month's weekdays, as in `the last weekday`."""
    is_workdays = rule.weekdays == WORKDAYS and not rule.monthdays
    return bool(
        rule.positions and is_workdays and rule.freq == Freq.MONTHLY and rule.time_count == 1
    )


def format_list(items: Iterable[str], conjunction: str = "and") -> str:
    *leading_items, last = items
    return f"{', '.join(leading_items)} {conjunction} {last}" if leading_items else last


def format_time_of_day(second: int) -> str:
    text = f"{second // 3600:02}:{second // 60 % 60:02}"
    return f"{text}:{second % 60:02}" if second % 60 else text


def format_date_time(local: datetime) -> str:
    clock = format_time_of_day(local.hour * 3600 + local.minute * 60 + local.second)
    return f"{DAY_NAMES[local.weekday()]} {format_date(local)} at {clock}"


def format_position(number: int, *, as_word: bool = False) -> str:
    if number < 0:
        return "last" if number == -1 else f"{format_position(-number, as_word=as_word)} to last"
    if as_word and number in _ORDINAL_WORDS:
        return _ORDINAL_WORDS[number]
    return format_ordinal(number)


def _format_positions(numbers: Iterable[int], *, as_word: bool = False) -> str:
    ordered = sorted(numbers, key=lambda number: (number < 0, number))
    return format_list(
        format_position(low, as_word=as_word)
        + f" to {format_position(high, as_word=as_word)}" * (high > low)
        for low, high in group_ranges(ordered)
    )


def _format_name_ranges(indexes: Iterable[int], names: tuple[str, ...]) -> str:
    return format_list(
        names[first] + f" to {names[last]}" * (last > first)
        for first, last in group_ranges(list(indexes))
    )


def _format_interval(freq: Freq, interval: int) -> str:
    return f"every {UNIT_NAMES[freq]}" if interval == 1 else f"every {interval} {UNIT_NAMES[freq]}s"


def _format_weekdays(weekdays: tuple[Weekday, ...]) -> str:
    if weekdays == WORKDAYS:
        return "weekdays"
    parts = []
    if unnumbered_days := [weekday.day for weekday in weekdays if not weekday.nth]:
        parts.append(_format_name_ranges(unnumbered_days, DAY_NAMES))
    for day, name in enumerate(DAY_NAMES):
        if nths := [weekday.nth for weekday in weekdays if weekday.day == day and weekday.nth]:
            parts.append(f"the {_format_positions(nths, as_word=True)} {name}")
    return format_list(parts)


def _format_days(rule: Rule) -> str:
    """Return text such as `on Monday` or `on the 1st in March`; it is empty for every day."""
    is_single_date = len(rule.months) == len(rule.monthdays) == 1 and rule.monthdays[0] > 0
    if (
        rule.freq == Freq.YEARLY
        and is_single_date
        and not (rule.weekdays or rule.weeks or rule.yeardays)
    ):
        return f"on {rule.monthdays[0]} {MONTH_NAMES[rule.months[0] - 1]}"
    conditions = []
    if _has_weekday_positions(rule):
        conditions.append(f"the {_format_positions(rule.positions, as_word=True)} weekday")
    elif rule.weekdays:
        weekdays = _format_weekdays(rule.weekdays)
        is_narrowed = rule.monthdays or rule.yeardays or rule.weeks
        if rule.freq >= Freq.MONTHLY and not (is_narrowed or any(day.nth for day in rule.weekdays)):
            weekdays = "every " + weekdays.replace("weekdays", "weekday")
        conditions.append(weekdays)
    if rule.monthdays:
        conditions.append(
            f"the {_format_positions(rule.monthdays)}{' day' * (rule.monthdays[0] < 0)}"
        )
    if rule.yeardays:
        conditions.append(f"the {_format_positions(rule.yeardays)} day of the year")
    parts = ["on " + " if it is ".join(conditions)] if conditions else []
    if rule.weeks:
        parts.append(f"in the {_format_positions(rule.weeks)} week")
    if rule.months:
        parts.append(f"in {_format_name_ranges((month - 1 for month in rule.months), MONTH_NAMES)}")
    return " ".join(parts)


def _describe_rules(day_rule: Rule, rules: list[Rule]) -> list[str]:
    """Describe `rules`, which share `day_rule`, in one phrase if possible, or else in one each."""
    days_text, interval_text = (
        _format_days(day_rule),
        _format_interval(day_rule.freq, day_rule.interval),
    )
    if day_rule.freq < Freq.DAILY:
        parts = _format_time_parts(day_rule) or (
            "" if days_text or day_rule.interval > 1 else "on the clock"
        )
        return [" ".join(filter(None, (interval_text, parts, days_text)))]
    time_count = sum(rule.time_count for rule in rules)
    times = (
        sorted({time for rule in rules for time in list_times_of_day(rule)})
        if time_count <= 2880
        else []
    )
    times_text = _format_even_times(times)
    # Without "every year", a single date or a day of the year would parse differently.
    needs_year = day_rule.freq == Freq.YEARLY and (
        day_rule.monthdays or day_rule.weeks or not day_rule.months
    )
    if times_text and day_rule.interval == 1 and not needs_year:
        return [" ".join(filter(None, (times_text, days_text)))]
    if day_rule.freq == Freq.WEEKLY and day_rule.interval == 1:
        interval_text, days_text = (
            "",
            "every " + days_text.removeprefix("on ").replace("weekdays", "weekday"),
        )
    if 0 < len(times) <= _MAX_LISTED_TIMES:
        times_text = f"at {format_list(map(format_time_of_day, times))}"
    if times_text:
        return [" ".join(filter(None, (interval_text, days_text, times_text)))]
    phrases = []
    for rule in rules:
        pattern = _format_time_pattern(rule)
        is_hourly = (
            interval_text == "every day" and len(rule.hours) == 24 and pattern.startswith("at")
        )
        phrases.append(
            " ".join(
                filter(None, ("every hour" if is_hourly else interval_text, days_text, pattern))
            )
        )
    return phrases


def _format_even_times(times: list[int]) -> str:
    """Format 5 or more evenly spaced `times` like `every 15 minutes from 09:00 to 17:45`."""
    steps = {later - earlier for earlier, later in pairwise(times)}
    if len(times) < 5 or len(steps) > 1:
        return ""
    step = steps.pop()
    freq = next(
        f for f in (Freq.HOURLY, Freq.MINUTELY, Freq.SECONDLY) if step % UNIT_SECONDS[f] == 0
    )
    interval_text = _format_interval(freq, step // UNIT_SECONDS[freq])
    if len(times) * step == DAY_S and times[0] < 3600 and times[0] % 60 == 0:
        return (
            f"{interval_text} at :{times[0] // 60:02}"
            if times[0]
            else f"{interval_text} on the clock"
        )
    return f"{interval_text} from {format_time_of_day(times[0])} to {format_time_of_day(times[-1])}"


def _format_time_pattern(rule: Rule) -> str:
    """Format all time parts of a daily or longer `rule`, whose frequency implies none of them."""
    unit = "second" if len(rule.seconds) == 60 else "minute" * (len(rule.minutes) == 60)
    return " ".join(filter(None, (unit and f"every {unit}", _format_time_parts(rule))))


def _format_time_parts(rule: Rule) -> str:
    parts = [
        f"{name}{'s' * (len(values) > 1)} "
        + format_list(
            str(first) + f" to {last}" * (last > first)
            for first, last in group_ranges(list(values))
        )
        for name, values, size, freq in (
            ("second", rule.seconds, 60, Freq.SECONDLY),
            ("minute", rule.minutes, 60, Freq.MINUTELY),
            ("hour", rule.hours, 24, Freq.HOURLY),
        )
        # A complete list is omitted, unless it expands an hourly or minutely rule.
        if values and (len(values) < size or freq < rule.freq < Freq.DAILY)
        if (name, values) != ("second", (0,)) or rule.freq == Freq.SECONDLY
    ]
    return "at " + " of ".join(parts) if parts else ""
