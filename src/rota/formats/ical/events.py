"""Convert one VEVENT to a routine, and report the properties that are dropped."""

from dataclasses import replace
from datetime import time
from typing import Any
from urllib.parse import unquote

from rota.formats.ical import extension_properties
from rota.formats.ical.syntax import Component
from rota.formats.ical.times import (
    EventTimeReader,
    EventTimestamp,
    parse_duration_ms,
)
from rota.formats.ical.zones import find_zone_by_tzid
from rota.formats.import_collector import ImportCollector
from rota.model import Routine
from rota.model.limits import MAX_ATTENDEES, MAX_REMIND_MIN, MAX_REMINDERS, is_email_address
from rota.recurrence import Schedule
from rota.recurrence.text_codec import from_ical_lines
from rota.recurrence.zones import MIN_MS
from rota.units import MINUTE_MS

_OUTLOOK_ALL_DAY_PROPERTY = "X-MICROSOFT-CDO-ALLDAYEVENT"
_IMPORTED_PROPERTIES = {
    *("UID", "SUMMARY", "DESCRIPTION", "LOCATION", "ATTENDEE", "DTSTART", "DTEND", "DURATION"),
    *("RRULE", "RDATE", "EXDATE", "RECURRENCE-ID", _OUTLOOK_ALL_DAY_PROPERTY),
    *extension_properties.PROPERTIES,
}
_METADATA_PROPERTIES = {"DTSTAMP", "CREATED", "LAST-MODIFIED", "SEQUENCE"}
# Property values that equal Rota's defaults, so dropping them is not reported.
_DEFAULT_PROPERTY_VALUES = {("STATUS", "CONFIRMED"), ("TRANSP", "OPAQUE"), ("CLASS", "PUBLIC")}
# Routine fields that are imported only if the owner passes --yes.
TRUSTED_ONLY_FIELDS = ("prompt", "run", "checks", "brief")


def get_title(event: Component) -> str:
    return event.get_text("SUMMARY").strip() or "Untitled"


def is_cancelled(event: Component) -> bool:
    return event.get_keyword("STATUS") in ("CANCELLED", "CANCELED")


def get_exact_schedule(event: Component) -> str:
    """Return the value of X-ROTA-WHEN, or an empty string if DTSTART changed after the export."""
    when_property = event.get_property(extension_properties.WHEN_PROPERTY)
    if when_property is None:
        return ""
    exported_start = when_property.parameters.get("X-START", "").upper()
    return when_property.text if exported_start == event.get_keyword("DTSTART").rstrip("Z") else ""


def get_sequence(event: Component) -> int:
    text = event.get_keyword("SEQUENCE")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 12 else 0


def build_routine(
    event: Component,
    source: str,
    time_reader: EventTimeReader,
    collector: ImportCollector,
    *,
    is_override: bool = False,
) -> tuple[Routine, EventTimestamp]:
    """Return the routine for `event`, and its start. With `is_override`, RRULE is ignored."""
    title = get_title(event)
    zone = (
        find_zone_by_tzid(name)
        if (name := event.get_text(extension_properties.ZONE_PROPERTY))
        else None
    )
    start, duration_ms = time_reader.read_start_and_duration(
        event, time_reader.read_start(event, zone)
    )
    if exact_schedule := get_exact_schedule(event):
        schedule = from_ical_lines(exact_schedule, zone or start.zone)
    else:
        schedule = (
            Schedule(start.ms, start.zone.key)
            if is_override
            else time_reader.read_schedule(event, start)
        )
    if not schedule.rules and schedule.zone == "UTC":
        schedule = replace(schedule, zone=(zone or time_reader.default_zone).key)

    values = _read_permitted_fields(event, source, collector)
    routine = Routine(
        title=title,
        schedule=schedule,
        description=event.get_text("DESCRIPTION"),
        location=event.get_text("LOCATION"),
        attendees=_read_attendees(event, collector),
        duration_ms=duration_ms,
        all_day=start.is_date_only
        or (
            event.get_keyword(_OUTLOOK_ALL_DAY_PROPERTY) == "TRUE" and start.local.time() == time()
        ),
        remind_min=_read_reminders(event, start, duration_ms, time_reader, collector),
        **{"source": source, **values},
    )
    _report_dropped_properties(event, collector)
    if not (is_override or exact_schedule) and _is_last_day_truncated(
        event, start, schedule, time_reader
    ):
        collector.record_dropped(
            title, "Its UNTIL has no time, so its last day, which is past, is cut short."
        )
    return routine, start


