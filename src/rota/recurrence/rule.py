"""Parse, validate and format RFC 5545 recurrence rules."""

import re
from datetime import UTC, datetime
from enum import IntEnum
from typing import NamedTuple
from zoneinfo import ZoneInfo

from rota.errors import BadInputError
from rota.recurrence.zones import DAY_S, MAX_MS, MIN_MS, local_to_ms, to_naive_time
from rota.text import format_excerpt

WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")

# Larger than any practical value; these only bound the integer arithmetic.
MAX_INTERVAL = MAX_COUNT = 10**9
# Each position requires one pass over the day mask. Typical rules have one or two.
MAX_POSITIONS = 12


class Freq(IntEnum):
    SECONDLY = 0
    MINUTELY = 1
    HOURLY = 2
    DAILY = 3
    WEEKLY = 4
    MONTHLY = 5
    YEARLY = 6


FREQ_KEYWORDS = dict(
    zip(
        Freq,
        ("SECONDLY", "MINUTELY", "HOURLY", "DAILY", "WEEKLY", "MONTHLY", "YEARLY"),
        strict=True,
    )
)
_FREQS_BY_KEYWORD = {keyword: freq for freq, keyword in FREQ_KEYWORDS.items()}
UNIT_NAMES = dict(
    zip(Freq, ("second", "minute", "hour", "day", "week", "month", "year"), strict=True)
)
UNIT_SECONDS = {
    Freq.SECONDLY: 1,
    Freq.MINUTELY: 60,
    Freq.HOURLY: 3600,
    Freq.DAILY: DAY_S,
    Freq.WEEKLY: 7 * DAY_S,
}


class Weekday(NamedTuple):
    day: int  # Monday is 0
    nth: int = 0  # 2 for the second, -1 for the last, 0 for every one

    def __str__(self) -> str:
        return f"{self.nth or ''}{WEEKDAYS[self.day]}"


WORKDAYS = tuple(Weekday(day) for day in range(5))


class Rule(NamedTuple):
    """An RRULE. Tuples are sorted; an empty one defaults to the start's value, or to all values."""

    freq: Freq
    interval: int = 1
    limit: int | None = None  # COUNT
    until_ms: int | None = None
    months: tuple[int, ...] = ()
    weeks: tuple[int, ...] = ()
    yeardays: tuple[int, ...] = ()
    monthdays: tuple[int, ...] = ()
    weekdays: tuple[Weekday, ...] = ()
    hours: tuple[int, ...] = ()
    minutes: tuple[int, ...] = ()
    seconds: tuple[int, ...] = ()
    positions: tuple[int, ...] = ()
    week_start: int = 0

    @property
    def is_plain(self) -> bool:
        """Whether the rule has no BY part, so that it is a fixed interval from its start."""
        return not any(self[4:13])

    @property
    def time_count(self) -> int:
        """The number of combinations of BYHOUR, BYMINUTE and BYSECOND."""
        return len(self.hours) * len(self.minutes) * len(self.seconds)

    def to_explicit(self, start: datetime) -> "Rule":
        """Return an equivalent rule in which the parts that default to `start` are explicit."""
        rule, freq = self, self.freq
        if not (self.yeardays or self.monthdays or self.weekdays):
            if freq == Freq.WEEKLY or self.weeks:
                rule = rule._replace(weekdays=(Weekday(start.weekday()),))
            elif freq >= Freq.MONTHLY:
                rule = rule._replace(monthdays=(start.day,))
        if freq == Freq.YEARLY and not (
            rule.months or rule.weeks or rule.yeardays or rule.weekdays
        ):
            rule = rule._replace(months=(start.month,))
        hours = self.hours or ((start.hour,) if freq > Freq.HOURLY else ())
        minutes = self.minutes or ((start.minute,) if freq > Freq.MINUTELY else ())
        seconds = self.seconds or ((start.second,) if freq > Freq.SECONDLY else ())
        if (hours, minutes, seconds) == (self.hours, self.minutes, self.seconds):
            return rule
        return rule._replace(hours=hours, minutes=minutes, seconds=seconds)

    def to_minimal(self, start: datetime) -> "Rule":
        """Return an equivalent rule without the parts that `start` implies."""
        explicit = rule = self.to_explicit(start)

        def select_if_equivalent(shorter: Rule) -> Rule:
            return shorter if shorter.to_explicit(start) == explicit else rule

        if self.freq == Freq.WEEKLY:
            rule = select_if_equivalent(rule._replace(weekdays=()))
        if self.freq == Freq.MONTHLY:
            rule = select_if_equivalent(rule._replace(monthdays=()))
        if explicit.monthdays or explicit.months:
            rule = select_if_equivalent(rule._replace(monthdays=(), months=()))
        freq = self.freq
        return rule._replace(
            hours=() if freq > Freq.HOURLY and rule.hours == (start.hour,) else rule.hours,
            minutes=()
            if freq > Freq.MINUTELY and rule.minutes == (start.minute,)
            else rule.minutes,
            seconds=()
            if freq > Freq.SECONDLY and rule.seconds == (start.second,)
            else rule.seconds,
        )

    def __str__(self) -> str:
        parts = [f"FREQ={FREQ_KEYWORDS[self.freq]}"]
        if self.interval != 1:
            parts.append(f"INTERVAL={self.interval}")
        if self.limit is not None:
            parts.append(f"COUNT={self.limit}")
        if self.until_ms is not None:
            parts.append(f"UNTIL={format_ical_utc(self.until_ms)}")
        for name, values in zip(_LIST_PARTS, self[4:13], strict=True):
            if isinstance(values, tuple) and values:
                parts.append(f"{name}={','.join(map(str, values))}")
        if self.week_start:
            parts.append(f"WKST={WEEKDAYS[self.week_start]}")
        return ";".join(parts)


