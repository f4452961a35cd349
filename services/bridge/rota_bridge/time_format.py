"""Formats timestamps for notices and feed descriptions."""

from rota.recurrence import to_local_time


def format_timestamp(timestamp_ms: int, zone: str) -> str:
    try:
        return f"{to_local_time(timestamp_ms, zone):%a %Y-%m-%d %H:%M} {zone}"
    except (ValueError, OverflowError):
        return "an impossible time"  # A timestamp from another machine may be out of range.
