"""Executes a claimed run: its checks, its action, any retries, and the recording of its result.

Every external effect is preceded by a commit of the ledger entry that announces it.
"""

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import replace
from typing import Any

from rota.errors import StorageError
from rota.model import Action, Outcome
from rota.rpc.server import to_rota_error
from rota.telemetry import api
from rota_runner.cages import NoWorkerError, SpawnError, WorkerLostError
from rota_runner.execution.actions import ActionHandler
from rota_runner.execution.cap_enforcer import CapEnforcer
from rota_runner.execution.checks import CheckFailedError, CheckRunner
from rota_runner.execution.notices import SessionNotifier
from rota_runner.execution.run_guard import RequeueRunError, RunBlockedError, RunExecution, RunGuard
from rota_runner.execution.run_recorder import RunRecorder
from rota_runner.rules.diffs import truncate_diff
from rota_runner.rules.outcomes import (
    RETRY_DELAYS_S,
    FailureCategory,
    RunResult,
    build_blocked_result,
)
from rota_runner.rules.run_conditions import UNAPPROVED_REASON, may_run_commands
from rota_runner.runtime.clock import WallClock
from rota_runner.state.series import ActiveRun
from rota_runner.state.session import SessionState
from rota_runner.store.database import Database

_RETRYABLE_CATEGORIES = FailureCategory.CHECK, FailureCategory.NO_CAGE