# In the order of Rule's fields.
_LIST_PARTS = (
    *("BYMONTH", "BYWEEKNO", "BYYEARDAY", "BYMONTHDAY", "BYDAY"),
    *("BYHOUR", "BYMINUTE", "BYSECOND", "BYSETPOS"),
)
_PARTS = {"FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", *_LIST_PARTS}


def make_schedule_error(message: str) -> BadInputError:
    return BadInputError(message, field="when")


def format_ical_time(naive: datetime) -> str:
    return naive.isoformat(timespec="seconds").replace("-", "").replace(":", "")


def format_ical_utc(ms: int) -> str:
    return format_ical_time(to_naive_time(ms, "UTC")) + "Z"


def parse_ical_time(text: str, *, end_of_day: bool = False) -> datetime:
    """Parse 20270312, 20270312T161500 or 20270312T161500Z. `end_of_day` makes a date 23:59:59."""
    try:
        if not re.fullmatch(r"\d{8}(T\d{6}Z?)?", text) or text < "0003":
            raise ValueError(text)
        timestamp = datetime.fromisoformat(
            text + "T235959" if end_of_day and len(text) == 8 else text
        )
    except ValueError:
        raise make_schedule_error(
            f"{format_excerpt(text)} is not a time such as 20270312T161500."
        ) from None
    # Some calendars represent an unbounded rule as the last day of 9999.
    return min(timestamp, timestamp.replace(9998, 1, 1)) if timestamp.year == 9999 else timestamp


def to_instant_ms(timestamp: datetime, zone: ZoneInfo) -> int:
    """Return `timestamp` in milliseconds since the epoch. A naive one is interpreted in `zone`."""
    if timestamp.tzinfo is None:
        return validate_instant_ms(local_to_ms(timestamp, zone))
    return validate_instant_ms(
        round((timestamp - datetime.fromtimestamp(0, UTC)).total_seconds() * 1000)
    )


def validate_instant_ms(ms: float) -> int:
    if not MIN_MS <= ms < MAX_MS:
        raise make_schedule_error("The time is out of range: the year must be from 2 to 9998.")
    return int(ms)


