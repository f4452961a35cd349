"""Converts timestamps to local dates and display text."""

from datetime import date

from rota.recurrence import Zone, to_local_time


def get_local_date(at_ms: int, zone: Zone) -> date:
    return to_local_time(at_ms, zone).date()


def format_local_time(at_ms: int, zone: Zone) -> str:
    return f"{to_local_time(at_ms, zone):%A %Y-%m-%d %H:%M} {zone}"
