"""Parse, expand and format schedules. This package performs no I/O.

The phrase parser is slow to import, so it is not exported here: import `parsing.parser` directly.
"""

from rota.recurrence.parsing.durations import parse_duration
from rota.recurrence.scala_codec import EVENT_FIELDS, EventTime
from rota.recurrence.schedule import Schedule
from rota.recurrence.zones import (
    Zone,
    format_iso,
    get_day_bounds,
    get_zone,
    local_to_ms,
    to_local_time,
)

__all__ = [
    "EVENT_FIELDS",
    "EventTime",
    "Schedule",
    "Zone",
    "format_iso",
    "get_day_bounds",
    "get_zone",
    "local_to_ms",
    "parse_duration",
    "to_local_time",
]
