"""Moves a series' cursor when its schedule is added, changed, paused or resumed."""

from collections.abc import Sequence
from dataclasses import replace

from rota.recurrence.text_codec import deserialize_schedule, serialize_schedule
from rota.units import MINUTE_MS
from rota.v1 import runner_pb2
from rota_runner.rules.occurrences import SeriesTiming, get_effective_save_ms
from rota_runner.rules.rescheduling import compare_schedules
from rota_runner.rules.run_conditions import BlockerCause, RunBlocker, build_reschedule_blocker
from rota_runner.runtime.clock import WallClock
from rota_runner.scheduling.restore import RestoreRecorder
from rota_runner.scheduling.skipper import OccurrenceSkipper
from rota_runner.state.series import ScheduledSeries
from rota_runner.state.session import SessionState
from rota_runner.state.state_machine import SchedulingStateMachine
from rota_runner.store.ledger import RunLedger

EarlierSchedules = Sequence[runner_pb2.EarlierSchedule]
_ARRIVED_LATE = RunBlocker(
    BlockerCause.MISSED, "the routine was rescheduled, and the change arrived after it was due"
)


class SeriesRescheduler:
    """Applies schedule changes to one session's series. Call it inside `Database.atomic`."""

    def __init__(
        self,
        session: SessionState,
        *,
        clock: WallClock,
        ledger: RunLedger,
        state_machine: SchedulingStateMachine,
        skipper: OccurrenceSkipper,
        restore_recorder: RestoreRecorder,
    ) -> None:
        self._session, self._clock, self._ledger = session, clock, ledger
        self._state_machine, self._skipper = state_machine, skipper
        self._restore_recorder = restore_recorder

    def apply_timing(
        self,
        series: ScheduledSeries,
        timing: SeriesTiming | None,
        earlier_schedules: EarlierSchedules,
        not_before_ms: int,
    ) -> None:
        """Set `timing`, which is None for an inactive series, and update the cursor.

        No occurrence runs from before `not_before_ms`, when the session was added or restored.
        """
        routine_state = series.routine_state
        series.timing = timing
        rule = serialize_schedule(timing.schedule) if timing else ""
        if timing and series.progress.rule and series.reached_ms < routine_state.resumed_ms:
            self._apply_rule(series, series.progress.rule, routine_state.resumed_ms)
        if timing:
            self._replay_schedules(series, timing, earlier_schedules)
        if rule != series.progress.rule:
            self._apply_rule(series, rule, routine_state.newest.written_ms)
        if timing:
            series.timing = timing.exclude_occurrences(series.progress.excluded_ms)
            if series.reached_ms < not_before_ms:
                self._skip_to_session_start(series, series.timing, not_before_ms)

    def _replay_schedules(
        self, series: ScheduledSeries, timing: SeriesTiming, earlier_schedules: EarlierSchedules
    ) -> None:
        """Apply the intermediate versions that this runner missed, to record their occurrences."""
        until_ms = min(series.routine_state.newest.written_ms, self._clock.get_now_ms())
        for version in earlier_schedules:
            progress = series.progress
            since_ms = max(progress.rule_written_ms, series.reached_ms)
            if since_ms <= version.written_ms <= until_ms and version.schedule != progress.rule:
                series.timing = replace(timing, schedule=deserialize_schedule(version.schedule))
                self._apply_rule(series, version.schedule, version.written_ms)
        series.timing = timing

    def _skip_to_session_start(
        self, series: ScheduledSeries, timing: SeriesTiming, not_before_ms: int
    ) -> None:
        added_ms = self._session.setup.added_ms
        if added_ms < not_before_ms:
            until_ms = min(not_before_ms, self._clock.get_now_ms())
            cursor_ms = max(series.reached_ms, min(added_ms, until_ms))
            furthest_ms = series.progress.furthest_ms
            self._state_machine.set_cursor(series, cursor_ms, furthest_ms=furthest_ms)
            self._restore_recorder.skip_occurrences(series, timing, until_ms)
        self._state_machine.skip_to(series, not_before_ms)

    def _apply_rule(self, series: ScheduledSeries, rule: str, written_ms: int) -> None:
        """Switch to the serialized schedule `rule`, effective from its save time `written_ms`."""
        added_ms, now_ms = self._session.setup.added_ms, self._clock.get_now_ms()
        # Regardless of `written_ms`, the ledger cannot deduplicate occurrences before this time.
        floor_ms = max(added_ms, self._ledger.get_pruned_until_ms(self._session.name))
        since_ms = get_effective_save_ms(written_ms, now_ms, not_before_ms=floor_ms)
        progress = series.progress
        old_rule, excluded_ms = progress.rule, progress.excluded_ms
        self._state_machine.set_rule(series, rule, min(written_ms, now_ms))
        if old_rule:
            lead_ms = (series.remind_min or 0) * MINUTE_MS
            old = SeriesTiming(deserialize_schedule(old_rule), lead_ms).exclude_occurrences(
                excluded_ms
            )
            past_bounds_ms = (ms for ms in (progress.furthest_ms, added_ms) if ms <= now_ms)
            after_ms = max([progress.cursor_ms, *past_bounds_ms])
            if series.timing and rule != old_rule and progress.furthest_ms <= now_ms:
                self._retain_pending_occurrences(series, old, series.timing, after_ms, since_ms)
                return
            blocker = build_reschedule_blocker(is_active=rule not in ("", old_rule))
            self._skipper.drop_deferred_occurrence(series, blocker)
            pending_range = old.get_range(after_ms, min(since_ms, now_ms))
            self._skipper.skip_occurrences(series, pending_range, blocker)
        self._state_machine.skip_to(series, since_ms if rule else min(since_ms, now_ms))

    def _retain_pending_occurrences(
        self,
        series: ScheduledSeries,
        old: SeriesTiming,
        new: SeriesTiming,
        after_ms: int,
        since_ms: int,
    ) -> None:
        """Keep the pending occurrences of `old` that `new` also contains, and skip the others."""
        blocker, now_ms = build_reschedule_blocker(is_active=True), self._clock.get_now_ms()
        deferred_due_ms = series.progress.deferred_due_ms
        if not (deferred_due_ms and new.has_occurrence(deferred_due_ms)):
            self._skipper.drop_deferred_occurrence(series, blocker)
        until_ms = min(since_ms, now_ms)
        change = compare_schedules(old, new, after_ms, until_ms)
        for occurrences in change.dropped:
            self._skipper.skip_occurrences(series, occurrences, blocker, advance_cursor=False)
        # Under `old`, the cursor may have passed the save time before `new` arrived.
        for occurrences in compare_schedules(new, old, since_ms, after_ms).dropped:
            self._skipper.skip_occurrences(series, occurrences, _ARRIVED_LATE, advance_cursor=False)
        retained_ms = change.oldest_retained_ms
        # A future `since_ms` matters only if an occurrence is due before it.
        has_early_occurrence = since_ms > now_ms and new.get_range(now_ms, since_ms)
        self._state_machine.set_cursor(
            series,
            retained_ms - 1 if retained_ms else max(after_ms, until_ms),
            furthest_ms=since_ms if has_early_occurrence else 0,
            excluded_ms=change.excluded_ms,
        )
