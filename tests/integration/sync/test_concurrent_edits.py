"""Two owner devices, an agent machine and the Scala apps write while disconnected."""

from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.model import Author, NoticeKind
from rota.recurrence.formatting.description import describe_schedule
from rota.v1.notice_pb2 import Target
from rota_sync.fleet import targets
from rota_sync.notices.pending import PendingNotices
from tests.support import nodes
from tests.support.fleet_harness import TUESDAY, WEDNESDAY, Device, FleetHarness
from tests.support.scala_app import fold_log
from tests.support.scala_edits import (
    simulate_desktop_edit,
    simulate_phone_edit,
)
from tests.support.sync_harness import create_change, put_change
from tests.support.times import parse_ms


@pytest.fixture
def fleet(tmp_path):
    with closing(FleetHarness(tmp_path)) as fleet:
        yield fleet


def run_in_order(order, *actions):
    for action in actions[::order]:
        action()


both_orders = pytest.mark.parametrize("order", [1, -1])


@both_orders
def test_edits_of_different_fields_merge_in_view_and_scala_fold(fleet, order):
    def edit_on_laptop():
        fleet.laptop.edit_routine("A", enabled=False)
        fleet.laptop.remove_routine("B")
        fleet.laptop.edit_routine("C", prompt="New.")
        fleet.laptop.skip_occurrence("D", "2027-01-05")

    def edit_on_tablet():
        fleet.tablet.apply(*(put_change(title, description="Notes") for title in "ABCD"))

    run_in_order(order, edit_on_laptop, edit_on_tablet)
    fleet.synchronize()

    for device in fleet.devices:
        routine_a, routine_b, routine_c, routine_d = map(device.get_routine, "ABCD")
        assert (routine_a.enabled, routine_b.removed, routine_c.prompt) == (False, True, "New.")
        assert routine_d.schedule.skipped_ms == (TUESDAY,)
        assert {
            routine.description for routine in (routine_a, routine_b, routine_c, routine_d)
        } == {"Notes"}
        assert device.list_conflicts() == []
    log = fleet.server.calendar.log
    events = fold_log(log.id, [stored.entry.to_json() for stored in log.read_entries()])["events"]
    fields = {
        event["title"]: event["fields"] for event in events if event["description"] == "Notes"
    }
    assert (fields["A"]["enabled"], fields["B"]["removed"]) == (False, True)
    assert (fields["C"]["prompt"], "EXDATE" in fields["D"]["rule"]) == ("New.", True)
    size = log.entry_count
    fleet.synchronize()
    assert log.entry_count == size


def test_conflict_notice_lists_both_values_and_revert_restores_discarded(fleet):
    node = fleet.server.node
    pending_notices = PendingNotices(
        fleet.server.resolver, node.fleet, node.store, fleet.clock, node.store.last_seq
    )
    pending_notices.drain()
    fleet.server.node.replica.subscribe(pending_notices.handle_log_change)
    fleet.laptop.edit_routine("A", prompt="First.", location="Shed")
    fleet.tablet.edit_routine("A", prompt="Second.")
    fleet.synchronize()

    for device in fleet.devices:
        assert device.list_conflicts() == [("prompt", "First.", "Second.")]
    [pushed], _ = pending_notices.drain()
    assert "prompt: First. → Second." in pushed.text
    fleet.tablet.edit_routine("A", description="Later")
    fleet.tablet.revert(pushed.id)
    fleet.synchronize()
    routine = fleet.server.get_routine("A")
    assert (routine.prompt, routine.location, routine.description) == ("First.", "Shed", "Later")
    assert fleet.laptop.list_conflicts() == []


def test_pause_overrides_concurrent_resume(fleet):
    fleet.laptop.edit_routine("A", enabled=False)
    fleet.synchronize()
    fleet.laptop.edit_routine("A", enabled=True)
    fleet.laptop.edit_routine("A", enabled=False)
    fleet.tablet.edit_routine("A", enabled=True)
    fleet.synchronize()
    assert not fleet.server.get_routine("A").enabled
    assert fleet.laptop.list_conflicts() == [("state", "enabled", "paused")]

    fleet.tablet.edit_routine("A", enabled=True)
    fleet.synchronize()
    assert fleet.server.get_routine_state("A").enabled


def test_concurrent_pauses_resumed_by_their_devices_are_cleared(fleet):
    for device in fleet.laptop, fleet.tablet:
        device.edit_routine("A", enabled=False)
    for device in fleet.laptop, fleet.tablet:
        device.edit_routine("A", enabled=True)
    fleet.synchronize()
    assert fleet.server.get_routine_state("A").enabled


