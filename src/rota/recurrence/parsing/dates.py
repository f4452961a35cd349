"""Parse a phrase's literal values: day and month names, times of day and calendar dates."""

import re
import unicodedata
from datetime import date, time
from zoneinfo import ZoneInfo

from rota.recurrence.date_names import DAY_NAMES, MONTH_NAMES, format_date
from rota.recurrence.parsing.durations import CalendarDuration
from rota.recurrence.rule import make_schedule_error, validate_instant_ms
from rota.recurrence.zones import local_to_ms, to_naive_time
from rota.text import format_excerpt

# Limits phrases only; iCalendar lines have MAX_TEXT_CHARS.
MAX_PHRASE_CHARS = 600

MONTHS = {
    spelling: number
    for number, name in enumerate(MONTH_NAMES, start=1)
    for spelling in (name.lower(), name.lower()[:3])
} | {"sept": 9}
DAYS = {
    spelling: number
    for number, name in enumerate(DAY_NAMES)
    for spelling in (name.lower(), name.lower()[:3])
} | {"tues": 1, "weds": 2, "thur": 3, "thurs": 3}
MONTH = "|".join(sorted(MONTHS, key=len, reverse=True))
WEEKDAY = "|".join(sorted(DAYS, key=len, reverse=True))

# The default hour of each part of the day.
PARTS_OF_DAY = {"morning": 9, "afternoon": 15, "evening": 18, "night": 21}
DEFAULT_TIME = time(PARTS_OF_DAY["morning"])

# An unambiguous time of day.
CLOCK = (
    r"(?:\d{1,2}(?:[:.]\d\d){0,2} ?[ap]m|\d{1,2}:\d\d(?::\d\d(?:[.,]\d{1,9})?)?h?"
    r"|\d{1,2}h\d\d|\d{1,2} o'clock|(?:12 )?(?:noon|midday|midnight))"
)
PART_OF_DAY = "|".join(PARTS_OF_DAY)


def normalize_phrase(text: str) -> str:
    """Return `text` in lower case and NFKC, with ASCII punctuation and single spaces."""
    if len(text) > MAX_PHRASE_CHARS:
        raise make_schedule_error(
            f"The phrase has {len(text):,} characters; the limit is {MAX_PHRASE_CHARS} characters. "
            "Shorten it."
        )
    if (ambiguous_unit := re.search(r"\b(\d+) ?M\b", text)) and not text.isupper():
        raise make_schedule_error(
            f"{format_excerpt(ambiguous_unit[0])} may be minutes or months. "
            f"Write '{ambiguous_unit[1]} min' or '{ambiguous_unit[1]} mo'."
        )
    text = unicodedata.normalize("NFKC", text).lower()
    text = re.sub("[\ufeff\u200b\u200e\u200f]", "", text).replace("’", "'")
    text = re.sub("[\u2010-\u2015\u2212]", "-", text)
    text = re.sub(r"(?<=[\d ])([ap])\. ?m\b\.?", r"\1m", text)
    text = re.sub(rf"\b({MONTH}|{WEEKDAY})\.", r"\1 ", text)
    return " ".join(text.split()).strip("\"“”'").removesuffix(".").strip()


def parse_time_of_day(text: str, part: str = "") -> time:
    """Parse `text`, a CLOCK token or a bare hour. `part`, such as "evening", selects am or pm."""
    if "midnight" in text or "noon" in text or "midday" in text:
        return time(0 if "midnight" in text else 12)
    digits = re.sub(r"^(\d\d)(\d\d)$", r"\1:\2", text)
    hour, minute, second = (*map(int, re.findall(r"\d+", digits)), 0, 0)[:3]
    if text.endswith(("am", "pm")):
        if (hour > 12 and text.endswith("am")) or (hour == 0 and text.endswith("pm")):
            raise make_schedule_error(
                f"{format_excerpt(text)} is not a time of day. With am or pm, hours go to 12."
            )
        hour = hour if hour > 12 else hour % 12 + 12 * text.endswith("pm")
    elif (part not in ("", "afternoon") and hour == 12) or (
        part == "night" and (hour < 5 or (hour < 7 and text.startswith("0")))
    ):
        hour %= 12
    elif part == "night" and hour == 5:
        raise make_schedule_error(
            f"At night, {format_excerpt(text)} may be 05:00 or 17:00. Give it am or pm."
        )
    elif part not in ("", "morning") and hour < 12:
        hour += 12
    if hour > 23 or minute > 59 or second > 59:
        raise make_schedule_error(
            f"{format_excerpt(text)} is not a time of day. Times go from 00:00 to 23:59."
        )
    return time(hour, minute, second)


