"""Stores each session's daily usage, and the logins that are suspended for lack of quota."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rota.recurrence import to_local_time
from rota_runner.store.database import Database

# The fact "day_offset/SESSION/ZONE" holds the days from a date in ZONE to its key in `spend`.
DAY_OFFSET_FACTS = "day_offset"

_COUNT_COLUMNS = "runs, wakes, cost_micros, unknown_cost_wakes, wakes_saved"
_UPSERT_SQL = """
    INSERT INTO spend VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
        runs = runs + excluded.runs, wakes = wakes + excluded.wakes,
        cost_micros = cost_micros + excluded.cost_micros,
        unknown_cost_wakes = unknown_cost_wakes + excluded.unknown_cost_wakes,
        wakes_saved = wakes_saved + excluded.wakes_saved
"""


class Spend(NamedTuple):
    """A session's usage on one day, or a change to it."""

    runs: int = 0
    wakes: int = 0
    cost_micros: int = 0
    """Includes the full cost limit of each unfinished wake."""
    unknown_cost_wakes: int = 0
    wakes_saved: int = 0


class SpendRepository:
    """Reads and writes the `spend` table."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def get(self, session: str, day: str) -> Spend:
        sql = f"SELECT {_COUNT_COLUMNS} FROM spend WHERE session = ? AND day = ?"
        rows = self._db.read(sql, session, day)
        return Spend(*rows[0]) if rows else Spend()

    def add(self, session: str, day: str, delta: Spend) -> None:
        self._db.write(_UPSERT_SQL, session, day, *delta)

    def update_day_offset(self, session: str, zone: str, now_ms: int) -> int:
        """Return the days to add to a date in `zone` to get its `day` key.

        A zone change adjusts the offset so that the current day keeps its key, and so its spend.
        """
        prefix, offset_days = f"{DAY_OFFSET_FACTS}/{session}/", 0
        sql = "SELECT name, value FROM facts WHERE name GLOB ?"
        for name, stored_days in self._db.read(sql, f"{prefix}*"):
            old_zone = name.removeprefix(prefix)
            if old_zone == zone:
                return int(stored_days)
            shift = to_local_time(now_ms, old_zone).date() - to_local_time(now_ms, zone).date()
            offset_days = stored_days + shift.days
            self._db.write("DELETE FROM facts WHERE name = ?", name)
        self._db.set_metadata(prefix + zone, offset_days)
        return offset_days


@dataclass(frozen=True, slots=True)
class QuotaSuspension:
    """The interval during which a login starts no wake."""

    since_ms: int
    until_ms: int


class QuotaSuspensionRepository:
    """Suspensions by login id. An expired one is kept until a turn succeeds, as one incident."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._suspensions = {
            login_id: QuotaSuspension(*times)
            for login_id, *times in self._db.read("SELECT * FROM holds")
        }
        self.on_resume: Callable[[], None] = lambda: None

    def get_suspended_until_ms(self, login_id: str, now_ms: int) -> int:
        """Return the end of the suspension of `login_id`, or 0 if none is active at `now_ms`."""
        suspension = self._suspensions.get(login_id)
        return (
            suspension.until_ms
            if suspension and suspension.since_ms <= now_ms < suspension.until_ms
            else 0
        )

    def get(self, login_id: str) -> QuotaSuspension | None:
        return self._suspensions.get(login_id)

    def suspend(self, login_id: str, suspension: QuotaSuspension) -> None:
        self._suspensions[login_id] = suspension
        self._db.write(
            "REPLACE INTO holds VALUES (?, ?, ?)",
            login_id,
            suspension.since_ms,
            suspension.until_ms,
        )

    def resume(self, login_id: str) -> None:
        if self._suspensions.pop(login_id, None):
            self._db.write("DELETE FROM holds WHERE login = ?", login_id)
            self.on_resume()
