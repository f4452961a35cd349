import sqlite3
from contextlib import closing

import pytest

from rota.errors import StorageError
from rota.host.sqlite import begin_transaction, open_database

FIRST_MIGRATION = "CREATE TABLE notes (text TEXT)"
SECOND_MIGRATION = "ALTER TABLE notes ADD COLUMN stars INTEGER DEFAULT 3"


@pytest.fixture
def database_path(tmp_path):
    path = tmp_path / "state" / "store.db"
    with closing(open_database(path, [FIRST_MIGRATION])) as database:
        database.execute("INSERT INTO notes VALUES ('kept')")
    return path


def test_migration_preserves_rows(database_path):
    with closing(open_database(database_path, [FIRST_MIGRATION, SECOND_MIGRATION])) as database:
        assert database.execute("SELECT * FROM notes").fetchall() == [("kept", 3)]


def test_failed_migration_rolls_back(database_path):
    with pytest.raises(sqlite3.OperationalError):
        open_database(database_path, [FIRST_MIGRATION, f"{SECOND_MIGRATION}; SELECT nothing"])
    with closing(open_database(database_path, [FIRST_MIGRATION])) as database:
        assert database.execute("SELECT * FROM notes").fetchall() == [("kept",)]


def test_newer_format_is_rejected_without_modification(database_path):
    open_database(database_path, [FIRST_MIGRATION, SECOND_MIGRATION]).close()
    original_bytes = database_path.read_bytes()
    with pytest.raises(StorageError, match=r"has format 2.*Upgrade Rota"):
        open_database(database_path, [FIRST_MIGRATION])
    assert database_path.read_bytes() == original_bytes


@pytest.mark.parametrize("content", [b"", b"not a database" * 100])
def test_corrupt_store_is_not_recreated(database_path, content):
    database_path.write_bytes(content)
    with pytest.raises(StorageError, match="is damaged"):
        open_database(database_path, [FIRST_MIGRATION])
    assert database_path.read_bytes() == content


def test_full_disk_raises_storage_error_and_rolls_back(database_path):
    with closing(open_database(database_path, [FIRST_MIGRATION])) as database:
        database.execute("PRAGMA max_page_count = 4")
        with pytest.raises(StorageError, match="disk is full"), begin_transaction(database):
            database.execute("DELETE FROM notes")
            database.execute("INSERT INTO notes VALUES (zeroblob(100000))")
        assert database.execute("SELECT * FROM notes").fetchall() == [("kept",)]
