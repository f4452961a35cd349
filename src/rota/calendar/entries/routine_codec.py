"""Converts between `Routine` and a Scala event payload.

Rota's values are stored under `fields` and declared in the schema, because both apps' editors
preserve only those. Decoding never raises: a malformed event yields a routine and an error text.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rota.calendar.entries.payload_reader import PayloadReader
from rota.calendar.entries.signer import EntryDraft
from rota.calendar.trust_anchors import TrustAnchors, format_session_field
from rota.errors import RotaError
from rota.model import MissedRunPolicy, ReportMode, Routine
from rota.model.limits import MAX_DURATION_MS, MAX_TEXT_BYTES, validate_routine_limits
from rota.model.routine import DEFAULT_MAX_COST_USD, DEFAULT_TIMEOUT_MS, get_default_report
from rota.recurrence import Schedule
from rota.recurrence.scala_codec import from_event_time, to_event_time
from rota.scala import MAX_SIGNED_BYTES, Payload, encode_canonical, is_portable, round_portably
from rota.units import DAY_MS, MINUTE_MS

# The signed text has at most about 170 bytes before its payload.
_MAX_EVENT_BYTES = MAX_SIGNED_BYTES - 256
# Routine ids appear in commands, URLs and file names. The Scala apps generate UUIDs.
_ROUTINE_ID_PATTERN = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)
# Keys that the apps' editors can set and Rota does not use.
_APP_KEYS = ("url", "attachments", "reminderMin")
_LIST_SEPARATOR = re.compile(r"[\s,;]+")
_MINUTES_PATTERN = re.compile(r"\d{1,9}", re.ASCII)


def build_put(
    routine: Routine, anchors: TrustAnchors, previous_event: Mapping[str, Any] | None = None
) -> EntryDraft:
    """Return a draft that saves or removes `routine`, keeping `previous_event`'s app-only keys."""
    session = format_session_field(anchors.name, anchors.calendar_id)
    event = to_event(routine, session)
    app_values = {
        key: previous_event[key] for key in _APP_KEYS if previous_event and key in previous_event
    }
    # Oversized or non-portable app values are dropped, so they cannot block a save or a removal.
    if app_values and is_portable(app_values) and fits_in_entry(event | app_values):
        event |= app_values
    elif routine.removed and not fits_in_entry(event):
        title = routine.title[: MAX_TEXT_BYTES["title"] // 4]
        minimal_routine = Routine(
            id=routine.id, title=title, schedule=routine.schedule, removed=True
        )
        event = to_event(minimal_routine, session)
    return EntryDraft("event.put", event)


def to_event(routine: Routine, session: str) -> Payload:
    if routine.removed:
        # Scala's `event.del` is irreversible. This hides the event in the apps and is reversible.
        routine = replace(
            routine, enabled=False, schedule=_build_placeholder_schedule(routine.schedule.zone)
        )
    timing = to_event_time(routine.schedule)
    optional_fields = {
        "prompt": routine.prompt,
        "run": routine.run,
        "notify": routine.notify,
        "checks": "\n".join(routine.checks),
        "maxLateMin": _to_minutes(routine.max_late_ms),
        "lockGroup": routine.lock_group,
        "sendOutput": bool(routine.run) and routine.report is ReportMode.ALWAYS,
        "fresh": routine.fresh,
        "model": routine.model,
        "brief": routine.brief,
        "attendees": ", ".join(routine.attendees),
        "remindMin": ", ".join(map(str, routine.remind_min)),
        "includeStderr": routine.include_stderr,
        "source": routine.source,
        "importState": routine.import_state,
        "removed": routine.removed,
    }
    standard_fields = {
        "recur": timing.recur,
        "description": routine.description,
        "location": routine.location,
        "allDay": routine.all_day,
    }
    return {
        "startTime": timing.start_ms,
        "id": routine.id,
        "title": routine.title,
        "endTime": timing.start_ms + routine.duration_ms,
        # If omitted, the apps default to an alarm ten minutes before every run.
        "reminderMin": 0,
        **_drop_unset_values(standard_fields),
        "fields": {
            **timing.fields,
            "session": session,
            "enabled": routine.enabled,
            "maxCost": round_portably(routine.max_cost_usd),
            "timeoutMin": _to_minutes(routine.timeout_ms),
            "missed": routine.missed.value,
            "report": routine.report.value,
            **_drop_unset_values(optional_fields),
        },
    }


def from_event(event: Mapping[str, Any], default_zone: str) -> tuple[Routine, str]:
    """Return the readable fields of `event` as a routine, and a validation error or ""."""
    top_level, fields = PayloadReader(event), PayloadReader(event.get("fields"))
    schedule, schedule_error = _read_schedule(event, default_zone)
    removed = fields.read_bool("removed")
    routine = Routine(
        id=top_level.read_text("id"),
        title=top_level.read_text("title"),
        schedule=schedule,
        prompt=_clear_if_blank(fields.read_text("prompt")),
        run=_clear_if_blank(fields.read_text("run")),
        notify=_clear_if_blank(fields.read_text("notify")),
        checks=tuple(line for line in fields.read_text("checks").split("\n") if line.strip()),
        enabled=fields.read_bool("enabled", True) and not removed,
        max_cost_usd=float(fields.read_number("maxCost", DEFAULT_MAX_COST_USD)),
        timeout_ms=_to_milliseconds(fields.read_number("timeoutMin")) or DEFAULT_TIMEOUT_MS,
        missed=fields.read_enum("missed", MissedRunPolicy.LATEST),
        max_late_ms=_to_milliseconds(fields.read_number("maxLateMin")),
        lock_group=fields.read_text("lockGroup"),
        report=_read_report(fields),
        fresh=fields.read_bool("fresh"),
        model=fields.read_text("model"),
        brief=fields.read_bool("brief"),
        description=top_level.read_text("description"),
        location=top_level.read_text("location"),
        attendees=_split_list(fields.read_text("attendees")),
        duration_ms=_read_duration_ms(event),
        all_day=top_level.read_bool("allDay"),
        remind_min=_read_reminders(fields),
        include_stderr=fields.read_bool("includeStderr"),
        source=fields.read_text("source"),
        import_state=fields.read_text("importState"),
        removed=removed,
    )
    if removed:
        return routine, ""
    return routine, schedule_error or top_level.error or fields.error or _find_limit_violation(
        routine
    )


def normalize_routine(routine: Routine) -> Routine:
    """Return `routine` after an encoding round trip, which rounds amounts and durations."""
    return from_event(to_event(routine, ""), routine.schedule.zone)[0]


def is_enabled(event: Mapping[str, Any]) -> bool:
    """Return whether `event` is neither paused nor removed, without decoding other fields."""
    fields = PayloadReader(event.get("fields"))
    return fields.read_bool("enabled", True) and not fields.read_bool("removed")


def _read_report(fields: PayloadReader) -> ReportMode:
    """A stored `always` may be only the writer's default, so a command also needs `sendOutput`."""
    report = fields.read_enum("report", ReportMode.ALWAYS)
    if report is ReportMode.ALWAYS and not fields.read_bool("sendOutput"):
        return get_default_report(_clear_if_blank(fields.read_text("run")))
    return report


def _read_schedule(event: Mapping[str, Any], default_zone: str) -> tuple[Schedule, str]:
    fields = event["fields"] if isinstance(event.get("fields"), dict) else {}
    try:
        schedule = from_event_time(event.get("startTime"), event.get("recur"), fields, default_zone)
    except RotaError as error:
        return _build_placeholder_schedule(default_zone), str(error)
    return schedule, ""


def _read_duration_ms(event: Mapping[str, Any]) -> int:
    """Return `endTime - startTime`, or 0 if out of range. `startTime` may be negative."""
    start_ms, end_ms = event.get("startTime"), event.get("endTime")
    if isinstance(start_ms, int | float) and isinstance(end_ms, int | float) and end_ms:
        return round(end_ms - start_ms) if 0 < end_ms - start_ms <= MAX_DURATION_MS else 0
    return 0


def _build_placeholder_schedule(zone: str) -> Schedule:
    # 2 January, so that the local date is in 1970 in every zone.
    return Schedule(DAY_MS, zone)


def _find_limit_violation(routine: Routine) -> str:
    if not _ROUTINE_ID_PATTERN.fullmatch(routine.id):
        return "The event's id is not a plain name. Remove the routine, and add it again."
    try:
        validate_routine_limits(routine)
    except RotaError as error:
        return str(error)
    return ""


def _read_reminders(fields: PayloadReader) -> tuple[int, ...]:
    tokens = _split_list(fields.read_text("remindMin"))
    if all(map(_MINUTES_PATTERN.fullmatch, tokens)):
        return tuple(map(int, tokens))
    return fields.record_error("remindMin", "minutes, such as 10, 60", ())


def _split_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, _LIST_SEPARATOR.split(text)))


def _clear_if_blank(text: str) -> str:
    return "" if text.isspace() else text


def _drop_unset_values(values: Mapping[str, Any]) -> Payload:
    return {key: value for key, value in values.items() if value}


def _to_minutes(duration_ms: int) -> float:
    return round_portably(duration_ms / MINUTE_MS)


def _to_milliseconds(minutes: float) -> int:
    """Convert `minutes`, rounding to seconds: the precision of a portable number of minutes."""
    # Clamp to a value that still fails validation but fits a protobuf int64.
    return min(round(minutes * 60) * 1000, 2 * MAX_DURATION_MS)


def fits_in_entry(event: Payload) -> bool:
    return len(encode_canonical(event)) <= _MAX_EVENT_BYTES
