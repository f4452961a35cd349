"""Transport-independent replication: floods new entries and repairs gaps by reconciliation.

This module performs no blocking, clock reads or socket I/O. A transport attaches a
`ReplicationPeer`, passes it inbound frames, and polls it when it can send, so a slow transport
blocks no other. `now_ms` may come from any monotonic clock.

Frames cannot loop: an entry is forwarded only on first admission, never to its source peer, and
reconciliation messages are never forwarded.
"""

import uuid
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import orjson

from rota_sync.mesh.reconcile import ReconcileMessage
from rota_sync.mesh.replication_state import (
    MeshReplicationState,
    ReplicationState,
    ScalaReplicationState,
)
from rota_sync.storage.logs import ReplicatedLog
from rota_sync.storage.replica import LogChangeEvent, Replica

# Logos Delivery's limit, and twice the largest entry.
MAX_FRAME_BYTES = 150 * 1024
# Admitting this many entries blocks the receiver's event loop for tens of milliseconds.
BATCH_ENTRIES = 500
BATCH_BYTES = 1024 * 1024

_SYNC_REQUEST_TYPE = "sync.req"


class FrameBatch(NamedTuple):
    log_id: str
    frames: list[bytes]


class Replicator:
    """Broadcasts the changes of `replica` to all attached peers."""

    def __init__(self, replica: Replica, local_name: str) -> None:
        """`local_name` identifies this machine as the sender of reconciliation messages."""
        self._replica = replica
        self._local_name = local_name
        self._peers: set[ReplicationPeer] = set()
        replica.subscribe(self._broadcast_change)

    def attach_peer(
        self,
        *,
        can_replicate: Callable[[str], bool],
        on_ready: Callable[[], None],
        is_scala: bool = False,
    ) -> "ReplicationPeer":
        """Start replicating with one machine or, if `is_scala`, one transport of Scala apps.

        `can_replicate(log_id)` is evaluated on every use. `on_ready` is called when
        `ReplicationPeer.poll_frames` may return new frames.
        """
        peer = ReplicationPeer(
            self._replica,
            self._local_name,
            can_replicate,
            on_ready,
            ScalaReplicationState if is_scala else MeshReplicationState,
        )
        self._peers.add(peer)
        return peer

    def index_next_batch(self) -> bool:
        """Index one batch of the entry ids that peers require. Returns False if none remained."""
        return any(log.index_next_batch() for log in self._replica.logs.values())

    def detach_peer(self, peer: "ReplicationPeer") -> None:
        self._peers.discard(peer)

    def _broadcast_change(self, event: LogChangeEvent) -> None:
        for peer in self._peers:
            peer.handle_log_change(event)


