"""Stores the runs, summaries and notices that sync has not yet acknowledged."""

from typing import Literal, NamedTuple

from rota_runner.store.database import Database

ItemKind = Literal["run", "episode", "resolved", "unapproved"]
"""Stored values. "episode" is a notice."""


class CalendarItem(NamedTuple):
    seq: int
    kind: ItemKind
    payload: bytes


class SummaryKey(NamedTuple):
    session: str
    series_key: str
    outcome: str


class PendingSummary(NamedTuple):
    release_ms: int
    payload: bytes


class CalendarOutbox:
    """Reads and writes the `unwritten` and `summaries` tables."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def add_item(self, session: str, kind: ItemKind, payload: bytes) -> None:
        sql = "INSERT INTO unwritten (session, kind, item) VALUES (?, ?, ?)"
        self._db.write(sql, session, kind, payload)

    def list_items(self, session: str, limit: int) -> list[CalendarItem]:
        """Return the oldest `limit` items of `session`."""
        sql = "SELECT seq, kind, item FROM unwritten WHERE session = ? ORDER BY seq LIMIT ?"
        return [CalendarItem(*row) for row in self._db.read(sql, session, limit)]

    def delete_items(self, session: str, last_seq: int) -> None:
        self._db.write("DELETE FROM unwritten WHERE session = ? AND seq <= ?", session, last_seq)

    def get_summary(self, key: SummaryKey) -> PendingSummary | None:
        sql = "SELECT release_ms, item FROM summaries WHERE (session, track, outcome) = (?, ?, ?)"
        rows = self._db.read(sql, *key)
        return PendingSummary(*rows[0]) if rows else None

    def save_summary(self, key: SummaryKey, summary: PendingSummary) -> None:
        self._db.write("REPLACE INTO summaries VALUES (?, ?, ?, ?, ?)", *key, *summary)

    def get_next_release_ms(self, session: str) -> int | None:
        sql = "SELECT min(release_ms) FROM summaries WHERE session = ?"
        release_ms: int | None = self._db.read_value(sql, session)
        return release_ms

    def release_summaries(self, session: str, now_ms: int, max_release_ms: int) -> None:
        """Convert to items the summaries whose release time is not in (now_ms, max_release_ms]."""
        rows_sql = "FROM summaries WHERE session = ? AND (release_ms <= ? OR release_ms > ?)"
        values = session, now_ms, max_release_ms
        if self._db.read_value(f"SELECT 1 {rows_sql} LIMIT 1", *values):
            insert_sql = "INSERT INTO unwritten (session, kind, item) SELECT session, 'run', item"
            with self._db.atomic():
                self._db.write(f"{insert_sql} {rows_sql}", *values)
                self._db.write(f"DELETE {rows_sql}", *values)
