"""The single path that admits, stores, applies and publishes local and remote entries.

Memory is updated only after the store commits, so a failed write changes nothing.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeGuard

from rota.calendar.admission import takes_precedence
from rota.calendar.entries.ids import PREFIX, get_written_ms
from rota.calendar.view import ViewDelta
from rota.concurrency.token_bucket import TokenBucket
from rota.errors import LimitError, RefusedError, RotaError
from rota.scala import BadEntryError, Entry, VerifiedEntry, load_verified_entry, verify_batch
from rota.scala.entry import MAX_ENVELOPE_FIELD_CHARS
from rota.telemetry import api
from rota_sync.storage.logs import ReplicatedLog
from rota_sync.storage.store import (
    EntryRow,
    IdempotencyRecord,
    QuotaUsage,
    RejectedEntry,
    StoredEntry,
    SyncStore,
)

logger = logging.getLogger(__name__)

# Per log. Any holder of the read key can sign invalid entries, so the owner's have a separate
# limit: they are real events from the Scala apps, which the owner may adopt.
MAX_REJECTED_OWNER_ENTRIES = 200
MAX_REJECTED_OTHER_ENTRIES = 20
# An out-of-order entry makes the view refold all later entries. A partition causes a few refolds;
# a leaked session key could cause unboundedly many. The burst costs about one second.
REFOLD_BURST = 100_000
REFOLDS_PER_SECOND = 200


@dataclass(frozen=True)
class LogChangeEvent:
    """A change to `log`. If `entries` is empty, its rejections or `delivered_seq` changed."""

    log: ReplicatedLog
    entries: Sequence[StoredEntry] = ()
    # The change that `entries` made to a calendar's view.
    changes: ViewDelta | None = None
    # The log was just opened, so subscribers must discard their cached state for it.
    is_reset: bool = False
    # The peer that sent `entries`, or None for a local write.
    source: object = None


class _WriteBatch:
    """Admitted entries to be committed in one transaction."""

    def __init__(self, store: SyncStore) -> None:
        self._last_seq = store.last_seq
        self.rows: dict[ReplicatedLog, list[EntryRow]] = {}
        self.usage: dict[tuple[str, str], QuotaUsage] = {}
        self.replaced_ids: set[tuple[str, str]] = set()

    def add(
        self, log: ReplicatedLog, entry: VerifiedEntry, *, is_replacement: bool = False
    ) -> None:
        stored = StoredEntry(self._last_seq + 1, entry, log.parse_run_summary(entry))
        encoded_entry = entry.to_wire()
        quota = log.get_quota(stored)
        usage = self.usage.get((log.id, quota.name)) or log.usage.get(quota.name, QuotaUsage())
        if quota.max_bytes is not None and usage.byte_count + len(encoded_entry) > quota.max_bytes:
            raise LimitError(quota.exceeded_message)
        self._last_seq += 1
        self.rows.setdefault(log, []).append(
            EntryRow(log.id, stored, entry.author == log.owner_address, encoded_entry)
        )
        self.usage[log.id, quota.name] = QuotaUsage(
            usage.entry_count + (not is_replacement),
            usage.byte_count + len(encoded_entry),
            max(usage.highest_stamp, entry.stamp),
        )
        if is_replacement:
            self.replaced_ids.add((log.id, entry.id))


class Replica:
    """Owns the open logs, writes entries to them, and publishes each change."""

    def __init__(self, store: SyncStore, clock: Callable[[], int]) -> None:
        self.store = store
        self.clock = clock
        # By log id. The fleet log is opened first, so it iterates first.
        self.logs: dict[str, ReplicatedLog] = {}
        self._subscribers: list[Callable[[LogChangeEvent], None]] = []
        self._pending_events: deque[LogChangeEvent] = deque()
        self._is_publishing = False
        self._refold_buckets: defaultdict[str, TokenBucket] = defaultdict(
            partial(TokenBucket, rate_per_s=REFOLDS_PER_SECOND, burst=REFOLD_BURST)
        )

    def subscribe(self, subscriber: Callable[[LogChangeEvent], None]) -> Callable[[], None]:
        """Call `subscriber` with each committed event, in order. Returns an unsubscriber."""
        self._subscribers.append(subscriber)
        return lambda: self._subscribers.remove(subscriber)

    def open_log(self, log: ReplicatedLog) -> None:
        self.logs[log.id] = log
        self._publish_events([LogChangeEvent(log, is_reset=True)])

    def close_log(self, log_id: str) -> None:
        """Stop serving `log_id`. Its entries remain on disk."""
        del self.logs[log_id]

    def append_entries(
        self,
        entries_by_log: Mapping[ReplicatedLog, Sequence[VerifiedEntry]],
        idempotency_record: IdempotencyRecord | None = None,
    ) -> None:
        """Durably store the local `entries_by_log` and `idempotency_record` in one transaction."""
        batch = _WriteBatch(self.store)
        for log, entries in entries_by_log.items():
            stored_entries = log.read_encoded_entries([entry.id for entry in entries])
            for entry in entries:
                if reason := log.get_rejection_reason(entry):
                    raise RefusedError(f"Nothing was written, because {reason}.")
                if entry.id not in stored_entries:
                    batch.add(log, entry)
        self._commit_batch(batch, idempotency_record, source=None)

    def receive_entries(
        self, log: ReplicatedLog, values: Sequence[dict[str, Any]], source: object
    ) -> list[str]:
        """Store the admissible entries in a peer's `values`. Returns the ids left unstored."""
        parsed_entries = []
        for value in values:
            with suppress(BadEntryError):
                parsed_entries.append(Entry.from_json(value))
        ids = {entry_id for value in values if _is_valid_id(entry_id := value.get("id"))}
        stored_entries = log.read_encoded_entries(ids)
        admitted_entries, rejections = _partition_entries(
            log,
            [entry for entry in parsed_entries if _is_unseen(entry, stored_entries)],
            stored_entries,
        )
        if self._refold_buckets[log.id].get_delay_s(now_s=self.clock() / 1000):
            # The refold limit is exceeded. Reconciliation resends the omitted entries.
            admitted_entries = [
                entry
                for entry in admitted_entries
                if entry.author == log.owner_address or log.parse_run_summary(entry)
            ]
        batch = _WriteBatch(self.store)
        accepted_ids = set()
        for entry in admitted_entries:
            with suppress(LimitError):
                batch.add(log, entry, is_replacement=entry.id in stored_entries)
                accepted_ids.add(entry.id)
        if len(accepted_ids) < len(admitted_entries):
            logger.warning("log.full", extra={"log": log.id})
        if accepted_ids:
            self._commit_batch(batch, None, source)
            lag_ms = self.clock() - max(map(get_written_ms, admitted_entries))
            api.record_duration("rota.sync.lag", max(lag_ms, 0) / 1000)
        self._record_rejections(log, rejections)
        return sorted(ids - stored_entries.keys() - accepted_ids)

    def mark_delivered(self, log: ReplicatedLog, *, undelivered_ids: Collection[str]) -> None:
        if (seq := log.compute_delivered_seq(undelivered_ids)) > log.delivered_seq:
            self.store.set_delivered_seq(log.id, seq)
            log.delivered_seq = seq
            self._publish_events([LogChangeEvent(log)])

    def _commit_batch(
        self, batch: _WriteBatch, idempotency_record: IdempotencyRecord | None, source: object
    ) -> None:
        rows = [row for rows in batch.rows.values() for row in rows]
        if not rows and not idempotency_record:
            return
        self.store.append_rows(rows, batch.usage, idempotency_record)
        events = []
        for log, rows in batch.rows.items():
            log.usage |= {
                name: usage for (log_id, name), usage in batch.usage.items() if log_id == log.id
            }
            entries = [row.stored_entry for row in rows]
            new_ids = [
                stored.entry.id
                for stored in entries
                if (log.id, stored.entry.id) not in batch.replaced_ids
            ]
            log.register_ids(new_ids)
            changes = log.apply_entries(entries)
            if changes and changes.refolded_count:
                self._refold_buckets[log.id].consume(
                    changes.refolded_count, now_s=self.clock() / 1000
                )
            is_new_log = log.id not in self.logs
            self.logs.setdefault(log.id, log)
            events.append(LogChangeEvent(log, entries, changes, is_new_log, source))
        self._publish_events(events)

    def _record_rejections(
        self, log: ReplicatedLog, rejections: Iterable[tuple[VerifiedEntry, str]]
    ) -> None:
        known_ids = {rejected.id for rejected in log.rejected_entries}
        owner_entry_count = sum(
            rejected.entry.author == log.owner_address for rejected in log.rejected_entries
        )
        remaining_slots = {
            True: MAX_REJECTED_OWNER_ENTRIES - owner_entry_count,
            False: MAX_REJECTED_OTHER_ENTRIES - (len(known_ids) - owner_entry_count),
        }
        new_rejections: list[RejectedEntry] = []
        for entry, reason in rejections:
            by_owner = entry.author == log.owner_address
            if (
                remaining_slots[by_owner] > 0
                and (rejection_id := log.get_rejection_id(entry))
                and rejection_id not in known_ids
            ):
                known_ids.add(rejection_id)
                remaining_slots[by_owner] -= 1
                seq = self.store.last_seq + len(new_rejections) + 1
                new_rejections.append(RejectedEntry(seq, rejection_id, entry, reason, self.clock()))
        if new_rejections:
            self.store.add_rejected_entries(log.id, new_rejections)
            log.rejected_entries += new_rejections
            logger.info("entries.refused", extra={"log": log.id, "count": len(new_rejections)})
            self._publish_events([LogChangeEvent(log)])

    def _publish_events(self, events: Iterable[LogChangeEvent]) -> None:
        # A subscriber may write. Its events are queued, so all subscribers see the same order.
        self._pending_events.extend(events)
        if self._is_publishing:
            return
        self._is_publishing = True
        try:
            while self._pending_events:
                event = self._pending_events.popleft()
                for subscriber in list(self._subscribers):
                    _notify_subscriber(subscriber, event)
        finally:
            self._is_publishing = False