def is_past_midnight(time_of_day: time, part: str) -> bool:
    """Return whether `time_of_day` is after midnight, if `part` is "evening" or "night"."""
    return part in ("evening", "night") and time_of_day.hour < 12


def add_duration(now_ms: int, duration: CalendarDuration, zone: ZoneInfo, sign: int = 1) -> int:
    """Return `now_ms` plus `sign` times `duration`, rounded up to a whole second."""
    ms = -(-now_ms // 1000) * 1000
    if duration.months or duration.days:
        from dateutil.relativedelta import relativedelta

        try:
            step = relativedelta(months=int(duration.months) * sign, days=int(duration.days) * sign)
            ms = local_to_ms(to_naive_time(ms, zone) + step, zone)
        except (ValueError, OverflowError):
            raise make_schedule_error(
                "The time is out of range: the year must be from 2 to 9998."
            ) from None
    return validate_instant_ms(ms - -duration.seconds * sign // 1 * 1000)


def parse_calendar_date(text: str, today: date) -> date | None:
    nth = r"(\d{1,2})(?:st|nd|rd|th|\.)?"
    if match := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d{4})(\d\d)(\d\d)", text):
        year, month, day = filter(None, match.groups())
        return _build_date(year, int(month), int(day), today)
    if match := re.fullmatch(rf"{nth}(?: of |[ /-])?({MONTH})(?:[ /-]?(\d{{4}})|-(\d\d))?", text):
        return _build_date(match[3] or match[4], MONTHS[match[2]], int(match[1]), today)
    if match := re.fullmatch(rf"({MONTH})[ -]?(?:the )?{nth}(?:[ -](\d{{4}}))?", text):
        return _build_date(match[3], MONTHS[match[1]], int(match[2]), today)
    if match := re.fullmatch(rf"(\d{{4}})[ -]({MONTH})[ -]{nth}", text):
        return _build_date(match[1], MONTHS[match[2]], int(match[3]), today)
    # Dot-separated dates are always day-first.
    if match := re.fullmatch(r"(\d\d?)\. ?(\d\d?)\.(?: ?(\d{4}|\d\d))?", text):
        return _build_date(match[3], int(match[2]), int(match[1]), today)
    if match := re.fullmatch(r"(\d\d?)([/-])(\d\d?)(?:\2(\d{4}|\d\d))?", text):
        first, second = int(match[1]), int(match[3])
        if first != second and max(first, second) <= 12:
            day_first, month_first = (
                _build_date(match[4], second, first, today),
                _build_date(match[4], first, second, today),
            )
            raise make_schedule_error(
                f"{format_excerpt(text)} may be {format_date(day_first)} or "
                f"{format_date(month_first)}. "
                f"Write {day_first.isoformat()} or {month_first.isoformat()}."
            )
        return _build_date(match[4], min(first, second), max(first, second), today)
    return None


def _build_date(year: str | None, month: int, day: int, today: date) -> date:
    """Return the date. Without `year`, use this year, or the next if it is over 6 months past.

    Thus "5 January" in December is in the future, and a date of last week remains in the past.
    """
    if year:
        year_number = int(year) + (2000 if len(year) == 2 else 0)
    else:
        year_number = today.year + ((today.month - month, today.day - day) > (6, 0))
    try:
        if not 1 < year_number < 9999:
            raise ValueError(year_number)
        return date(year_number, month, day)
    except ValueError:
        raise make_schedule_error(
            f"There is no date {year_number:04}-{month:02}-{day:02}. Check it."
        ) from None
