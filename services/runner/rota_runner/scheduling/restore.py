"""Records the occurrences that were due between a backup and the first start after its restore.

None of them runs, because the ledger that would show whether they already ran may be lost.
"""

from rota.model import Action, NoticeKind
from rota.recurrence import get_day_bounds
from rota.text import format_count
from rota_runner.calendar_publisher import CalendarPublisher
from rota_runner.execution.cap_enforcer import CapEnforcer
from rota_runner.execution.notices import SessionNotifier, quote_title
from rota_runner.execution.run_recorder import RunRecorder
from rota_runner.rules.local_time import format_local_time
from rota_runner.rules.occurrences import OccurrenceRange, SeriesTiming
from rota_runner.rules.run_conditions import BlockerCause, RunBlocker
from rota_runner.runtime.clock import WallClock
from rota_runner.scheduling.skipper import OccurrenceSkipper
from rota_runner.state.series import ScheduledSeries
from rota_runner.state.session import SessionState
from rota_runner.state.state_machine import SchedulingStateMachine
from rota_runner.store.ledger import RunLedger

DUE_BEFORE_RESTORE = RunBlocker(
    BlockerCause.MISSED, "it was due between the backup and the restart after the restore"
)
# Keeps the notice within MAX_NOTICE_CHARS.
MAX_LISTED_ROUTINES = 10
# The number of ledger entries that are searched for a series' last recorded occurrence.
_MAX_SEARCHED_RUNS = 1_000


class RestoreRecorder:
    """Skips and reports one session's occurrences. Call it inside `Database.atomic`."""

    def __init__(
        self,
        session: SessionState,
        *,
        clock: WallClock,
        ledger: RunLedger,
        state_machine: SchedulingStateMachine,
        skipper: OccurrenceSkipper,
        recorder: RunRecorder,
        caps: CapEnforcer,
        publisher: CalendarPublisher,
        notifier: SessionNotifier,
    ) -> None:
        self._session, self._clock, self._ledger = session, clock, ledger
        self._state_machine, self._skipper, self._recorder = state_machine, skipper, recorder
        self._caps, self._publisher, self._notifier = caps, publisher, notifier
        self.has_complete_ledger = False
        """True if the runs since the backup were imported from the replaced store."""
        self._unreported: list[tuple[ScheduledSeries, OccurrenceRange]] = []
        self._charged_wake_count = 0

    def skip_occurrences(
        self, series: ScheduledSeries, timing: SeriesTiming, until_ms: int
    ) -> None:
        """Record as skipped each occurrence of `series` up to `until_ms` that has no outcome."""
        deferred_due_ms = series.progress.deferred_due_ms
        if deferred_due_ms and (run := self._state_machine.claim_deferred_occurrence(series)):
            self._recorder.reject_run(run, DUE_BEFORE_RESTORE)
            self._unreported.append((series, OccurrenceRange(deferred_due_ms, 1)))
        after_ms = self._advance_past_recorded(series, timing)
        if occurrences := timing.get_range(after_ms, until_ms):
            self._skipper.skip_occurrences(series, occurrences, DUE_BEFORE_RESTORE)
            self._unreported.append((series, occurrences))
            if series.action is Action.PROMPT and not self.has_complete_ledger:
                # Like a wake that a crash interrupted, each may have cost its full limit.
                midnight_ms = get_day_bounds(self._clock.get_now_ms(), self._session.policy.zone)[0]
                if due_today := timing.get_range(max(after_ms, midnight_ms - 1), until_ms):
                    self._charged_wake_count += self._caps.charge_possible_wakes(
                        series.routine.max_cost_usd, due_today.occurrence_count
                    )

    def publish_notice(self) -> None:
        """Publish one notice for all occurrences that were skipped since the last call."""
        if not (skipped := self._unreported):
            return
        # Routines without a later occurrence are listed first, because they will not run again.
        skipped.sort(key=lambda item: (item[0].get_pending_due_ms() is not None, item[1].newest_ms))
        lines = ["Due between the backup and this start, and skipped:"]
        lines += (self._describe_skipped(*item) for item in skipped[:MAX_LISTED_ROUTINES])
        if len(skipped) > MAX_LISTED_ROUTINES:
            lines.append(f"- and {len(skipped) - MAX_LISTED_ROUTINES:,} more: see `rota runs`")
        if not self.has_complete_ledger:
            lines.append("They may have run after the backup was made.")
        if self._charged_wake_count:
            wakes = format_count(self._charged_wake_count, "wake")
            lines.append(f"So today's caps count {wakes} for them, at the full cost limit.")
        lines.append("`rota run ROUTINE` runs one now.")
        occurrence_count = sum(occurrences.occurrence_count for _, occurrences in skipped)
        count_text = format_count(occurrence_count, "occurrence")
        title = f"{self._session.name} did not run {count_text} after the restore"
        self._notifier.publish_notice(NoticeKind.MACHINE, title, "\n".join(lines))
        self._unreported, self._charged_wake_count = [], 0

    def _advance_past_recorded(self, series: ScheduledSeries, timing: SeriesTiming) -> int:
        """Return the cursor, moved past the runs that were imported from the replaced store."""
        name, cursor_ms = self._session.name, series.progress.cursor_ms
        if not self.has_complete_ledger:
            return cursor_ms
        entries = self._ledger.list_newest(
            session=name, routine=series.routine.id, limit=_MAX_SEARCHED_RUNS
        )
        for run in (entry.run for entry in reversed(entries) if entry.series_key == series.key):
            if run.due_ms > cursor_ms and timing.has_occurrence(run.due_ms):
                if run.ended_ms:
                    # The restored calendar lacks its summary, unless a peer still has it.
                    self._publisher.enqueue_run(name, run)
                    self._state_machine.set_last_run(series, run)
                return run.due_ms
        return cursor_ms

    def _describe_skipped(self, series: ScheduledSeries, occurrences: OccurrenceRange) -> str:
        label = quote_title(series)
        if series.remind_min is not None:
            label = f"the reminder of {label}"
        due_text = format_local_time(occurrences.newest_ms, self._session.policy.zone)
        if occurrences.occurrence_count > 1:
            due_text = f"{occurrences.occurrence_count:,} times, until {due_text}"
        return f"- {label}: {due_text}"