def test_skipped_and_moved_dates_merge_as_sets(fleet):
    fleet.laptop.skip_occurrence("A", "2027-01-05")
    fleet.tablet.skip_occurrence("A", "2027-01-06", "10:00")
    fleet.synchronize()
    schedule = fleet.server.get_routine("A").schedule
    assert schedule.skipped_ms == (TUESDAY, WEDNESDAY)
    assert schedule.added_ms == (parse_ms("2027-01-06T10:00:00+01:00"),)
    assert fleet.laptop.list_conflicts() == []


@both_orders
@pytest.mark.parametrize(
    "other_change",
    [
        put_change("A", when="daily at 09:00"),
        {"routine": "A", "skip": {"occurrence": "2027-01-05", "move_to": "11:00"}},
        {"routine": "A", "remove": True},
    ],
    ids=["rescheduled", "moved-elsewhere", "removed"],
)
def test_move_invalidated_by_concurrent_edit_is_reported(fleet, order, other_change):
    run_in_order(
        order,
        lambda: fleet.laptop.skip_occurrence("A", "2027-01-05", "10:00"),
        lambda: fleet.tablet.apply(other_change),
    )
    fleet.synchronize()
    assert "when" in [field for field, _, _ in fleet.laptop.list_conflicts()]


def test_invalid_merge_keeps_later_version_and_is_reported(fleet):
    fleet.laptop.edit_routine("A", checks=["date"])
    fleet.tablet.edit_routine("A", prompt="")
    fleet.synchronize()
    assert not fleet.server.get_routine_state("A").newest.invalid
    assert fleet.laptop.list_conflicts() == [("checks", "date", "")]


def test_owner_pause_overrides_session_removal_and_keeps_schedule(fleet):
    fleet.server.remove_routine("A")
    fleet.laptop.edit_routine("A", enabled=False)
    fleet.synchronize()
    routine = fleet.server.get_routine("A")
    assert (routine.removed, describe_schedule(routine.schedule)) == (False, "every day at 08:00")
    assert fleet.laptop.list_conflicts() == [("state", "removed", "paused")]


@both_orders
def test_restoring_pause_overridden_by_removal_restores_schedule(fleet, order):
    run_in_order(
        order,
        lambda: fleet.laptop.remove_routine("A"),
        lambda: fleet.tablet.edit_routine("A", enabled=False),
    )
    fleet.synchronize()
    [notice] = fleet.laptop.list_notices()
    fleet.laptop.revert(notice.id)
    routine = fleet.laptop.get_routine("A")
    assert (routine.removed, routine.enabled) == (False, False)
    assert describe_schedule(routine.schedule) == "every day at 08:00"


def test_session_edit_merges_under_session_signature(fleet):
    fleet.server.edit_routine("A", notify="The session's text")
    fleet.laptop.edit_routine("A", description="Notes")
    fleet.tablet.edit_routine("A", location="Shed")
    fleet.synchronize()

    for device in fleet.devices:
        newest = device.get_routine_state("A").newest
        values = newest.routine.notify, newest.routine.description, newest.routine.location
        assert (values, newest.author) == (("The session's text", "Notes", "Shed"), Author.SESSION)
        history = device.calendar.view.routines.list_versions(newest.routine.id)
        assert not any(
            version.routine.notify for version in history if version.author is Author.OWNER
        )
        assert device.list_conflicts() == []


def test_merge_does_not_approve_session_command(tmp_path):
    with closing(FleetHarness(tmp_path, cage="none")) as fleet:
        fleet.laptop.edit_routine("A", run="make")
        fleet.synchronize()
        fleet.server.edit_routine("A", run="make clean")
        fleet.laptop.edit_routine("A", description="Notes")
        fleet.synchronize()
        routine_state = fleet.server.get_routine_state("A")
        assert (routine_state.routine.run, routine_state.commands_approved) == ("make clean", False)


def test_owner_edit_overrides_later_sorted_session_edit(fleet):
    fleet.laptop.edit_routine("A", prompt="The owner's.")
    fleet.tablet.edit_routine("B", description="Raises the session's stamps")
    fleet.synchronize(fleet.tablet, fleet.server)
    fleet.server.edit_routine("A", prompt="The session's.", location="Shed")
    fleet.synchronize()
    routine = fleet.server.get_routine("A")
    assert (routine.prompt, routine.location) == ("The owner's.", "Shed")
    assert fleet.laptop.list_conflicts() == [("prompt", "The session's.", "The owner's.")]


