"""Entries signed directly with a session's key, bypassing `Apply`, gain no extra permission."""

from dataclasses import replace

import pytest

from rota.calendar import CalendarView, EntryDraft
from rota.calendar.entries import builders
from rota.errors import RefusedError
from rota.model import Policy, WritePolicy
from rota.recurrence.parsing.parser import parse_schedule
from rota_sync.storage import replica
from tests.support import nodes
from tests.support.calendars import DAY_MS, NOW_MS, InMemoryCalendar
from tests.support.sync_harness import SyncHarness

EVERY_SECOND = parse_schedule("every 1s", zone="UTC", now_ms=NOW_MS)
OWNER_ONLY_FIELDS = [{"schedule": EVERY_SECOND}, {"notify": "Today:", "brief": True}]


@pytest.fixture
def harness(tmp_path):
    harness = SyncHarness(tmp_path)
    yield harness
    harness.close()


def sign_write_policy(calendar, writes):
    return calendar.sign(
        calendar.owner, builders.build_policy(Policy(writes=writes), calendar.view.policy)
    )


@pytest.mark.parametrize("values", OWNER_ONLY_FIELDS)
def test_owner_only_routine_signed_by_session_is_reported_and_not_run(values):
    calendar = InMemoryCalendar()
    entry = calendar.write_as_session(calendar.build_put(**values))
    assert not calendar.get_runnable_routines()
    assert "key may have leaked" in calendar.view.changes[entry.id].text


@pytest.mark.parametrize("values", OWNER_ONLY_FIELDS)
def test_session_may_rename_owner_only_routine(values):
    calendar = InMemoryCalendar()
    calendar.write_as_owner(calendar.build_put(**values))
    renamed = calendar.write_as_session(calendar.build_put(title="renamed", **values))
    assert calendar.get_runnable_routines()["routine"].title == "renamed"
    calendar.write_as_owner(calendar.build_put())
    assert not calendar.view.routines.get_version(renamed.id).invalid


def test_repeated_or_postdated_entry_cannot_bypass_minimum_interval():
    calendar = InMemoryCalendar()
    calendar.write_as_owner(calendar.build_put(schedule=EVERY_SECOND))
    for title in "first", "second":
        calendar.write_as_session(
            calendar.build_put(title=title, schedule=EVERY_SECOND, prompt="Mine.")
        )
        assert not calendar.get_runnable_routines()

    calendar.now_ms += 400 * DAY_MS
    finite_schedule = parse_schedule("FREQ=SECONDLY;COUNT=100000", zone="UTC", now_ms=NOW_MS)
    calendar.write_as_session(calendar.build_put("dated after its end", schedule=finite_schedule))
    assert not calendar.get_runnable_routines()


@pytest.mark.parametrize("writes", [WritePolicy.ASK, WritePolicy.NONE])
def test_write_forbidden_by_policy_never_runs(writes):
    calendar = InMemoryCalendar()
    calendar.write_as_session(calendar.build_put("before"))
    calendar.receive(sign_write_policy(calendar, writes))
    calendar.write_as_session(calendar.build_put("meanwhile"))
    assert list(calendar.get_runnable_routines()) == ["before"]

    calendar.receive(sign_write_policy(calendar, WritePolicy.FREE))
    calendar.write_as_session(calendar.build_put("after"))
    assert list(calendar.get_runnable_routines()) == ["before", "after"]


def test_late_policy_invalidates_same_writes():
    calendar = InMemoryCalendar()
    policy = sign_write_policy(calendar, WritePolicy.NONE)
    calendar.receive(
        calendar.sign_with_stamp(calendar.session, calendar.build_put(), (policy.wall, 1))
    )
    assert calendar.get_runnable_routines()
    calendar.receive(policy)
    assert not calendar.get_runnable_routines() and calendar.delta.routines == {"routine"}
    assert dict(CalendarView(calendar.anchors, calendar.admitted_entries).routines) == dict(
        calendar.view.routines
    )


def test_owner_reverts_invalid_write_in_one_call(harness):
    harness.owner.add_routine("water", prompt="Water.")
    forged_routine = replace(harness.get_routine_state("water").routine, schedule=EVERY_SECOND)
    harness.sign_as_session(builders.build_put(forged_routine, harness.calendar.view.anchors))
    assert not harness.get_routine_state("water").enabled
    harness.revert(harness.list_notices()[0].id)
    assert harness.get_routine_state("water").enabled


def test_postdated_edit_loses_to_next_owner_edit_and_undo_expires(harness):
    harness.owner.add_routine("water", prompt="Water.")
    today_ms = harness.now_ms
    harness.advance_clock(days=36_500)
    token = harness.session.edit_routine("water", prompt="Flood.").undo
    harness.now_ms = today_ms
    assert harness.list_notices()[0].at_ms == today_ms
    with pytest.raises(RefusedError, match="expired"):
        harness.session.undo(token)
    harness.owner.edit_routine("water", prompt="Sprinkle.")
    assert harness.get_routine_state("water").routine.prompt == "Sprinkle."


@pytest.mark.parametrize("kind", ["roles", "versions"])
def test_backdated_entries_are_rate_limited_without_blocking_owner(harness, monkeypatch, kind):
    monkeypatch.setattr(replica, "REFOLD_BURST", 1_000)
    harness.restart()
    node, log = harness.node, harness.calendar.log
    signer = node.keyring.create_session_signer(log)
    edits = [
        builders.build_put(nodes.build_routine("water", prompt=f"{n}"), log.anchors)
        for n in range(200)
    ]
    roles = [EntryDraft("member.set", {"member": f"0x{n}", "role": "viewer"}) for n in range(200)]
    backdated = [
        signer.sign(draft, harness.now_ms) for draft in (roles if kind == "roles" else edits)
    ]
    nodes.deliver_entries(node, log, *(signer.sign(draft, harness.now_ms + 1) for draft in edits))

    rejected = [entry for entry in backdated if nodes.deliver_entries(node, log, entry)]
    assert 190 < len(rejected) < 200
    owner_entry = node.keyring.create_owner_signer(log).sign(
        builders.build_put(nodes.build_routine("sow"), log.anchors), harness.now_ms
    )
    assert not nodes.deliver_entries(node, log, owner_entry)
    harness.advance_clock(minutes=1)
    assert not nodes.deliver_entries(node, log, *rejected)


def test_in_order_entries_are_not_rate_limited(harness, monkeypatch):
    monkeypatch.setattr(replica, "REFOLD_BURST", 1)
    harness.restart()
    log = harness.calendar.log
    signer = harness.node.keyring.create_session_signer(log)
    for index in range(20):
        edit = builders.build_put(nodes.build_routine("water", prompt=f"{index}"), log.anchors)
        assert not nodes.deliver_entries(harness.node, log, signer.sign(edit, harness.now_ms))
