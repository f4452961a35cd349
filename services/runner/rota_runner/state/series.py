"""Series and their runs. Only `SchedulingStateMachine` assigns their scheduling state."""

import asyncio
from dataclasses import dataclass, field

from rota.model import Action, Routine, RoutineState
from rota_runner.rules.occurrences import SeriesTiming
from rota_runner.rules.run_conditions import RunBlocker
from rota_runner.state.run_states import RunState
from rota_runner.store.ledger import LedgerEntry
from rota_runner.store.progress import Progress


@dataclass(frozen=True, slots=True, kw_only=True)
class RunOptions:
    """The rules that a run's source selects. The defaults are those of a scheduled occurrence."""

    retry_enabled: bool = True
    """Repeat the attempt after a check failure or while the cage is unavailable."""
    requeue_enabled: bool = True
    """Requeue the run after an edit, a crash, a deferral or the start of quiet hours."""
    backoff_enabled: bool = True
    """Skip the run while its routine backs off after failed wakes."""
    lateness_limit_enabled: bool = True
    """End the run if a wait exceeds the routine's `max_late_ms`."""
    is_always_awaited: bool = False
    """A tick waits for the run even if it became due after the tick started."""
    force: bool = False
    """Run the action despite unchanged check output or a quota suspension."""


@dataclass(slots=True, eq=False)
class ScheduledSeries:
    """The occurrences of a routine's action, or of its reminder `remind_min` minutes earlier."""

    key: str
    routine_state: RoutineState
    progress: Progress
    remind_min: int | None = None
    has_calendar_event: bool = True
    """If False, a trigger defines the routine: its runs are not published and it has no page."""
    timing: SeriesTiming | None = None
    """None while no occurrence can become due."""
    active_run: "ActiveRun | None" = None
    wait_reason: str = ""
    """Why a due occurrence has not been claimed, or ""."""
    blocked_until_ms: int = 0
    """The end of the most recent wait."""
    retry_not_before_ms: int = 0
    """The earliest retry of an occurrence that was deferred for an unavailable cage."""

    @property
    def routine(self) -> Routine:
        return self.routine_state.routine

    @property
    def action(self) -> Action:
        return self.routine_state.routine.action if self.remind_min is None else Action.NOTIFY

    @property
    def checks(self) -> tuple[str, ...]:
        return self.routine_state.routine.checks if self.remind_min is None else ()

    @property
    def reached_ms(self) -> int:
        """The highest cursor position, including one from before the clock was set back."""
        return max(self.progress.cursor_ms, self.progress.furthest_ms)

    def get_pending_due_ms(self) -> int | None:
        """Return the oldest occurrence, past or future, that has no outcome and is not running."""
        if self.timing is None:
            return None
        return self.progress.deferred_due_ms or self.timing.get_next_after(self.progress.cursor_ms)


@dataclass(slots=True, eq=False, kw_only=True)
class ActiveRun:
    """A claimed run, with its ledger entry."""

    series: ScheduledSeries
    entry: LedgerEntry
    options: RunOptions
    state: RunState = RunState.CLAIMED
    version: str = ""
    """The id of the routine's version at the claim."""
    attempt: int = 0
    """The number of earlier deferred runs of this occurrence."""
    is_counted: bool = False
    """Whether the daily run cap counts it. With checks, that requires changed output."""
    wait_reason: str = ""
    """Set in the states WAITING and RETRYING."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_in_schedule(self) -> bool:
        """Whether the routine's current schedule contains this occurrence."""
        timing = self.series.timing
        return timing is not None and timing.has_occurrence(self.entry.run.due_ms)


@dataclass(frozen=True, slots=True, kw_only=True)
class TriggeredRun:
    """A trigger's request for one run of `series`."""

    series: ScheduledSeries
    event_id: str
    """Determines the run id, so each event runs at most once."""
    options: RunOptions
    expires_ms: int = 0
    """If in the future, `event_id` is also deduplicated after its run is pruned from the ledger."""
    rejection: RunBlocker | None = None
    """If set, the run is recorded as skipped with this reason."""
