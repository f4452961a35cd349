"""The event log that `rota log` prints. It records each decision, including skipped runs."""

import logging
from typing import NamedTuple

from rota_runner.runtime.clock import WallClock
from rota_runner.store.database import Database, build_where_clause

log = logging.getLogger(__name__)


class EventRecord(NamedTuple):
    at_ms: int
    event: str
    session: str
    routine: str
    title: str
    detail: str
    error: bool


_COLUMNS = "at_ms, event, session, routine, title, detail, error"
_INSERT_SQL = f"INSERT INTO decisions ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"


class EventLog:
    """Writes each event to the `decisions` table and to the process log."""

    def __init__(self, database: Database, clock: WallClock) -> None:
        self._db = database
        self._clock = clock

    def add(
        self,
        event: str,
        detail: str = "",
        *,
        session: str = "",
        routine: str = "",
        title: str = "",
        error: bool = False,
    ) -> None:
        self._db.write(
            _INSERT_SQL, self._clock.get_now_ms(), event, session, routine, title, detail, error
        )
        # `title` and `detail` may contain a prompt or output, so the process log omits them.
        level = logging.WARNING if error else logging.INFO
        log.log(level, event, extra={"session": session, "routine": routine})

    def list_newest(self, *, session: str, errors_only: bool, limit: int) -> list[EventRecord]:
        condition, values = build_where_clause({"session = ?": session, "error = ?": errors_only})
        sql = f"SELECT {_COLUMNS} FROM decisions WHERE {condition} ORDER BY seq DESC LIMIT ?"
        rows = self._db.read(sql, *values, limit)
        return [EventRecord._make([*row[:-1], bool(row[-1])]) for row in reversed(rows)]
