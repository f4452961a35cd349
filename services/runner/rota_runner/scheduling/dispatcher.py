"""Queues a session's due series, has `RunClaimer` claim their runs, and starts the runs.

Each series has one timer, set to its next occurrence, so idle routines use no CPU. Series that
are due together are claimed in one commit and started before any result is recorded.
"""

import asyncio
import itertools
from collections.abc import Iterable
from functools import partial

from rota.errors import StorageError
from rota.model import Action, MissedRunPolicy
from rota.rpc.server import to_rota_error
from rota_runner.execution.cap_enforcer import CapEnforcer
from rota_runner.execution.executor import RunExecutor
from rota_runner.rules.local_time import format_local_time
from rota_runner.rules.occurrences import SeriesTiming
from rota_runner.rules.outcomes import CAGE_RETRY_DELAYS_MS
from rota_runner.rules.run_conditions import (
    STILL_RUNNING,
    SessionConditions,
    is_blocked_by_quiet_hours,
)
from rota_runner.runtime.clock import WallClock, WallClockTimer
from rota_runner.runtime.tasks import BackgroundTasks
from rota_runner.scheduling.horizon import DueHorizon
from rota_runner.scheduling.run_claimer import RunClaimer, is_deferred_next
from rota_runner.scheduling.skipper import OccurrenceSkipper
from rota_runner.state.run_states import RunState
from rota_runner.state.series import ActiveRun, ScheduledSeries, TriggeredRun
from rota_runner.state.session import SessionState
from rota_runner.state.state_machine import SchedulingStateMachine
from rota_runner.store.database import Database
from rota_runner.store.event_log import EventLog

# The limit on a session's runs that have a process. Further runs are queued in due order.
MAX_CONCURRENT_RUNS = 1_024
# A batch takes about 40 ms to start, and blocks other sessions meanwhile. Larger batches spawn more
# slowly, because each child copies the others' descriptors; smaller ones need more commits.
MAX_BATCH_SIZE = 64
DRAIN_POLL_INTERVAL_S = 0.02
# A timer that fires later than this indicates that the process was suspended at its due time.
MAX_TIMER_DELAY_MS = 2_000


