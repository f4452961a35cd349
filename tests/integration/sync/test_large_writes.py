"""A large write by the owner yields to other calls, and is still atomic."""

import asyncio

import pytest

from rota.errors import ConflictError
from rota.model import Outcome, Run
from rota.v1.schedule_pb2 import ApplyRequest
from rota_sync.writes.cooperative import STEPS_PER_SLICE
from tests.support.sync_harness import create_change, put_change

LARGE_CHANGE_SET = [create_change(f"routine {number}") for number in range(3 * STEPS_PER_SLICE)]


async def start_large_write(harness, *changes):
    request = ApplyRequest(request_id="large", changes=changes)
    write_task = asyncio.create_task(
        harness.coordinator.apply_cooperatively(harness.owner.caller, request)
    )
    await asyncio.sleep(0)
    assert not write_task.done()
    return write_task


async def test_large_write_becomes_visible_atomically(harness):
    write_task, observed_counts = await start_large_write(harness, *LARGE_CHANGE_SET), []
    while not write_task.done():
        observed_counts.append(len(harness.list_titles()))
        await asyncio.sleep(0)
    assert len(observed_counts) > 3
    assert set(observed_counts) == {0}
    assert len(write_task.result().results) == len(harness.list_titles()) == len(LARGE_CHANGE_SET)


async def test_large_write_is_validated_against_concurrent_write(harness):
    saved = harness.owner.add_routine("shared")
    write_task = await start_large_write(
        harness,
        put_change("shared", notify="Hi.") | {"expected_version": saved.undo},
        *LARGE_CHANGE_SET,
    )
    harness.session.edit_routine("shared", notify="The session was first.")
    with pytest.raises(ConflictError):
        await write_task
    assert harness.list_titles() == ["shared"]


async def test_large_write_keeps_yielding_after_run_summary(harness):
    routine = harness.owner.add_routine("busy").listing.standing.newest.routine.id
    write_task = await start_large_write(harness, *LARGE_CHANGE_SET)
    harness.record_runs(Run(id="run", routine=routine, due_ms=harness.now_ms, outcome=Outcome.OK))
    await asyncio.sleep(0)
    assert not write_task.done()
    await write_task
    assert len(harness.list_titles()) == len(LARGE_CHANGE_SET) + 1


async def test_invalidated_large_write_is_retried_cooperatively(harness):
    write_task = await start_large_write(harness, *LARGE_CHANGE_SET)
    harness.session.add_routine("between")
    await asyncio.sleep(0)
    assert not write_task.done()
    await write_task
    assert len(harness.list_titles()) == len(LARGE_CHANGE_SET) + 1


async def test_large_write_completes_under_continuous_session_writes(harness):
    write_task, write_count = await start_large_write(harness, *LARGE_CHANGE_SET), 0
    while not write_task.done():
        harness.session.add_routine(f"between {(write_count := write_count + 1)}")
        await asyncio.sleep(0)
    assert len(harness.list_titles()) == len(LARGE_CHANGE_SET) + write_count


async def test_writes_of_other_session_do_not_invalidate_large_write(harness):
    shed, changes = (
        harness.add_session("shed"),
        [change | {"session": "garden"} for change in LARGE_CHANGE_SET],
    )

    async def count_slices(on_slice):
        request = ApplyRequest(changes=changes, dry_run=True)
        write_task = asyncio.create_task(
            harness.coordinator.apply_cooperatively(harness.owner.caller, request)
        )
        count = 0
        while not write_task.done():
            on_slice(count := count + 1)
            await asyncio.sleep(0)
        return count, len(write_task.result().results)

    assert await count_slices(lambda count: shed.add_routine(str(count))) == await count_slices(
        lambda _: None
    )


async def test_concurrent_duplicate_request_writes_once(harness):
    first, second = await asyncio.gather(
        await start_large_write(harness, *LARGE_CHANGE_SET),
        await start_large_write(harness, *LARGE_CHANGE_SET),
    )
    assert first == second
    assert len(harness.list_titles()) == len(LARGE_CHANGE_SET)


async def test_cancelled_large_write_stores_nothing(harness):
    write_task, before = await start_large_write(harness, *LARGE_CHANGE_SET), harness.entry_count
    write_task.cancel()
    await asyncio.wait([write_task])
    assert harness.entry_count == before
