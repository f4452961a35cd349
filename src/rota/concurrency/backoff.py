"""Exponential backoff for retry and reconnect loops."""

import random

# Any factor in use reaches its maximum within this many retries. The cap prevents float overflow.
_MAX_EXPONENT = 64


class ExponentialBackoff:
    """Computes delays of `initial * factor ** retry_count`, up to `maximum`, in the caller's unit.

    `jitter` is the largest fraction by which `advance` randomly shortens a delay.
    """

    def __init__(
        self, initial: float, maximum: float, *, factor: float = 2, jitter: float = 0
    ) -> None:
        self._initial, self._maximum = initial, maximum
        self._factor, self._jitter = factor, jitter
        self._retry_count = 0

    @property
    def delay(self) -> float:
        """The delay that `advance` returns next, before jitter."""
        return self.compute_delay(self._retry_count)

    def compute_delay(self, retry_count: int) -> float:
        """Return the delay after `retry_count` retries, for callers that store their own count."""
        return min(self._initial * self._factor ** min(retry_count, _MAX_EXPONENT), self._maximum)

    def advance(self) -> float:
        """Return the current delay, and increase the next one."""
        delay = self.delay
        self._retry_count += 1
        return delay * random.uniform(1 - self._jitter, 1) if self._jitter else delay

    def reset(self) -> None:
        self._retry_count = 0
