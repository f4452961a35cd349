"""Ends a run: writes its outcome, baseline, calendar item and notifications in one transaction."""

from dataclasses import replace

from rota.model import Action, Outcome, Run
from rota.model.run import AGGREGATED_OUTCOMES, MAX_REASON_CHARS
from rota.telemetry import api
from rota.text import to_single_line
from rota_runner.calendar_publisher import CalendarPublisher
from rota_runner.execution.cap_enforcer import CapEnforcer
from rota_runner.execution.result_reporter import ResultReporter
from rota_runner.rules.outcomes import RunResult, build_blocked_result
from rota_runner.rules.run_conditions import RunBlocker, build_reschedule_blocker
from rota_runner.runtime.clock import WallClock
from rota_runner.state.series import ActiveRun, ScheduledSeries
from rota_runner.state.state_machine import SchedulingStateMachine
from rota_runner.store import retention
from rota_runner.store.database import Database
from rota_runner.store.event_log import EventLog
from rota_runner.store.ledger import LedgerEntry, RunLedger
from rota_runner.store.progress import ProgressRepository

# A command's output is truncated at the start, because errors appear at the end.
MAX_STORED_REPLY_CHARS = 64_000


class RunRecorder:
    """Finishes, rejects or requeues the claimed runs of one session."""

    def __init__(
        self,
        session_name: str,
        *,
        database: Database,
        clock: WallClock,
        state_machine: SchedulingStateMachine,
        ledger: RunLedger,
        progress: ProgressRepository,
        caps: CapEnforcer,
        publisher: CalendarPublisher,
        reporter: ResultReporter,
        event_log: EventLog,
    ) -> None:
        self._name, self._db, self._clock = session_name, database, clock
        self._state_machine, self._ledger, self._progress = state_machine, ledger, progress
        self._caps, self._publisher = caps, publisher
        self._reporter, self._event_log = reporter, event_log
        self._finished_run_count = 0

    def finish_run(
        self, active_run: ActiveRun, run_result: RunResult, *, ended_ms: int = 0
    ) -> None:
        """Record `run_result` and its consequences. `ended_ms` defaults to the current time."""
        series = active_run.series
        run = replace(
            active_run.entry.run,
            ended_ms=ended_ms or self._clock.get_now_ms(),
            outcome=run_result.outcome,
            reason=to_single_line(run_result.reason, MAX_REASON_CHARS),
            result=to_single_line(run_result.reply[:2_000]),
        )
        with self._db.atomic():
            written_ms = self._publish_run(series, run)
            self._state_machine.finish_run(active_run, run, run_result, written_ms=written_ms)
            self._save_output(active_run.entry, run_result)
            if run.outcome is Outcome.UNCHANGED and series.action is Action.PROMPT:
                self._caps.count_saved_wake()
            self._log_run(active_run.entry)
            self._reporter.report_result(active_run, run_result)
        self._finished_run_count += 1
        if self._finished_run_count % retention.PRUNE_EVERY_RUNS == 0:
            retention.prune_session(self._db, self._name, run.ended_ms)

    def reject_run(self, active_run: ActiveRun, blocker: RunBlocker) -> None:
        """Finish a run that `blocker` prevented from starting."""
        active_run.entry.run = replace(active_run.entry.run, late=False)
        self.finish_run(active_run, build_blocked_result(blocker))

    def requeue_run(self, active_run: ActiveRun) -> None:
        """Make the run's occurrence due again, or reject it if it is no longer in the schedule."""
        if not active_run.is_in_schedule:
            is_active = active_run.series.timing is not None
            self.reject_run(active_run, build_reschedule_blocker(is_active=is_active))
            return
        with self._db.atomic():
            self._state_machine.requeue_run(active_run)
            self._caps.refund_run(active_run)

    def _publish_run(self, series: ScheduledSeries, run: Run) -> int:
        """Queue `run` or merge it into a summary, and return the time of its publication."""
        if not series.has_calendar_event:
            return run.ended_ms
        progress = series.progress
        is_repeated = run.outcome == progress.last_outcome and not run.woke
        if is_repeated and run.outcome in AGGREGATED_OUTCOMES:
            return self._publisher.add_to_summary(
                self._name, series.key, run, written_ms=progress.written_ms
            )
        self._publisher.enqueue_run(self._name, run)
        return run.ended_ms

    def _save_output(self, entry: LedgerEntry, run_result: RunResult) -> None:
        run, reply = entry.run, run_result.reply
        if run_result.diff or reply != run.result:
            stored_reply = reply if run.woke else reply[-MAX_STORED_REPLY_CHARS:]
            self._ledger.save_texts(entry, diff=run_result.diff, reply=stored_reply)
        if run_result.check_output and run.outcome is Outcome.OK:
            self._progress.set_baseline(self._name, entry.series_key, run_result.check_output.text)

    def _log_run(self, entry: LedgerEntry) -> None:
        run = entry.run
        self._event_log.add(
            f"run.{run.outcome}",
            run.reason,
            session=self._name,
            routine=run.routine,
            title=entry.title,
            error=run.outcome in (Outcome.FAILED, Outcome.INTERRUPTED),
        )
        attributes = {"rota.session": self._name, "rota.outcome": run.outcome.value}
        api.increment_counter("rota.runs", run.count, attributes)
