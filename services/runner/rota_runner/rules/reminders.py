"""Formats the text of an event's reminder."""

from rota.model import Routine
from rota.recurrence import to_local_time
from rota.text import format_duration
from rota.units import MINUTE_MS
from rota_runner.rules.local_time import format_local_time


def format_event_reminder(
    event: Routine, due_ms: int, minutes: int, now_ms: int
) -> tuple[str, str]:
    """Return the message and the run's reason, for a reminder `minutes` before `event`."""
    start_ms, zone = due_ms + minutes * MINUTE_MS, event.schedule.zone
    minutes_left = round((start_ms - now_ms) / MINUTE_MS)
    if event.all_day:
        time_phrase = f"is on {to_local_time(start_ms, zone):%A %Y-%m-%d}"
    else:
        duration_text = format_duration(abs(minutes_left) * MINUTE_MS)
        relative_phrase = "starts now"
        if minutes_left:
            relative_phrase = (
                f"starts in {duration_text}" if minutes_left > 0 else f"started {duration_text} ago"
            )
        time_phrase = f"{relative_phrase}, on {format_local_time(start_ms, zone)}"
    location_text = f" Place: {event.location}" if event.location else ""
    lead_text = f"{format_duration(minutes * MINUTE_MS)} before" if minutes else "at the start"
    return f"{event.title} {time_phrase}.{location_text}", f"reminder: {lead_text}"
