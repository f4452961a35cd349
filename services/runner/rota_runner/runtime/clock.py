"""Wall clock timers that remain correct across system suspend and clock changes."""

import asyncio
import heapq
import itertools
from collections.abc import Callable

from rota.host.clock import get_now_ms

# Event loop timers are monotonic and stop during suspend, so the wall clock is polled at this
# interval. A poll reads the clock once and does no work per routine.
MAX_POLL_INTERVAL_S = 5.0
# The kernel's timer slack is 0.1% of a sleep, which is negligible at or below this duration.
EXACT_SLEEP_S = 0.1
# Time daemons slew the clock by less than this between two polls.
JUMP_THRESHOLD_MS = 2_000


class WallClockTimer:
    """A handle to a callback scheduled by `WallClock.call_at`."""

    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    @property
    def is_done(self) -> bool:
        return self.callback is None

    def cancel(self) -> None:
        self.callback = None


class WallClock:
    """Reads the time with `read_ms`, runs timers, and calls `on_jump` when the clock is set."""

    def __init__(
        self,
        read_ms: Callable[[], int] = get_now_ms,
        *,
        max_poll_interval_s: float = MAX_POLL_INTERVAL_S,
    ) -> None:
        self.get_now_ms = read_ms
        self.on_jump: Callable[[int], None] = lambda offset_ms: None
        self._max_poll_interval_s = max_poll_interval_s
        self._loop = asyncio.get_running_loop()
        self._timers: list[tuple[int, int, WallClockTimer]] = []
        self._sequence_numbers = itertools.count()
        self._sweep_threshold = 0
        self._poll_handle: asyncio.TimerHandle | None = None
        self._offset_ms = self._compute_offset_ms(read_ms())

    def call_at(self, at_ms: int, callback: Callable[[], object]) -> WallClockTimer:
        timer = WallClockTimer(callback)
        heapq.heappush(self._timers, (at_ms, next(self._sequence_numbers), timer))
        if self._timers[0][2] is timer:
            self._schedule_poll()
        if len(self._timers) > self._sweep_threshold:
            self._drop_cancelled_timers()
        return timer

    async def wait(self, event: asyncio.Event, *, until_ms: int | None) -> None:
        """Wait until `event` is set or the clock reaches `until_ms`, then clear `event`."""
        timer = None if until_ms is None else self.call_at(until_ms, event.set)
        try:
            await event.wait()
        finally:
            if timer:
                timer.cancel()
        event.clear()

    def poll(self) -> None:
        """Read the clock, report a jump to `on_jump`, and fire the expired timers."""
        current_ms = self.get_now_ms()
        previous_offset_ms, self._offset_ms = self._offset_ms, self._compute_offset_ms(current_ms)
        if abs(self._offset_ms - previous_offset_ms) > JUMP_THRESHOLD_MS:
            self.on_jump(round(self._offset_ms - previous_offset_ms))
        while self._timers and self._timers[0][0] <= current_ms:
            self._loop.call_soon(_fire_timer, heapq.heappop(self._timers)[2])
        self._schedule_poll()

    def _compute_offset_ms(self, current_ms: int) -> float:
        return current_ms - self._loop.time() * 1000

    def _schedule_poll(self) -> None:
        if self._poll_handle:
            self._poll_handle.cancel()
        delay_s = self._max_poll_interval_s
        if self._timers:
            remaining_s = (self._timers[0][0] - self.get_now_ms()) / 1000
            delay_s = min(
                delay_s, remaining_s if remaining_s <= EXACT_SLEEP_S else remaining_s * 0.99
            )
        self._poll_handle = self._loop.call_later(delay_s, self.poll)

    def _drop_cancelled_timers(self) -> None:
        self._timers = [item for item in self._timers if item[2].callback]
        heapq.heapify(self._timers)
        self._sweep_threshold = 2 * len(self._timers) + 100


def _fire_timer(timer: WallClockTimer) -> None:
    callback, timer.callback = timer.callback, None
    if callback:
        callback()
