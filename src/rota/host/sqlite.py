"""Durable SQLite stores with a format version and migrations."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from rota.errors import DamagedStoreError, StorageError
from rota.host.files import write_durably
from rota.host.paths import ensure_private_directory

RESTORE_HINT = "Stop Rota, and put a backup in its place with `rota backup --restore`."
_DAMAGED_TEMPLATE = "is damaged ({}). " + RESTORE_HINT
_ERROR_TEMPLATES = {
    sqlite3.SQLITE_FULL: "cannot be written: the disk is full ({}). Free some space.",
    sqlite3.SQLITE_IOERR: "cannot be used ({}). Check that the disk has space and is sound.",
    sqlite3.SQLITE_READONLY: "cannot be written ({}). Check its permissions.",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened ({}). Check its permissions.",
    sqlite3.SQLITE_BUSY: "is held by another program ({}). Close that program.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED_TEMPLATE,
    sqlite3.SQLITE_NOTADB: _DAMAGED_TEMPLATE,
}
# On macOS, fsync leaves the data in the drive's cache. Other systems ignore this setting.
_FULL_FSYNC = "PRAGMA fullfsync = ON"
_HEADER = b"SQLite format 3\0"


class StoreConnection(sqlite3.Connection):
    """Detects deletion or replacement of its files, after which SQLite still accepts writes."""

    path: Path
    # Kept open, since closing any descriptor of a file drops the process's locks on it.
    _fd: int | None = None

    def monitor_file(self, path: Path) -> None:
        self.path, self._fd = path, os.open(path, os.O_RDONLY)

    def check_files(self) -> None:
        """Raise `DamagedStoreError` if the database or WAL file was deleted or overwritten."""
        assert self._fd is not None
        if not os.fstat(self._fd).st_nlink:
            raise build_damaged_error(self.path, "it was deleted or replaced while in use")
        if os.pread(self._fd, len(_HEADER), 0) != _HEADER:
            raise build_damaged_error(self.path, "it was overwritten while in use")
        if not os.access(f"{self.path}-wal", os.F_OK):
            raise build_damaged_error(self.path, "its -wal file was deleted while in use")

    def close(self) -> None:
        super().close()
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


def build_damaged_error(path: Path, reason: str) -> DamagedStoreError:
    return DamagedStoreError(f"The store {path} {_DAMAGED_TEMPLATE.format(reason)}")


def to_storage_error(error: sqlite3.Error, store: str = "A store of Rota's") -> StorageError | None:
    """Convert `error` to a `StorageError` with a remediation, or return None if it is a bug."""
    template = _ERROR_TEMPLATES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
    error_class = DamagedStoreError if template == _DAMAGED_TEMPLATE else StorageError
    return error_class(f"{store} {template.format(error)}") if template else None


def open_database(
    path: Path, migrations: Sequence[str], *, disposable: bool = False
) -> StoreConnection:
    """Open a store, creating it on first use. `migrations[n]` is the SQL from format n to n + 1.

    Unless `disposable` is set, a deleted store is an error and is not recreated. The connection
    is in autocommit mode; group writes with `begin_transaction`.
    """
    existence_marker = path.with_name(f".had-{path.stem}")
    with translate_storage_errors(path):
        if not path.exists():
            if existence_marker.exists():
                raise DamagedStoreError(
                    f"The store {path} has been deleted. {RESTORE_HINT} "
                    f"To go on without it, also delete {existence_marker}."
                )
            _create_database(path, migrations)
        database = sqlite3.connect(path, isolation_level=None, factory=StoreConnection)
        try:
            _check_format(database, path, len(migrations))
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = FULL")
            database.execute(_FULL_FSYNC)
            _apply_migrations(database, migrations)
            database.monitor_file(path)
            if not (disposable or existence_marker.exists()):
                write_durably(existence_marker, b"")
        except BaseException:
            database.close()
            raise
        return database


@contextmanager
def begin_transaction(database: StoreConnection) -> Iterator[StoreConnection]:
    """Commit durably on exit, or roll back on error. A nested call joins the outer transaction."""
    if database.in_transaction:
        yield database
        return
    with translate_storage_errors(database.path), database:
        database.check_files()
        database.execute("BEGIN IMMEDIATE")
        yield database


@contextmanager
def translate_storage_errors(path: Path) -> Iterator[None]:
    """Re-raise SQLite and OS errors of the store at `path` as `StorageError`."""
    try:
        yield
    except sqlite3.Error as error:
        if storage_error := to_storage_error(error, f"The store {path}"):
            raise storage_error from error
        raise
    except OSError as error:
        template = _ERROR_TEMPLATES[sqlite3.SQLITE_IOERR].format(error.strerror)
        raise StorageError(f"The store {path} {template}") from error


def _create_database(path: Path, migrations: Sequence[str]) -> None:
    # Created under a temporary name, so that a store with format 0 is always a corrupt one.
    temporary_path = ensure_private_directory(path.parent) / f"{path.name}.new"
    temporary_path.unlink(missing_ok=True)
    temporary_path.touch(mode=0o600)
    with closing(sqlite3.connect(temporary_path, isolation_level=None)) as database:
        database.execute(_FULL_FSYNC)
        _apply_migrations(database, migrations)
    # SQLite would apply a deleted store's leftover files to the new store.
    for suffix in "-wal", "-shm":
        path.with_name(path.name + suffix).unlink(missing_ok=True)
    temporary_path.rename(path)


def _get_format_version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _check_format(database: sqlite3.Connection, path: Path, latest_version: int) -> None:
    version = _get_format_version(database)
    if version == 0:
        raise build_damaged_error(path, "it has lost its contents")
    if version > latest_version:
        raise StorageError(
            f"The store {path} has format {version}, and this Rota reads up to {latest_version}. "
            "It was left untouched. Upgrade Rota."
        )


def _apply_migrations(database: sqlite3.Connection, migrations: Sequence[str]) -> None:
    for version in range(_get_format_version(database), len(migrations)):
        database.executescript(
            f"BEGIN; {migrations[version]}; PRAGMA user_version = {version + 1}; COMMIT"
        )
