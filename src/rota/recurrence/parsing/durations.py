"""Parse durations such as `90s`, `1h30m`, `2 days` and `half an hour`."""

import re
from typing import NamedTuple

from rota.recurrence.rule import make_schedule_error
from rota.recurrence.zones import DAY_S
from rota.text import format_excerpt

_NUMBER_WORDS = "one two three four five six seven eight nine ten eleven twelve"
NUMBERS = {word: value for value, word in enumerate(_NUMBER_WORDS.split(), start=1)} | {
    "fifteen": 15,
    "twenty": 20,
    "thirty": 30,
    "forty": 40,
    "sixty": 60,
    "ninety": 90,
}


class CalendarDuration(NamedTuple):
    """A duration whose `months` and `days` are calendar units and whose `seconds` are elapsed."""

    months: float = 0
    days: float = 0
    seconds: float = 0


_UNITS = {
    "ms|milliseconds?": CalendarDuration(seconds=0.001),
    "s|secs?|seconds?": CalendarDuration(seconds=1),
    "m|mins?|minutes?": CalendarDuration(seconds=60),
    "h|hrs?|hours?": CalendarDuration(seconds=3600),
    "d|days?": CalendarDuration(days=1),
    "w|wks?|weeks?": CalendarDuration(days=7),
    "fortnights?": CalendarDuration(days=14),
    "mo|months?": CalendarDuration(months=1),
    "quarters?": CalendarDuration(months=3),
    "y|yrs?|years?": CalendarDuration(months=12),
}
_AMOUNT = rf"\d{{1,9}}(?:\.\d{{1,9}})? ?|(?:an?|{'|'.join(NUMBERS)}) "
_TERM = re.compile(rf"({_AMOUNT})({'|'.join(_UNITS)})(?![a-z])(?:,? and |,? |(?=\d)|$)")
_PHRASE_ALIASES = {
    "half an hour": "30m",
    "a half hour": "30m",
    "half hour": "30m",
    "half-hour": "30m",
    "quarter of an hour": "15m",
    "a quarter of an hour": "15m",
    "quarter hour": "15m",
    "an hour and a half": "90m",
}


def parse_calendar_duration(text: str) -> CalendarDuration | None:
    """Parse `text`, in lower case with single spaces. Return None if it is not a duration."""
    text = re.sub(r"^(\d+h)([0-5]\d)$", r"\1\2m", _PHRASE_ALIASES.get(text, text))
    months = days = seconds = 0.0
    position = 0
    while match := _TERM.match(text, position):
        word = match[1].strip()
        amount = float(word) if word[0].isdigit() else NUMBERS.get(word, 1)
        unit = next(duration for names, duration in _UNITS.items() if re.fullmatch(names, match[2]))
        months += amount * unit.months
        days += amount * unit.days
        seconds += amount * unit.seconds
        position = match.end()
    if not text or position < len(text) or months % 1:
        return None
    return (
        CalendarDuration(months, 0, seconds + days * DAY_S)
        if days % 1
        else CalendarDuration(months, days, seconds)
    )


def parse_duration(text: str) -> int:
    """Parse `text` as a duration in milliseconds. A day is 24 hours; months are rejected."""
    duration = parse_calendar_duration(" ".join(text.lower().split())) if len(text) < 100 else None
    if duration is None or duration.months:
        raise make_schedule_error(
            f"{format_excerpt(text)} is not a duration such as 45s, 10m, 1h30m or 2d."
        )
    return round((duration.days * DAY_S + duration.seconds) * 1000)
