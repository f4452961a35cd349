"""Replication state for one log and one peer: the send queues and the reconciliation timers.

Scala's apps reconcile periodically. Rota's machines exchange one fingerprint after each change, in
a status message that the apps would ignore, and reconcile only while the fingerprints differ.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from itertools import islice

from rota.concurrency.backoff import ExponentialBackoff
from rota.concurrency.token_bucket import TokenBucket
from rota.units import HOUR_MS
from rota_sync.mesh import reconcile
from rota_sync.mesh.reconcile import ReconcileMessage
from rota_sync.storage.id_set import IdSet, RangeSummary
from rota_sync.storage.logs import ReplicatedLog
from rota_sync.storage.replica import Replica

# Queue limits for a slow peer. Overflow is dropped and later recovered by reconciliation.
MAX_QUEUED_IDS = 50_000
MAX_QUEUED_MESSAGES = 1_000
# Rejected ids are advertised as stored, so that the peer stops sending them. They expire, in case
# an invalid entry was sent under the id of a valid one.
MAX_REJECTED_IDS = 10_000
REJECTED_IDS_TTL_MS = HOUR_MS

# Fingerprints differ while entries are in transit, so only a persistent difference is repaired.
INITIAL_REPAIR_DELAY_MS = 1_000
STATUS_INTERVAL_MS = 300_000
# With more undelivered edits than this, a status omits the list.
MAX_UNDELIVERED_IDS_LISTED = 256
# The same interval as Scala's desktop app.
SCALA_RECONCILE_INTERVAL_MS = 30_000
# During its initial sync, a phone restarts reconciliation every few seconds and would request
# entries already in transit. Its `fp` messages are ignored while more ids than this are queued.
SCALA_BUSY_IDS = 100

# The rate limit cost of comparing one range, in units of ids listed or sent.
_RANGE_COST = 16


class ReplicationState(ABC):
    """Queues entry ids and control messages of one log for one peer."""

    # The token bucket's capacity and refill rate, in ids listed or sent.
    burst: int
    refill_per_second: int

    def __init__(self, replica: Replica, log: ReplicatedLog, local_name: str, now_ms: int) -> None:
        self._replica = replica
        self.log = log
        self._local_name = local_name
        self._queued_ids: dict[str, None] = {}
        self._messages: deque[ReconcileMessage] = deque(maxlen=MAX_QUEUED_MESSAGES)
        self._rejected_ids: set[str] = set()
        self._rejected_expiry_ms = now_ms
        self._advertised_ids_cache: tuple[RangeSummary, IdSet] | None = None
        self._token_bucket = TokenBucket(rate_per_s=self.refill_per_second, burst=self.burst)

    @property
    @abstractmethod
    def due_ms(self) -> int:
        """The time at which `enqueue_due_messages` next has work, unless input arrives first."""

    @abstractmethod
    def enqueue_due_messages(self, now_ms: int) -> None:
        """Queue the control messages that are due at `now_ms`."""

    @abstractmethod
    def handle_message(self, message: object, now_ms: int, *, is_signed: bool) -> None:
        """Handle the payload of a `sync.req`."""

    def enqueue_ids(self, ids: Iterable[str]) -> None:
        self._queued_ids.update(dict.fromkeys(islice(ids, MAX_QUEUED_IDS - len(self._queued_ids))))

    def mark_admitted(self, ids: Iterable[str]) -> None:
        if self._rejected_ids:
            self._rejected_ids.difference_update(ids)

    def mark_rejected(self, ids: Iterable[str], now_ms: int) -> None:
        if not self._rejected_ids:
            self._rejected_expiry_ms = now_ms + REJECTED_IDS_TTL_MS
        self._rejected_ids.update(islice(ids, MAX_REJECTED_IDS - len(self._rejected_ids)))
        self._advertised_ids_cache = None

    def peek_ids(self, limit: int) -> list[str]:
        return list(islice(self._queued_ids, limit))

    def mark_sent(self, entry_id: str) -> None:
        del self._queued_ids[entry_id]

    def pop_message(self) -> ReconcileMessage | None:
        return self._messages.popleft() if self._messages else None

    def _start_reconciliation(self, now_ms: int) -> None:
        self._messages.append(
            reconcile.build_initial_message(self._get_advertised_ids(now_ms), self._local_name)
        )

    def _handle_reconcile_message(
        self, message: object, now_ms: int, *, skip_narrowing: bool
    ) -> None:
        if not self._token_bucket.has_tokens(now_s=now_ms / 1000):
            return
        response = reconcile.handle_message(
            self._get_advertised_ids(now_ms),
            self._local_name,
            message,
            skip_narrowing=skip_narrowing,
        )
        self._messages.extend(response.replies)
        self.enqueue_ids(response.ids_to_send)
        cost = _RANGE_COST * reconcile.BRANCHING_FACTOR + len(response.ids_to_send)
        cost += sum(_RANGE_COST + len(reply.get("ids", ())) for reply in response.replies)
        self._token_bucket.consume(cost, now_s=now_ms / 1000)

    def _get_advertised_ids(self, now_ms: int) -> IdSet:
        if now_ms >= self._rejected_expiry_ms:
            self._rejected_ids.clear()
        stored_ids = self.log.ids
        if not self._rejected_ids:
            return stored_ids
        if (
            self._advertised_ids_cache is None
            or self._advertised_ids_cache[0] != stored_ids.summary
        ):
            self._advertised_ids_cache = (
                stored_ids.summary,
                stored_ids.copy_with_ids(self._rejected_ids),
            )
        return self._advertised_ids_cache[1]


class ScalaReplicationState(ReplicationState):
    """State for a broadcast transport shared by Scala apps, on which frames can be replayed."""

    burst = 200_000
    refill_per_second = 1_000

    def __init__(self, replica: Replica, log: ReplicatedLog, local_name: str, now_ms: int) -> None:
        super().__init__(replica, log, local_name, now_ms)
        self._reconcile_at_ms = now_ms

    @property
    def due_ms(self) -> int:
        return self._reconcile_at_ms

    def enqueue_due_messages(self, now_ms: int) -> None:
        if now_ms >= self._reconcile_at_ms:
            self._reconcile_at_ms = now_ms + SCALA_RECONCILE_INTERVAL_MS
            if not self._queued_ids:
                self._start_reconciliation(now_ms)

    def handle_message(self, message: object, now_ms: int, *, is_signed: bool) -> None:
        is_fingerprint_message = isinstance(message, dict) and message.get("t") == "fp"
        if is_fingerprint_message and len(self._queued_ids) > SCALA_BUSY_IDS:
            return
        # The desktop app signs these messages. The phone app, which throttles them, does not.
        self._handle_reconcile_message(message, now_ms, skip_narrowing=not is_signed)


class MeshReplicationState(ReplicationState):
    """State for another machine of the fleet.

    A status also lists the owner's entries whose delivery to the session's machine is unconfirmed.
    Peers with equal fingerprints merge these lists, so confirmations propagate through a relay.
    """

    burst = 1_000_000
    refill_per_second = 50_000

    def __init__(self, replica: Replica, log: ReplicatedLog, local_name: str, now_ms: int) -> None:
        super().__init__(replica, log, local_name, now_ms)
        self._remote_fingerprint: str | None = None
        self._remote_undelivered_ids: list[str] | None = None
        self._last_status: ReconcileMessage | None = None
        self._last_status_inputs: tuple[RangeSummary, int, bool] | None = None
        self._status_due_ms = now_ms
        self._repair_at_ms: float = math.inf
        self._repair_backoff = ExponentialBackoff(INITIAL_REPAIR_DELAY_MS, STATUS_INTERVAL_MS)

    @property
    def is_in_sync(self) -> bool:
        return self._remote_fingerprint == self.log.ids.summary.fingerprint

    @property
    def due_ms(self) -> int:
        return int(min(self._status_due_ms, self._repair_at_ms))

    def enqueue_due_messages(self, now_ms: int) -> None:
        # A status must describe the log after all queued entries have been sent.
        if self._queued_ids:
            return
        if self.is_in_sync:
            self._repair_at_ms = math.inf
            self._repair_backoff.reset()
            if self._remote_undelivered_ids is not None:
                undelivered_ids, self._remote_undelivered_ids = self._remote_undelivered_ids, None
                self._replica.mark_delivered(self.log, undelivered_ids=set(undelivered_ids))
        elif now_ms >= self._repair_at_ms:
            self._start_reconciliation(now_ms)
            self._repair_backoff.advance()
            self._repair_at_ms = now_ms + self._repair_backoff.delay
        elif self._remote_fingerprint is not None:
            self._repair_at_ms = min(self._repair_at_ms, now_ms + self._repair_backoff.delay)
        self._enqueue_status(now_ms)

    def _enqueue_status(self, now_ms: int) -> None:
        """Queue a status if it differs from the last one, or if the periodic one is due."""
        is_due = now_ms >= self._status_due_ms
        status_inputs = (self.log.ids.summary, self.log.delivered_seq, self.is_in_sync)
        if is_due or status_inputs != self._last_status_inputs:
            self._last_status_inputs = status_inputs
            if (status := self._build_status()) != self._last_status or is_due:
                self._last_status, self._status_due_ms = status, now_ms + STATUS_INTERVAL_MS
                self._messages.append(status)

    def handle_message(self, message: object, now_ms: int, *, is_signed: bool) -> None:
        match message:
            case {
                "t": "status",
                "from": str(sender),
                "fp": str(remote_fingerprint),
                "size": int(remote_size),
                **other_fields,
            }:
                if self._remote_fingerprint is None:
                    # The peer may have dropped our status before it had the key, so resend it.
                    # Only the side with the lower (size, name) starts the repair.
                    self._status_due_ms = now_ms
                    if (self.log.ids.summary.size, self._local_name) < (remote_size, sender):
                        self._repair_at_ms = now_ms
                undelivered_ids = other_fields.get("waiting")
                self._remote_fingerprint = remote_fingerprint
                self._remote_undelivered_ids = (
                    undelivered_ids if reconcile.is_string_list(undelivered_ids) else None
                )
            case _:
                self._status_due_ms = now_ms
                self._handle_reconcile_message(message, now_ms, skip_narrowing=False)

    def _build_status(self) -> ReconcileMessage:
        summary = self.log.ids.summary
        # The list is meaningful only to a peer with the same entries.
        max_listed_ids = MAX_UNDELIVERED_IDS_LISTED if self.is_in_sync else 0
        undelivered_ids = self.log.list_undelivered_ids(max_listed_ids + 1)
        return {
            "v": 2,
            "t": "status",
            "from": self._local_name,
            "fp": summary.fingerprint,
            "size": summary.size,
            "waiting": undelivered_ids if len(undelivered_ids) <= max_listed_ids else None,
        }