def _read_permitted_fields(
    event: Component, source: str, collector: ImportCollector
) -> dict[str, Any]:
    """Return the X-ROTA fields of `event`, without its action unless `collector` is trusted."""
    values = extension_properties.read_fields(event)
    if not collector.trusted and any(map(values.get, TRUSTED_ONLY_FIELDS)):
        # `notify` is dropped too: without its checks it would be sent at every occurrence.
        omitted_fields = [
            name for name in ("notify", *TRUSTED_ONLY_FIELDS) if values.pop(name, None)
        ]
        collector.record_dropped(
            get_title(event),
            f"Its {' and '.join(omitted_fields)} came from a file; --yes accepts that.",
        )
        collector.withheld_actions.add(values.get("source", source))
    return values


def _report_dropped_properties(event: Component, collector: ImportCollector) -> None:
    title = get_title(event)
    for name in event.properties.keys() - _IMPORTED_PROPERTIES - _METADATA_PROPERTIES:
        is_rota_property = name == "TRANSP" and event.get_text("UID").endswith(
            extension_properties.UID_SUFFIX
        )
        if (
            event.get_property(name)
            and (name, event.get_keyword(name)) not in _DEFAULT_PROPERTY_VALUES
            and not is_rota_property
        ):
            collector.record_dropped(title, name)
    if any("/" in rdate.value for rdate in event.get_properties("RDATE")):
        collector.record_dropped(title, "the lengths of RDATE periods")


def _is_last_day_truncated(
    event: Component, start: EventTimestamp, schedule: Schedule, time_reader: EventTimeReader
) -> bool:
    if schedule.until_ms is None or schedule.until_ms > time_reader.now_ms:
        return False
    untruncated = replace(time_reader, now_ms=MIN_MS).read_schedule(event, start)
    next_ms = schedule.find_next_occurrence(schedule.until_ms)
    return untruncated.find_next_occurrence(schedule.until_ms) != next_ms


def _read_attendees(event: Component, collector: ImportCollector) -> tuple[str, ...]:
    addresses = []
    for attendee in event.get_properties("ATTENDEE"):
        scheme, _, encoded_address = attendee.value.strip().rpartition(":")
        address = unquote(encoded_address) if scheme.lower() in ("", "mailto") else ""
        address = address if is_email_address(address) else attendee.parameters.get("EMAIL", "")
        if is_email_address(address):
            addresses.append(address)
        else:
            collector.record_dropped(get_title(event), "an ATTENDEE without an email address")
    unique_addresses = tuple(dict.fromkeys(addresses))
    if len(unique_addresses) > MAX_ATTENDEES:
        collector.record_dropped(get_title(event), f"attendees after the first {MAX_ATTENDEES}")
    return unique_addresses[:MAX_ATTENDEES]


def _read_reminders(
    event: Component,
    start: EventTimestamp,
    duration_ms: int,
    time_reader: EventTimeReader,
    collector: ImportCollector,
) -> tuple[int, ...]:
    reminder_minutes: dict[int, None] = {}
    for alarm in event.children:
        trigger = alarm.get_property("TRIGGER")
        if alarm.name != "VALARM" or trigger is None or alarm.get_keyword("ACTION") == "NONE":
            continue
        if "P" in trigger.value.upper():
            is_relative_to_end = trigger.parameters.get("RELATED", "").upper() == "END"
            before_ms = -parse_duration_ms(trigger.value) - duration_ms * is_relative_to_end
        else:  # an absolute TRIGGER converts to a reminder only for a non-repeating event
            before_ms = (
                -1
                if event.get_property("RRULE")
                else start.ms - time_reader.read_timestamp(trigger).ms
            )
        minutes = -(-before_ms // MINUTE_MS)
        if before_ms >= 0 and minutes <= MAX_REMIND_MIN and len(reminder_minutes) < MAX_REMINDERS:
            reminder_minutes[minutes] = None
        else:
            collector.record_dropped(
                get_title(event),
                "an alarm that is not in the year before each start, or is one too many",
            )
        if alarm.get_keyword("REPEAT") not in ("", "0"):
            collector.record_dropped(get_title(event), "an alarm's REPEAT")
    return tuple(reminder_minutes)