class Dispatcher:
    """Owns one session's ready queue, timers and run tasks."""

    def __init__(
        self,
        session: SessionState,
        *,
        database: Database,
        clock: WallClock,
        horizon: DueHorizon,
        tasks: BackgroundTasks,
        state_machine: SchedulingStateMachine,
        claimer: RunClaimer,
        skipper: OccurrenceSkipper,
        caps: CapEnforcer,
        executor: RunExecutor,
        event_log: EventLog,
    ) -> None:
        self._session, self._db, self._clock = session, database, clock
        self._horizon, self._tasks, self._state_machine = horizon, tasks, state_machine
        self._claimer, self._skipper, self._caps = claimer, skipper, caps
        self._executor, self._event_log = executor, event_log
        self._timers: dict[ScheduledSeries, WallClockTimer] = {}
        self._ready_series: dict[ScheduledSeries, None] = {}
        self._blocked_series: set[ScheduledSeries] = set()
        self._active_runs: set[ActiveRun] = set()
        self._busy_runs: set[ActiveRun] = set()
        """The active runs that count against MAX_CONCURRENT_RUNS."""
        self._wakeup_event = asyncio.Event()

    def schedule_series(self, series_list: Iterable[ScheduledSeries]) -> None:
        """Queue the due members of `series_list` in due order, and set timers for the others."""
        now_ms = self._clock.get_now_ms()
        due_series = []
        with self._db.atomic():
            for series in series_list:
                self._skipper.adjust_for_clock_jump(series, now_ms)
                due_ms = series.get_pending_due_ms()
                if due_ms is None or due_ms > now_ms:
                    self._set_timer(series, due_ms)
                else:
                    due_series.append((_get_dispatch_order(series, due_ms, now_ms), series))
        for _, series in sorted(due_series, key=lambda item: item[0]):
            self._enqueue_series(series)

    def schedule_blocked_series(self) -> None:
        """Re-evaluate the blocked series after a change of policy, setup or quota suspension."""
        self.schedule_series(sorted(self._blocked_series, key=lambda series: series.key))

    def start_triggered_run(self, triggered_run: TriggeredRun) -> ActiveRun | None:
        """Start or reject `triggered_run`. Return None if its event was claimed before."""
        conditions = self._session.get_conditions()
        batch = []
        with self._db.atomic():
            active_run = self._claimer.claim_triggered_run(triggered_run, conditions.now_ms)
            if (
                active_run
                and active_run.state is RunState.CLAIMED
                and self._admit_run(active_run, conditions, self._caps.get_spend().runs)
            ):
                batch.append(active_run)
            self._caps.count_batch(batch)
        self._start_runs(batch)
        return active_run

    async def run_dispatch_loop(self) -> None:
        while True:
            await self._wakeup_event.wait()
            self._wakeup_event.clear()
            self._dispatch_batch()
            await asyncio.sleep(0)

    async def run_due_occurrences(self, until_ms: int) -> None:
        """Dispatch until each run that is due by `until_ms` has ended or is RETRYING."""
        self._horizon.start_tick(until_ms)
        self.schedule_series(self._session.series_by_key.values())
        while True:
            self._dispatch_batch()
            if not self._ready_series and not any(
                active_run.state is not RunState.RETRYING
                and (
                    active_run.options.is_always_awaited or active_run.entry.run.due_ms <= until_ms
                )
                for active_run in self._active_runs
            ):
                return
            await asyncio.sleep(DRAIN_POLL_INTERVAL_S)

    async def wait_for_run(self, run_id: str) -> None:
        """Wait until the run `run_id` has ended. Return immediately if it is not active."""
        for active_run in list(self._active_runs):
            if active_run.entry.run.id == run_id:
                await active_run.ended.wait()

    def _enqueue_series(self, series: ScheduledSeries) -> None:
        self._ready_series[series] = None
        self._wakeup_event.set()

    def _dispatch_batch(self) -> None:
        free_slots = min(MAX_BATCH_SIZE, MAX_CONCURRENT_RUNS - len(self._busy_runs))
        with self._db.atomic():
            batch = self._claim_batch(max(free_slots, 0))
            self._caps.count_batch(batch)
        self._start_runs(batch)
        if self._ready_series and free_slots > 0:
            self._wakeup_event.set()
            self._session.dispatch_idle.clear()
        else:
            self._session.dispatch_idle.set()

    def _claim_batch(self, max_size: int) -> list[ActiveRun]:
        """Dequeue up to `max_size` series, and return the runs that were claimed and admitted."""
        conditions, run_count = self._session.get_conditions(), self._caps.get_spend().runs
        batch: list[ActiveRun] = []
        for series in list(itertools.islice(self._ready_series, max_size)):
            del self._ready_series[series]
            try:
                active_run = self._claim_if_due(series, conditions)
                if active_run and self._admit_run(active_run, conditions, run_count):
                    batch.append(active_run)
                    run_count += active_run.is_counted
            except StorageError:
                raise
            except Exception as error:  # An exception in one series must not stop the others.
                detail = str(to_rota_error(error, operation="scheduling a routine"))
                name = self._session.name
                self._event_log.add(
                    "routine.stuck", detail, session=name, routine=series.key, error=True
                )
        return batch

    def _claim_if_due(
        self, series: ScheduledSeries, conditions: SessionConditions
    ) -> ActiveRun | None:
        """Claim the next occurrence of `series` if it is due and unblocked, and set its timer."""
        self._skipper.adjust_for_clock_jump(series, conditions.now_ms)
        if (timing := series.timing) is None:
            self._set_timer(series, None)
            return None
        until_ms = self._horizon.get_due_until_ms(conditions.now_ms)
        next_ms = timing.get_next_after(series.progress.cursor_ms)
        is_due = next_ms is not None and next_ms <= until_ms
        has_deferred = series.progress.deferred_due_ms and not series.active_run
        if not until_ms or not (is_due or has_deferred):
            self._set_timer(series, next_ms)
        elif series.active_run:
            self._handle_overlap(series.active_run, timing, next_ms, until_ms)
        elif wait := _find_wait(series, timing, conditions, is_due=is_due):
            self._block_series(series, *wait, next_ms=None if is_due else next_ms)
        else:
            active_run = self._claimer.claim_occurrence(series, timing, until_ms, is_due=is_due)
            self._set_timer(series, timing.get_next_after(series.progress.cursor_ms))
            return active_run
        return None

    def _handle_overlap(
        self, active_run: ActiveRun, timing: SeriesTiming, next_ms: int | None, now_ms: int
    ) -> None:
        """Skip the occurrences that became due while `active_run` was running."""
        series = active_run.series
        awake_since_ms = max(active_run.entry.run.started_ms, now_ms - MAX_TIMER_DELAY_MS)
        if next_ms and next_ms > awake_since_ms:
            occurrences = timing.get_range(series.progress.cursor_ms, now_ms)
            self._skipper.skip_occurrences(series, occurrences, STILL_RUNNING)
            self._set_timer(series, timing.get_next_after(now_ms))
        else:
            # `next_ms` precedes the run or falls in a suspend, so the missed-run policy applies.
            # A series without a timer is queued again when its run ends.
            self._set_timer(series, None)

    def _admit_run(
        self, active_run: ActiveRun, conditions: SessionConditions, run_count: int
    ) -> bool:
        is_admitted = self._claimer.admit_run(active_run, conditions, run_count)
        if not is_admitted and active_run.series.progress.deferred_due_ms:
            self._enqueue_series(active_run.series)
        return is_admitted

    def _start_runs(self, batch: list[ActiveRun]) -> None:
        """Commit the claims of `batch`, and only then create its tasks."""
        if not batch:
            return
        self._db.commit()
        for active_run in batch:
            self._state_machine.start_run(active_run)
            self._active_runs.add(active_run)
            self._busy_runs.add(active_run)
            on_wait = partial(self._release_slot, active_run)
            task = self._tasks.start(self._executor.execute_run(active_run, on_wait))
            task.add_done_callback(partial(self._on_run_done, active_run))

    def _on_run_done(self, active_run: ActiveRun, _: object) -> None:
        series = active_run.series
        self._active_runs.discard(active_run)
        self._release_slot(active_run)
        timer = self._timers.get(series)
        if series.progress.deferred_due_ms or timer is None or timer.is_done:
            self._enqueue_series(series)
        self._state_machine.release_run(active_run)

    def _release_slot(self, active_run: ActiveRun) -> None:
        self._busy_runs.discard(active_run)
        if self._ready_series:
            self._wakeup_event.set()

    def _block_series(
        self, series: ScheduledSeries, wait_reason: str, until_ms: int, *, next_ms: int | None
    ) -> None:
        is_new_reason = wait_reason != series.wait_reason
        self._set_timer(series, min(until_ms, next_ms or until_ms))
        self._state_machine.block_series(series, wait_reason, until_ms)
        self._blocked_series.add(series)
        if is_new_reason:
            routine, name = series.routine, self._session.name
            self._event_log.add(
                "run.waiting", wait_reason, session=name, routine=routine.id, title=routine.title
            )

    def _set_timer(self, series: ScheduledSeries, at_ms: int | None) -> None:
        """Unblock `series` and replace its timer. An `at_ms` of None only cancels the timer."""
        self._state_machine.unblock_series(series)
        self._blocked_series.discard(series)
        if previous_timer := self._timers.pop(series, None):
            previous_timer.cancel()
        if at_ms is not None and (
            timer := self._horizon.create_timer(at_ms, partial(self._enqueue_series, series))
        ):
            self._timers[series] = timer


