"""The interface between a session's runtime and a source of runs other than the schedule."""

from collections.abc import Callable
from typing import Protocol

from rota.v1 import runner_pb2
from rota_runner.state.series import ActiveRun, RunOptions, TriggeredRun

StartRun = Callable[[TriggeredRun], ActiveRun | None]
"""Claims a run and starts or rejects it. Returns None if its event was claimed before."""

SINGLE_ATTEMPT_OPTIONS = RunOptions(
    retry_enabled=False,
    requeue_enabled=False,
    backoff_enabled=False,
    lateness_limit_enabled=False,
    is_always_awaited=True,
)
"""For a run that starts immediately and gets one attempt."""


class Trigger(Protocol):
    """Converts one session's events into `TriggeredRun`s and passes them to a `StartRun`.

    Events are either pushed (`apply_update`, then `start_pending_runs`) or pulled (`poll`).
    Every method defaults to a no-op. Register an implementation in `app/session_wiring.py`.
    """

    def apply_update(self, update: runner_pb2.SessionUpdate, *, just_restored: bool) -> None:
        """Collect the events in `update`, after its routines were applied. Start no run.

        `just_restored` is True for the first update after a backup was restored.
        """
        return

    def start_pending_runs(self) -> None:
        """Start the runs for the collected events. This is called repeatedly."""
        return

    async def poll(self) -> None:
        """Query the event source once, and wait until the resulting runs have ended."""
        return

    async def run_poll_loop(self) -> None:
        """Call `poll` periodically until cancelled. One-pass mode does not start this loop."""
        return

    def on_setup_change(self) -> None:
        """React to a new `SessionSetup`."""
        return
