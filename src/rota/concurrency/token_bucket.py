"""Token bucket rate limiter."""


class TokenBucket:
    """The balance may become negative, so one large request passes and delays the next."""

    def __init__(self, *, rate_per_s: float, burst: float) -> None:
        self._rate_per_s, self._burst = rate_per_s, burst
        self._tokens = burst
        self._updated_at_s = 0.0

    def consume(self, amount: float, *, now_s: float) -> float:
        """Remove `amount` tokens and return the seconds until the balance is non-negative."""
        refill = max(0.0, now_s - self._updated_at_s) * self._rate_per_s
        self._tokens = min(self._burst, self._tokens + refill) - amount
        self._updated_at_s = now_s
        return max(0.0, -self._tokens / self._rate_per_s)

    def get_delay_s(self, *, now_s: float) -> float:
        return self.consume(0, now_s=now_s)

    def has_tokens(self, *, now_s: float) -> bool:
        """Return whether the balance at `now_s` is positive."""
        self.consume(0, now_s=now_s)
        return self._tokens > 0