def test_edit_of_read_only_session_is_reported_and_not_merged(fleet):
    fleet.server.edit_routine("A", prompt="The session's.")
    fleet.laptop.edit_routine("A", description="Notes")
    fleet.laptop.set_policy(writes="none")
    fleet.synchronize()
    assert fleet.server.get_routine("A").prompt == "Look."
    assert fleet.laptop.list_conflicts() == [("prompt", "The session's.", "Look.")]


@pytest.mark.parametrize("editor", [simulate_phone_edit, simulate_desktop_edit])
def test_stale_scala_app_edits_merge(fleet, editor):
    laptop, server = fleet.laptop, fleet.server
    event = editor(laptop.calendar.view.routines.get_event(laptop.get_routine("A").id))
    laptop.edit_routine("A", prompt="New.", enabled=False)
    fleet.synchronize()
    first = fleet.sign_app_edit(event | {"location": "Shed", "description": "Draft"})
    second = fleet.sign_app_edit(event | {"location": "Shed"})
    nodes.deliver_entries(server.node, server.calendar.log, first, second)
    assert not server.get_routine_state("A").enabled, "The pause holds without an owner device."

    fleet.synchronize()
    routine = server.get_routine("A")
    assert (routine.prompt, routine.location, routine.description) == ("New.", "Shed", "")
    assert (routine.enabled, laptop.list_conflicts()) == (False, [])

    event = editor(server.calendar.view.routines.get_event(routine.id))
    resumed = fleet.sign_app_edit(event | {"fields": event["fields"] | {"enabled": True}})
    nodes.deliver_entries(server.node, server.calendar.log, resumed)
    assert server.get_routine_state("A").enabled


def test_entries_received_in_reverse_order_cause_no_merge(fleet):
    laptop, tablet = fleet.laptop, fleet.tablet
    position = laptop.node.store.last_seq
    for draft in ({"prompt": "New."}, {"location": "Shed"}, {"prompt": "Newer."}):
        laptop.edit_routine("A", **draft)
    for stored in reversed(laptop.calendar.log.read_entries(after_seq=position)):
        nodes.deliver_entries(tablet.node, tablet.calendar.log, stored.entry)
        assert tablet.list_conflicts() == []
    assert tablet.calendar.log.entry_count == laptop.calendar.log.entry_count


def test_policy_conflict_is_reported_and_keeps_pause(fleet):
    fleet.laptop.set_policy(paused=True)
    fleet.synchronize()
    fleet.laptop.set_policy(paused=False, max_wakes=3, max_runs=50)
    fleet.laptop.set_policy(paused=True)
    fleet.tablet.set_policy(paused=False, max_wakes=5)
    fleet.synchronize()
    policy = fleet.server.calendar.view.policy
    assert (policy.paused, policy.max_wakes, policy.max_runs) == (True, 5, 50)
    assert fleet.laptop.list_conflicts() == [("max wakes", "3", "5"), ("paused", "no", "yes")]

    fleet.tablet.set_policy(paused=False)
    fleet.synchronize()
    assert not fleet.server.calendar.view.policy.paused


def test_target_conflict_is_reported_without_secrets_and_keeps_removal(fleet):
    laptop, tablet = fleet.laptop.node.fleet_writer, fleet.tablet.node.fleet_writer
    targets.put_target(laptop, Target(name="pager", url="ntfy://old"))
    fleet.synchronize()
    targets.remove_target(laptop, "pager")
    targets.put_target(laptop, Target(name="phone", url="ntfy://secret-one"))
    targets.put_target(tablet, Target(name="pager", url="ntfy://old", night="22:00-07:00"))
    targets.put_target(tablet, Target(name="phone", url="pover://secret-two"))
    fleet.synchronize()

    assert [item.url for item in targets.list_targets(fleet.server.node.keyring)] == [
        "pover://secret-two"
    ]
    pager, phone = sorted(item.text for item in fleet.laptop.list_notices(NoticeKind.MACHINE))
    assert "Kept: its removal" in pager
    assert "Discarded: ntfy://… with no night hours. Kept: pover://…" in phone
    assert "secret" not in phone