def _get_dispatch_order(series: ScheduledSeries, oldest_ms: int, now_ms: int) -> int:
    """Return the due time of the occurrence that will run."""
    if series.timing is None or series.timing.missed is MissedRunPolicy.ALL:
        return oldest_ms
    occurrences = series.timing.get_range(series.progress.cursor_ms, now_ms)
    return occurrences.newest_ms if occurrences else oldest_ms


def _find_wait(
    series: ScheduledSeries, timing: SeriesTiming, conditions: SessionConditions, *, is_due: bool
) -> tuple[str, int] | None:
    """Return the reason and end time of the wait that blocks a due `series`, if any."""
    zone = conditions.policy.zone
    if is_blocked_by_quiet_hours(series.routine_state, series.action, conditions):
        until_ms = conditions.quiet_until_ms
        return f"for quiet hours to end on {format_local_time(until_ms, zone)}", until_ms
    if is_deferred_next(series, timing, is_due=is_due):
        if series.action is Action.PROMPT and (until_ms := conditions.suspended_until_ms):
            return f"for quota to return on {format_local_time(until_ms, zone)}", until_ms
        if 0 < series.retry_not_before_ms - conditions.now_ms <= CAGE_RETRY_DELAYS_MS[-1]:
            return "for the session's cage", series.retry_not_before_ms
    return None
