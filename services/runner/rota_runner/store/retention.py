"""Prunes old records, which bounds the database's size regardless of age or run rate."""

from rota.units import DAY_MS
from rota_runner.store.database import Database

RUN_RETENTION_MS = 90 * DAY_MS
# The deduplication window for notices that sync resends.
MESSAGE_RETENTION_MS = 30 * DAY_MS
SPEND_RETENTION_DAYS = 400

_UNEVENTFUL = "outcome IN ('unchanged', 'skipped', 'deferred')"
# All limits are per session. Uneventful runs have their own limit, so they never evict wakes.
MAX_RUNS = {_UNEVENTFUL: 30_000, f"outcome != 'running' AND NOT {_UNEVENTFUL}": 30_000}
MAX_ROWS = {
    "run_texts": 500,
    "turns": 1_000,
    "decisions": 5_000,
    # Reached only if sync is unavailable for about a month, or rejects the items.
    "unwritten": 100_000,
}
MAX_MESSAGES = 5_000
# In addition to the hourly prune: skipped runs are uncapped and could reach a million per hour.
PRUNE_EVERY_RUNS = 5_000
# A pending message is retained at any age, because the machine may have been off.
_NOT_PENDING = "NOT EXISTS (SELECT 1 FROM deliveries WHERE message = id AND state = 'pending')"


def prune_session(db: Database, session: str, now_ms: int) -> None:
    """Delete the records of `session` that exceed a limit. "" selects machine-level records."""
    with db.atomic():
        _prune_runs(db, session, now_ms)
        for table in MAX_ROWS:
            trim_table(db, table, session)
        _prune_messages(db, session, now_ms)
        _prune_spend(db, session)


def _prune_runs(db: Database, session: str, now_ms: int) -> None:
    _delete_runs(db, session, "outcome != 'running' AND ended_ms < ?", now_ms - RUN_RETENTION_MS)
    for row_filter, max_rows in MAX_RUNS.items():
        if cutoff_rowid := _find_cutoff_rowid(db, "runs", session, max_rows, row_filter):
            _delete_runs(db, session, f"{row_filter} AND seq <= ?", cutoff_rowid)


def _prune_messages(db: Database, session: str, now_ms: int) -> None:
    expired_rows_sql = (
        f"FROM messages WHERE session = ? AND (at_ms < ? AND {_NOT_PENDING} OR rowid <= ?)"
    )
    values = (
        session,
        now_ms - MESSAGE_RETENTION_MS,
        _find_cutoff_rowid(db, "messages", session, MAX_MESSAGES),
    )
    db.write(f"DELETE FROM deliveries WHERE message IN (SELECT id {expired_rows_sql})", *values)
    db.write(f"DELETE {expired_rows_sql}", *values)


def _prune_spend(db: Database, session: str) -> None:
    db.write(
        "DELETE FROM spend WHERE session = ?1 AND day <= "
        "(SELECT day FROM spend WHERE session = ?1 ORDER BY day DESC LIMIT 1 OFFSET ?2)",
        session,
        SPEND_RETENTION_DAYS,
    )


def trim_table(db: Database, table: str, session: str) -> None:
    if cutoff_rowid := _find_cutoff_rowid(db, table, session, MAX_ROWS[table]):
        db.write(f"DELETE FROM {table} WHERE session = ? AND rowid <= ?", session, cutoff_rowid)


def list_sessions_with_records(db: Database) -> list[str]:
    return [name for (name,) in db.read("SELECT DISTINCT session FROM decisions")]


def get_pruned_until_ms(db: Database, session: str) -> int:
    """Return the latest due time of a pruned run. The ledger cannot deduplicate up to it."""
    return db.get_metadata(f"forgotten/{session}")


def _delete_runs(db: Database, session: str, condition: str, value: int) -> None:
    expired_rows_sql = f"FROM runs WHERE session = ? AND {condition}"
    if newest_ms := db.read_value(f"SELECT max(due_ms) {expired_rows_sql}", session, value):
        db.set_metadata(f"forgotten/{session}", max(newest_ms, get_pruned_until_ms(db, session)))
        db.write(
            f"DELETE FROM run_texts WHERE run IN (SELECT id {expired_rows_sql})", session, value
        )
        db.write(f"DELETE {expired_rows_sql}", session, value)


def _find_cutoff_rowid(
    db: Database, table: str, session: str, max_rows: int, row_filter: str = "TRUE"
) -> int:
    sql = f"SELECT rowid FROM {table} WHERE session = ? AND {row_filter} ORDER BY rowid DESC"
    return int(db.read_value(f"{sql} LIMIT 1 OFFSET ?", session, max_rows) or 0)