@pytest.mark.parametrize("move_count", [1, 2])
def test_late_owner_writes_are_copied_to_new_calendar(fleet, move_count):
    laptop, tablet = fleet.laptop, fleet.tablet
    laptop.edit_routine("D", enabled=False)
    fleet.synchronize()
    tablet.apply(create_change("Late", prompt="Look."))
    tablet.set_policy(paused=True)
    tablet.apply(
        put_change("A", prompt="New."),
        put_change("B", description="Notes"),
        put_change("D", enabled=True),
    )
    tablet.remove_routine("C")
    laptop.remove_routine("B")
    for _ in range(move_count):
        fleet.move_to_new_calendar(laptop)
        fleet.synchronize(laptop, fleet.server)
    laptop.edit_routine("A", location="Shed")
    fleet.synchronize()

    for device in fleet.devices:
        view = device.calendar.view
        assert view.anchors.calendar_id == laptop.calendar.log.id
        enabled = sorted(
            routine_state.routine.title
            for routine_state in view.routines.values()
            if routine_state.enabled
        )
        assert (enabled, view.policy.paused) == (["A", "D", "Late"], True)
        routine = device.get_routine("A")
        assert (routine.prompt, routine.location, device.list_conflicts()) == ("New.", "Shed", [])


def test_late_writes_are_copied_once(fleet, tmp_path):
    fleet.tablet.edit_routine("A", prompt="Late.")
    fleet.move_to_new_calendar(fleet.laptop)
    fleet.synchronize()
    fleet.laptop.edit_routine("A", prompt="Later.")
    fleet.synchronize()
    size = fleet.tablet.calendar.log.entry_count
    fleet.tablet.node.store.close()
    fleet.devices[1] = restarted = Device(nodes.open_node(tmp_path / "tablet", fleet.clock))
    assert (restarted.calendar.log.entry_count, restarted.get_routine("A").prompt) == (
        size,
        "Later.",
    )


def test_concurrent_calendar_moves_report_differences(fleet):
    fleet.laptop.edit_routine("A", prompt="New.", enabled=False)
    for device in fleet.laptop, fleet.tablet:
        fleet.move_to_new_calendar(device)
    fleet.synchronize()
    assert not fleet.server.get_routine("A").enabled
    assert ("prompt", "New.", "Look.") in fleet.tablet.list_conflicts()


def test_revert_changes_only_fields_listed_in_notice(fleet):
    fleet.server.apply(
        put_change("A", when="daily at 09:00"), put_change("B", when="daily at 09:00")
    )
    fleet.server.remove_routine("C")
    fleet.synchronize()
    fleet.laptop.edit_routine("A", prompt="The owner's.", enabled=False)
    fleet.laptop.remove_routine("B")
    [notice] = fleet.laptop.list_notices(NoticeKind.CHANGE)
    fleet.laptop.revert(notice.id)

    routine_a, routine_b, routine_c = map(fleet.laptop.get_routine, "ABC")
    assert (describe_schedule(routine_a.schedule), routine_a.prompt) == (
        "every day at 08:00",
        "The owner's.",
    )
    assert (routine_a.enabled, routine_b.removed) == (False, True)
    assert (routine_c.enabled, describe_schedule(routine_c.schedule)) == (
        True,
        "every day at 08:00",
    )


FIELDS = ("prompt", "description", "location")
DEVICE_INDEXES = st.integers(0, 2)
STEPS = st.one_of(
    st.tuples(DEVICE_INDEXES, st.sampled_from(FIELDS)), st.tuples(DEVICE_INDEXES, DEVICE_INDEXES)
)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(STEPS, min_size=4, max_size=14))
def test_every_edit_is_effective_superseded_or_reported(tmp_path_factory, steps):
    with closing(FleetHarness(tmp_path_factory.mktemp("fleet"))) as fleet:
        written, superseded = set(), set()
        for step_index, (index, step) in enumerate(steps):
            device = fleet.devices[index]
            if step in FIELDS:
                superseded.add(getattr(device.get_routine("A"), step))
                device.edit_routine("A", **{step: f"Value {step_index}"})
                written.add(f"Value {step_index}")
            elif step != index:
                fleet.synchronize(device, fleet.devices[step])
        fleet.synchronize()

        [routine] = {device.get_routine("A") for device in fleet.devices}
        [conflicts] = {tuple(device.list_conflicts()) for device in fleet.devices}
        effective_values = {getattr(routine, field) for field in FIELDS}
        assert written <= effective_values | superseded | {
            discarded for _, discarded, _ in conflicts
        }
