"""Decides when a failed notification is retried, and when its delivery is abandoned."""

from rota.concurrency.backoff import ExponentialBackoff
from rota.units import DAY_MS, HOUR_MS, MINUTE_MS

MAX_RETRY_DELAY_MS = HOUR_MS
RETRY_WINDOW_MS = DAY_MS
# About the number of attempts in that window. A machine that was suspended still makes them all.
MIN_ATTEMPTS = 30

# Two short delays cover a transient error. The exponential backoff follows them.
_INITIAL_DELAYS_MS = (5_000, 20_000)
_BACKOFF_MS = ExponentialBackoff(MINUTE_MS, MAX_RETRY_DELAY_MS)


def compute_next_attempt_ms(attempt_count: int, posted_ms: int, now_ms: int) -> int | None:
    """Return the next retry time after `attempt_count` failures, or None to stop retrying."""
    next_ms = now_ms + _compute_retry_delay_ms(attempt_count - 1)
    if attempt_count < MIN_ATTEMPTS:
        return next_ms
    deadline_ms = posted_ms + RETRY_WINDOW_MS
    return min(next_ms, deadline_ms) if now_ms < deadline_ms else None


def _compute_retry_delay_ms(retry_count: int) -> int:
    if retry_count < len(_INITIAL_DELAYS_MS):
        return _INITIAL_DELAYS_MS[retry_count]
    return int(_BACKOFF_MS.compute_delay(retry_count - len(_INITIAL_DELAYS_MS)))
