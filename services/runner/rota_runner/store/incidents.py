"""Stores open incidents, so that the owner is notified of each only once."""

from collections.abc import Callable

from rota_runner.store.database import Database


class IncidentRepository:
    """Open incidents, keyed by session and subject and cached in memory."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self.on_resolve: Callable[[str, str], None] = lambda _session, _notice_id: None
        rows = database.read("SELECT session, subject, mark FROM episodes")
        self._fingerprints: dict[tuple[str, str], str] = {
            (session, subject): fingerprint for session, subject, fingerprint in rows
        }

    def open(self, session: str, subject: str, fingerprint: str = "", *, problem: str = "") -> bool:
        """Open `subject`. Return False if it was already open with the same `fingerprint`."""
        if self._fingerprints.get((session, subject)) == fingerprint:
            return False
        self._fingerprints[session, subject] = fingerprint
        self._db.write(
            "REPLACE INTO episodes VALUES (?, ?, ?, ?)", session, subject, fingerprint, problem
        )
        return True

    def close(self, session: str, subject: str) -> bool:
        """Close `subject` and resolve its notices. Return False if it was not open."""
        if self._fingerprints.pop((session, subject), None) is None:
            return False
        with self._db.atomic():
            sql = "DELETE FROM episodes WHERE session = ? AND subject = ?"
            self._db.write(sql, session, subject)
            self._resolve_notices(session, subject)
        return True

    def attach_notice(self, session: str, subject: str, notice_id: str) -> None:
        """Register `notice_id` for removal from the inbox when `subject` is closed."""
        self._db.write("REPLACE INTO episode_notices VALUES (?, ?, ?)", session, subject, notice_id)

    def list_subjects(self, session: str) -> list[str]:
        return [subject for name, subject in self._fingerprints if name == session]

    def list_problems(self, session: str) -> list[str]:
        sql = "SELECT defect FROM episodes WHERE session = ? AND defect != ''"
        return [problem for (problem,) in self._db.read(sql, session)]

    def _resolve_notices(self, session: str, subject: str) -> None:
        rows = "FROM episode_notices WHERE session = ? AND subject = ?"
        for (notice_id,) in self._db.read(f"SELECT notice_id {rows}", session, subject):
            self.on_resolve(session, notice_id)
        self._db.write(f"DELETE {rows}", session, subject)
