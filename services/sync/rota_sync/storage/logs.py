"""The local replica of a log: its admission rule, quotas and in-memory state.

Only `Replica` modifies a log. All other code treats it as read-only.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from rota.calendar.admission import check_admission
from rota.calendar.entries.ids import MAX_TIME_MS
from rota.calendar.entries.run_summaries import RunPreview, parse_run_preview, parse_run_summary
from rota.calendar.entries.signer import ZERO_STAMP
from rota.calendar.rejections import compute_rejection_id
from rota.calendar.trust_anchors import TrustAnchors
from rota.calendar.view import CalendarView, ViewDelta
from rota.model.run import Run
from rota.scala import Stamp, VerifiedEntry, load_verified_entry
from rota_sync.crypto.frame_cipher import FrameCipher
from rota_sync.storage.id_set import IdRange, IdSet
from rota_sync.storage.store import RejectedEntry, StoredEntry, SyncStore

MIB = 1024 * 1024
# These entries are kept in memory. 10,000 routines use under a quarter of the quota.
MAX_SESSION_BYTES = 64 * MIB
# These entries stay on disk. The quota fits over a million runs: years at hundreds per day.
MAX_RUN_BYTES = 1024 * MIB

_ENTRIES_PER_PAGE = 200


class StorageQuota(NamedTuple):
    """The byte quota that an entry counts against. `max_bytes` is None for the owner."""

    name: str
    max_bytes: int | None = None
    exceeded_message: str = ""


OWNER_QUOTA = StorageQuota("owner")
_QUOTA_EXCEEDED_TEMPLATE = (
    "The session has filled its calendar with {} ({} MiB). The owner can move its routines to a "
    "new one with `rota session grant --new-calendar`."
)
_SESSION_QUOTA = StorageQuota(
    "session",
    MAX_SESSION_BYTES,
    _QUOTA_EXCEEDED_TEMPLATE.format("changes", MAX_SESSION_BYTES // MIB),
)
_RUN_QUOTA = StorageQuota(
    "runs", MAX_RUN_BYTES, _QUOTA_EXCEEDED_TEMPLATE.format("runs", MAX_RUN_BYTES // MIB)
)


class ReplicatedLog(ABC):
    """Base class of calendars and the fleet log."""

    def __init__(self, store: SyncStore, log_id: str, key: str, owner_address: str) -> None:
        self._store = store
        self.id = log_id
        self.owner_address = owner_address
        self.cipher = FrameCipher(key)
        self.usage = store.read_usage(log_id)
        self.rejected_entries: list[RejectedEntry] = store.read_rejected_entries(log_id)
        self.delivered_seq = store.get_delivered_seq(log_id)
        self._ids = IdSet(lambda id_range: store.iter_ids(log_id, id_range), eager=False)

    @abstractmethod
    def get_rejection_reason(self, entry: VerifiedEntry) -> str:
        """Return the reason that `entry` is rejected, as a clause, or "" if it is admitted."""

    @abstractmethod
    def get_quota(self, stored: StoredEntry) -> StorageQuota: ...

    @abstractmethod
    def apply_entries(self, entries: Sequence[StoredEntry]) -> ViewDelta | None:
        """Apply newly stored `entries` to the in-memory state. Returns the delta to publish."""

    def get_rejection_id(self, entry: VerifiedEntry) -> str:
        """Return the id under which to store the rejected `entry`, or "" to discard it."""
        return ""

    def parse_run_summary(self, entry: VerifiedEntry) -> Run | None:
        return None

    def list_undelivered_ids(self, limit: int = -1) -> list[str]:
        """Return the ids of owner entries whose delivery to the session is unconfirmed."""
        return []

    def compute_delivered_seq(self, undelivered_ids: Collection[str]) -> int:
        """Return the new `delivered_seq`, given that only `undelivered_ids` are undelivered."""
        return self.delivered_seq

    @property
    def entry_count(self) -> int:
        return sum(usage.entry_count for usage in self.usage.values())

    @property
    def ids(self) -> IdSet:
        while self.index_next_batch():
            pass
        return self._ids

    def index_next_batch(self) -> bool:
        """Index one batch of `ids`, which only peers require. Returns False if none remained."""
        was_indexing = self._ids.is_indexing
        self._ids.index_next_batch()
        return was_indexing

    def register_ids(self, ids: Sequence[str]) -> None:
        self._ids.register_ids(ids)

    def read_encoded_entries(self, ids: Collection[str]) -> dict[str, bytes]:
        return self._store.read_encoded_entries(self.id, ids)

    def iter_encoded_pages(self) -> Iterator[list[bytes]]:
        """Yield all encoded entries in pages. Writes between pages are allowed."""
        ids = list(self._store.iter_ids(self.id, IdRange()))
        for start in range(0, len(ids), _ENTRIES_PER_PAGE):
            yield list(self.read_encoded_entries(ids[start : start + _ENTRIES_PER_PAGE]).values())

    def read_entries(self, *, after_seq: int = 0) -> list[StoredEntry]:
        """Return the entries after `after_seq` in arrival order, excluding run summaries."""
        return self._store.read_entries(self.id, after_seq=after_seq)


class CalendarLog(ReplicatedLog):
    """The log of one session's calendar, with its folded `view`."""

    def __init__(
        self, store: SyncStore, anchors: TrustAnchors, key: str, *, is_local: bool
    ) -> None:
        """`is_local` is true if the calendar's session is on this machine."""
        super().__init__(store, anchors.calendar_id, key, anchors.owner)
        self.anchors = anchors
        self.is_local = is_local
        self.view = CalendarView(anchors, (stored.entry for stored in self.read_entries()))

    @property
    def highest_stamp(self) -> Stamp:
        """The highest admitted stamp, including those of run summaries."""
        return max((usage.highest_stamp for usage in self.usage.values()), default=ZERO_STAMP)

    @property
    def is_claimed(self) -> bool:
        """Whether the session has ever had the editor role in this calendar."""
        return _SESSION_QUOTA.name in self.usage or self.anchors.session in self.view.settings.roles

    def get_rejection_reason(self, entry: VerifiedEntry) -> str:
        refusal = check_admission(entry, self.anchors)
        return refusal.value if refusal else ""

    def get_quota(self, stored: StoredEntry) -> StorageQuota:
        if stored.entry.author == self.owner_address:
            return OWNER_QUOTA
        return _RUN_QUOTA if stored.run else _SESSION_QUOTA

    def apply_entries(self, entries: Sequence[StoredEntry]) -> ViewDelta:
        return self.view.add([stored.entry for stored in entries if not stored.run])

    def set_first_stamp(self, first_stamp: Stamp) -> None:
        """Lower the admission bound to `first_stamp`, after concurrent grants of this calendar."""
        self.anchors = self.view.anchors = replace(self.anchors, first_stamp=first_stamp)

    def get_rejection_id(self, entry: VerifiedEntry) -> str:
        return compute_rejection_id(entry, self.anchors)

    def parse_run_summary(self, entry: VerifiedEntry) -> Run | None:
        return parse_run_summary(entry, self.anchors)

    def list_runs(
        self,
        routine_id: str = "",
        *,
        from_ms: int = 0,
        before_ms: int = MAX_TIME_MS,
        limit: int = -1,
    ) -> list[Run]:
        """Return the newest `limit` runs due in [from_ms, before_ms), oldest first."""
        encoded_entries = self._store.read_encoded_runs(
            self.id, routine_id=routine_id, from_ms=from_ms, before_ms=before_ms, limit=limit
        )
        return self._parse_run_summaries(list(map(load_verified_entry, encoded_entries)))

    def list_run_previews(self, *, from_ms: int, before_ms: int) -> list[RunPreview]:
        """Return previews of the runs due in [from_ms, before_ms). Cheaper than `list_runs`."""
        encoded_entries = self._store.read_encoded_runs(
            self.id, routine_id="", from_ms=from_ms, before_ms=before_ms, limit=-1
        )
        return list(map(parse_run_preview, encoded_entries))

    def get_last_runs(self, routine_ids: Collection[str]) -> dict[str, Run]:
        return {
            run.routine: run
            for run in self._parse_run_summaries(self._store.read_last_runs(self.id, routine_ids))
        }

    def filter_stored_run_ids(self, run_ids: Collection[str]) -> set[str]:
        return self._store.filter_stored_run_ids(self.id, run_ids)

    def list_undelivered_ids(self, limit: int = -1) -> list[str]:
        return [entry_id for _, entry_id in self._read_undelivered_rows(limit)]

    def compute_delivered_seq(self, undelivered_ids: Collection[str]) -> int:
        delivered_rows = takewhile(
            lambda row: row[1] not in undelivered_ids, self._read_undelivered_rows(-1)
        )
        return max((seq for seq, _ in delivered_rows), default=self.delivered_seq)

    def _read_undelivered_rows(self, limit: int) -> list[tuple[int, str]]:
        if self.is_local:
            return []
        return self._store.read_owner_entry_ids(self.id, after_seq=self.delivered_seq, limit=limit)

    def _parse_run_summaries(self, entries: list[VerifiedEntry]) -> list[Run]:
        return [run for entry in entries if (run := self.parse_run_summary(entry))]