class ReplicationPeer:
    """The replication endpoint of one transport connection, covering all logs that it may use."""

    def __init__(
        self,
        replica: Replica,
        local_name: str,
        can_replicate: Callable[[str], bool],
        on_ready: Callable[[], None],
        state_class: type[ReplicationState],
    ) -> None:
        self._replica = replica
        self._local_name = local_name
        self._can_replicate = can_replicate
        self._on_ready = on_ready
        self._state_class = state_class
        self._states: dict[str, ReplicationState] = {}
        # By log id: the time until which an unchanged log has nothing to send. This keeps the cost
        # of an edit independent of the number of calendars.
        self._idle_until_ms: dict[str, int] = {}

    @property
    def due_ms(self) -> int | None:
        """The time of the next poll after an empty `poll_frames`, unless `on_ready` comes first."""
        return min((state.due_ms for state in self._states.values()), default=None)

    @property
    def is_in_sync(self) -> bool:
        """Whether the peer's last status matches the local fingerprint in every shared log."""
        states = self._states.values()
        return bool(states) and all(
            isinstance(state, MeshReplicationState) and state.is_in_sync for state in states
        )

    def receive_frames(self, log_id: str, frames: Iterable[bytes], now_ms: int) -> None:
        """Process `frames` of `log_id`, dropping those that are unauthorized or undecryptable."""
        log = self._replica.logs.get(log_id)
        if log is None or not self._can_replicate(log_id):
            return
        state = self._get_state(log, now_ms)
        decoded_values = [value for frame in frames if (value := _decode_frame(log, frame))]
        entries = [value for value in decoded_values if value.get("type") != _SYNC_REQUEST_TYPE]
        if entries and (rejected_ids := self._replica.receive_entries(log, entries, source=self)):
            state.mark_rejected(rejected_ids, now_ms)
        for value in decoded_values:
            if value.get("type") == _SYNC_REQUEST_TYPE:
                state.handle_message(value.get("payload"), now_ms, is_signed=bool(value.get("sig")))
        self._idle_until_ms.pop(log_id, None)
        self._on_ready()

    def poll_frames(self, now_ms: int) -> list[FrameBatch]:
        """Return the next frames to send, up to about `BATCH_BYTES`, with the fleet log's first."""
        logs = [log for log in self._replica.logs.values() if self._can_replicate(log.id)]
        self._states = {log.id: self._get_state(log, now_ms) for log in logs}
        batches = []
        remaining_bytes = BATCH_BYTES
        for log_id, state in self._states.items():
            if remaining_bytes <= 0 or now_ms < self._idle_until_ms.get(log_id, now_ms):
                continue
            if plaintexts := self._drain_queue(state, remaining_bytes, now_ms):
                batches.append(FrameBatch(log_id, list(map(state.log.cipher.encrypt, plaintexts))))
                remaining_bytes -= sum(map(len, plaintexts))
            else:
                self._idle_until_ms[log_id] = state.due_ms
        return batches

    def handle_log_change(self, event: LogChangeEvent) -> None:
        self._idle_until_ms.pop(event.log.id, None)
        if state := self._states.get(event.log.id):
            ids = [stored.entry.id for stored in event.entries]
            state.mark_admitted(ids)
            if event.source is not self:
                state.enqueue_ids(ids)
        if self._can_replicate(event.log.id):
            self._on_ready()

    def _get_state(self, log: ReplicatedLog, now_ms: int) -> ReplicationState:
        state = self._states.get(log.id)
        if state is None or state.log is not log:
            state = self._states[log.id] = self._state_class(
                self._replica, log, self._local_name, now_ms
            )
            self._idle_until_ms.pop(log.id, None)
        return state

    def _drain_queue(
        self, state: ReplicationState, remaining_bytes: int, now_ms: int
    ) -> list[bytes]:
        plaintexts: list[bytes] = []
        # Requested ids that are not stored produce no frames, so several batches may be needed.
        while not plaintexts and (ids := state.peek_ids(BATCH_ENTRIES)):
            encoded_entries = state.log.read_encoded_entries(ids)
            for entry_id in ids:
                if remaining_bytes <= 0:
                    break
                state.mark_sent(entry_id)
                if plaintext := encoded_entries.get(entry_id):
                    plaintexts.append(plaintext)
                    remaining_bytes -= len(plaintext)
        state.enqueue_due_messages(now_ms)
        while remaining_bytes > 0 and (message := state.pop_message()):
            plaintexts.append(_encode_envelope(message))
            remaining_bytes -= len(plaintexts[-1])
        return plaintexts


def _decode_frame(log: ReplicatedLog, frame: bytes) -> dict[str, Any] | None:
    plaintext = log.cipher.decrypt(frame) if len(frame) <= MAX_FRAME_BYTES else None
    try:
        value = orjson.loads(plaintext or b"")
    except orjson.JSONDecodeError:
        return None
    return value if isinstance(value, dict) else None


def _encode_envelope(message: ReconcileMessage) -> bytes:
    # Unsigned, like the phone app's. The stamp is zero because a phone advances its clock from it.
    sender = message["from"]
    return orjson.dumps(
        {
            "v": 1,
            "id": str(uuid.uuid4()),
            "type": _SYNC_REQUEST_TYPE,
            "hlc": {"wall": 0, "ctr": 0, "dev": sender},
            "dev": sender,
            "payload": message,
        }
    )
