"""Tests that every change signed with the session's key is reported to the owner."""

import pytest

from rota.calendar import CalendarView, EntryDraft, parse_run_summary
from rota.calendar.entries import builders
from rota.model import Difference, Outcome, Run
from tests.support.calendars import NOW_MS, InMemoryCalendar


@pytest.fixture
def calendar():
    calendar = InMemoryCalendar()
    calendar.write_as_owner(calendar.build_put())
    return calendar


def write_and_get_change(calendar, draft):
    entry = calendar.write_as_session(draft)
    assert calendar.delta.changes == [entry.id]
    return calendar.view.changes[entry.id]


def test_session_join_and_owner_changes_are_not_reported(calendar):
    calendar.write_as_owner(EntryDraft("cal.meta", {"name": "Mine"}))
    calendar.receive(calendar.sign_as_app(("ext.del", {"id": "run-1"})))
    assert not calendar.view.changes


def test_each_routine_lifecycle_transition_is_reported(calendar):
    steps = [{}, {"enabled": False}, {}, {"prompt": "Other"}, {"removed": True}, {}]
    assert [
        write_and_get_change(calendar, calendar.build_put("plants", **step)).title for step in steps
    ] == [
        f'The session {verb} "plants"'
        for verb in ("added", "paused", "resumed", "changed", "removed", "restored")
    ]


def test_immediately_reverted_edit_is_reported(calendar):
    calendar.write_as_session(calendar.build_put(prompt="Other"))
    calendar.write_as_session(calendar.build_put())
    batch_view = CalendarView(calendar.anchors, calendar.log)
    assert [change.differences for change in batch_view.changes.values()] == [
        (Difference("prompt", "Summarise.", "Other"),),
        (Difference("prompt", "Other", "Summarise."),),
    ]


def test_noop_write_is_not_reported(calendar):
    calendar.write_as_session(calendar.build_put())
    calendar.write_as_session(EntryDraft("cal.meta", calendar.log[0].payload))
    assert not calendar.view.changes


def test_replacing_true_with_one_is_reported_as_invalid(calendar):
    draft = calendar.build_put()
    draft.payload["fields"]["enabled"] = 1
    assert "invalid" in write_and_get_change(calendar, draft).text


@pytest.mark.parametrize(
    ("entry_type", "payload", "expected"),
    [
        ("cal.meta", {"name": "\x1b[2Jx"}, ("calendar name", "garden", "\\x1b[2Jx")),
        ("cal.meta", {"open": True}, ("open to any reader", "no", "yes")),
        ("cal.meta", {"collab": True}, ("editable by any reader", "no", "yes")),
        ("member.set", {"member": "0xd", "role": "admin"}, ("role of 0xd", "", "editor")),
        ("member.invite", {"ticket": "0xt", "role": "viewer"}, ("invite 0xt", "", "viewer")),
    ],
)
def test_settings_change_reports_old_and_new_values(calendar, entry_type, payload, expected):
    change = write_and_get_change(calendar, EntryDraft(entry_type, payload))
    assert change.differences == (Difference(*expected),)
    assert "rota session grant garden" in change.text


def test_schema_change_shows_only_differing_field(calendar):
    schema = [field for field in calendar.view.settings.get("schema") if field["key"] != "checks"]
    (difference,) = write_and_get_change(
        calendar, EntryDraft("cal.meta", {"schema": schema})
    ).differences
    assert '"key":"checks"' in difference.before
    assert "prompt" not in difference.before
    assert difference.after == ""


def test_run_result_tampering_is_reported_without_loaded_summary(calendar):
    summary = Run(id="1", routine="routine", due_ms=NOW_MS, outcome=Outcome.FAILED)
    item = calendar.write_as_session(builders.build_run_summary(summary, calendar.id)).payload
    assert not calendar.view.changes

    rewrite = write_and_get_change(
        calendar, EntryDraft("ext", item | {"data": item["data"] | {"outcome": "ok"}})
    )
    rewrite_as_comment = write_and_get_change(
        calendar, EntryDraft("ext", item | {"ns": "scala", "kind": "comment"})
    )
    delete = write_and_get_change(calendar, EntryDraft("ext.del", {"id": item["id"]}))
    assert rewrite.title == rewrite_as_comment.title == "The session rewrote a run result"
    assert (delete.title, delete.routine) == ("The session deleted a run result", "routine")
    assert delete.run_due_ms == NOW_MS
    write_and_get_change(calendar, EntryDraft("ext.del", {"id": f"run:x:{'9' * 14}:{'0' * 32}"}))

    loaded = [entry for entry in calendar.log if not parse_run_summary(entry, calendar.anchors)]
    assert len(loaded) == len(calendar.log) - 1
    assert dict(CalendarView(calendar.anchors, loaded).changes) == dict(calendar.view.changes)


def test_edit_received_before_claim_is_reported_after_claim():
    calendar = InMemoryCalendar()
    edit = calendar.write_as_session(calendar.build_put())
    creation, invite, claim, _ = calendar.log
    view = CalendarView(calendar.anchors, [creation, invite])
    assert view.add([edit]).changes == []
    assert view.add([claim]).changes == [edit.id]


def test_late_entry_does_not_report_adjacent_changes_again(calendar):
    late_entry = calendar.write_as_session(calendar.build_put(prompt="First"))
    calendar.write_as_session(calendar.build_put(prompt="Second"))
    view = CalendarView(
        calendar.anchors, [entry for entry in calendar.log if entry is not late_entry]
    )
    assert view.add([late_entry]).changes == [late_entry.id]
