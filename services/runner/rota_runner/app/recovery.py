"""Stops the runner after a storage fault, and builds a new one when the database is writable.

A failed write may leave memory ahead of the disk. Recovery therefore discards all in-memory state
and reloads it from the database, as after a crash.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from typing import Any

from rota.errors import RotaError, StorageError
from rota.model import Notice, NoticeKind
from rota.model.run import compute_run_id
from rota.rpc.convert import to_message
from rota.v1 import notice_pb2, runner_pb2
from rota_runner.app.dependencies import RunnerDependencies
from rota_runner.app.runner import Runner
from rota_runner.notifications.delivery_worker import UnsavedReceipts
from rota_runner.notifications.messages import NotificationTarget
from rota_runner.store.database import Database

log = logging.getLogger(__name__)

REOPEN_INTERVAL_S = 10
# The free space required to resume. SQLite's write-ahead log alone grows to 4 MB; with less, the
# runner would fault and notify the owner every few dozen runs.
MIN_FREE_BYTES = 6 * 1024 * 1024


class StorageFaultRecovery:
    """Owns the current `Runner`. During a fault, `runner` raises StorageError."""

    def __init__(self, dependencies: RunnerDependencies) -> None:
        self.dependencies = dependencies
        self.fault_message = ""
        self._receipts: UnsavedReceipts = set()
        self._fault_event = asyncio.Event()
        self._runner = Runner(dependencies, self._on_fault, self._receipts)

    @property
    def runner(self) -> Runner:
        if self.fault_message:
            raise StorageError(self.fault_message)
        return self._runner

    async def run(self, watch_updates: Callable[[Runner], Coroutine[Any, Any, None]]) -> None:
        """Run until cancelled. `watch_updates` passes sync's updates to each new runner."""
        while True:
            try:
                async with asyncio.TaskGroup() as tasks:
                    watch_task = tasks.create_task(self._watch_updates(watch_updates))
                    await self._fault_event.wait()
                    watch_task.cancel()
            finally:
                with suppress(StorageError):
                    await self._runner.stop()
            targets = list(self._runner.outbox.targets.values())
            notice = await self._send_fault_notice(targets)
            await self._reopen_store(notice)

    async def _watch_updates(
        self, watch_updates: Callable[[Runner], Coroutine[Any, Any, None]]
    ) -> None:
        try:
            await watch_updates(self._runner)
        except StorageError as error:
            self._on_fault(error)

    def _on_fault(self, error: StorageError) -> None:
        if not self.fault_message:
            self.fault_message = f"Nothing runs on this machine. {error}"
            log.error("store.failed", extra={"reason": str(error)})
            self._fault_event.set()

    async def _send_fault_notice(self, targets: list[NotificationTarget]) -> Notice:
        """Send the notice directly to `targets`, because the outbox is in the failed database."""
        now_ms, machine = self.dependencies.clock.get_now_ms(), self._runner.machine_name
        notice = Notice(
            id=compute_run_id(machine, "store", now_ms),
            kind=NoticeKind.MACHINE,
            at_ms=now_ms,
            title=f"Rota has stopped running routines on {machine}",
            text=self.fault_message,
        )
        async with self.dependencies.open_sender() as sender:
            for target in targets:
                await sender.send(target.url, notice.title, notice.text)
        with suppress(RotaError):
            notice_messages = [to_message(notice, notice_pb2.Notice)]
            await self.dependencies.sync.record(runner_pb2.RecordRequest(incidents=notice_messages))
        return notice

    async def _reopen_store(self, notice: Notice) -> None:
        while True:
            await asyncio.sleep(REOPEN_INTERVAL_S)
            with suppress(StorageError):
                with closing(
                    Database(self.dependencies.state_directory, lambda _: None)
                ) as database:
                    database.verify_writable(MIN_FREE_BYTES)
                self._runner = Runner(self.dependencies, self._on_fault, self._receipts)
                break
        self.fault_message = ""
        self._fault_event.clear()
        log.info("store.recovered")
        with suppress(StorageError):
            self._runner.record_storage_fault(notice)
