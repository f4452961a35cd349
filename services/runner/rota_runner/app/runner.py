"""The runner for one open database: owns the sessions and applies the updates from sync."""

import asyncio
import logging
from collections.abc import Callable

from rota.errors import NotFoundError, StorageError
from rota.host.services import RESTORED_MARKER
from rota.model import Notice
from rota.rpc.convert import from_message
from rota.session_name import SessionName
from rota.v1 import run_pb2, runner_pb2, session_pb2
from rota_runner.app.context import RunnerContext
from rota_runner.app.delivery_pool import DeliveryPool
from rota_runner.app.dependencies import RunnerDependencies
from rota_runner.app.session_runtime import SessionRuntime
from rota_runner.notifications.delivery_worker import UnsavedReceipts
from rota_runner.notifications.messages import NotificationTarget
from rota_runner.reports.history import HistoryQueries
from rota_runner.runtime.tasks import BackgroundTasks
from rota_runner.store import retention
from rota_runner.store.replaced import import_replaced_store
from rota_runner.store.setups import SessionSetup

log = logging.getLogger(__name__)

FIRST_PRUNE_DELAY_S = 60
PRUNE_INTERVAL_S = 3_600


class Runner:
    """Exists from the opening of the database until a shutdown or a storage fault."""

    def __init__(
        self,
        dependencies: RunnerDependencies,
        on_fault: Callable[[StorageError], None],
        receipts: UnsavedReceipts,
    ) -> None:
        self._context = context = RunnerContext(dependencies, on_fault)
        self._db, self._mode, self._on_fault = context.db, dependencies.mode, on_fault
        self._tasks = BackgroundTasks(self._on_task_error)
        self._restore_marker = dependencies.state_directory / RESTORED_MARKER
        self._update_event = asyncio.Event()
        """Set and replaced after each update."""
        self.runtimes: dict[str, SessionRuntime] = {}
        try:
            for setup in context.setups.list_all():
                self.runtimes[setup.name] = SessionRuntime(context, setup, self._on_task_error)
        except BaseException:
            context.db.close()
            raise
        self.outbox = context.outbox
        self.history = HistoryQueries(
            ledger=context.ledger,
            outbox=context.outbox,
            conversations=context.conversations,
            event_log=context.event_log,
        )
        self.delivery_pool = DeliveryPool(
            outbox=context.outbox,
            clock=context.clock,
            open_sender=dependencies.open_sender,
            receipts=receipts,
            tasks=self._tasks,
            mode=dependencies.mode,
        )
        context.suspensions.on_resume = self._schedule_blocked_series
        context.clock.on_jump = self._on_clock_jump
        self._tasks.start(self._run_prune_loop())

    @property
    def machine_name(self) -> str:
        return self._context.machine_name

    @property
    def position(self) -> int:
        """The position in sync's notice stream up to which notices have been stored."""
        return self._db.get_metadata("position")

    def list_announcements(self) -> list[session_pb2.Announcement]:
        return [runtime.session.build_announcement() for runtime in self.runtimes.values()]

    def get_runtime(self, name: str) -> SessionRuntime:
        if name not in self.runtimes:
            raise NotFoundError(
                f"This machine has no session {name!r}. `rota session list` shows those there are."
            )
        return self.runtimes[name]

    def apply_update(self, update: runner_pb2.Update) -> None:
        """Apply `update`. The first update of a stream must contain sync's complete state."""
        self._context.machine_name = update.machine or self.machine_name
        just_restored = update.current and self._restore_marker.exists()
        if just_restored:
            self._record_restore()
        if update.HasField("targets"):
            self.delivery_pool.set_targets(
                [from_message(message, NotificationTarget) for message in update.targets.targets]
            )
        for session_update in _merge_session_updates(update):
            if runtime := self.runtimes.get(session_update.session):
                runtime.apply_update(session_update, just_restored=just_restored)
        self._store_notices(update)
        if just_restored:
            self._db.commit()
            self._restore_marker.unlink()
        update_event, self._update_event = self._update_event, asyncio.Event()
        update_event.set()

    def save_session(self, setup: SessionSetup) -> None:
        """Add or reconfigure a session. A new agent or directory resets its conversation state."""
        context = self._context
        with self._db.atomic():
            if runtime := self.runtimes.get(setup.name):
                previous = runtime.session.setup
                is_moved = setup.working_directory != previous.working_directory
                if is_moved or setup.agent != previous.agent:
                    context.conversations.set_agent_state(setup.name, "")
                runtime.apply_setup(setup)
            else:
                self.runtimes[setup.name] = SessionRuntime(context, setup, self._on_task_error)
            context.setups.save(setup)
            context.event_log.add("session.saved", session=setup.name)
        self._db.commit()

    async def remove_session(self, name: str) -> None:
        runtime, context = self.get_runtime(name), self._context
        del self.runtimes[name]
        await runtime.stop()
        await context.publisher.flush(name)
        with self._db.atomic():
            context.setups.remove(name)
            for subject in context.incidents.list_subjects(name):
                context.incidents.close(name, subject)
            context.event_log.add("session.removed", session=name)
        self._db.commit()

    def record_storage_fault(self, notice: Notice) -> None:
        """Log the previous runner's fault. `notice` has been sent, and must not be sent again."""
        with self._db.atomic():
            self._context.event_log.add("store.failed", notice.text, error=True)
            # No targets are known yet, so this only stores the id for deduplication.
            self._context.notice_router.push_notice(notice, "")

    async def wait_for_claim(self, run_id: str) -> None:
        """Wait until an update causes the run `run_id` to be claimed."""
        while not self.history.has_run(run_id):
            await self._update_event.wait()

    async def wait_for_result(self, session_name: str, run_id: str) -> run_pb2.RunDetail:
        """Wait until the claimed run `run_id` has ended, and return it after a commit."""
        await self.get_runtime(session_name).wait_for_run(run_id)
        self._db.commit()
        return self.history.get_run_detail(run_id)

    async def run_tick(self) -> None:
        """Execute and publish all due runs, and make one attempt at each due notification."""
        await asyncio.gather(*(runtime.run_tick() for runtime in self.runtimes.values()))
        await self.delivery_pool.deliver_due()
        await self._mode.after_tick(self._prune_records)
        self._db.commit()

    async def stop(self) -> None:
        self._context.clock.on_jump = lambda offset_ms: None
        try:
            await asyncio.gather(
                self._tasks.stop(), *(runtime.stop() for runtime in self.runtimes.values())
            )
            if not self._db.fault:
                self._db.commit()
        finally:
            self._db.close()

    def _record_restore(self) -> None:
        context = self._context
        with self._db.atomic():
            imported_names = import_replaced_store(self._db, context.dependencies.state_directory)
            context.ledger.set_restored_ms(context.clock.get_now_ms())
            context.outbox.drop_pending()
            context.event_log.add("backup.restored", "nothing that was due before now will run")
        for name in imported_names & self.runtimes.keys():
            self.runtimes[name].mark_ledger_complete()

    def _store_notices(self, update: runner_pb2.Update) -> None:
        """Store the notices and the position atomically, so that none is lost or repeated."""
        router = self._context.notice_router
        with self._db.atomic():
            for message in update.notices:
                name = SessionName.parse(message.session).name
                local_name = name if name in self.runtimes else ""
                router.push_notice(from_message(message, Notice), local_name)
            for note in update.notes:
                if note.session in self.runtimes:
                    router.add_note(note.session, note.text)
            has_items = update.notices or update.notes
            if has_items or (update.current and update.position != self.position):
                self._db.set_metadata("position", update.position)

    def _schedule_blocked_series(self) -> None:
        for runtime in self.runtimes.values():
            runtime.dispatcher.schedule_blocked_series()

    def _on_clock_jump(self, offset_ms: int) -> None:
        log.info("clock.jumped", extra={"by_ms": offset_ms})
        if self._db.fault:
            return
        for runtime in self.runtimes.values():
            runtime.on_clock_jump()
        self.delivery_pool.wake_workers()

    async def _run_prune_loop(self) -> None:
        await asyncio.sleep(FIRST_PRUNE_DELAY_S)
        while True:
            await self._prune_records()
            await asyncio.sleep(PRUNE_INTERVAL_S)

    async def _prune_records(self) -> None:
        """Apply the retention limits. If no record exceeds them, nothing is written to disk."""
        for name in {"", *self.runtimes, *retention.list_sessions_with_records(self._db)}:
            retention.prune_session(self._db, name, self._context.clock.get_now_ms())
            if runtime := self.runtimes.get(name):
                runtime.prune_removed_routines()
            await asyncio.sleep(0)

    def _on_task_error(self, error: BaseException) -> None:
        if isinstance(error, StorageError):
            self._on_fault(error)
        else:
            log.error("task.crashed", exc_info=error)


def _merge_session_updates(update: runner_pb2.Update) -> list[runner_pb2.SessionUpdate]:
    """Merge the parts into which sync splits a large calendar, into one update per session."""
    merged: dict[str, runner_pb2.SessionUpdate] = {}
    for part in update.sessions:
        if (previous_part := merged.get(part.session)) and not part.reset:
            for replaced_field in "policy", "refusal", "run_requests", "pauses":
                previous_part.ClearField(replaced_field)
            previous_part.MergeFrom(part)
        else:
            merged[part.session] = part
    return list(merged.values())
