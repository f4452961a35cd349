"""Publishes runs and notices to the calendar, retrying each until sync acknowledges it."""

import asyncio
from collections import defaultdict, deque
from contextlib import ExitStack
from typing import Protocol

from rota.concurrency.backoff import ExponentialBackoff
from rota.errors import BadInputError, RotaError, UnavailableError
from rota.model import Notice, Run
from rota.model.run import SUMMARY_INTERVAL_MS
from rota.rpc.convert import to_message
from rota.telemetry import api
from rota.v1 import notice_pb2, run_pb2, runner_pb2
from rota_runner.runtime.clock import WallClock
from rota_runner.store.calendar_outbox import (
    CalendarItem,
    CalendarOutbox,
    ItemKind,
    PendingSummary,
    SummaryKey,
)
from rota_runner.store.database import Database
from rota_runner.store.event_log import EventLog

# Sync signs each item. This delay leaves the CPU to runs that are due at the same time.
BATCH_DELAY_S = 0.25
MAX_BATCH_SIZE = 200
FIRST_RETRY_MS = 1_000
MAX_RETRY_MS = 600_000


class CalendarWriter(Protocol):
    """The part of sync's API that writes to calendars."""

    async def record(self, request: runner_pb2.RecordRequest) -> None:
        """Raise a RotaError unless sync stored all items of `request`."""


class CalendarPublisher:
    """Queues each session's items in `outbox`, and sends them to `writer` in batches."""

    def __init__(
        self,
        database: Database,
        outbox: CalendarOutbox,
        clock: WallClock,
        writer: CalendarWriter,
        event_log: EventLog,
    ) -> None:
        self._db, self._outbox, self._clock = database, outbox, clock
        self._writer, self._event_log = writer, event_log
        self._wakeup_events: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._flush_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._traces: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=MAX_BATCH_SIZE))
        self.refusals: dict[str, str] = {}
        """Sync's error message for each session whose items it currently rejects."""

    def enqueue_run(self, session: str, run: Run) -> None:
        self._enqueue_item(session, "run", to_message(run, run_pb2.Run).SerializeToString())
        if trace := api.get_traceparent():
            self._traces[session].append(trace)

    def add_to_summary(self, session: str, series_key: str, run: Run, *, written_ms: int) -> int:
        """Merge `run` into the summary of `series_key`, and return the summary's release time."""
        key = SummaryKey(session, series_key, run.outcome.value)
        summary = to_message(run, run_pb2.Run)
        if pending := self._outbox.get_summary(key):
            release_ms = pending.release_ms
            previous_summary = run_pb2.Run.FromString(pending.payload)
            summary.count += previous_summary.count
            summary.started_ms = previous_summary.started_ms
        else:
            release_ms = max(min(written_ms, run.ended_ms) + SUMMARY_INTERVAL_MS, run.ended_ms)
            self._wakeup_events[session].set()
        self._outbox.save_summary(key, PendingSummary(release_ms, summary.SerializeToString()))
        return release_ms

    def enqueue_notice(self, session: str, notice: Notice) -> None:
        payload = to_message(notice, notice_pb2.Notice).SerializeToString()
        self._enqueue_item(session, "episode", payload)

    def enqueue_resolved_notice(self, session: str, notice_id: str) -> None:
        self._enqueue_item(session, "resolved", notice_id.encode())

    def enqueue_approval_request(self, session: str, routine_id: str) -> None:
        self._enqueue_item(session, "unapproved", routine_id.encode())

    def retry_now(self, session: str) -> None:
        """End the current retry delay, after a reconnection or a clock change."""
        self._wakeup_events[session].set()

    async def run_flush_loop(self, session: str) -> None:
        backoff = ExponentialBackoff(FIRST_RETRY_MS, MAX_RETRY_MS)
        while True:
            await asyncio.sleep(BATCH_DELAY_S)
            if await self.flush(session):
                backoff.reset()
                until_ms = self._outbox.get_next_release_ms(session)
            else:
                until_ms = self._clock.get_now_ms() + int(backoff.advance())
            await self._clock.wait(self._wakeup_events[session], until_ms=until_ms)

    async def flush(self, session: str) -> bool:
        """Send the items and due summaries of `session`. Return False if a batch failed."""
        async with self._flush_locks[session]:
            now_ms = self._clock.get_now_ms()
            # A release time beyond one interval means that the clock has been set back.
            self._outbox.release_summaries(session, now_ms, now_ms + SUMMARY_INTERVAL_MS)
            while items := self._outbox.list_items(session, MAX_BATCH_SIZE):
                # The calendar must not contain a result that a crash could roll back.
                self._db.commit()
                if not await self._send_batch(session, items):
                    return False
                self._outbox.delete_items(session, items[-1].seq)
            return True

    async def _send_batch(self, session: str, items: list[CalendarItem]) -> bool:
        request = _build_request(session, items)
        try:
            with ExitStack() as spans:
                for parent in self._traces.pop(session, None) or [""]:
                    attributes = {"rota.items": len(items)}
                    spans.enter_context(api.start_span("write_back", attributes, parent=parent))
                await self._writer.record(request)
        except UnavailableError:
            return False
        except BadInputError as error:
            if len(items) > 1:  # Send them singly, so that only the invalid item is dropped.
                return all([await self._send_batch(session, [item]) for item in items])
            self._event_log.add("write_back.dropped", str(error), session=session, error=True)
        except RotaError as error:
            if self.refusals.get(session) != str(error):
                self.refusals[session] = str(error)
                self._event_log.add("write_back.refused", str(error), session=session, error=True)
            return False
        self.refusals.pop(session, None)
        return True

    def _enqueue_item(self, session: str, kind: ItemKind, payload: bytes) -> None:
        self._outbox.add_item(session, kind, payload)
        self._wakeup_events[session].set()


def _build_request(session: str, items: list[CalendarItem]) -> runner_pb2.RecordRequest:
    request = runner_pb2.RecordRequest(session=session)
    for _, kind, payload in items:
        if kind == "unapproved":
            request.unapproved.append(payload.decode())
        elif kind == "resolved":
            request.resolved_notices.append(payload.decode())
        else:
            (request.runs if kind == "run" else request.incidents).add().MergeFromString(payload)
    return request
