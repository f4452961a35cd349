"""Quiet hours in the feed, verified with an independent recurrence library."""

from datetime import UTC, datetime

import icalendar
import pytest
import recurring_ical_events

from rota.formats.ical.exporter import write_calendar
from rota.model import Policy, Routine
from rota_bridge.feed.documents import export_routine
from rota_bridge.view_cache import ActiveRoutine, SessionView
from tests.support.times import NOW, PRAGUE, parse_ms, parse_when

POLICY = Policy(zone=PRAGUE, quiet="23:00-06:10")
HOUR_MS = 3_600_000


def expand_start_times(schedule, until, *, respects_quiet_hours=True, **fields):
    routine = Routine(id="r", title="t", schedule=schedule, prompt="Look.", **fields)
    view = SessionView(
        session="s", machine_id="m", calendar_id="c", revision=1, policy=POLICY, routines=()
    )
    active_routine = ActiveRoutine(routine, 0, None, respects_quiet_hours)
    events = export_routine(view, active_routine, include_actions=False, now_ms=parse_ms(NOW))
    feed = icalendar.Calendar.from_ical(write_calendar(events, name="", now_ms=parse_ms(NOW)))
    bounds = (datetime.fromtimestamp(parse_ms(time_text) / 1000, UTC) for time_text in (NOW, until))
    occurrences = recurring_ical_events.of(feed).between(*bounds)
    return sorted(int(event.start.timestamp()) * 1000 for event in occurrences)


@pytest.mark.parametrize(
    ("text", "zone", "until"),
    [
        ("daily at 02:20", PRAGUE, "2027-11-08 12:01"),
        ("daily at 03:00, 06:10 and 23:30", PRAGUE, "2027-04-08 12:01"),
        ("weekdays at 23:00", PRAGUE, "2027-04-08 12:01"),
        ("every sunday at 18:00", "America/New_York", "2027-11-08 12:01"),
        ("every 5h", PRAGUE, "2027-04-08 12:01"),
        ("*/20 5-7 * * 1", PRAGUE, "2027-04-08 12:01"),
        ("every 90m", PRAGUE, "2027-02-05 12:01"),
        ("2027-02-01 04:00", PRAGUE, "2027-04-08 12:01"),
    ],
)
def test_deferred_occurrences_appear_once_at_end_of_quiet_hours(text, zone, until):
    schedule = parse_when(text, zone=zone)
    due_times_ms = schedule.list_occurrences(parse_ms(NOW), parse_ms(until), 10**4)
    expected = sorted({POLICY.find_quiet_end_ms(due_ms) or due_ms for due_ms in due_times_ms})
    assert expected != due_times_ms
    assert expand_start_times(schedule, until) == expected


def test_deferral_respects_max_late_and_quiet_hours_exemption():
    schedule, until = parse_when("2027-02-01 04:00"), "2027-03-01"
    assert expand_start_times(schedule, until, max_late_ms=HOUR_MS) == []
    assert expand_start_times(schedule, until, max_late_ms=3 * HOUR_MS) == [
        parse_ms("2027-02-01 06:10")
    ]
    assert expand_start_times(schedule, until, respects_quiet_hours=False) == [
        parse_ms("2027-02-01 04:00")
    ]
