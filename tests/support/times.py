"""Helpers that parse and format timestamps and schedules, for readable test cases."""

from datetime import UTC, datetime

from rota.recurrence import format_iso, local_to_ms
from rota.recurrence.parsing.parser import parse_schedule

PRAGUE = "Europe/Prague"
NOW = "2027-01-02 16:00:30"  # a Saturday

# One `when` value for each type of schedule.
SAMPLE_PHRASES = [
    *("2027-03-28 02:30", "2027-10-31T01:30:00Z", "every 7h", "every 90m, 2000 times", "every 24h"),
    *("daily at 8", "daily at 02:20", "daily at 02:20 and 03:20", "daily at 8:00, 9:00 and 20:30"),
    *("weekdays at 9 until 1 November", "every other sunday at 02:30", "monthly on the 31st"),
    *("last weekday of the month", "daily at 02:30 starting 28 March", "daily at 8, 100 times"),
    *("10 * * * *", "*/20 * * * 0", "*/30 1-3 * * *", "0 */2 * * *", "0 11 8-14 * 4"),
    *("0 * 1,31 * 0", "0 9 1 * 1#1", "every 45m from 00:00 to 18:00", "0 * * * *, 3000 times"),
    "FREQ=HOURLY;INTERVAL=5;BYDAY=SA,SU",
    "FREQ=DAILY;BYHOUR=8,9;COUNT=200",
    "FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9 FREQ=MONTHLY;BYMONTHDAY=19;BYHOUR=9",
    "DTSTART:20270107T100000 RRULE:FREQ=WEEKLY;COUNT=20 RRULE:FREQ=MONTHLY;BYDAY=2MO;COUNT=5",
]


def find_noon_zone():
    """Return a zone whose local time is about noon, so that the date is constant during a test."""
    return f"Etc/GMT{datetime.now(UTC).hour - 12:+}"


def parse_ms(text, zone=PRAGUE):
    timestamp = datetime.fromisoformat(text)
    return round(timestamp.timestamp() * 1000) if timestamp.tzinfo else local_to_ms(timestamp, zone)


def parse_when(text, now=NOW, zone=PRAGUE):
    return parse_schedule(text, zone=zone, now_ms=parse_ms(now, zone))


def format_next_iso(schedule, after=NOW, count=5):
    """Return the next occurrences in ISO 8601."""
    return [
        format_iso(due, schedule.zone)
        for due in schedule.list_next_occurrences(parse_ms(after, schedule.zone), count)
    ]


def format_next_local(schedule, after=NOW, count=5):
    """Return the next occurrences as "2027-01-03 08:00", with seconds if there are any."""
    return [
        due[:19].replace("T", " ").removesuffix(":00")
        for due in format_next_iso(schedule, after, count)
    ]


def add_exceptions(schedule):
    """Return the schedule with its first occurrence skipped and its third moved."""
    occurrences = schedule.list_next_occurrences(0, 4)
    if len(occurrences) < 4:
        return schedule
    return schedule.skip_occurrence(occurrences[0]).move_occurrence(
        occurrences[2], occurrences[2] + 420_000
    )
