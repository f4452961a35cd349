"""Exported calendars expand to the same occurrences in `recurring_ical_events` as in Rota."""

from datetime import datetime

import icalendar

from rota.formats.ical.exporter import ExportedRoutine, write_calendar
from rota.model import Routine
from tests.support.exports import export_routines
from tests.support.times import parse_when


def test_export_includes_vtimezone_definition():
    text = export_routines(Routine(id="r", title="t", schedule=parse_when("daily at 8")))
    (zone,) = icalendar.Calendar.from_ical(text).timezones
    days = "2027-03-27", "2027-03-28", "2035-10-27", "2035-10-28"
    tz = zone.to_tz(lookup_tzid=False)
    offsets = [
        datetime.fromisoformat(f"{day} 08:00").replace(tzinfo=tz).utcoffset() for day in days
    ]
    assert [offset.seconds // 3600 for offset in offsets] == [1, 2, 2, 1]


def test_export_escapes_text_and_optionally_omits_actions():
    title = "Žluťoučký; kůň, \\ 🐴" * 9 + "\r\nEND:VEVENT\u2028BEGIN:VEVENT"
    routine = Routine(
        id="r", title=title, schedule=parse_when("hourly"), prompt="secret", checks=("echo secret",)
    )
    text = write_calendar(
        [ExportedRoutine(routine, "Last: ok")], name="a\nb", now_ms=0, include_actions=False
    )
    (event,) = icalendar.Calendar.from_ical(text).events
    assert event["SUMMARY"] == title.replace("\r", "").replace("\u2028", " ")
    assert event["DESCRIPTION"] == "Last: ok"
    assert "secret" not in text
    assert max(len(line) for line in text.encode().split(b"\r\n")) <= 75
