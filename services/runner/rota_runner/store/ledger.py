"""Stores every run from claim to outcome. The unique run id prevents duplicate runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter
from typing import Any

from rota.model import Outcome, Run
from rota.model.stored_keys import RUN_KEYS
from rota_runner.store.database import Database, build_placeholders, build_where_clause
from rota_runner.store.retention import RUN_RETENTION_MS, get_pruned_until_ms, trim_table

_get_run_values = attrgetter(*RUN_KEYS)
_COLUMNS = ["session", "track", "title", "stage", "trace", *RUN_KEYS]
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM runs"
_CLAIM = (
    f"INSERT OR IGNORE INTO runs ({', '.join(_COLUMNS)}) VALUES ({build_placeholders(_COLUMNS)})"
)
_MUTABLE_COLUMNS = [
    "started_ms",
    "ended_ms",
    "outcome",
    "reason",
    "changed",
    "woke",
    "cost_usd",
    "result",
]
_get_mutable_values = attrgetter(*_MUTABLE_COLUMNS)
_UPDATE = (
    f"UPDATE runs SET stage = ?, trace = ?, {' = ?, '.join(_MUTABLE_COLUMNS)} = ? WHERE id = ?"
)


class LedgerStage(StrEnum):
    """The stored state of a run, which determines its recovery after a crash."""

    WORKING = "working"
    """A process may be running. Recovery records the run as `interrupted`."""
    WAITING = "waiting"
    """The action has not started and no process is running. Recovery requeues the run."""
    ENDED = ""


@dataclass(slots=True, kw_only=True)
class LedgerEntry:
    """One row of the `runs` table."""

    session: str
    series_key: str
    title: str
    stage: LedgerStage
    trace: str = ""
    """The W3C traceparent of the run's span."""
    run: Run


class RunLedger:
    """Reads and writes the `runs` and `run_texts` tables."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def claim(self, entry: LedgerEntry) -> bool:
        """Insert `entry`. Return False if a run with its id already exists."""
        entry_values = entry.session, entry.series_key, entry.title, entry.stage.value, entry.trace
        return bool(self._db.write(_CLAIM, *entry_values, *_get_run_values(entry.run)))

    def update(self, entry: LedgerEntry) -> None:
        run = entry.run
        self._db.write(_UPDATE, entry.stage.value, entry.trace, *_get_mutable_values(run), run.id)

    def unclaim(self, entry: LedgerEntry) -> None:
        self._db.write("DELETE FROM runs WHERE id = ?", entry.run.id)

    def add_tombstone(self, run_id: str, expires_ms: int) -> None:
        """Record `run_id` as claimed in a row that pruning does not delete."""
        self._db.set_metadata(f"obeyed/{run_id}", expires_ms)

    def has_tombstone(self, run_id: str) -> bool:
        return bool(self._db.get_metadata(f"obeyed/{run_id}"))

    def get_pruned_until_ms(self, session: str) -> int:
        """Return the latest due time of a pruned run of `session`, or 0."""
        return get_pruned_until_ms(self._db, session)

    def get_restored_ms(self) -> int:
        """Return the time of the first start after the latest restore from a backup, or 0."""
        return self._db.get_metadata("restored")

    def set_restored_ms(self, restored_ms: int) -> None:
        self._db.set_metadata("restored", restored_ms)

    def save_texts(self, entry: LedgerEntry, *, diff: str, reply: str) -> None:
        sql = "REPLACE INTO run_texts VALUES (?, ?, ?, ?)"
        self._db.write(sql, entry.run.id, entry.session, diff, reply)
        # These rows are large enough to fill a disk between two periodic prunes.
        trim_table(self._db, "run_texts", entry.session)

    def get_texts(self, run_id: str) -> tuple[str, str]:
        """Return the diff and reply of `run_id`, or empty strings if they were pruned."""
        rows = self._db.read("SELECT diff, reply FROM run_texts WHERE run = ?", run_id)
        return (rows[0][0], rows[0][1]) if rows else ("", "")

    def get(self, run_id: str) -> LedgerEntry | None:
        return next(map(_parse_entry, self._db.read(f"{_SELECT} WHERE id = ?", run_id)), None)

    def list_unfinished(self, session: str) -> list[LedgerEntry]:
        sql = f"{_SELECT} INDEXED BY runs_open WHERE outcome = 'running' AND session = ?"
        return [_parse_entry(row) for row in self._db.read(sql, session)]

    def get_latest_clock_ms(self, session: str) -> int:
        """Return a lower bound of the clock's highest past value, derived from `session`'s runs."""
        sql = "SELECT max(started_ms) FROM runs WHERE session = ?"
        latest_start_ms: int | None = self._db.read_value(sql, session)
        # A session's last run is pruned only by age.
        return latest_start_ms or get_pruned_until_ms(self._db, session) + RUN_RETENTION_MS

    def list_newest(
        self, *, session: str, routine: str = "", prefix: str = "", limit: int
    ) -> list[LedgerEntry]:
        """Return the newest `limit` entries that match all non-empty filters, oldest first."""
        condition, values = build_where_clause(
            {
                # The unary plus makes SQLite use the more selective index.
                "+session = ?" if routine or prefix else "session = ?": session,
                "routine = ?": routine,
                "id >= ?": prefix,
                "id < ?": prefix and prefix + "~",
            }
        )
        sql = f"{_SELECT} WHERE {condition} ORDER BY seq DESC LIMIT ?"
        return [_parse_entry(row) for row in reversed(self._db.read(sql, *values, limit))]


def _parse_entry(row: Sequence[Any]) -> LedgerEntry:
    session, series_key, title, stage, trace, *run_values = row
    values = dict(zip(RUN_KEYS, run_values, strict=True))
    values["outcome"] = Outcome(values["outcome"])
    for flag in "changed", "woke", "late":
        values[flag] = bool(values[flag])
    run = Run(**values)
    return LedgerEntry(
        session=session,
        series_key=series_key,
        title=title,
        stage=LedgerStage(stage),
        trace=trace,
        run=run,
    )
