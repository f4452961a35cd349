"""The two operating modes: continuous, and one-pass for `rota tick` without `rota up`."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol

from rota_runner.notifications.delivery_worker import ONE_PASS_SEND_TIMEOUT_S
from rota_runner.runtime.clock import WallClock
from rota_runner.runtime.tasks import BackgroundTasks
from rota_runner.scheduling.horizon import DueHorizon, TickHorizon, WallClockHorizon
from rota_runner.state.series import RunOptions

# Deliveries that take longer continue after the tick has responded.
TICK_DELIVERY_TIMEOUT_S = 5

BackgroundLoop = Callable[[], Coroutine[Any, Any, None]]


class RunnerMode(Protocol):
    """All behaviour that differs between the modes. The hooks default to no-ops."""

    occurrence_options: RunOptions
    """The options of scheduled runs."""
    send_timeout_s: float | None
    """The timeout of one notification, or None for the sender's own."""
    tick_delivery_timeout_s: float | None
    """How long a tick waits for its deliveries, or None for no limit."""

    def create_horizon(self, clock: WallClock) -> DueHorizon: ...

    def start_loop(self, tasks: BackgroundTasks, loop: BackgroundLoop) -> None:
        """Start `loop` in `tasks`, unless only a tick may do its work."""
        return

    def after_update(self, start_pending_runs: Callable[[], None]) -> None:
        """Called after a session's calendar update has been applied."""
        return

    def before_tick(self, start_pending_runs: Callable[[], None]) -> None:
        """Called before a tick dispatches a session's occurrences."""
        return

    async def after_tick(self, prune_records: Callable[[], Awaitable[None]]) -> None:
        """Called after a tick's deliveries."""
        return


class ContinuousMode(RunnerMode):
    """Starts runs when they are due or triggered, and publishes and delivers in the background."""

    occurrence_options = RunOptions()
    send_timeout_s = None
    tick_delivery_timeout_s = TICK_DELIVERY_TIMEOUT_S

    def create_horizon(self, clock: WallClock) -> DueHorizon:
        return WallClockHorizon(clock)

    def start_loop(self, tasks: BackgroundTasks, loop: BackgroundLoop) -> None:
        tasks.start(loop())

    def after_update(self, start_pending_runs: Callable[[], None]) -> None:
        start_pending_runs()


class OnePassMode(RunnerMode):
    """Starts, publishes and delivers only during a tick, after which the process may exit."""

    occurrence_options = RunOptions(retry_enabled=False)
    send_timeout_s = ONE_PASS_SEND_TIMEOUT_S
    tick_delivery_timeout_s = None

    def create_horizon(self, clock: WallClock) -> DueHorizon:
        return TickHorizon()

    def before_tick(self, start_pending_runs: Callable[[], None]) -> None:
        start_pending_runs()

    async def after_tick(self, prune_records: Callable[[], Awaitable[None]]) -> None:
        await prune_records()
