"""Compare iCalendar export and import with the expansion of `recurring_ical_events`."""

from datetime import UTC, datetime

import icalendar
import pytest
import recurring_ical_events

from rota.model import Routine
from rota.recurrence.scala_codec import from_event_time
from tests.support.conformance_data import get_shared_data_path
from tests.support.exports import export_routines
from tests.support.imports import (
    import_content,
)
from tests.support.times import (
    PRAGUE,
    SAMPLE_PHRASES,
    add_exceptions,
    parse_ms,
    parse_when,
)

ZONES = [PRAGUE, "America/Santiago", "Australia/Lord_Howe", "Asia/Kolkata"]


def assert_same_expansion(schedule):
    text = export_routines(Routine(id="r", title="t", schedule=schedule))
    start, end = datetime(2027, 1, 1, tzinfo=UTC), datetime(2027, 11, 8, tzinfo=UTC)
    events = recurring_ical_events.of(icalendar.Calendar.from_ical(text)).between(start, end)
    reference_ms = sorted(int(event.start.timestamp()) * 1000 for event in events)
    assert reference_ms
    assert reference_ms == schedule.list_occurrences(
        parse_ms("2027-01-01", "UTC"), parse_ms("2027-11-08", "UTC") - 1, 10**5
    )


@pytest.mark.parametrize("text", SAMPLE_PHRASES)
def test_export_expands_identically_in_reference_library(text):
    assert_same_expansion(add_exceptions(parse_when(text)))


@pytest.mark.long
@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("text", SAMPLE_PHRASES)
def test_export_expands_identically_in_irregular_zones(text, zone):
    assert_same_expansion(parse_when(text, zone=zone))
    assert_same_expansion(add_exceptions(parse_when(text, zone=zone)))


@pytest.mark.parametrize(
    ("start", "freq"), [("2027-01-31 09:00", "monthly"), ("2027-03-01 02:30", "daily")]
)
def test_export_preserves_scala_step_overflow(start, freq):
    assert_same_expansion(from_event_time(parse_ms(start), {"freq": freq}, {}, PRAGUE))


# The files with a rejected event, and a substring of each error message.
REJECTED_FILES = {
    "bad_rrule_missing_until_event.ics": "UNTL",
}


def test_occurrences_match_recurring_ical_events():
    paths = sorted(get_shared_data_path("ics").glob("*.ics"))
    start, end = datetime(1990, 1, 1, tzinfo=UTC), datetime(2027, 6, 1, tzinfo=UTC)
    rejected, mismatches = {}, []
    for path in paths:
        collector = import_content(path, zone="UTC")
        if collector.errors:
            rejected[path.name] = " ".join(collector.errors)
            continue
        events = recurring_ical_events.of(icalendar.Calendar.from_ical(path.read_bytes()))
        expected = [
            (str(event.get("SUMMARY", "")), parse_ms(event["DTSTART"].dt.isoformat(), "UTC"))
            for event in events.between(start, end)
            if event.get("STATUS") != "CANCELLED"
        ]
        actual = [
            (routine.title, due)
            for routine, *_ in collector.jobs.values()
            for due in routine.schedule.list_occurrences(
                parse_ms("1990-01-01"), parse_ms("2027-06-01", "UTC") - 1, 10**5
            )
        ]
        if sorted(actual) != sorted(
            (" ".join(title.split()) or "Untitled", due) for title, due in expected
        ):
            mismatches.append(path.name)
    assert (len(paths), mismatches) == (40, [])
    assert rejected.keys() == REJECTED_FILES.keys()
    assert all(cause in rejected[name] for name, cause in REJECTED_FILES.items())
