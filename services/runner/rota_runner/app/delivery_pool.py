"""Runs one `DeliveryWorker` per notification target."""

import asyncio

from rota.errors import NotFoundError
from rota_runner.app.modes import RunnerMode
from rota_runner.notifications.delivery_worker import DeliveryWorker, UnsavedReceipts
from rota_runner.notifications.messages import NotificationTarget
from rota_runner.notifications.outbox import Outbox
from rota_runner.notifications.sender import SenderFactory
from rota_runner.runtime.clock import WallClock
from rota_runner.runtime.tasks import BackgroundTasks


class DeliveryPool:
    """Creates a worker for each new target, and wakes the workers when a message is posted."""

    def __init__(
        self,
        *,
        outbox: Outbox,
        clock: WallClock,
        open_sender: SenderFactory,
        receipts: UnsavedReceipts,
        tasks: BackgroundTasks,
        mode: RunnerMode,
    ) -> None:
        self._outbox, self._clock, self._open_sender = outbox, clock, open_sender
        self._receipts, self._tasks, self._mode = receipts, tasks, mode
        self._workers: dict[str, DeliveryWorker] = {}
        outbox.on_post = self.wake_workers

    def set_targets(self, targets: list[NotificationTarget]) -> None:
        self._outbox.set_targets(targets)
        for name in self._outbox.targets:
            if name not in self._workers:
                self._workers[name] = worker = DeliveryWorker(
                    name,
                    outbox=self._outbox,
                    clock=self._clock,
                    open_sender=self._open_sender,
                    receipts=self._receipts,
                    send_timeout_s=self._mode.send_timeout_s,
                )
                self._mode.start_loop(self._tasks, worker.run_delivery_loop)
        self.wake_workers()

    def wake_workers(self) -> None:
        for worker in self._workers.values():
            worker.wakeup_event.set()

    async def deliver_due(self) -> None:
        """Make one attempt at each due message, waiting up to the mode's tick timeout."""
        if tasks := [self._tasks.start(worker.deliver_due()) for worker in self._workers.values()]:
            await asyncio.wait(tasks, timeout=self._mode.tick_delivery_timeout_s)

    async def send_test_messages(self, target_name: str, machine_name: str) -> dict[str, str]:
        """Send to `target_name`, or to all targets if it is empty. Return the error by target."""
        all_targets = self._outbox.targets.values()
        if not (targets := [target for target in all_targets if target_name in ("", target.name)]):
            description = f"no target {target_name!r}" if target_name else "no notification target"
            raise NotFoundError(f"There is {description}. Add one with `rota notify add`.")
        body = f"Notifications from {machine_name} arrive here."
        errors = {}
        async with self._open_sender() as sender:
            for target in targets:
                errors[target.name] = await sender.send(target.url, "Rota: a test", body)
                if not errors[target.name]:
                    self._outbox.retry_now(target.name)
        self.wake_workers()
        return errors