def _notify_subscriber(subscriber: Callable[[LogChangeEvent], None], event: LogChangeEvent) -> None:
    # The entries are already committed, so a subscriber's error must not propagate to the writer.
    try:
        subscriber(event)
    except RotaError as error:
        logger.error("subscriber.failed", extra={"reason": str(error)})
    except Exception:
        logger.exception("subscriber.crashed")


def _partition_entries(
    log: ReplicatedLog, entries: list[Entry], stored_entries: Mapping[str, bytes]
) -> tuple[list[VerifiedEntry], list[tuple[VerifiedEntry, str]]]:
    """Return the admitted `entries`, one per id, and the rejected ones. Drop bad signatures."""
    admitted_entries: dict[str, VerifiedEntry] = {}
    rejections = []
    for entry in verify_batch(entries):
        if isinstance(entry, BadEntryError):
            continue
        if reason := log.get_rejection_reason(entry):
            rejections.append((entry, reason))
            continue
        existing_entry = admitted_entries.get(entry.id) or (
            entry.id in stored_entries and load_verified_entry(stored_entries[entry.id])
        )
        if not existing_entry or takes_precedence(entry, existing_entry):
            admitted_entries[entry.id] = entry
    return list(admitted_entries.values()), rejections


def _is_unseen(entry: Entry, stored_entries: Mapping[str, bytes]) -> bool:
    if entry.id not in stored_entries:
        return True
    # A Rota id is derived from the entry's content. Only Scala app ids can collide.
    return not entry.id.startswith(PREFIX) and entry != load_verified_entry(
        stored_entries[entry.id]
    )


def _is_valid_id(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and 0 < len(value) <= MAX_ENVELOPE_FIELD_CHARS