class RunExecutor:
    """Executes the runs of one session."""

    def __init__(
        self,
        session: SessionState,
        *,
        database: Database,
        clock: WallClock,
        guard: RunGuard,
        check_runner: CheckRunner,
        action_handlers: Mapping[Action, ActionHandler],
        caps: CapEnforcer,
        notifier: SessionNotifier,
        recorder: RunRecorder,
    ) -> None:
        self._session, self._db, self._clock = session, database, clock
        self._guard, self._check_runner = guard, check_runner
        self._action_handlers, self._caps = action_handlers, caps
        self._notifier, self._recorder = notifier, recorder

    def execute_run(
        self, active_run: ActiveRun, on_wait: Callable[[], None]
    ) -> Coroutine[Any, Any, None]:
        """Snapshot the routine and cage now, and return the coroutine that executes the run."""
        series = active_run.series
        execution = RunExecution(
            active_run=active_run,
            routine_state=series.routine_state,
            action=series.action,
            checks=series.checks,
            cage=self._session.cage,
            on_wait=on_wait,
        )
        return self._execute_in_span(execution)

    async def _execute_in_span(self, execution: RunExecution) -> None:
        entry = execution.active_run.entry
        attributes = {"rota.session": self._session.name, "rota.action": execution.action.value}
        id_attributes = {"rota.routine": entry.run.routine, "rota.run": entry.run.id}
        # A root span: the timer that started this run may carry the previous run's context.
        with api.start_span("run", attributes | id_attributes, parent=""):
            started_ms = self._clock.get_now_ms()
            api.record_duration("rota.lateness", (started_ms - entry.run.due_ms) / 1000, attributes)
            entry.trace, entry.run = (
                api.get_traceparent(),
                replace(entry.run, started_ms=started_ms),
            )
            try:
                run_result = await self._run_with_retries(execution)
            except RequeueRunError:
                self._recorder.requeue_run(execution.active_run)
                return
            except Exception as error:
                run_result = _build_error_result(error)
            await self._finish_run(execution, run_result)

    async def _finish_run(self, execution: RunExecution, run_result: RunResult) -> None:
        ended_ms = self._clock.get_now_ms()
        # Queued runs start first. A wake is recorded at once: the next turn needs its state.
        if execution.action is Action.RUN or run_result.outcome is Outcome.UNCHANGED:
            await self._session.dispatch_idle.wait()
        with self._db.atomic():
            try:
                if execution.write_effects:
                    execution.write_effects()
            except Exception as error:
                run_result = _build_error_result(error)
            run_result.check_output, run_result.diff = execution.check_output, execution.diff
            if execution.reason_suffix:
                run_result.reason += f"; {execution.reason_suffix}"
            api.set_span_attributes({"rota.outcome": run_result.outcome.value})
            if run_result.outcome in (Outcome.FAILED, Outcome.INTERRUPTED):
                api.set_span_attributes({"error.type": run_result.outcome.value})
            self._recorder.finish_run(execution.active_run, run_result, ended_ms=ended_ms)

    async def _run_with_retries(self, execution: RunExecution) -> RunResult:
        active_run = execution.active_run
        for delay_s in (*RETRY_DELAYS_S, None):
            run_result = await self._run_attempt(execution)
            is_retryable = run_result.failure_category in _RETRYABLE_CATEGORIES
            if not (is_retryable and active_run.options.retry_enabled and delay_s):
                break
            next_ms = active_run.series.get_pending_due_ms()
            if next_ms is not None and next_ms <= self._clock.get_now_ms() + delay_s * 1000:
                if run_result.failure_category is FailureCategory.CHECK:
                    run_result.failure_category = FailureCategory.TRANSIENT_CHECK
                break
            if not await self._guard.wait_for_retry(execution, delay_s, run_result.reason):
                break
        return run_result

    async def _run_attempt(self, execution: RunExecution) -> RunResult:
        is_reminder = execution.active_run.series.remind_min is not None
        try:
            if not is_reminder and (group := execution.routine.lock_group):
                lock = self._session.lock_groups[group]
                async with self._guard.acquire_lock(execution, lock, f"lock group {group}"):
                    return await self._run_checks_and_action(execution)
            return await self._run_checks_and_action(execution)
        except RunBlockedError as error:
            return build_blocked_result(error.blocker)
        except CheckFailedError as error:
            return RunResult(Outcome.FAILED, str(error), failure_category=FailureCategory.CHECK)
        except NoWorkerError as error:
            category = FailureCategory.NO_CAGE
            return RunResult(
                Outcome.DEFERRED, str(error), failure_category=category, should_defer=True
            )
        except WorkerLostError as error:
            return RunResult(Outcome.INTERRUPTED, str(error))
        except SpawnError as error:
            return RunResult(Outcome.FAILED, str(error))

    async def _run_checks_and_action(self, execution: RunExecution) -> RunResult:
        active_run, caged = execution.active_run, execution.cage.caged
        self._guard.enforce_conditions(execution)
        if execution.checks and not may_run_commands(execution.routine_state, caged=caged):
            execution.reason_suffix = f"its checks were skipped: {UNAPPROVED_REASON}"
            with self._db.atomic():
                self._notifier.request_approval(active_run.series)
        elif execution.checks:
            if not await self._detect_check_change(execution) and not active_run.options.force:
                return RunResult(Outcome.UNCHANGED, "the checks' output is unchanged")
            self._guard.enforce_conditions(execution)
        if not active_run.is_counted:
            with self._db.atomic():
                if blocker := self._caps.count_run(active_run):
                    return build_blocked_result(blocker)
            self._db.commit()
        return await self._action_handlers[execution.action].run_action(execution)

    async def _detect_check_change(self, execution: RunExecution) -> bool:
        active_run = execution.active_run
        check_output = await self._check_runner.run_checks(execution.cage, execution.routine)
        execution.check_output = check_output
        with self._db.atomic():
            self._notifier.report_cage_available()
        full_diff = await self._check_runner.diff_against_baseline(active_run.series, check_output)
        execution.full_diff, execution.diff = full_diff, truncate_diff(full_diff)
        if full_diff:
            active_run.entry.run = replace(active_run.entry.run, changed=True)
        elif active_run.options.force:
            execution.reason_suffix = "the owner forced it, and the checks' output is unchanged"
        return bool(full_diff)


def _build_error_result(error: Exception) -> RunResult:
    """Return a FAILED result for `error`. Re-raise a StorageError, which stops the runner."""
    if isinstance(error, StorageError):
        raise error
    return RunResult(Outcome.FAILED, str(to_rota_error(error, operation="a run")))
