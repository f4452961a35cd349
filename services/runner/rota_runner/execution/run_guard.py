"""Suspends and resumes a started run, and checks that it may continue.

The conditions are checked again after every wait, because the owner may have paused or edited
the routine in the meantime.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from rota.model import Action, Routine, RoutineState
from rota.text import format_duration
from rota_runner.cages import Cage
from rota_runner.rules.check_output import CheckOutput
from rota_runner.rules.run_conditions import (
    BlockerCause,
    RunBlocker,
    SessionConditions,
    find_state_blocker,
    is_blocked_by_quiet_hours,
)
from rota_runner.runtime.clock import WallClock
from rota_runner.state.run_states import RunState
from rota_runner.state.series import ActiveRun
from rota_runner.state.session import SessionState
from rota_runner.state.state_machine import SchedulingStateMachine
from rota_runner.store.database import Database


class RequeueRunError(Exception):
    """The run's action has not started, and its occurrence must be claimed again."""


class RunBlockedError(Exception):
    """`blocker` ends the run before its action starts."""

    def __init__(self, blocker: RunBlocker) -> None:
        self.blocker = blocker


@dataclass(slots=True, kw_only=True)
class RunExecution:
    """A snapshot of the routine and cage at a run's start, and the run's intermediate results."""

    active_run: ActiveRun
    routine_state: RoutineState
    action: Action
    checks: tuple[str, ...]
    cage: Cage
    on_wait: Callable[[], None]
    """Called whenever the run starts to wait and so has no process."""
    check_output: CheckOutput | None = None
    full_diff: str = ""
    diff: str = ""
    """`full_diff`, truncated for prompts and storage."""
    reason_suffix: str = ""
    write_effects: Callable[[], None] | None = None
    """The action's database writes, which run in the same atomic block as the outcome."""

    @property
    def routine(self) -> Routine:
        return self.routine_state.routine


class RunGuard:
    """Implements the waits of one session's runs, and the conditions that apply after them."""

    def __init__(
        self,
        session: SessionState,
        database: Database,
        clock: WallClock,
        state_machine: SchedulingStateMachine,
    ) -> None:
        self._session, self._db = session, database
        self._clock, self._state_machine = clock, state_machine

    def enforce_conditions(self, execution: RunExecution) -> SessionConditions:
        """Return the current conditions, or raise RunBlockedError or RequeueRunError."""
        active_run, conditions = execution.active_run, self._session.get_conditions()
        routine_state = active_run.series.routine_state
        if blocker := find_state_blocker(routine_state, conditions):
            raise RunBlockedError(blocker)
        is_stale = execution.cage is not self._session.cage or (
            routine_state is not execution.routine_state
            and routine_state != execution.routine_state
        )
        if active_run.options.requeue_enabled:
            if is_stale or is_blocked_by_quiet_hours(routine_state, execution.action, conditions):
                raise RequeueRunError
        elif is_stale:
            raise RunBlockedError(RunBlocker(BlockerCause.PAUSED, "it was edited meanwhile"))
        return conditions

    @asynccontextmanager
    async def acquire_lock(
        self, execution: RunExecution, lock: asyncio.Lock, lock_name: str
    ) -> AsyncIterator[None]:
        """Hold `lock`. Raise RunBlockedError if the wait exceeds the lateness limit."""
        active_run = execution.active_run
        if must_wait := lock.locked():
            self._suspend_run(execution, RunState.WAITING, f"for {lock_name}")
        async with lock:
            if must_wait and not self._try_resume_run(active_run):
                limit = format_duration(active_run.series.routine.max_late_ms)
                reason = f"waited for {lock_name}; over the lateness limit of {limit}"
                raise RunBlockedError(RunBlocker(BlockerCause.MISSED, reason))
            yield

    async def wait_for_retry(self, execution: RunExecution, delay_s: float, reason: str) -> bool:
        """Sleep for `delay_s`. Return False if the lateness limit has been exceeded by then."""
        self._suspend_run(execution, RunState.RETRYING, f"to try again: {reason}")
        await asyncio.sleep(delay_s)
        return self._try_resume_run(execution.active_run)

    def _suspend_run(self, execution: RunExecution, state: RunState, wait_reason: str) -> None:
        self._state_machine.suspend_run(execution.active_run, state, wait_reason)
        execution.on_wait()

    def _try_resume_run(self, active_run: ActiveRun) -> bool:
        timing, due_ms = active_run.series.timing, active_run.entry.run.due_ms
        is_too_late = timing is not None and timing.is_too_late(due_ms, self._clock.get_now_ms())
        if is_too_late and active_run.options.lateness_limit_enabled:
            return False
        self._state_machine.resume_run(active_run)
        self._db.commit()
        return True
