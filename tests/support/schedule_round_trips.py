"""Asserts that a schedule's formatted text parses back to the same schedule."""

from rota.recurrence.formatting.description import describe_schedule
from rota.recurrence.parsing.parser import parse_schedule


def assert_round_trip(schedule, saved_ms=None):
    """Parse the description 1 s before the first occurrence, because it omits the start."""
    description = f"{describe_schedule(schedule)} ({schedule.zone})"
    now_ms = saved_ms if schedule.is_elapsed_interval else schedule.start_ms - 1000
    parsed = parse_schedule(description, zone="Asia/Tokyo", now_ms=now_ms)
    assert parsed.zone == schedule.zone
    assert parsed.list_next_occurrences(0, 40) == schedule.list_next_occurrences(0, 40), description
    year_end_ms = schedule.start_ms + 366 * 86_400_000
    assert parsed.count_occurrences(0, year_end_ms) == schedule.count_occurrences(0, year_end_ms)


def assert_round_trip_at(schedule, now_ms):
    description = describe_schedule(schedule, now_ms)
    parsed = parse_schedule(description, zone=schedule.zone, now_ms=now_ms)
    assert parsed.list_next_occurrences(now_ms, 40) == schedule.list_next_occurrences(now_ms, 40), (
        description
    )
