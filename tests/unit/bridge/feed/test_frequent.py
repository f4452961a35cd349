"""The feed has only rules that Apple's and Google's calendars display."""

from datetime import UTC, datetime

import icalendar
import pytest
import recurring_ical_events

from rota.formats.ical.exporter import write_calendar
from rota.model import Policy, Routine
from rota.recurrence import to_local_time
from rota.recurrence.formatting.description import describe_schedule
from rota_bridge.feed.documents import export_routine
from rota_bridge.view_cache import ActiveRoutine, SessionView
from tests.support.times import NOW, PRAGUE, parse_ms, parse_when

END = "2027-04-20 00:00"


def expand_feed(schedule, quiet_hours=""):
    """Check every rule of the feed of `schedule`, and return its events from NOW until END."""
    routine = Routine(id="r", title="t", schedule=schedule, prompt="Look.")
    policy = Policy(zone=PRAGUE, quiet=quiet_hours)
    view = SessionView(
        session="s", machine_id="m", calendar_id="c", revision=1, policy=policy, routines=()
    )
    events = export_routine(
        view, ActiveRoutine(routine, 0, None, True), include_actions=False, now_ms=parse_ms(NOW)
    )
    feed = icalendar.Calendar.from_ical(write_calendar(events, name="", now_ms=parse_ms(NOW)))
    assert len({str(event["UID"]) for event in feed.events}) == len(feed.events)
    for rule in filter(None, (event.get("RRULE") for event in feed.events)):
        assert rule["FREQ"][0] in ("DAILY", "WEEKLY", "MONTHLY", "YEARLY")
        assert all(len(rule.get(part, ())) <= 1 for part in ("BYHOUR", "BYMINUTE", "BYSECOND"))
    bounds = (datetime.fromtimestamp(parse_ms(time_text) / 1000, UTC) for time_text in (NOW, END))
    return recurring_ical_events.of(feed).between(*bounds)


@pytest.mark.parametrize("zone", [PRAGUE, "America/Santiago"])
@pytest.mark.parametrize(
    "text",
    [
        *("every 1h", "every 5m", "every 30s", "every 100m", "every 10m, 500 times", "0 * * * *"),
        *("*/15 9-17 * * 1-5", "*/10 * 1,15 * *", "FREQ=HOURLY;INTERVAL=5;BYDAY=SA,SU"),
    ],
)
def test_frequent_routine_is_one_all_day_event_on_each_due_date(text, zone):
    schedule = parse_when(text, zone=zone)
    events = expand_feed(schedule)
    expected, after_ms = set(), parse_ms(NOW)
    while (due_ms := schedule.find_next_occurrence(after_ms)) and due_ms < parse_ms(END):
        expected.add(to_local_time(due_ms, zone).date())
        after_ms = due_ms + 50 * 60_000
    assert sorted(event.start for event in events if event.start <= max(expected)) == sorted(
        expected
    )
    assert all(
        f"Schedule: {describe_schedule(schedule)}" in event["DESCRIPTION"] for event in events
    )


@pytest.mark.parametrize("text", ["every 2h", "every 7h", "every 48h", "every 90m, 40 times"])
def test_longer_interval_keeps_exact_times(text):
    schedule = parse_when(text)
    schedule = schedule.skip_occurrence(
        schedule.list_next_occurrences(parse_ms(NOW))[2]
    ).add_occurrence(parse_ms("2027-01-05 03:17"))
    start_times = sorted(int(event.start.timestamp()) * 1000 for event in expand_feed(schedule))
    assert start_times == schedule.list_occurrences(parse_ms(NOW) - 1, parse_ms(END) - 1, 10**4)


def test_summary_includes_quiet_hours():
    events = expand_feed(parse_when("every 5m"), quiet_hours="23:00-06:10")
    assert events
    assert all("23:00-06:10" in event["DESCRIPTION"] for event in events)
