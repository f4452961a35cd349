"""Real SQLite files with fault injection at each commit: a process kill or a full disk."""

import asyncio
import sqlite3
from contextlib import suppress

from rota.host import sqlite
from tests.simulation.loop import ProcessKilled


class FaultInjectingConnection(sqlite.StoreConnection):
    """A connection that closes, discarding uncommitted writes, when its service is killed."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self._service = asyncio.get_running_loop()
        self._service.exit_callbacks.append(self.close)

    def execute(self, sql, values=()):
        if not self._service.is_alive:
            raise ProcessKilled
        if sql == "COMMIT":
            return self._commit()
        return super().execute(sql, values)

    def __exit__(self, exc_type, *_):
        if exc_type is None:
            self._commit()
        else:
            with suppress(sqlite3.ProgrammingError):  # A kill has closed the connection.
                self.rollback()

    def _commit(self):
        self._service.check_crash_point()
        if self._service.machine.is_disk_full:
            self.rollback()
            error = sqlite3.OperationalError("database or disk is full")
            error.sqlite_errorcode = sqlite3.SQLITE_FULL
            raise error
        cursor = super().execute("COMMIT")
        self._service.on_commit()
        self._service.check_crash_point()
        return cursor


def open_observer_connection(path):
    """Open a separate connection to `path`, which reads only committed data."""
    connection = sqlite3.connect(path, isolation_level=None)
    connection.row_factory = sqlite3.Row
    return connection
