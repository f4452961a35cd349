"""Reads the system clocks and time zone. No other module reads the wall clock."""

import time


def get_now_ms() -> int:
    return time.time_ns() // 1_000_000


def get_monotonic_ms() -> int:
    """Return monotonic milliseconds, for measuring durations. The origin is arbitrary."""
    return time.monotonic_ns() // 1_000_000


def get_local_zone() -> str:
    """Return the name of this machine's time zone."""
    import tzlocal

    return tzlocal.get_localzone_name() or "UTC"
