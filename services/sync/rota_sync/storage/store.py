"""The SQLite store of all local logs. It performs no admission checks."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from rota.errors import DamagedStoreError
from rota.host.sqlite import (
    StoreConnection,
    begin_transaction,
    build_damaged_error,
    open_database,
    translate_storage_errors,
)
from rota.model.run import Run
from rota.scala import Stamp, VerifiedEntry, load_verified_entry
from rota_sync.storage.id_set import IdRange

# Retries occur within seconds, and this covers days of the heaviest use.
MAX_IDEMPOTENCY_RECORDS = 20_000

_MIGRATIONS = (
    """
    CREATE TABLE entries (
        seq      INTEGER PRIMARY KEY,  -- order of arrival here, shared with `refused`
        log      TEXT NOT NULL,
        id       TEXT NOT NULL,
        by_owner INTEGER NOT NULL,
        run      TEXT,                 -- these three only for a run's summary
        routine  TEXT,
        due_ms   INTEGER,
        wire     BLOB NOT NULL,
        UNIQUE (log, id)
    );
    CREATE INDEX entries_to_load ON entries (log, seq) WHERE run IS NULL;
    CREATE INDEX entries_by_owner ON entries (log, seq) WHERE by_owner;
    CREATE INDEX runs_by_id ON entries (log, run) WHERE run IS NOT NULL;
    CREATE INDEX runs_by_due ON entries (log, due_ms) WHERE run IS NOT NULL;
    CREATE INDEX runs_by_routine ON entries (log, routine, due_ms) WHERE run IS NOT NULL;

    -- Totals of `entries`, so that starting need not read the runs.
    CREATE TABLE usage (
        log     TEXT NOT NULL,
        account TEXT NOT NULL,
        entries INTEGER NOT NULL,
        bytes   INTEGER NOT NULL,
        wall    INTEGER NOT NULL,      -- the highest stamp
        ctr     INTEGER NOT NULL,
        PRIMARY KEY (log, account)
    ) WITHOUT ROWID;

    CREATE TABLE refused (
        seq      INTEGER PRIMARY KEY,
        log      TEXT NOT NULL,
        id       TEXT NOT NULL,
        reason   TEXT NOT NULL,
        at_ms    INTEGER NOT NULL,
        wire     BLOB NOT NULL,
        UNIQUE (log, id)
    );

    CREATE TABLE requests (
        number INTEGER PRIMARY KEY,
        caller TEXT NOT NULL,
        id     TEXT NOT NULL,
        digest BLOB NOT NULL,
        answer BLOB NOT NULL,
        UNIQUE (caller, id)
    );

    -- The owner's entries up to `seq` are known to have reached the session's machine.
    CREATE TABLE delivered (log TEXT PRIMARY KEY, seq INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE contacts (machine TEXT PRIMARY KEY, at_ms INTEGER NOT NULL) WITHOUT ROWID
    """,
)
_IN_JSON_ARRAY = "IN (SELECT value FROM json_each(?))"


class StoredEntry(NamedTuple):
    """An admitted entry. `seq` is the local arrival order across all logs."""

    seq: int
    entry: VerifiedEntry
    # Set if the entry is a run summary. Those stay on disk and are never added to a view.
    run: Run | None = None


class EntryRow(NamedTuple):
    log_id: str
    stored_entry: StoredEntry
    by_owner: bool
    encoded_entry: bytes


class QuotaUsage(NamedTuple):
    entry_count: int = 0
    byte_count: int = 0
    highest_stamp: Stamp = Stamp(0, 0)


class RejectedEntry(NamedTuple):
    """A validly signed entry that was not admitted. `id` is the id of its notice."""

    seq: int
    id: str
    entry: VerifiedEntry
    reason: str
    at_ms: int


class IdempotencyRecord(NamedTuple):
    """The stored response to a request, returned to a retry instead of writing again."""

    caller: str
    request_id: str
    # Distinguishes a retry from a different request with the same id.
    request_digest: bytes
    response: bytes


class SyncStore:
    """Reads and writes the tables of `sync.db`."""

    def __init__(self, path: Path) -> None:
        self._db = open_database(path, _MIGRATIONS)
        self.on_corruption: Callable[[DamagedStoreError], None] = lambda _: None
        self.last_seq: int = max(
            self._db.execute(f"SELECT coalesce(max(seq), 0) FROM {table}").fetchone()[0]
            for table in ("entries", "refused")
        )

    def close(self) -> None:
        self._db.close()

    def append_rows(
        self,
        rows: Sequence[EntryRow],
        usage: Mapping[tuple[str, str], QuotaUsage],
        idempotency_record: IdempotencyRecord | None = None,
    ) -> None:
        """Commit all arguments in one transaction. A row replaces one with the same log and id."""
        with self._open_transaction() as db:
            db.executemany(
                "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                map(_to_columns, rows),
            )
            db.executemany(
                "INSERT OR REPLACE INTO usage VALUES (?, ?, ?, ?, ?, ?)",
                (
                    (
                        *key,
                        quota_usage.entry_count,
                        quota_usage.byte_count,
                        *quota_usage.highest_stamp,
                    )
                    for key, quota_usage in usage.items()
                ),
            )
            if idempotency_record:
                insert_query = (
                    "INSERT INTO requests (caller, id, digest, answer) VALUES (?, ?, ?, ?)"
                )
                expired_row_id = (
                    db.execute(insert_query, idempotency_record).lastrowid or 0
                ) - MAX_IDEMPOTENCY_RECORDS
                db.execute("DELETE FROM requests WHERE number <= ?", (expired_row_id,))
        if rows:
            self.last_seq = rows[-1].stored_entry.seq

    def find_idempotency_record(self, caller: str, request_id: str) -> IdempotencyRecord | None:
        query = "SELECT caller, id, digest, answer FROM requests WHERE caller = ? AND id = ?"
        row = next(self._query_rows(query, (caller, request_id)), None)
        return IdempotencyRecord(*row) if row else None

    def read_usage(self, log_id: str) -> dict[str, QuotaUsage]:
        query = "SELECT account, entries, bytes, wall, ctr FROM usage WHERE log = ?"
        return {
            quota_name: QuotaUsage(entry_count, byte_count, Stamp(wall, counter))
            for quota_name, entry_count, byte_count, wall, counter in self._query_rows(
                query, (log_id,)
            )
        }

    def read_entries(self, log_id: str, *, after_seq: int = 0) -> list[StoredEntry]:
        """Return the entries after `after_seq` in arrival order, excluding run summaries."""
        query = (
            "SELECT seq, wire FROM entries INDEXED BY entries_to_load"
            " WHERE log = ? AND run IS NULL AND seq > ? ORDER BY seq"
        )
        rows = self._query_rows(query, (log_id, after_seq))
        return [StoredEntry(seq, self._decode_entry(encoded_entry)) for seq, encoded_entry in rows]

    def iter_ids(self, log_id: str, id_range: IdRange) -> Iterator[str]:
        """Yield the ids in `id_range` in ascending order, including those of run summaries."""
        query = "SELECT id FROM entries WHERE log = ? AND id > ?"
        values = [log_id, id_range.lower or ""]
        if id_range.upper is not None:
            query, values = f"{query} AND id <= ?", [*values, id_range.upper]
        return (entry_id for (entry_id,) in self._query_rows(f"{query} ORDER BY id", values))

    def read_encoded_entries(self, log_id: str, ids: Collection[str]) -> dict[str, bytes]:
        """Return the encoded entry, by id, for each of `ids` that is stored."""
        query = f"SELECT id, wire FROM entries WHERE log = ? AND id {_IN_JSON_ARRAY}"
        return dict(self._query_rows(query, (log_id, _as_json(ids))))

    def read_encoded_runs(
        self, log_id: str, *, routine_id: str, from_ms: int, before_ms: int, limit: int
    ) -> list[bytes]:
        """Return the newest `limit` summaries due in [from_ms, before_ms), oldest first."""
        index, routine_filter = (
            ("runs_by_routine", "routine = :routine") if routine_id else ("runs_by_due", 1)
        )
        query = (
            f"SELECT wire FROM entries INDEXED BY {index} WHERE log = :log AND run IS NOT NULL"
            f" AND {routine_filter} AND due_ms >= :first AND due_ms < :end"
            " ORDER BY due_ms DESC, seq DESC LIMIT :most"
        )
        values = {"log": log_id, "routine": routine_id, "first": from_ms, "end": before_ms}
        rows = list(self._query_rows(query, values | {"most": limit}))
        return [encoded_entry for (encoded_entry,) in reversed(rows)]

    def read_last_runs(self, log_id: str, routine_ids: Collection[str]) -> list[VerifiedEntry]:
        query = """
            SELECT wire FROM entries WHERE seq IN (
                SELECT (
                    SELECT seq FROM entries INDEXED BY runs_by_routine
                    WHERE log = ? AND run IS NOT NULL AND routine = value
                    ORDER BY due_ms DESC, seq DESC LIMIT 1
                ) FROM json_each(?)
            )
        """
        rows = self._query_rows(query, (log_id, _as_json(routine_ids)))
        return [self._decode_entry(encoded_entry) for (encoded_entry,) in rows]

    def filter_stored_run_ids(self, log_id: str, run_ids: Collection[str]) -> set[str]:
        query = (
            f"SELECT run FROM entries WHERE log = ? AND run IS NOT NULL AND run {_IN_JSON_ARRAY}"
        )
        return {run_id for (run_id,) in self._query_rows(query, (log_id, _as_json(run_ids)))}

    def read_rejected_entries(self, log_id: str) -> list[RejectedEntry]:
        query = "SELECT seq, id, wire, reason, at_ms FROM refused WHERE log = ? ORDER BY seq"
        return [
            RejectedEntry(seq, rejection_id, self._decode_entry(encoded_entry), reason, at_ms)
            for seq, rejection_id, encoded_entry, reason, at_ms in self._query_rows(
                query, (log_id,)
            )
        ]

    def add_rejected_entries(self, log_id: str, rejected_entries: Sequence[RejectedEntry]) -> None:
        with self._open_transaction() as db:
            db.executemany(
                "INSERT INTO refused VALUES (?, ?, ?, ?, ?, ?)",
                (
                    (
                        rejected.seq,
                        log_id,
                        rejected.id,
                        rejected.reason,
                        rejected.at_ms,
                        rejected.entry.to_wire(),
                    )
                    for rejected in rejected_entries
                ),
            )
        self.last_seq = rejected_entries[-1].seq

    def read_owner_entry_ids(
        self, log_id: str, *, after_seq: int, limit: int
    ) -> list[tuple[int, str]]:
        query = (
            "SELECT seq, id FROM entries INDEXED BY entries_by_owner"
            " WHERE log = ? AND by_owner AND seq > ? ORDER BY seq LIMIT ?"
        )
        return list(self._query_rows(query, (log_id, after_seq, limit)))

    def get_delivered_seq(self, log_id: str) -> int:
        row = next(self._query_rows("SELECT seq FROM delivered WHERE log = ?", (log_id,)), None)
        return row[0] if row else 0

    def set_delivered_seq(self, log_id: str, seq: int) -> None:
        with self._open_transaction() as db:
            db.execute("INSERT OR REPLACE INTO delivered VALUES (?, ?)", (log_id, seq))

    def read_contact_times(self) -> dict[str, int]:
        return dict(self._query_rows("SELECT machine, at_ms FROM contacts"))

    def set_contact_times(self, machine_ids: Iterable[str], at_ms: int) -> None:
        with self._open_transaction() as db:
            rows = ((machine_id, at_ms) for machine_id in machine_ids)
            db.executemany("INSERT OR REPLACE INTO contacts VALUES (?, ?)", rows)

    def _query_rows(
        self, query: str, values: Sequence[Any] | Mapping[str, Any] = ()
    ) -> Iterator[Any]:
        with self._report_corruption():
            yield from self._db.execute(query, values)

    @contextmanager
    def _open_transaction(self) -> Iterator[StoreConnection]:
        with self._report_corruption(), begin_transaction(self._db) as db:
            yield db

    @contextmanager
    def _report_corruption(self) -> Iterator[None]:
        try:
            with translate_storage_errors(self._db.path):
                yield
        except DamagedStoreError as error:
            self.on_corruption(error)
            raise

    def _decode_entry(self, encoded_entry: bytes) -> VerifiedEntry:
        try:
            return load_verified_entry(encoded_entry)
        except (ValueError, LookupError, TypeError):
            raise build_damaged_error(self._db.path, "an entry in it cannot be read") from None


def _to_columns(row: EntryRow) -> tuple[object, ...]:
    seq, entry, run = row.stored_entry
    run_columns = (run.id, run.routine, run.due_ms) if run else (None, None, None)
    return (seq, row.log_id, entry.id, row.by_owner, *run_columns, row.encoded_entry)


def _as_json(strings: Collection[str]) -> str:
    return orjson.dumps(list(strings)).decode()
