from datetime import datetime, timedelta

import pytest

from rota.recurrence import format_iso, get_day_bounds, local_to_ms
from rota.recurrence.scala_codec import from_event_time, to_event_time
from tests.support.times import PRAGUE, format_next_iso, parse_ms, parse_when

HOUR_MS = 3_600_000


@pytest.mark.parametrize(
    "text",
    ["daily at 02:20", "20 2 * * *", "FREQ=DAILY;BYHOUR=2;BYMINUTE=20", "every night at 2:20"],
)
@pytest.mark.parametrize("saved_at", ["2027-01-02 12:00", "2027-03-27 01:00"])
def test_time_in_transition_hour_occurs_once(text, saved_at):
    stored = from_event_time(*to_event_time(parse_when(text, saved_at)), "UTC")
    assert format_next_iso(stored, "2027-03-27", 3) == [
        "2027-03-27T02:20:00+01:00",
        "2027-03-28T03:20:00+02:00",
        "2027-03-29T02:20:00+02:00",
    ]
    assert format_next_iso(stored, "2027-10-31", 2) == [
        "2027-10-31T02:20:00+02:00",  # 00:20Z
        "2027-11-01T02:20:00+01:00",
    ]


@pytest.mark.parametrize("text", ["daily at 02:20", "DTSTART:20270328T022000 RRULE:FREQ=DAILY"])
def test_schedule_starting_in_gap_preserves_time_of_day(text):
    stored = from_event_time(*to_event_time(parse_when(text, "2027-03-27 12:00")), "UTC")
    assert format_next_iso(stored, count=2) == [
        "2027-03-28T03:20:00+02:00",
        "2027-03-29T02:20:00+02:00",
    ]


def test_day_interval_uses_wall_time_and_hour_interval_uses_elapsed_time():
    assert (
        format_next_iso(parse_when("every 1d", "2027-03-26 08:00"), count=2)[1]
        == "2027-03-28T08:00:00+02:00"
    )
    assert (
        format_next_iso(parse_when("every 24h", "2027-03-26 08:00"), count=2)[1]
        == "2027-03-28T09:00:00+02:00"
    )


@pytest.mark.parametrize("text", ["every 30m", "*/30 * * * *", "FREQ=MINUTELY;INTERVAL=30"])
@pytest.mark.parametrize(("day", "hours"), [("2027-03-28", 23), ("2027-10-31", 25)])
def test_all_day_rule_preserves_interval_across_transition(text, day, hours):
    start, end = get_day_bounds(parse_ms(day), PRAGUE)
    schedule = parse_when(text, "2027-01-01 00:00")
    assert end - start == hours * HOUR_MS
    assert schedule.list_occurrences(start - 1, end - 1, 100) == list(
        range(start, end, HOUR_MS // 2)
    )
    assert schedule.count_occurrences(start - 1, end - 1) == hours * 2


def test_interval_saved_in_repeated_hour_starts_from_save_time():
    schedule = parse_when("every 10m", "2027-10-31T02:30:00+01:00")
    stored = from_event_time(*to_event_time(schedule), "UTC")
    assert format_next_iso(stored, count=1) == ["2027-10-31T02:40:00+01:00"]


def test_hourly_rule_handles_30_minute_transition():
    schedule = parse_when("10 * * * *", zone="Australia/Lord_Howe")
    assert format_next_iso(schedule, "2027-10-03 01:00", 3) == [
        "2027-10-03T01:10:00+10:30",
        "2027-10-03T02:40:00+11:00",
        "2027-10-03T03:10:00+11:00",
    ]
    assert format_next_iso(schedule, "2027-04-04 01:00", 2) == [
        "2027-04-04T01:10:00+11:00",
        "2027-04-04T02:10:00+10:30",
    ]


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Prague", "2027-03-28"),
        ("Europe/Prague", "2027-10-31"),
        ("Australia/Lord_Howe", "2027-10-03"),
        ("Australia/Lord_Howe", "2027-04-04"),
        ("America/Santiago", "2027-04-04"),  # back from midnight
        ("America/Santiago", "2027-09-05"),  # midnight is skipped
        ("America/Nuuk", "2027-03-28"),  # the gap ends at midnight
        ("Antarctica/Troll", "2027-10-31"),  # two hours
        ("Pacific/Apia", "2011-12-30"),  # the whole day is skipped
    ],
)
@pytest.mark.parametrize("hours", ["*", "0-3,23", "2", "23"])
def test_occurrence_queries_match_brute_force_expansion(zone, day, hours):
    schedule = parse_when(f"0,15,40 {hours} * * *", "2011-01-01", zone)
    selected_hours = {"*": range(24), "0-3,23": (0, 1, 2, 3, 23)}.get(hours) or (int(hours),)
    transition_day = datetime.fromisoformat(day)
    start, end = (local_to_ms(transition_day + timedelta(days=days), zone) for days in (-2, 2))
    expected = set()
    for minutes in range(-3 * 1440, 3 * 1440, 5):
        wall_time = transition_day + timedelta(minutes=minutes)
        if wall_time.hour in selected_hours and wall_time.minute in (0, 15, 40):
            second_fold_ms = int(wall_time.replace(tzinfo=schedule.tz, fold=1).timestamp()) * 1000
            expected.add(local_to_ms(wall_time, zone))
            if hours == "*" and second_fold_ms > local_to_ms(wall_time, zone):
                expected.add(second_fold_ms)
    expected = sorted(due for due in expected if start < due <= end)
    assert [format_iso(due, zone) for due in schedule.list_occurrences(start, end, 1000)] == [
        format_iso(due, zone) for due in expected
    ]
    assert [schedule.find_last_occurrence(due - 1) for due in expected[1:]] == expected[:-1]
    assert [schedule.count_occurrences(start, due) for due in expected] == [
        *range(1, len(expected) + 1)
    ]
