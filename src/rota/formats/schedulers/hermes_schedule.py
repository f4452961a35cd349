"""Parses a Hermes schedule string, in the formats that `hermes cron create` accepts.

Hermes reads a bare hour on the 24-hour clock, so this does not use Rota's phrase parser.
"""

import re

from rota.errors import BadInputError
from rota.formats.schedulers.field_reader import FieldReader
from rota.recurrence import parse_duration
from rota.recurrence.parsing.cron import is_cron_like
from rota.text import format_excerpt
from rota.units import MINUTE_MS

_MAX_CHARS = 600
_WEEKDAY = r"(sun|mon|tue|wed|thu|fri|sat)(?:day|s|sday|nesday|r|rs|rsday|urday)?\b"
_DAY_GROUPS = {"day": "*", "daily": "*", "everyday": "*", "weekday": "1-5", "weekend": "0,6"}
_NAMED_TIMES = {"noon": "12", "midday": "12", "midnight": "0"}
_DAYS_AND_TIME = re.compile(
    rf"(?:(?P<group>{'|'.join(_DAY_GROUPS)})s? |(?P<days>(?:{_WEEKDAY} (?:and )?)+))(?:at )?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))? ?(?P<meridiem>[ap]m)?"
)


def parse_schedule_text(text: str, job: FieldReader, zone: str, now_ms: int) -> FieldReader:
    """Return `text` as the schedule object that Hermes would have stored for `job`."""
    normalized = " ".join(text[:_MAX_CHARS].lower().split())
    if is_cron_like(normalized):
        return FieldReader({"expr": text})
    if re.match(r"(?:once at )?\d{4}-\d\d-\d\d", normalized):
        return FieldReader({"run_at": normalized.removeprefix("once at ")}, "schedule.")
    if delay := re.fullmatch("(?:once )?in (.+)", normalized):
        run_at_ms = job.read_timestamp_ms("next_run_at", zone, now_ms)
        if run_at_ms is None and (created_ms := job.read_timestamp_ms("created_at", zone, now_ms)):
            run_at_ms = created_ms + parse_duration(delay[1])
        if run_at_ms is None:
            raise BadInputError(
                f"Its schedule {format_excerpt(text)} counts from a creation time, and it has "
                "neither created_at nor next_run_at. Write the date and time."
            )
        return FieldReader({"run_at": run_at_ms})
    normalized = normalized.removeprefix("every ")
    if expression := _convert_to_cron(normalized):
        return FieldReader({"expr": expression})
    if re.fullmatch(r"\d{0,9} ?(?:m|min(?:ute)?s?|h|hrs?|hours?|d|days?)", normalized):
        interval_ms = parse_duration(normalized if normalized[0].isdigit() else f"1 {normalized}")
        return FieldReader({"minutes": interval_ms // MINUTE_MS})
    raise BadInputError(
        f"Its schedule {format_excerpt(text)} is not one that Hermes reads. Write an interval "
        "('every 45m'), days and a time ('every monday 9am'), cron or an ISO time."
    )


def _convert_to_cron(normalized: str) -> str:
    """Return the cron expression for days and a time of day, or an empty string."""
    normalized = " ".join(
        _NAMED_TIMES.get(token, token) for token in normalized.replace(",", " ").split()
    )
    match = _DAYS_AND_TIME.fullmatch(normalized)
    if match is None:
        return ""
    hour = int(match["hour"])
    if match["meridiem"]:
        if not 1 <= hour <= 12:
            return ""
        hour = hour % 12 + (12 if match["meridiem"] == "pm" else 0)
    weekdays = _DAY_GROUPS.get(match["group"]) or ",".join(re.findall(_WEEKDAY, match["days"]))
    return f"{int(match['minute'] or 0)} {hour} * * {weekdays}"
