"""Convert between a schedule and a Scala event: `startTime`, `recur` and two custom fields.

A schedule that `recur` represents exactly is stored as `recur` alone. Any other is stored in the
`rule` field, with an approximate `recur` for the apps to display. That field also records the start
and `recur` at the time of writing, so that an edit in an app is detected:

- a changed start shifts the rule;
- a changed frequency or interval invalidates the rule, and only `recur` applies;
- a changed end becomes the rule's end.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import isfinite
from typing import NamedTuple

from rota.errors import BadInputError
from rota.recurrence.expansion.scala_steps import has_overflow
from rota.recurrence.rule import (
    FREQ_KEYWORDS,
    MAX_INTERVAL,
    UNIT_SECONDS,
    Freq,
    Rule,
    make_schedule_error,
    validate_instant_ms,
)
from rota.recurrence.schedule import Schedule
from rota.recurrence.shift import move_start
from rota.recurrence.text_codec import from_ical_lines, to_ical_lines
from rota.recurrence.zones import DAY_S, MAX_MS, MIN_MS, Zone, get_zone, local_to_ms, to_naive_time

EVENT_FIELDS = {"zone": "Time zone", "rule": "Exact schedule (set by Rota)"}

_FREQS = {FREQ_KEYWORDS[freq].lower(): freq for freq in Freq if freq >= Freq.DAILY}
_RECUR_MARKER = " X-RECUR:"


class EventTime(NamedTuple):
    """The values of a Scala event that encode a schedule."""

    start_ms: int
    recur: dict[str, str | int] | None
    fields: dict[str, str]


class _Recur(NamedTuple):
    freq: Freq
    interval: int
    until_ms: int | None


def to_event_time(schedule: Schedule) -> EventTime:
    """Encode `schedule` as the time values of a Scala event."""
    fields = {"zone": schedule.zone}
    recur = _approximate_recur(schedule)
    if _build_from_recur(schedule.start_ms, recur, schedule.zone) != schedule:
        fields["rule"] = (
            " ".join(to_ical_lines(schedule))
            + _RECUR_MARKER
            + "/".join(_format_recur_marker(recur))
        )
    if recur is None:
        return EventTime(schedule.start_ms, None, fields)
    recur_fields: dict[str, str | int] = {
        "freq": FREQ_KEYWORDS[recur.freq].lower(),
        "interval": recur.interval,
    }
    if recur.until_ms is not None:
        recur_fields["until"] = recur.until_ms
    return EventTime(schedule.start_ms, recur_fields, fields)


def from_event_time(
    start_ms: object, recur: object, fields: Mapping[str, object], default_zone: Zone
) -> Schedule:
    """Decode the untrusted values of a Scala event. Raise BadInputError if they are invalid."""
    start = _coerce_integer(start_ms)
    if start is None:
        raise make_schedule_error("The event has no start time. Give it one.")
    start = validate_instant_ms(start)
    name, text = fields.get("zone") or default_zone, fields.get("rule") or ""
    if not isinstance(name, Zone):
        raise BadInputError("The event's zone is not text. Write an IANA name there.", field="tz")
    if not isinstance(text, str):
        raise make_schedule_error(
            "The event's rule is not text. Empty it, or set the schedule again."
        )
    zone, parsed_recur = get_zone(name), _read_recur(recur)
    lines, _, marker = text.partition(_RECUR_MARKER)
    frequency_marker, _, end_marker = marker.strip().rpartition("/")
    if not text.strip() or (marker and frequency_marker != _format_recur_marker(parsed_recur)[0]):
        return _build_from_recur(start, parsed_recur, zone).validate()
    schedule = from_ical_lines(lines, zone, lambda rules: (to_naive_time(start, zone), rules))
    if marker and schedule.start_ms // 1000 != start // 1000:
        schedule = move_start(schedule, start)
    if marker and parsed_recur and end_marker != _format_recur_marker(parsed_recur)[1]:
        schedule = schedule.with_end(None).with_end(parsed_recur.until_ms)
    return schedule


def _format_recur_marker(recur: _Recur | None) -> tuple[str, str]:
    """Return "frequency/interval" and the end of `recur`, as stored in the `rule` field."""
    if recur is None:
        return "none", ""
    end = "" if recur.until_ms is None else str(recur.until_ms)
    return f"{FREQ_KEYWORDS[recur.freq].lower()}/{recur.interval}", end


def _coerce_integer(value: object) -> int | None:
    if isinstance(value, float) and isfinite(value):
        return int(value // 1)
    return value if isinstance(value, int) and not isinstance(value, bool) else None


def _read_recur(recur: object) -> _Recur | None:
    if not isinstance(recur, Mapping) or not isinstance(name := recur.get("freq"), str):
        return None
    if name not in _FREQS:
        return None
    interval = min(max(_coerce_integer(recur.get("interval")) or 1, 1), MAX_INTERVAL)
    until = _coerce_integer(recur.get("until"))
    until = None if until is None or until >= MAX_MS else max(until, MIN_MS) // 1000 * 1000
    return _Recur(_FREQS[name], interval, until)


def _build_from_recur(start_ms: int, recur: _Recur | None, zone: Zone) -> Schedule:
    zone = get_zone(zone)
    if recur is None:
        return Schedule(start_ms, zone.key)
    start_ms -= start_ms % 1000
    rule, start = Rule(recur.freq, recur.interval), to_naive_time(start_ms, zone)
    schedule = Schedule(start_ms, zone.key, (rule,), recur.until_ms)
    if local_to_ms(start, zone) != start_ms or has_overflow(rule, start, zone):
        return replace(schedule, is_stepped=True)
    return schedule


def _approximate_recur(schedule: Schedule) -> _Recur | None:
    if not schedule.rules:
        return None
    rule = schedule.rules[0]
    until_ms = schedule.until_ms
    if all(rule.limit or rule.until_ms is not None for rule in schedule.rules):
        until_ms = replace(schedule, added_ms=(), skipped_ms=()).find_last_occurrence(MAX_MS)
    if schedule.is_elapsed_interval:
        days = round(UNIT_SECONDS[rule.freq] * rule.interval / DAY_S)
        return _Recur(Freq.DAILY, max(days, 1), until_ms)
    if rule.freq < Freq.DAILY or (rule.freq == Freq.WEEKLY and len(rule.weekdays) > 3):
        return _Recur(Freq.DAILY, 1, until_ms)
    return _Recur(rule.freq, rule.interval, until_ms)
