"""Recovers the runs and spend since a backup from the store that `--restore --replace` replaced."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

from rota.host.services import REPLACED_DIRECTORY_PREFIX, RESTORED_MARKER, RUNNER_STORE_FILE
from rota_runner.store.database import Database, build_placeholders
from rota_runner.store.spend import DAY_OFFSET_FACTS

log = logging.getLogger(__name__)

_SELECT_SETUPS = "SELECT session, json_extract(CAST(json AS TEXT), '$.added_ms') FROM setups"
_SELECT_LAST_EVENT_MS = "SELECT coalesce(max(at_ms), 0) FROM decisions"


def import_replaced_store(db: Database, state_directory: Path) -> set[str]:
    """Return the sessions whose runs and spend since the backup are now in `db`."""
    for path in state_directory.glob(f"{REPLACED_DIRECTORY_PREFIX}*/{RUNNER_STORE_FILE}"):
        # A store with the marker is an earlier restore that never started, so it has no new runs.
        if not path.with_name(RESTORED_MARKER).exists():
            try:
                uri = f"{path.absolute().as_uri()}?mode=ro"
                with closing(sqlite3.connect(uri, uri=True)) as replaced:
                    return _import_sessions(db, replaced)
            except sqlite3.Error as error:
                log.warning("restore.replaced_store_unreadable", extra={"error": str(error)})
    return set()


def _import_sessions(db: Database, replaced: sqlite3.Connection) -> set[str]:
    is_intact = replaced.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
    if not is_intact or replaced.execute(_SELECT_LAST_EVENT_MS).fetchone()[0] < db.read_value(
        _SELECT_LAST_EVENT_MS
    ):
        return set()
    # A session of the same name that was added at another time has an unrelated history.
    sessions = {
        name for name, _ in set(replaced.execute(_SELECT_SETUPS)) & set(db.read(_SELECT_SETUPS))
    }
    last_seq = db.read_value("SELECT coalesce(max(seq), 0) FROM runs")
    for session in sessions:
        offset_pattern = f"{DAY_OFFSET_FACTS}/{session}/*"
        db.write("DELETE FROM facts WHERE name GLOB ?", offset_pattern)
        _copy_rows(db, replaced, "facts", "name GLOB ?", offset_pattern)
        db.write("DELETE FROM spend WHERE session = ?", session)
        _copy_rows(db, replaced, "spend", "session = ?", session)
        _copy_rows(db, replaced, "runs", "session = ? AND seq > ?", session, last_seq)
    return sessions


def _copy_rows(
    db: Database, source: sqlite3.Connection, table: str, condition: str, *values: object
) -> None:
    rows = source.execute(f"SELECT * FROM {table} WHERE {condition}", values)
    columns = [column[0] for column in rows.description]
    placeholders = build_placeholders(columns)
    sql = f"INSERT OR IGNORE INTO {table} ({', '.join(columns)}) VALUES ({placeholders})"
    for row in rows:
        db.write(sql, *row)
