"""Stores each session's conversation, including the unread notes for its next turn."""

from typing import Literal, NamedTuple

from rota_runner.store.database import Database

Role = Literal["owner", "routine", "agent", "note"]


class ConversationMessage(NamedTuple):
    at_ms: int
    role: Role
    text: str
    cost_usd: float | None = None
    run_id: str = ""


class UnreadNotes(NamedTuple):
    texts: list[str]
    """The newest unread notes, oldest first."""
    omitted_count: int
    last_seq: int
    """The sequence number to pass to `mark_read`."""


class ConversationRepository:
    """Reads and writes the `turns` and `agent_states` tables."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, session: str, message: ConversationMessage, *, unread: bool = False) -> None:
        sql = "INSERT INTO turns (session, unread, at_ms, role, text, cost_usd, run)"
        self._db.write(f"{sql} VALUES (?, ?, ?, ?, ?, ?, ?)", session, unread, *message)

    def remove_last_message(self, session: str, role: Role) -> None:
        """Delete the newest message with `role`, after it failed to reach the agent."""
        newest = "SELECT max(seq) FROM turns WHERE session = ? AND role = ?"
        self._db.write(f"DELETE FROM turns WHERE seq = ({newest})", session, role)

    def list_newest(self, session: str, limit: int) -> list[ConversationMessage]:
        sql = "SELECT at_ms, role, text, cost_usd, run FROM turns WHERE session = ?"
        rows = self._db.read(f"{sql} ORDER BY seq DESC LIMIT ?", session, limit)
        return [ConversationMessage(*row) for row in reversed(rows)]

    def get_unread_notes(self, session: str, limit: int) -> UnreadNotes:
        unread = "FROM turns INDEXED BY turns_unread WHERE unread AND session = ?"
        rows = self._db.read(f"SELECT seq, text {unread} ORDER BY seq DESC LIMIT ?", session, limit)
        count = self._db.read_value(f"SELECT count(*) {unread}", session)
        texts = [text for _, text in reversed(rows)]
        return UnreadNotes(texts, count - len(rows), rows[0][0] if rows else 0)

    def mark_read(self, session: str, last_seq: int) -> None:
        sql = "UPDATE turns INDEXED BY turns_unread SET unread = FALSE"
        self._db.write(f"{sql} WHERE unread AND session = ? AND seq <= ?", session, last_seq)

    def get_agent_state(self, session: str) -> str:
        return (
            self._db.read_value("SELECT state FROM agent_states WHERE session = ?", session) or ""
        )

    def set_agent_state(self, session: str, state: str) -> None:
        self._db.write("REPLACE INTO agent_states VALUES (?, ?)", session, state)
