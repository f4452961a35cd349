import pytest

from rota.calendar import CalendarView, EntryDraft
from rota.calendar.entries import builders
from tests.support.calendars import InMemoryCalendar, derive_key

SESSION_ADDRESS = InMemoryCalendar().session.address
OTHER_ADDRESS = derive_key("dana").address


def build_repair_drafts(calendar):
    return builders.build_repairs(calendar.view.settings, calendar.anchors)


@pytest.mark.parametrize(
    "writer", [InMemoryCalendar.write_as_owner, InMemoryCalendar.write_as_session]
)
@pytest.mark.parametrize(
    ("entry_type", "payload", "cause"),
    [
        ("cal.meta", {"open": True}, "is open"),
        ("cal.meta", {"collab": True}, "is collaborative"),
        ("member.set", {"member": OTHER_ADDRESS, "role": "editor"}, "1 other member"),
        ("member.set", {"member": OTHER_ADDRESS, "role": "viewer"}, "1 other member"),
        ("member.set", {"member": SESSION_ADDRESS, "role": "viewer"}, "not the calendar's editor"),
        ("member.set", {"member": SESSION_ADDRESS, "role": "remove"}, "not the calendar's editor"),
        ("member.invite", {"ticket": OTHER_ADDRESS, "role": "editor"}, "1 unclaimed editor invite"),
    ],
)
def test_membership_violation_blocks_runs_until_repaired(writer, entry_type, payload, cause):
    calendar = InMemoryCalendar()
    calendar.write_as_owner(calendar.build_put())

    writer(calendar, EntryDraft(entry_type, payload))
    assert calendar.get_runnable_routines() == {}
    assert calendar.delta.session_changed
    assert cause in calendar.view.refusal_reason
    assert "`rota session grant garden`" in calendar.view.refusal_reason

    for draft in build_repair_drafts(calendar):
        calendar.write_as_owner(draft)
    assert list(calendar.get_runnable_routines()) == ["routine"]
    assert build_repair_drafts(calendar) == []


def test_runs_are_blocked_before_session_joins():
    calendar = InMemoryCalendar(joined=False)
    assert "not the calendar's editor" in calendar.view.refusal_reason
    assert "has not arrived" in CalendarView(calendar.anchors).refusal_reason


def test_owner_mismatch_blocks_runs_without_admission():
    calendar = InMemoryCalendar()
    calendar.view.add(
        [calendar.sign_with_stamp(derive_key("eve"), ("cal.meta", {"open": False}), (1, 0))]
    )
    assert "not the pinned one" in calendar.view.refusal_reason


def test_viewer_invite_and_schema_change_are_repaired_without_blocking():
    calendar = InMemoryCalendar()
    schema = calendar.view.settings.get("schema")
    calendar.write_as_session(
        EntryDraft("member.invite", {"ticket": OTHER_ADDRESS, "role": "viewer"})
    )
    calendar.write_as_session(EntryDraft("cal.meta", {"schema": []}))
    assert calendar.view.refusal_reason == ""
    for draft in build_repair_drafts(calendar):
        calendar.write_as_owner(draft)
    assert (calendar.view.settings.get("schema"), calendar.view.settings.invites) == (schema, {})


def test_ext_item_does_not_change_routines():
    calendar = InMemoryCalendar()
    calendar.write_as_owner(calendar.build_put())
    before = calendar.get_runnable_routines()
    event = calendar.build_put(prompt="from an item").payload
    item = {"ns": "xyz.shrooms", "kind": "run", "target": "routine", "data": event}
    calendar.write_as_session(EntryDraft("ext", event | item))
    assert calendar.get_runnable_routines() == before