def parse_rule(text: str, zone: ZoneInfo) -> Rule:
    """Parse `text`, the value of an RRULE. `zone` applies to an UNTIL without the Z suffix."""
    parts: dict[str, str] = {}
    for part in filter(None, text.upper().split(";")):
        name, _, value = part.partition("=")
        if name not in _PARTS:
            raise make_schedule_error(
                f"The rule part {format_excerpt(name)} is not supported. Remove it."
            )
        if name in parts:
            raise make_schedule_error(
                f"The rule has {name} twice. Give it once, with commas between values."
            )
        parts[name] = value
    if parts.get("FREQ") not in _FREQS_BY_KEYWORD:
        raise make_schedule_error(
            f"A rule needs a FREQ that is one of {', '.join(_FREQS_BY_KEYWORD)}."
        )
    if parts.get("WKST", "MO") not in WEEKDAYS:
        raise make_schedule_error(f"WKST must be one of {', '.join(WEEKDAYS)}.")

    def parse_number_list(name: str, low: int, high: int) -> tuple[int, ...]:
        values = set(parts[name].split(",")) if name in parts else ()
        return tuple(sorted({_parse_number(name, value, low, high) for value in values}))

    until = parse_ical_time(parts["UNTIL"], end_of_day=True) if "UNTIL" in parts else None
    rule = Rule(
        freq=_FREQS_BY_KEYWORD[parts["FREQ"]],
        interval=_parse_number("INTERVAL", parts.get("INTERVAL", "1"), 1, MAX_INTERVAL),
        limit=_parse_number("COUNT", parts["COUNT"], 1, MAX_COUNT) if "COUNT" in parts else None,
        until_ms=to_instant_ms(until, zone) if until else None,
        months=parse_number_list("BYMONTH", 1, 12),
        weeks=parse_number_list("BYWEEKNO", -53, 53),
        yeardays=parse_number_list("BYYEARDAY", -366, 366),
        monthdays=parse_number_list("BYMONTHDAY", -31, 31),
        weekdays=_parse_weekdays(parts["BYDAY"]) if "BYDAY" in parts else (),
        hours=parse_number_list("BYHOUR", 0, 23),
        minutes=parse_number_list("BYMINUTE", 0, 59),
        seconds=parse_number_list("BYSECOND", 0, 59),
        positions=parse_number_list("BYSETPOS", -366, 366),
        week_start=WEEKDAYS.index(parts.get("WKST", "MO")),
    )
    _check_combination(rule)
    return rule


def _parse_number(name: str, text: str, low: int, high: int) -> int:
    if re.fullmatch(r"[+-]?[0-9]{1,10}", text):
        value = int(text)
        if low <= value <= high and (value or low >= 0):
            return value
    zero_note = ", and not 0" if low < 0 else ""
    raise make_schedule_error(
        f"{name} must be a whole number from {low} to {high:,}{zero_note}: {format_excerpt(text)}."
    )


def _parse_weekdays(text: str) -> tuple[Weekday, ...]:
    weekdays = set()
    for item in set(text.split(",")):
        if item[-2:] not in WEEKDAYS:
            raise make_schedule_error(
                f"BYDAY takes days such as MO, 2TH or -1FR, not {format_excerpt(item)}."
            )
        nth = _parse_number("BYDAY's number", item[:-2], -53, 53) if item[:-2] else 0
        weekdays.add(Weekday(WEEKDAYS.index(item[-2:]), nth))
    return tuple(sorted(weekdays))


def _check_combination(rule: Rule) -> None:
    """Reject the combinations of parts that RFC 5545 forbids, since implementations differ."""
    if rule.weeks and rule.freq != Freq.YEARLY:
        raise make_schedule_error("BYWEEKNO needs FREQ=YEARLY.")
    if rule.yeardays and Freq.DAILY <= rule.freq <= Freq.MONTHLY:
        raise make_schedule_error(
            f"BYYEARDAY cannot be combined with FREQ={FREQ_KEYWORDS[rule.freq]}. Use FREQ=YEARLY."
        )
    if rule.monthdays and rule.freq == Freq.WEEKLY:
        raise make_schedule_error(
            "BYMONTHDAY cannot be combined with FREQ=WEEKLY. Use FREQ=MONTHLY."
        )
    if any(day.nth for day in rule.weekdays) and (rule.freq < Freq.MONTHLY or rule.weeks):
        raise make_schedule_error(
            "A numbered BYDAY needs FREQ=MONTHLY, or FREQ=YEARLY without BYWEEKNO."
        )
    if len(rule.positions) > MAX_POSITIONS:
        raise make_schedule_error(f"BYSETPOS may list at most {MAX_POSITIONS} positions.")
    if rule.positions and rule.weeks:
        raise make_schedule_error(
            "BYSETPOS cannot be combined with BYWEEKNO. Name the day with BYDAY."
        )
