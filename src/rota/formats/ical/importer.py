"""Import iCalendar files. Each series, and each override with other details, becomes a routine."""

from collections import Counter

from rota.formats.ical import extension_properties
from rota.formats.ical.events import (
    build_routine,
    get_exact_schedule,
    get_sequence,
    get_title,
    is_cancelled,
)
from rota.formats.ical.overrides import (
    apply_overrides,
    filter_stale_overrides,
    read_overrides,
)
from rota.formats.ical.syntax import Component, read_calendars
from rota.formats.ical.times import (
    EventTimeReader,
)
from rota.formats.ical.zones import ZoneResolver, find_zone_by_tzid
from rota.formats.import_collector import ImportCollector, build_source_key, compute_fingerprint
from rota.recurrence import get_zone


def read_icalendar(text: str, collector: ImportCollector) -> None:
    """Add the routines, errors and dropped properties of iCalendar `text` to `collector`."""
    for calendar in read_calendars(text):
        if calendar.get_keyword("METHOD") == "CANCEL":
            for event in (child for child in calendar.children if child.name == "VEVENT"):
                collector.record_skipped(
                    get_title(event), "the file is a notice that it is cancelled."
                )
                uid = event.get_text("UID").strip()
                if uid and not event.get_property("RECURRENCE-ID"):
                    collector.complete_series.add(build_source_key("ics", uid))
            continue
        calendar_zone = (
            find_zone_by_tzid(name) if (name := calendar.get_text("X-WR-TIMEZONE")) else None
        )
        zones = ZoneResolver(
            calendar, calendar_zone.key if calendar_zone else collector.zone, collector.now_ms
        )
        time_reader = EventTimeReader(
            zones, get_zone(collector.zone), calendar_zone, collector.now_ms
        )
        for source, events in collector.iter_with_progress(
            list(_group_by_series(calendar, collector).items())
        ):
            with collector.capture_errors(f"{get_title(events[0])} (line {events[0].line_number})"):
                _read_series(source, events, time_reader, collector)


def extract_exported_id(source: str) -> str:
    """Return the original routine id if `source` identifies a Rota export, else an empty string."""
    is_rota_export = source.startswith("ics:") and source.endswith(extension_properties.UID_SUFFIX)
    return source[len("ics:") : -len(extension_properties.UID_SUFFIX)] if is_rota_export else ""


def _group_by_series(calendar: Component, collector: ImportCollector) -> dict[str, list[Component]]:
    series: dict[str, list[Component]] = {}
    duplicate_counts: Counter[str] = Counter()
    exact_schedule_uids = {
        event.get_text("UID") for event in calendar.children if get_exact_schedule(event)
    } - {""}
    for event in calendar.children:
        if (
            event.name == "VTIMEZONE"
            or event.get_text(extension_properties.PART_OF_PROPERTY) in exact_schedule_uids
        ):
            continue
        if event.name != "VEVENT":
            collector.record_dropped(
                get_title(event), f"It is a {event.name}, not an event, and is left out."
            )
        elif uid := event.get_text("UID").strip():
            series.setdefault(build_source_key("ics", uid), []).append(event)
        else:
            content = repr(
                [event.get_text(name) for name in ("SUMMARY", "DTSTART", "DTEND", "RRULE")]
            )
            duplicate_counts[content] += 1
            series[compute_fingerprint("ics", content, str(duplicate_counts[content]))] = [event]
    return {
        key: group
        for series_item in series.items()
        for key, group in _split_duplicate_uids(*series_item).items()
    }


def _split_duplicate_uids(source: str, events: list[Component]) -> dict[str, list[Component]]:
    """Split `events` that share a UID but are distinct, as manually copied events are.

    A revision of an event has a higher SEQUENCE or the same DTSTART.
    """
    masters = [event for event in events if not event.get_property("RECURRENCE-ID")]
    max_sequence = max(map(get_sequence, masters), default=0)
    by_start: dict[str, list[Component]] = {}
    for event in masters:
        if get_sequence(event) == max_sequence:
            by_start.setdefault(event.get_keyword("DTSTART"), []).append(event)
    _, *other_starts = by_start or [""]
    separated_ids = {id(event) for start in other_starts for event in by_start[start]}
    return {
        source: [event for event in events if id(event) not in separated_ids],
        **{compute_fingerprint("ics", source, start): by_start[start] for start in other_starts},
    }


def _read_series(
    source: str, events: list[Component], time_reader: EventTimeReader, collector: ImportCollector
) -> None:
    master = max(
        (event for event in events if not event.get_property("RECURRENCE-ID")),
        key=get_sequence,
        default=None,
    )
    for other_event in events:
        is_duplicate = (
            master
            and not other_event.get_property("RECURRENCE-ID")
            and get_sequence(other_event) == get_sequence(master)
        )
        if master and is_duplicate and get_title(other_event) != get_title(master):
            collector.record_skipped(
                get_title(other_event), "another event has its UID and start. Give it its own UID."
            )
    if master is None:  # an invitation to single occurrences of another user's series
        candidates = [
            override.routine
            for override in read_overrides(source, events, None, time_reader, collector)
        ]
    elif is_cancelled(master):
        candidates = []
    else:
        series, start = build_routine(master, source, time_reader, collector)
        overrides = read_overrides(source, events, start, time_reader, collector)
        candidates = [
            *apply_overrides(
                series,
                start,
                filter_stale_overrides(overrides, series, start, master, time_reader),
            )
        ]
    routines = [
        routine for routine in candidates if routine and routine.schedule.first_ms is not None
    ]
    if not routines:
        collector.record_skipped(
            get_title(master or events[0]), "it is cancelled, or has no occurrence."
        )
    for routine in routines:
        collector.add(routine)
    if master:
        collector.complete_series.add(source)
