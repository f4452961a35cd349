"""Selects the occurrence to run, claims it, and admits or rejects the claimed run.

A claim inserts a ledger row whose id is a hash of the occurrence or the trigger's event. The
unique id makes a second claim fail, and the dispatcher commits the row before the run starts.
"""

from rota.model import MissedRunPolicy
from rota.text import format_duration
from rota_runner.execution.cap_enforcer import CapEnforcer
from rota_runner.execution.run_recorder import RunRecorder
from rota_runner.rules.occurrences import SeriesTiming, plan_catch_up
from rota_runner.rules.run_conditions import (
    STILL_RUNNING,
    BlockerCause,
    RunBlocker,
    SessionConditions,
    find_start_blocker,
)
from rota_runner.scheduling.skipper import OccurrenceSkipper
from rota_runner.state.series import ActiveRun, RunOptions, ScheduledSeries, TriggeredRun
from rota_runner.state.state_machine import SchedulingStateMachine

MISSED_REASON = "missed while the machine was asleep or Rota was not running"


class RunClaimer:
    """Claims the runs of one session. Call it inside `Database.atomic`."""

    def __init__(
        self,
        *,
        state_machine: SchedulingStateMachine,
        skipper: OccurrenceSkipper,
        caps: CapEnforcer,
        recorder: RunRecorder,
        occurrence_options: RunOptions,
    ) -> None:
        self._state_machine, self._skipper = state_machine, skipper
        self._caps, self._recorder = caps, recorder
        self._occurrence_options = occurrence_options

    def claim_occurrence(
        self, series: ScheduledSeries, timing: SeriesTiming, now_ms: int, *, is_due: bool
    ) -> ActiveRun | None:
        """Claim the deferred or the next occurrence, and skip missed ones.

        `is_due` is True if an occurrence after the cursor is due at `now_ms`.
        """
        options, deferred_due_ms = self._occurrence_options, series.progress.deferred_due_ms
        if is_deferred_next(series, timing, is_due=is_due) and not timing.is_too_late(
            deferred_due_ms, now_ms
        ):
            return self._state_machine.claim_deferred_occurrence(series, options)
        due_ms = self._skip_missed_occurrences(series, timing, now_ms)
        if due_ms is None:
            return None
        return self._state_machine.claim_occurrence(series, due_ms, options)

    def claim_triggered_run(self, triggered_run: TriggeredRun, now_ms: int) -> ActiveRun | None:
        """Claim `triggered_run`. The result is FINISHED if it has a rejection or overlaps."""
        active_run = self._state_machine.claim_triggered_run(triggered_run, now_ms)
        if active_run and (triggered_run.rejection or triggered_run.series.active_run):
            self._recorder.reject_run(active_run, triggered_run.rejection or STILL_RUNNING)
        return active_run

    def admit_run(
        self, active_run: ActiveRun, conditions: SessionConditions, run_count: int
    ) -> bool:
        """Return True if the run may start after today's `run_count` runs; otherwise reject it."""
        series, options = active_run.series, active_run.options
        blocker = find_start_blocker(
            series.routine_state,
            series.action,
            series.progress,
            conditions,
            is_reminder=series.remind_min is not None,
            backoff_enabled=options.backoff_enabled,
            force=options.force,
        ) or self._caps.admit_run(active_run, run_count)
        if blocker:
            self._recorder.reject_run(active_run, blocker)
        return not blocker

    def _skip_missed_occurrences(
        self, series: ScheduledSeries, timing: SeriesTiming, now_ms: int
    ) -> int | None:
        """Apply the routine's missed-run policy, and return the due time to run, if any."""
        reason = f"waited {series.wait_reason}" if series.wait_reason else MISSED_REASON
        missed = RunBlocker(BlockerCause.MISSED, reason)
        self._skipper.drop_deferred_occurrence(series, missed)
        # Past pauses split the backlog into ranges, all of which waited for the same `reason`.
        while True:
            until_ms = self._skipper.skip_paused_occurrences(series, timing, now_ms, missed)
            plan = plan_catch_up(
                timing,
                series.progress.cursor_ms,
                until_ms,
                now_ms=now_ms,
                blocked_until_ms=series.blocked_until_ms,
            )
            blocker = missed
            if plan.skipped and timing.is_too_late(plan.skipped.newest_ms, now_ms):
                limit = format_duration(timing.max_late_ms)
                blocker = RunBlocker(missed.cause, f"{reason}; over the lateness limit of {limit}")
            self._skipper.skip_occurrences(series, plan.skipped, blocker)
            if plan.next_due_ms is not None or not plan.skipped or until_ms == now_ms:
                return plan.next_due_ms


def is_deferred_next(series: ScheduledSeries, timing: SeriesTiming, *, is_due: bool) -> bool:
    """True if `series` has a deferred occurrence that no newer due occurrence supersedes."""
    is_superseded = is_due and timing.missed is not MissedRunPolicy.ALL
    return bool(series.progress.deferred_due_ms) and not is_superseded
