"""Text encodings of a schedule: iCalendar lines for users and events, a compact one for RPCs."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from rota.recurrence.limits import MAX_DATES, MAX_RULES
from rota.recurrence.rule import (
    Rule,
    format_ical_time,
    format_ical_utc,
    make_schedule_error,
    parse_ical_time,
    parse_rule,
    to_instant_ms,
)
from rota.recurrence.schedule import Schedule
from rota.recurrence.zones import Zone, get_zone, local_to_ms, to_local_time, to_naive_time
from rota.text import format_excerpt

# Sufficient for the maximum number of added dates, skipped dates and rules.
MAX_TEXT_CHARS = 2 * MAX_DATES * 17 + 4000

# For text without DTSTART: maps the parsed rules to the start and the rules to use.
StartResolver = Callable[[list[Rule]], tuple[datetime, list[Rule]]]

_LINE = re.compile(r"([A-Z-]+)((?:;[A-Z-]+=[^;:]*)*)[:=](.*)", re.IGNORECASE)


def serialize_schedule(schedule: Schedule) -> str:
    """Return the compact encoding of `schedule`, which `deserialize_schedule` restores exactly."""
    parts = (
        schedule.start_ms,
        schedule.zone,
        " ".join(map(str, schedule.rules)),
        "" if schedule.until_ms is None else schedule.until_ms,
        " ".join(map(str, schedule.added_ms)),
        " ".join(map(str, schedule.skipped_ms)),
        "stepped" if schedule.is_stepped else "",
    )
    return "|".join(map(str, parts))


@lru_cache(maxsize=256)
def _parse_rule_cached(text: str, zone: Zone = "UTC") -> Rule:
    return parse_rule(text, get_zone(zone))


def deserialize_schedule(text: str) -> Schedule:
    """Decode and validate `text`, the output of `serialize_schedule`."""
    try:
        if len(text) > MAX_TEXT_CHARS:
            raise ValueError(len(text))
        start, zone, rules, until, added, skipped, stepped = text.split("|")
        schedule = Schedule(
            int(start),
            get_zone(zone).key,
            tuple(map(_parse_rule_cached, rules.split()[: MAX_RULES + 1])),
            int(until) if until else None,
            tuple(sorted(set(map(int, added.split())))),
            tuple(sorted(set(map(int, skipped.split())))),
            bool(stepped),
        )
    except ValueError:
        raise make_schedule_error(f"{format_excerpt(text)} is not a stored schedule.") from None
    return schedule.validate()


def to_ical_lines(schedule: Schedule) -> list[str]:
    """Return `schedule` as iCalendar lines, with wall times in its zone."""

    def format_instant(ms: int) -> str:
        naive = to_naive_time(ms, schedule.zone)
        return (
            format_ical_time(naive)
            if local_to_ms(naive, schedule.zone) == ms - ms % 1000
            else format_ical_utc(ms)
        )

    lines = [
        f"DTSTART:{format_instant(schedule.start_ms)}",
        *(f"RRULE:{rule}" for rule in schedule.rules),
    ]
    if schedule.until_ms is not None:
        lines.append(f"X-UNTIL:{format_instant(schedule.until_ms)}")
    for name, dates in ("RDATE", schedule.added_ms), ("EXDATE", schedule.skipped_ms):
        if dates:
            lines.append(f"{name}:{','.join(map(format_instant, dates))}")
    if schedule.is_stepped:
        lines.append("X-STEPPED:TRUE")
    return lines


def from_ical_lines(
    text: str, zone: ZoneInfo, resolve_start: StartResolver | None = None
) -> Schedule:
    """Parse `text`, whitespace-separated lines such as DTSTART, RRULE and EXDATE.

    A TZID on DTSTART becomes the schedule's zone. A UTC DTSTART is converted to `zone`, and the
    rules repeat at that wall time.
    """
    if len(text) > MAX_TEXT_CHARS:
        raise make_schedule_error(
            f"The text has {len(text):,} characters; the limit is {MAX_TEXT_CHARS:,}. Shorten it."
        )
    lines = _split_properties(text)
    starts = lines.pop("DTSTART", [])
    if len(starts) > 1:
        raise make_schedule_error("The schedule has DTSTART twice. Give it once.")
    zone = (starts[0][0] if starts else None) or zone
    rules = [
        _parse_rule_cached(value, zone) for _, value in lines.pop("RRULE", [])[: MAX_RULES + 1]
    ]
    if starts:
        start = parse_ical_time(starts[0][1].upper())
        start = to_local_time(to_instant_ms(start, zone), zone) if start.tzinfo else start
        if len(starts[0][1]) == 8 and any(r.hours or r.minutes or r.seconds for r in rules):
            raise make_schedule_error(
                "BYHOUR, BYMINUTE and BYSECOND need a DTSTART with a time of day."
            )
    elif resolve_start and rules:
        start, rules = resolve_start(rules)
    else:
        raise make_schedule_error("The schedule needs a DTSTART or an RRULE.")

    def pop_instants(name: str) -> list[int]:
        instants_ms = []
        for property_zone, values in lines.pop(name, []):
            for value in values.upper().split(","):
                timestamp = parse_ical_time(value, end_of_day=name == "X-UNTIL")
                if len(value) == 8 and name != "X-UNTIL":
                    timestamp = datetime.combine(timestamp, start.time())
                instants_ms.append(to_instant_ms(timestamp, property_zone or zone))
        return instants_ms

    until_ms = min(pop_instants("X-UNTIL"), default=None)
    added, skipped = pop_instants("RDATE"), pop_instants("EXDATE")
    stepped = bool(lines.pop("X-STEPPED", None))
    if lines:
        raise make_schedule_error(
            f"{format_excerpt(min(lines))} is not supported. Use DTSTART, RRULE, RDATE and EXDATE."
        )
    schedule = Schedule.build(
        start, zone, rules, until_ms=until_ms, added_ms=added, skipped_ms=skipped
    )
    if stepped:
        start_ms = to_instant_ms(start, zone)
        return replace(schedule, start_ms=start_ms, rules=tuple(rules), is_stepped=True).validate()
    return schedule


def _split_properties(text: str) -> dict[str, list[tuple[ZoneInfo | None, str]]]:
    """Return the (TZID zone, value) pairs of `text`, keyed by property name."""
    lines: dict[str, list[tuple[ZoneInfo | None, str]]] = {}
    for line in re.sub(r" *([;,=:]) +| +(?=[;,=:])", r"\1", re.sub(" +", " ", text)).split():
        if "FREQ=" in line.upper() and ":" not in line:
            line = "RRULE:" + line
        match = _LINE.fullmatch(line)
        if not match:
            raise make_schedule_error(
                f"{format_excerpt(line)} is not a line such as RRULE:FREQ=DAILY."
            )
        zone = re.search(r';TZID="?([^;"]*)', match[2], re.IGNORECASE)
        lines.setdefault(match[1].upper(), []).append(
            (get_zone(zone[1]) if zone else None, match[3])
        )
    return lines
