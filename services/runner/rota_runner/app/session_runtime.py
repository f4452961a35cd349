"""The lifecycle of one session: start, updates, ticks and stop. Sessions share no task or queue."""

import asyncio
from collections.abc import Callable
from functools import partial

from rota.errors import NotFoundError
from rota.v1 import live_pb2, runner_pb2
from rota_runner.app.context import RunnerContext
from rota_runner.app.session_wiring import SessionWiring
from rota_runner.runtime.tasks import BackgroundTasks
from rota_runner.state.session import SessionState
from rota_runner.store.conversations import ConversationMessage
from rota_runner.store.setups import SessionSetup


class SessionRuntime:
    """Owns one session's components and background tasks."""

    def __init__(
        self, context: RunnerContext, setup: SessionSetup, on_fault: Callable[[BaseException], None]
    ) -> None:
        self._db, self._clock, self._mode = context.db, context.clock, context.dependencies.mode
        self._progress, self._publisher = context.progress, context.publisher
        self._build_cage_and_agent = context.dependencies.build_cage_and_agent
        self._tasks = BackgroundTasks(on_fault)
        self._is_started = False
        self._stop_lock = asyncio.Lock()
        cage, agent = self._build_cage_and_agent(setup)
        self.session = SessionState(
            setup, cage, agent, clock=context.clock, suspensions=context.suspensions
        )
        self._redact_baselines()
        wiring = SessionWiring(context, self.session, self._tasks)
        self.dispatcher, self.status_builder = wiring.dispatcher, wiring.status_builder
        self._reconciler, self._triggers = wiring.reconciler, wiring.triggers
        self._crash_recovery = wiring.crash_recovery
        self._restore_recorder = wiring.restore_recorder
        self._check_runner, self._turn_runner = wiring.check_runner, wiring.turn_runner

    def apply_setup(self, setup: SessionSetup) -> None:
        self.session.configure(setup, *self._build_cage_and_agent(setup))
        self._redact_baselines()
        self.dispatcher.schedule_blocked_series()
        for trigger in self._triggers:
            trigger.on_setup_change()

    def apply_update(self, update: runner_pb2.SessionUpdate, *, just_restored: bool) -> None:
        """Apply `update`. The first one with a calendar also recovers and starts the session."""
        session, previous_policy = self.session, self.session.policy
        with self._db.atomic():
            changed_series = self._reconciler.apply_update(update)
            self._restore_recorder.publish_notice()
            if session.has_calendar and not self._is_started:
                self._crash_recovery.recover_unfinished_runs()
            self.dispatcher.schedule_series(changed_series)
            if session.policy != previous_policy:
                self.dispatcher.schedule_blocked_series()
        for trigger in self._triggers:
            trigger.apply_update(update, just_restored=just_restored)
        self._mode.after_update(self._start_pending_runs)
        if update.reset:
            self._publisher.retry_now(session.name)
        if session.has_calendar and not self._is_started:
            self._start_loops()

    def mark_ledger_complete(self) -> None:
        """Record that the session's runs since the restored backup have been imported."""
        self._restore_recorder.has_complete_ledger = True

    def on_clock_jump(self) -> None:
        self.dispatcher.schedule_series(self.session.series_by_key.values())
        self._publisher.retry_now(self.session.name)

    def prune_removed_routines(self) -> None:
        with self._db.atomic():
            self._reconciler.prune_removed_routines()

    async def run_owner_turn(self, text: str) -> ConversationMessage:
        return await self._tasks.run_shielded(self._turn_runner.run_owner_turn(text))

    async def try_checks(self, routine_id: str) -> live_pb2.TryChecksResponse:
        if (series := self.session.series_by_key.get(routine_id)) is None:
            raise NotFoundError(f"That routine has not reached {self.session.name} yet. Try again.")
        return await self._tasks.run_shielded(self._check_runner.try_checks(series))

    async def run_tick(self) -> None:
        """Start all due runs, and wait until they have ended and their results are published."""
        if not self._is_started:
            return
        now_ms = self._clock.get_now_ms()
        self._mode.before_tick(self._start_pending_runs)
        await self.dispatcher.run_due_occurrences(now_ms)
        for trigger in self._triggers:
            await trigger.poll()
        await self._publisher.flush(self.session.name)

    async def wait_for_run(self, run_id: str) -> None:
        """Wait until the run `run_id` is no longer active and its outcome is recorded."""
        await self.dispatcher.wait_for_run(run_id)
        # `stop` records a cancelled run only after all tasks have ended.
        async with self._stop_lock:
            return

    async def stop(self) -> None:
        """Cancel all tasks, and record their runs as interrupted or requeue them."""
        async with self._stop_lock:
            await self._tasks.stop()
            if self._is_started and not self._db.fault:
                self._crash_recovery.recover_unfinished_runs()

    def _start_loops(self) -> None:
        self._is_started = True
        self._tasks.start(self.dispatcher.run_dispatch_loop())
        flush_loop = partial(self._publisher.run_flush_loop, self.session.name)
        self._mode.start_loop(self._tasks, flush_loop)
        for trigger in self._triggers:
            self._mode.start_loop(self._tasks, trigger.run_poll_loop)

    def _start_pending_runs(self) -> None:
        for trigger in self._triggers:
            trigger.start_pending_runs()

    def _redact_baselines(self) -> None:
        # This cannot be postponed: a value is unrecognisable once its secret has been rotated.
        self._progress.redact_baselines(self.session.name, self.session.redactor.redact_text)
