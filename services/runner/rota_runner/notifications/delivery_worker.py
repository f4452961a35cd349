"""Sends and retries the outbox's messages to one target, independently of other targets."""

import asyncio

from rota.telemetry import api
from rota_runner.notifications.batching import format_batch, group_into_batches
from rota_runner.notifications.outbox import Outbox, PendingDelivery
from rota_runner.notifications.sender import NotificationSender, SenderFactory
from rota_runner.runtime.clock import WallClock

MAX_DELIVERIES_PER_QUERY = 1_000
# `rota tick` cannot exit during a send, so one-pass mode uses a shorter timeout.
ONE_PASS_SEND_TIMEOUT_S = 10

UnsavedReceipts = set[tuple[str, str]]
"""(message id, target name) pairs that were sent but are not yet stored as sent."""


class DeliveryWorker:
    """Delivers to `target_name`. `send_timeout_s`, if set, shortens the sender's own timeout."""

    def __init__(
        self,
        target_name: str,
        *,
        outbox: Outbox,
        clock: WallClock,
        open_sender: SenderFactory,
        receipts: UnsavedReceipts,
        send_timeout_s: float | None = None,
    ) -> None:
        self.wakeup_event = asyncio.Event()
        self._target_name = target_name
        self._outbox, self._clock, self._open_sender = outbox, clock, open_sender
        self._receipts = receipts
        self._send_timeout_s = send_timeout_s
        self._timeout_error = f"no answer in {send_timeout_s} s"
        self._delivery_lock = asyncio.Lock()

    async def run_delivery_loop(self) -> None:
        """Deliver whenever a message is posted, a retry is due, or quiet hours end."""
        while True:
            await self.deliver_due()
            quiet_hours_end_ms = self._get_quiet_hours_end_ms()
            until_ms = self._outbox.get_next_attempt_ms(
                self._target_name, reminders_only=bool(quiet_hours_end_ms)
            )
            if quiet_hours_end_ms and (until_ms is None or quiet_hours_end_ms < until_ms):
                until_ms = quiet_hours_end_ms
            await self._clock.wait(self.wakeup_event, until_ms=until_ms)

    async def deliver_due(self) -> None:
        """Make one attempt at each message that is due."""
        async with self._delivery_lock:
            self._store_receipts()
            self._report_outbox_depth()
            if deliveries := self._list_due_deliveries():
                self._outbox.commit()
                async with self._open_sender() as sender:
                    while deliveries and await self._send_all(sender, deliveries):
                        deliveries = self._list_due_deliveries()
                        self._outbox.commit()
                self._report_outbox_depth()

    def _report_outbox_depth(self) -> None:
        if api.is_enabled():
            api.set_gauge("rota.outbox.depth", self._outbox.get_backlog().pending_count)

    def _get_quiet_hours_end_ms(self) -> int | None:
        target = self._outbox.targets.get(self._target_name)
        return target.get_quiet_hours_end_ms(self._clock.get_now_ms()) if target else None

    def _list_due_deliveries(self) -> list[PendingDelivery]:
        is_quiet_hours = bool(self._get_quiet_hours_end_ms())
        return self._outbox.list_due(
            self._target_name, reminders_only=is_quiet_hours, limit=MAX_DELIVERIES_PER_QUERY
        )

    async def _send_all(
        self, sender: NotificationSender, deliveries: list[PendingDelivery]
    ) -> bool:
        """Send `deliveries`, record each result, and return whether all succeeded."""
        error_count = 0
        for batch in group_into_batches(deliveries):
            target = self._outbox.targets.get(self._target_name)
            if target is None:
                return False
            # One error may be specific to a message. After two, or a timeout, the target is down.
            if error_count < 2:
                with api.start_span(
                    "notify", {"rota.target": self._target_name}, parent=batch[0].traceparent
                ):
                    error = await self._send_batch(sender, target.url, batch)
                    api.set_span_attributes({"rota.delivered": not error})
            if error:
                error_count += 2 if error == self._timeout_error else 1
                for delivery in batch:
                    self._outbox.record_failure(delivery, self._target_name, error)
            else:
                self._receipts.update((delivery.id, self._target_name) for delivery in batch)
                self._store_receipts()
        if not error_count:
            self._outbox.retry_now(self._target_name)
        return not error_count

    async def _send_batch(
        self, sender: NotificationSender, url: str, batch: list[PendingDelivery]
    ) -> str:
        try:
            async with asyncio.timeout(self._send_timeout_s):
                return await sender.send(url, *format_batch(batch))
        except TimeoutError:
            return self._timeout_error

    def _store_receipts(self) -> None:
        # Receipts stay in memory if the store fails, so a full disk cannot cause a duplicate send.
        target_receipts = {receipt for receipt in self._receipts if receipt[1] == self._target_name}
        for message_id, target in target_receipts:
            self._outbox.mark_sent(message_id, target)
        if target_receipts:
            self._outbox.commit()
            self._receipts -= target_receipts
