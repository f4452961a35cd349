"""`Database.atomic` keeps its writes in one transaction, and fails if the event loop advances."""

import asyncio
from contextlib import closing

import pytest

from rota.errors import StorageError
from rota_runner.store.database import COMMIT_DELAY_S, AtomicBlockError, Database


@pytest.fixture
def faults():
    return []


@pytest.fixture
def database(tmp_path, faults):
    with closing(Database(tmp_path, faults.append)) as opened_database:
        yield opened_database


def read_facts_after_crash(database, state_directory):
    database.close()
    with closing(Database(state_directory, print)) as reopened_database:
        return dict(reopened_database.read("SELECT name, value FROM facts"))


async def test_nested_blocks_are_committed_together_after_delay(database, faults, tmp_path):
    with database.atomic():
        database.set_metadata("first", 1)
        with database.atomic():
            database.set_metadata("second", 2)
    await asyncio.sleep(2 * COMMIT_DELAY_S)
    assert read_facts_after_crash(database, tmp_path) == {"first": 1, "second": 2}
    assert faults == []


@pytest.mark.parametrize("delay_s", [0, 2 * COMMIT_DELAY_S])
async def test_await_inside_block_raises_and_discards_writes(database, faults, tmp_path, delay_s):
    async def write_and_await():
        with database.atomic():
            database.set_metadata("first", 1)
            await asyncio.sleep(delay_s)

    with pytest.raises(AtomicBlockError, match="event loop advanced"):
        await write_and_await()
    with pytest.raises(StorageError):
        database.commit()
    assert len(faults) == 1
    assert read_facts_after_crash(database, tmp_path) == {}


async def test_commit_inside_block_raises(database, tmp_path):
    database.set_metadata("first", 1)
    with pytest.raises(AtomicBlockError, match="`commit` was called"), database.atomic():
        database.commit()
    assert read_facts_after_crash(database, tmp_path) == {}
