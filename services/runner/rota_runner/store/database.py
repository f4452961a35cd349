"""The runner's database connection, with group commit and explicit atomic blocks.

Writes accumulate in one transaction, so a thousand claims cost one fsync. It is committed
COMMIT_DELAY_S after its first write, or by `commit`, which must precede any external effect.
Writes that must not be split between two transactions go in a `Database.atomic` block.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import orjson

from rota.errors import StorageError
from rota.host.services import RUNNER_STORE_FILE
from rota.host.sqlite import build_damaged_error, open_database, to_storage_error
from rota.serialization import RecordCodec
from rota_runner.store.schema import MIGRATIONS

T = TypeVar("T")

COMMIT_DELAY_S = 0.02


class AtomicBlockError(RuntimeError):
    """A `Database.atomic` block awaited or committed, which indicates a bug."""


class Database:
    """After a fault, every operation raises StorageError, because memory may be ahead of disk."""

    def __init__(self, state_directory: Path, on_fault: Callable[[StorageError], None]) -> None:
        self.fault: StorageError | None = None
        self._on_fault = on_fault
        self._path = state_directory / RUNNER_STORE_FILE
        self._connection = open_database(self._path, MIGRATIONS)
        # Overwrites deleted rows, so that free pages retain no secret.
        self._connection.execute("PRAGMA secure_delete = ON")
        self._lazy_commit: asyncio.TimerHandle | None = None
        self._atomic_guard: asyncio.Handle | None = None
        self._was_block_suspended = False

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Keep the block's writes in one transaction, so that a crash stores all or none of them.

        Blocks may be nested. An exception does not roll back the writes that precede it.

        Raises:
            AtomicBlockError: The block called `commit`, or let the event loop advance. In the
                second case the database also faults, so that the partial writes are discarded.
        """
        if self._atomic_guard:
            yield
            return
        # This callback runs only if the loop advances before the block ends.
        self._atomic_guard = asyncio.get_running_loop().call_soon(self._on_block_suspended)
        try:
            yield
        finally:
            self._atomic_guard.cancel()
            self._atomic_guard = None
            if self._was_block_suspended:
                self._was_block_suspended = False
                raise AtomicBlockError("The event loop advanced inside `Database.atomic`.")

    def read(self, sql: str, *values: Any) -> list[Any]:
        if self.fault:
            raise StorageError(str(self.fault))
        try:
            return self._connection.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            self._raise_fault(error)

    def read_value(self, sql: str, *values: Any) -> Any:
        """Return the first column of the first row, or None."""
        rows = self.read(sql, *values)
        return rows[0][0] if rows else None

    def write(self, sql: str, *values: Any) -> int:
        """Execute `sql` in the open transaction, and return the number of changed rows."""
        if self.fault:
            raise StorageError(str(self.fault))
        try:
            if not self._connection.in_transaction:
                self._connection.check_files()
                self._connection.execute("BEGIN IMMEDIATE")
                loop = asyncio.get_running_loop()
                self._lazy_commit = loop.call_later(COMMIT_DELAY_S, self._commit_after_delay)
            return self._connection.execute(sql, values).rowcount
        except (sqlite3.Error, StorageError) as error:
            self._raise_fault(error)

    def commit(self) -> None:
        """Make all writes durable. This is not allowed inside an `atomic` block."""
        if self._atomic_guard and not self.fault:
            raise AtomicBlockError("`commit` was called inside `Database.atomic`.")
        if self._lazy_commit or self.fault:
            self._cancel_lazy_commit()
            self.read("COMMIT")

    def decode_record(self, codec: RecordCodec[T], json: bytes) -> T:
        """Decode a dataclass that was stored as JSON. Invalid `json` is a storage fault."""
        try:
            return codec.from_dict(orjson.loads(json))
        except (ValueError, TypeError):
            self._raise_fault(build_damaged_error(self._path, "a record in it cannot be read"))

    def get_metadata(self, name: str) -> int:
        return int(self.read_value("SELECT value FROM facts WHERE name = ?", name) or 0)

    def set_metadata(self, name: str, value: int) -> None:
        self.write("REPLACE INTO facts VALUES (?, ?)", name, value)

    def verify_writable(self, min_free_bytes: int) -> None:
        """Raise StorageError if the database is corrupt or cannot grow by `min_free_bytes`."""
        if self.read_value("PRAGMA quick_check(1)") != "ok":
            raise StorageError(f"The store {self._path} is damaged.")
        self.write("REPLACE INTO facts VALUES ('room', zeroblob(?))", min_free_bytes)
        self.commit()
        self.write("DELETE FROM facts WHERE name = 'room'")
        self.commit()

    def close(self) -> None:
        """Close the connection, which discards the uncommitted transaction."""
        self._cancel_lazy_commit()
        self.fault = self.fault or StorageError("The runner is stopping. Try again in a moment.")
        self._connection.close()

    def _on_block_suspended(self) -> None:
        self._was_block_suspended = True
        with suppress(StorageError):
            self._raise_fault(StorageError(f"A transaction in {self._path} was interrupted."))

    def _commit_after_delay(self) -> None:
        with suppress(StorageError):  # `on_fault` has received the error.
            self.commit()

    def _cancel_lazy_commit(self) -> None:
        if self._lazy_commit:
            self._lazy_commit.cancel()
            self._lazy_commit = None

    def _raise_fault(self, error: sqlite3.Error | StorageError) -> NoReturn:
        self.fault = (
            error
            if isinstance(error, StorageError)
            else to_storage_error(error, f"The store {self._path}")
        )
        if self.fault is None:
            raise error
        self._on_fault(self.fault)
        raise self.fault from error


def build_placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def build_where_clause(conditions: dict[str, object]) -> tuple[str, list[object]]:
    """Return the conjunction of the `conditions` that have a non-empty value, and the values."""
    active_conditions = {part: value for part, value in conditions.items() if value}
    return " AND ".join(active_conditions) or "TRUE", list(active_conditions.values())
