"""Durations in milliseconds, the unit of every name that ends in `_ms`."""

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
# Elapsed time. A local calendar day may be an hour longer or shorter: see `rota.recurrence`.
DAY_MS = 24 * HOUR_MS
