"""Records occurrences that do not run, so that every occurrence has an outcome."""

from dataclasses import replace

from rota.model.policy import Pause
from rota.recurrence.text_codec import deserialize_schedule
from rota.text import format_count
from rota_runner.execution.run_recorder import RunRecorder
from rota_runner.rules.occurrences import (
    OccurrenceRange,
    SeriesTiming,
    adjust_cursor_for_clock_jump,
)
from rota_runner.rules.rescheduling import split_at_pauses
from rota_runner.rules.run_conditions import DUE_WHILE_PAUSED, BlockerCause, RunBlocker
from rota_runner.runtime.clock import WallClock
from rota_runner.state.series import ScheduledSeries
from rota_runner.state.session import SessionState
from rota_runner.state.state_machine import SchedulingStateMachine
from rota_runner.store.database import Database
from rota_runner.store.ledger import RunLedger

CLOCK_SET_BACK = RunBlocker(
    BlockerCause.MISSED, "passed over, as this machine's clock had been behind"
)


class OccurrenceSkipper:
    """Skips occurrences of one session's series. Call it inside `Database.atomic`."""

    def __init__(
        self,
        session: SessionState,
        *,
        database: Database,
        clock: WallClock,
        ledger: RunLedger,
        state_machine: SchedulingStateMachine,
        recorder: RunRecorder,
    ) -> None:
        self._session, self._db, self._clock = session, database, clock
        self._ledger, self._state_machine, self._recorder = ledger, state_machine, recorder

    def skip_occurrences(
        self,
        series: ScheduledSeries,
        occurrences: OccurrenceRange | None,
        blocker: RunBlocker,
        *,
        advance_cursor: bool = True,
    ) -> None:
        """Record `occurrences`, if any, as one skipped run with the reason of `blocker`."""
        if occurrences is None:
            return
        if occurrences.occurrence_count != 1:
            count_text = format_count(occurrences.occurrence_count, "occurrence")
            blocker = RunBlocker(blocker.cause, f"{blocker.reason} ({count_text})")
        if active_run := self._state_machine.claim_skipped_range(
            series, occurrences, advance_cursor=advance_cursor
        ):
            self._recorder.reject_run(active_run, blocker)

    def drop_deferred_occurrence(self, series: ScheduledSeries, blocker: RunBlocker) -> None:
        """Discard the deferred occurrence, and record it as skipped unless it has an outcome."""
        if due_ms := self._state_machine.pop_deferred_occurrence(series):
            self.skip_occurrences(series, OccurrenceRange(due_ms, 1), blocker)

    def skip_paused_occurrences(
        self, series: ScheduledSeries, timing: SeriesTiming, now_ms: int, missed: RunBlocker
    ) -> int:
        """Skip occurrences inside past pauses, and return the end of the range that may run."""
        cursor_ms = series.progress.cursor_ms
        if not (pauses := self._list_pauses_after(cursor_ms)):
            return now_ms
        split = split_at_pauses(timing, pauses, cursor_ms, now_ms)
        for occurrences, is_paused in split.skipped:
            self.skip_occurrences(series, occurrences, DUE_WHILE_PAUSED if is_paused else missed)
        return split.until_ms

    def adjust_for_clock_jump(self, series: ScheduledSeries, now_ms: int) -> None:
        """Move the cursor after the wall clock was set back, or corrected forward again."""
        self._restore_future_exclusions(series, now_ms)
        progress = series.progress
        if progress.cursor_ms <= now_ms and not progress.furthest_ms:
            return
        pruned_until_ms = self._ledger.get_pruned_until_ms(self._session.name)
        floor_ms = max(pruned_until_ms, self._ledger.get_restored_ms())
        cursor_ms, furthest_ms = adjust_cursor_for_clock_jump(progress, now_ms, floor_ms=floor_ms)
        if (cursor_ms, furthest_ms) == (progress.cursor_ms, progress.furthest_ms):
            return
        if series.timing:
            # The range may contain occurrences that were not recorded before the clock change.
            after_ms = max(progress.cursor_ms, floor_ms, self._session.setup.added_ms)
            occurrences = series.timing.get_range(after_ms, cursor_ms)
            self.skip_occurrences(series, occurrences, CLOCK_SET_BACK)
        self._state_machine.set_cursor(series, cursor_ms, furthest_ms=furthest_ms)

    def _restore_future_exclusions(self, series: ScheduledSeries, now_ms: int) -> None:
        """Reinstate occurrences after `now_ms` that were excluded as past under a fast clock."""
        progress = series.progress
        if series.timing and progress.excluded_ms and progress.excluded_ms[-1] > now_ms:
            excluded_ms = [due_ms for due_ms in progress.excluded_ms if due_ms <= now_ms]
            timing = replace(series.timing, schedule=deserialize_schedule(progress.rule))
            series.timing = timing.exclude_occurrences(excluded_ms)
            self._state_machine.set_cursor(
                series,
                progress.cursor_ms,
                furthest_ms=progress.furthest_ms,
                excluded_ms=excluded_ms,
            )

    def _list_pauses_after(self, after_ms: int) -> list[Pause]:
        """A pause whose end is dated in the future ends when this method first reads it."""
        now_ms, pauses = self._clock.get_now_ms(), []
        for pause in self._session.pauses:
            if pause.end_ms > after_ms:
                metadata_key = f"resumed/{self._session.name}/{pause.end_ms}"
                end_ms = self._db.get_metadata(metadata_key) or pause.end_ms
                if end_ms > now_ms:
                    end_ms = now_ms
                    self._db.set_metadata(metadata_key, end_ms)
                if end_ms > max(after_ms, pause.start_ms):
                    pauses.append(Pause(pause.start_ms, end_ms))
        return pauses
