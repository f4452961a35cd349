"""The time up to which occurrences are due: the wall clock, or the start of the latest tick."""

from collections.abc import Callable
from typing import Protocol

from rota_runner.runtime.clock import WallClock, WallClockTimer


class DueHorizon(Protocol):
    """Determines which occurrences are due, and when the dispatcher checks again."""

    def get_due_until_ms(self, now_ms: int) -> int:
        """Return the latest due time that may be claimed at `now_ms`, or 0 for none."""

    def create_timer(self, at_ms: int, callback: Callable[[], None]) -> WallClockTimer | None:
        """Schedule `callback` for `at_ms`, or return None if the horizon does not use timers."""

    def start_tick(self, now_ms: int) -> None:
        """Register the start of a tick."""


class WallClockHorizon(DueHorizon):
    """Follows `clock`, so occurrences start on time."""

    def __init__(self, clock: WallClock) -> None:
        self._clock = clock

    def get_due_until_ms(self, now_ms: int) -> int:
        return now_ms

    def create_timer(self, at_ms: int, callback: Callable[[], None]) -> WallClockTimer:
        return self._clock.call_at(at_ms, callback)

    def start_tick(self, now_ms: int) -> None:
        pass


class TickHorizon(DueHorizon):
    """Advances only at the start of a tick, so nothing starts between ticks."""

    def __init__(self) -> None:
        self._tick_ms = 0

    def get_due_until_ms(self, now_ms: int) -> int:
        return self._tick_ms

    def create_timer(self, at_ms: int, callback: Callable[[], None]) -> None:
        return None

    def start_tick(self, now_ms: int) -> None:
        self._tick_ms = now_ms
