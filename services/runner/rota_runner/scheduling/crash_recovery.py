"""Resolves the runs that a crash or a shutdown left unfinished in the ledger."""

from rota.model import Outcome
from rota_runner.execution.run_recorder import RunRecorder
from rota_runner.rules.outcomes import RunResult
from rota_runner.state.run_states import RunState
from rota_runner.state.series import ScheduledSeries
from rota_runner.state.session import SessionState
from rota_runner.state.state_machine import SchedulingStateMachine
from rota_runner.store.database import Database
from rota_runner.store.ledger import LedgerEntry, RunLedger

INTERRUPTED_REASON = "Rota stopped while it was running, so what it did is unknown"


class CrashRecovery:
    """Requeues runs that were only waiting, and records all others as interrupted."""

    def __init__(
        self,
        session: SessionState,
        *,
        database: Database,
        ledger: RunLedger,
        state_machine: SchedulingStateMachine,
        recorder: RunRecorder,
    ) -> None:
        self._session, self._db, self._ledger = session, database, ledger
        self._state_machine, self._recorder = state_machine, recorder

    def recover_unfinished_runs(self) -> None:
        """Call only while the session has no run task."""
        with self._db.atomic():
            for entry in self._ledger.list_unfinished(self._session.name):
                if series := self._session.series_by_key.get(entry.series_key):
                    self._recover_run(series, entry)
                else:
                    self._state_machine.interrupt_orphaned_run(entry, INTERRUPTED_REASON)

    def _recover_run(self, series: ScheduledSeries, entry: LedgerEntry) -> None:
        active_run, started_ms = (
            self._state_machine.recover_run(series, entry),
            entry.run.started_ms,
        )
        # After an edit, it is unknown whether the run had checks when it started.
        is_unedited = series.routine_state.newest.written_ms <= started_ms
        active_run.is_counted = entry.run.changed or (is_unedited and not series.checks)
        not_before_ms = max(self._session.setup.added_ms, self._ledger.get_restored_ms())
        if active_run.state is RunState.WAITING and started_ms >= not_before_ms:
            self._recorder.requeue_run(active_run)
        else:
            run_result = RunResult(Outcome.INTERRUPTED, INTERRUPTED_REASON)
            self._recorder.finish_run(active_run, run_result)
