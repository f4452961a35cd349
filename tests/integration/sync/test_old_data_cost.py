"""Finished routines and old notices do not slow later commands. bench/year.py measures this."""

import pytest

from rota.v1.owner_pb2 import DismissRequest
from rota_sync.notices import inbox
from rota_sync.routines import index, listings
from tests.support.sync_harness import SyncHarness


@pytest.fixture
def harness(tmp_path):
    """A harness with 30 finished reminders, which the session added on consecutive days."""
    harness = SyncHarness(tmp_path)
    for day in range(30):
        harness.session.add_routine(f"call {day}", "in 2h", notify="Call.")
        harness.advance_clock(days=1)
    harness.advance_clock(days=30)
    yield harness
    harness.close()


def list_current_titles(harness):
    routines = listings.list_routines([harness.calendar], harness.now_ms, include_finished=False)
    return [listing.standing.newest.routine.title for listing in routines]


def test_listing_skips_finished_routines_until_rescheduled(harness, monkeypatch):
    assert list_current_titles(harness) == []
    harness.owner.edit_routine("call 3", when="in 1h")
    visited, is_finished = [], index.is_finished
    monkeypatch.setattr(index, "is_finished", lambda *a: visited.append(a) or is_finished(*a))
    assert list_current_titles(harness) == ["call 3"]
    assert len(visited) == 1

    # Simulate the correction of a clock that was ahead.
    harness.advance_clock(days=-32)
    assert {"call 28", "call 29", "call 3"} <= set(list_current_titles(harness))


def test_inbox_lists_older_notices_after_newest_are_dismissed(harness, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_NOTICES_LISTED", 2)
    assert len(harness.components.inbox.list_items("", limit=2)) == 2
    newest = harness.list_notices()
    assert [notice.title.split('"')[1] for notice in newest] == ["call 29", "call 28"]
    harness.inbox_actions.dismiss(DismissRequest(notices=[notice.id for notice in newest]))
    assert [notice.title.split('"')[1] for notice in harness.list_notices()] == [
        "call 27",
        "call 26",
    ]
