"""The only writer of scheduling state: `Progress`, run claims, run states and waits.

Each method updates memory and the database together. The caller encloses it, with the related
writes, in `Database.atomic`, and commits before any process starts.
"""

from collections.abc import Iterable
from dataclasses import replace

from rota.model import Action, Outcome, RoutineState, Run
from rota.model.run import compute_run_id
from rota_runner.rules.occurrences import LATE_MS, OccurrenceRange
from rota_runner.rules.outcomes import CAGE_RETRY_DELAYS_MS, FailureCategory, RunResult
from rota_runner.rules.reporting import apply_run_result
from rota_runner.runtime.clock import WallClock
from rota_runner.state.run_states import RUN_TRANSITIONS, IllegalTransitionError, RunState
from rota_runner.state.series import ActiveRun, RunOptions, ScheduledSeries, TriggeredRun
from rota_runner.store.ledger import LedgerEntry, LedgerStage, RunLedger
from rota_runner.store.progress import Progress, ProgressRepository

_DEFAULT_OPTIONS = RunOptions()


class SchedulingStateMachine:
    """Owns the scheduling state of one session's series and runs."""

    def __init__(
        self, session_name: str, clock: WallClock, ledger: RunLedger, progress: ProgressRepository
    ) -> None:
        self._session_name, self._clock = session_name, clock
        self._ledger, self._progress_repository = ledger, progress
        # The stored progress of series that have not been created since the runner started.
        self._unassigned_progress = progress.load_all(session_name)
        self.standalone_keys: set[str] = set()
        """The keys of the series without a calendar event."""

    # Series

    def create_series(
        self, key: str, routine_state: RoutineState, remind_min: int | None = None
    ) -> ScheduledSeries:
        """Return a series with the stored progress of `key`, if there is any."""
        progress = self._unassigned_progress.pop(key, None) or Progress()
        return ScheduledSeries(key, routine_state, progress, remind_min)

    def create_standalone_series(self, routine_state: RoutineState) -> ScheduledSeries:
        """Return a series for a routine that a trigger defines outside the calendar."""
        series = self.create_series(routine_state.routine.id, routine_state)
        series.has_calendar_event = False
        self.standalone_keys.add(series.key)
        return series

    def delete_progress(self, keys: Iterable[str]) -> None:
        """Delete the progress of `keys`, and all stored progress that has no series."""
        self._progress_repository.delete(self._session_name, [*keys, *self._unassigned_progress])
        self._unassigned_progress.clear()

    def block_series(self, series: ScheduledSeries, wait_reason: str, until_ms: int) -> None:
        series.wait_reason, series.blocked_until_ms = wait_reason, until_ms

    def unblock_series(self, series: ScheduledSeries) -> None:
        series.wait_reason = ""

    # Cursor

    def set_rule(self, series: ScheduledSeries, rule: str, written_ms: int) -> None:
        """Replace the schedule in memory. Follow with `set_cursor` or `skip_to`, which save it."""
        progress = series.progress
        progress.rule, progress.rule_written_ms, progress.excluded_ms = rule, written_ms, []

    def set_cursor(
        self,
        series: ScheduledSeries,
        cursor_ms: int,
        *,
        furthest_ms: int,
        excluded_ms: list[int] | None = None,
    ) -> None:
        """Set these fields of `Progress`. An `excluded_ms` of None leaves that field unchanged."""
        progress = series.progress
        progress.cursor_ms, progress.furthest_ms = cursor_ms, furthest_ms
        if excluded_ms is not None:
            progress.excluded_ms = excluded_ms
        self._save_progress(series)

    def skip_to(self, series: ScheduledSeries, at_ms: int) -> None:
        """Discard occurrences up to `at_ms`. A future `at_ms` is stored as `furthest_ms`."""
        progress, now_ms = series.progress, self._clock.get_now_ms()
        progress.deferred_due_ms = progress.deferred_attempt = 0
        cursor_ms = max(progress.cursor_ms, min(at_ms, now_ms))
        self.set_cursor(series, cursor_ms, furthest_ms=at_ms if at_ms > now_ms else 0)

    def pop_deferred_occurrence(self, series: ScheduledSeries) -> int:
        """Clear the deferred occurrence. Return its due time if it has no ledger entry, else 0."""
        progress = series.progress
        due_ms, is_recorded = progress.deferred_due_ms, progress.deferred_attempt > 0
        progress.deferred_due_ms = progress.deferred_attempt = 0
        if due_ms:
            self._save_progress(series)
        return 0 if is_recorded else due_ms

    def set_last_run(self, series: ScheduledSeries, run: Run) -> None:
        series.progress.last_run_id, series.progress.last_outcome = run.id, run.outcome.value
        self._save_progress(series)

    # Claims. Each method returns None if the ledger already has the run.

    def claim_occurrence(
        self, series: ScheduledSeries, due_ms: int, options: RunOptions
    ) -> ActiveRun | None:
        """Move the cursor to `due_ms` and claim that occurrence."""
        series.progress.cursor_ms = due_ms
        return self._claim_attempt(series, due_ms, 0, options)

    def claim_deferred_occurrence(
        self, series: ScheduledSeries, options: RunOptions = _DEFAULT_OPTIONS
    ) -> ActiveRun | None:
        progress = series.progress
        due_ms, progress.deferred_due_ms = progress.deferred_due_ms, 0
        return self._claim_attempt(series, due_ms, progress.deferred_attempt, options)

    def claim_skipped_range(
        self, series: ScheduledSeries, occurrences: OccurrenceRange, *, advance_cursor: bool
    ) -> ActiveRun | None:
        """Claim one entry for all `occurrences`. The caller must finish it in the same block."""
        due_ms = occurrences.newest_ms
        if advance_cursor:
            series.progress.cursor_ms = max(series.progress.cursor_ms, due_ms)
        run_id = compute_run_id(self._session_name, series.key, due_ms, 0)
        active_run = self._claim_run(
            series, run_id, due_ms, _DEFAULT_OPTIONS, count=occurrences.occurrence_count
        )
        if active_run is None:
            self._save_progress(series)
        return active_run

    def claim_triggered_run(self, triggered_run: TriggeredRun, now_ms: int) -> ActiveRun | None:
        run_id = compute_run_id(self._session_name, triggered_run.event_id)
        # With a skewed clock, an event can stay valid for longer than the ledger retains its run.
        if self._ledger.has_tombstone(run_id):
            return None
        if triggered_run.expires_ms > now_ms:
            self._ledger.add_tombstone(run_id, triggered_run.expires_ms)
        return self._claim_run(triggered_run.series, run_id, now_ms, triggered_run.options)

    def recover_run(self, series: ScheduledSeries, entry: LedgerEntry) -> ActiveRun:
        """Rebuild the run of an unfinished `entry`, so that it can be requeued or finished."""
        return ActiveRun(
            series=series,
            entry=entry,
            options=_DEFAULT_OPTIONS,
            state=RunState.WAITING if entry.stage is LedgerStage.WAITING else RunState.RUNNING,
            attempt=series.progress.deferred_attempt,
        )

    # Run transitions

    def start_run(self, active_run: ActiveRun) -> None:
        _apply_transition(active_run, RunState.RUNNING)
        active_run.series.active_run = active_run

    def suspend_run(self, active_run: ActiveRun, state: RunState, wait_reason: str) -> None:
        """Enter `state`, which is WAITING or RETRYING."""
        _apply_transition(active_run, state, wait_reason)
        if active_run.options.requeue_enabled:
            self._set_stage(active_run.entry, LedgerStage.WAITING)

    def resume_run(self, active_run: ActiveRun) -> None:
        _apply_transition(active_run, RunState.RUNNING)
        self._set_stage(active_run.entry, LedgerStage.WORKING)

    def requeue_run(self, active_run: ActiveRun) -> None:
        """Delete the claim, and make its occurrence the deferred occurrence."""
        _apply_transition(active_run, RunState.REQUEUED)
        self._ledger.unclaim(active_run.entry)
        _defer_occurrence(active_run, active_run.attempt)
        self._save_progress(active_run.series)

    def finish_run(
        self, active_run: ActiveRun, run: Run, run_result: RunResult, *, written_ms: int
    ) -> None:
        """Store the final `run`, update `Progress`, and defer a retryable occurrence."""
        _apply_transition(active_run, RunState.FINISHED)
        series, attempt = active_run.series, active_run.attempt
        active_run.entry.run = run
        self._set_stage(active_run.entry, LedgerStage.ENDED)
        series.progress = apply_run_result(
            series.progress, run, run_result, version=active_run.version
        )
        series.progress.written_ms = written_ms
        should_defer = run_result.should_defer and active_run.options.requeue_enabled
        if should_defer and active_run.is_in_schedule:
            _defer_occurrence(active_run, attempt + 1)
            if run_result.failure_category is FailureCategory.NO_CAGE:
                delay_ms = CAGE_RETRY_DELAYS_MS[min(attempt, len(CAGE_RETRY_DELAYS_MS) - 1)]
                series.retry_not_before_ms = run.ended_ms + delay_ms
        self._save_progress(series)
        active_run.ended.set()

    def release_run(self, active_run: ActiveRun) -> None:
        """Detach a started run from its series after its task has ended or was cancelled."""
        active_run.series.active_run = None
        active_run.ended.set()

    def interrupt_orphaned_run(self, entry: LedgerEntry, reason: str) -> None:
        """Finish an unfinished `entry` that belongs to no calendar series."""
        entry.run = replace(
            entry.run, outcome=Outcome.INTERRUPTED, reason=reason, ended_ms=self._clock.get_now_ms()
        )
        self._set_stage(entry, LedgerStage.ENDED)

    def _claim_attempt(
        self, series: ScheduledSeries, due_ms: int, attempt: int, options: RunOptions
    ) -> ActiveRun | None:
        self._save_progress(series)
        run_id = compute_run_id(self._session_name, series.key, due_ms, attempt)
        # A reminder's only effect is written with its outcome, so it is safe to requeue until then.
        stage = LedgerStage.WAITING if series.action is Action.NOTIFY else LedgerStage.WORKING
        return self._claim_run(series, run_id, due_ms, options, attempt=attempt, stage=stage)

    def _claim_run(
        self,
        series: ScheduledSeries,
        run_id: str,
        due_ms: int,
        options: RunOptions,
        *,
        attempt: int = 0,
        count: int = 1,
        stage: LedgerStage = LedgerStage.WORKING,
    ) -> ActiveRun | None:
        now_ms, version = self._clock.get_now_ms(), series.routine_state.newest
        run = Run(
            id=run_id,
            routine=version.routine.id,
            due_ms=due_ms,
            started_ms=now_ms,
            outcome=Outcome.RUNNING,
            late=now_ms - due_ms > LATE_MS,
            count=count,
        )
        entry = LedgerEntry(
            session=self._session_name,
            series_key=series.key,
            title=version.routine.title,
            stage=stage,
            run=run,
        )
        if not self._ledger.claim(entry):
            return None
        return ActiveRun(
            series=series, entry=entry, options=options, version=version.id, attempt=attempt
        )

    def _set_stage(self, entry: LedgerEntry, stage: LedgerStage) -> None:
        entry.stage = stage
        self._ledger.update(entry)

    def _save_progress(self, series: ScheduledSeries) -> None:
        self._progress_repository.save(self._session_name, series.key, series.progress)


def _apply_transition(active_run: ActiveRun, state: RunState, wait_reason: str = "") -> None:
    if state not in RUN_TRANSITIONS[active_run.state]:
        raise IllegalTransitionError(
            f"Run {active_run.entry.run.id} cannot change from {active_run.state} to {state}."
        )
    active_run.state, active_run.wait_reason = state, wait_reason


def _defer_occurrence(active_run: ActiveRun, attempt: int) -> None:
    progress = active_run.series.progress
    progress.deferred_due_ms, progress.deferred_attempt = active_run.entry.run.due_ms, attempt
