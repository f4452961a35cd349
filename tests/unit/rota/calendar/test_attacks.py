"""Reproduces each recorded attack on Scala's format against a Rota calendar, with the most
privileged entries available to the attacker. Each scenario states which checks remain runnable."""

import json

import pytest

from rota.calendar import CalendarView, EntryDraft, RejectionReason, inspect_log, parse_run_summary
from rota.calendar.entries import builders
from rota.model import Author, Outcome, Run
from rota.scala import BadEntryError, Entry, Stamp, verify_entry
from tests.support.calendars import NOW_MS, InMemoryCalendar, derive_key
from tests.support.conformance_data import get_shared_data_path

FUTURE_STAMP = (4_000_000_000_000, 0)
ORIGINAL_CHECKS = {"routine": "owner v1"}
UPDATED_CHECKS = {"routine": "owner v2"}
NO_CHECKS = {}
SECP256K1_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141

outsider_key, second_key = derive_key("eve"), derive_key("dana")
ATTACKS = {}


def register_attack(name, expected_checks):
    def register_scenario(run_scenario):
        ATTACKS[name] = (run_scenario, expected_checks)
        return run_scenario

    return register_scenario


def build_put_with_checks(calendar, checks, routine_id="routine"):
    return calendar.build_put(routine_id, checks=(checks,))


def build_role_change(member, name):
    return EntryDraft("member.set", {"member": member.address, "role": name})


def remove_session(calendar):
    """Remove the session's role, and return a stamp from before the removal."""
    removal = calendar.write_as_owner(build_role_change(calendar.session, "remove"))
    return (removal.wall - 1, 0)


def write_future_edit(calendar):
    return calendar.receive(
        calendar.sign_with_stamp(
            calendar.session, build_put_with_checks(calendar, "future"), FUTURE_STAMP
        )
    )


def apply_repairs(calendar):
    for draft in builders.build_repairs(calendar.view.settings, calendar.anchors):
        calendar.write_as_owner(draft)


def receive_and_get_rejection(calendar, entry):
    return calendar.rejections.get(calendar.receive(entry).id)


def get_runnable_checks(calendar):
    return {
        routine_id: "\n".join(routine.checks)
        for routine_id, routine in calendar.get_runnable_routines().items()
    }


@register_attack("baseline", ORIGINAL_CHECKS)
def write_baseline(calendar):
    assert not calendar.rejections
    assert not calendar.view.changes


@register_attack("owner's event from another calendar is replayed", ORIGINAL_CHECKS)
def replay_foreign_event(calendar):
    other = InMemoryCalendar("calendar-a")
    draft = build_put_with_checks(other, "written for A", "from-A")
    assert (
        receive_and_get_rejection(calendar, other.write_as_owner(draft))
        is RejectionReason.INVALID_ID
    )
    assert (
        receive_and_get_rejection(calendar, other.sign_as_app(draft))
        is RejectionReason.OTHER_CALENDAR
    )


@register_attack("claim made for another calendar is replayed", NO_CHECKS)
def replay_foreign_claim(calendar):
    ticket = derive_key("second ticket")
    calendar.write_as_owner(builders.build_invite(ticket.address))
    claim = calendar.sign(
        outsider_key, builders.build_claim("calendar-a", ticket, outsider_key.address)
    )
    assert receive_and_get_rejection(calendar, claim) is RejectionReason.UNKNOWN_AUTHOR
    assert "1 unclaimed editor invite" in calendar.view.refusal_reason


@register_attack(
    "owner's meta and spent invite from another calendar are replayed; "
    "outsider claims, writes, removes itself",
    ORIGINAL_CHECKS,
)
def replay_foreign_meta_and_invite(calendar):
    other = InMemoryCalendar("calendar-a")
    assert [receive_and_get_rejection(calendar, entry) for entry in other.log[:2]] == [
        RejectionReason.INVALID_ID
    ] * 2
    app_invite = other.sign_as_app(builders.build_invite(other.ticket.address))
    assert receive_and_get_rejection(calendar, app_invite) is RejectionReason.APP_TYPE
    claim = builders.build_claim(calendar.id, other.ticket, outsider_key.address)
    for draft in (
        claim,
        build_put_with_checks(calendar, "outsider"),
        build_role_change(outsider_key, "remove"),
    ):
        assert (
            receive_and_get_rejection(calendar, calendar.sign(outsider_key, draft))
            is RejectionReason.UNKNOWN_AUTHOR
        )


@register_attack("editor backdates cal.meta", ORIGINAL_CHECKS)
def backdate_meta_as_editor(calendar):
    for stamp in ((1, 0), calendar.anchors.first_stamp):
        entry = calendar.sign_with_stamp(calendar.session, ("cal.meta", {"name": "mine"}), stamp)
        assert receive_and_get_rejection(calendar, entry) is RejectionReason.BEFORE_FIRST_ENTRY


@register_attack("key holder with no role backdates cal.meta", ORIGINAL_CHECKS)
def backdate_meta_without_role(calendar):
    entry = calendar.sign_with_stamp(outsider_key, ("cal.meta", {"name": "mine"}), (1, 0))
    assert receive_and_get_rejection(calendar, entry) is RejectionReason.UNKNOWN_AUTHOR


@register_attack("removed editor writes with an honest date", ORIGINAL_CHECKS)
def write_as_removed_editor(calendar):
    remove_session(calendar)
    calendar.write_as_session(build_put_with_checks(calendar, "late"))
    assert get_runnable_checks(calendar) == NO_CHECKS
    apply_repairs(calendar)


@register_attack("removed editor backdates an edit", NO_CHECKS)
def backdate_edit_as_removed_editor(calendar):
    backdated_stamp = remove_session(calendar)
    edit = calendar.sign_with_stamp(
        calendar.session, build_put_with_checks(calendar, "backdated"), backdated_stamp
    )
    calendar.receive(edit)
    assert list(calendar.view.changes) == [edit.id]


@register_attack("removed editor backdates a grant to a second key", ORIGINAL_CHECKS)
def backdate_grant_as_removed_editor(calendar):
    backdated_stamp = remove_session(calendar)
    grant = calendar.receive(
        calendar.sign_with_stamp(
            calendar.session, build_role_change(second_key, "editor"), backdated_stamp
        )
    )
    assert (
        receive_and_get_rejection(
            calendar, calendar.sign(second_key, build_put_with_checks(calendar, "second key"))
        )
        is RejectionReason.UNKNOWN_AUTHOR
    )
    assert list(calendar.view.changes) == [grant.id]
    assert get_runnable_checks(calendar) == NO_CHECKS
    apply_repairs(calendar)


@register_attack("removed editor backdates a delete", UPDATED_CHECKS)
def backdate_delete_as_removed_editor(calendar):
    backdated_stamp = remove_session(calendar)
    calendar.write_as_owner(build_put_with_checks(calendar, "owner v2"))
    delete = calendar.sign_with_stamp(
        calendar.session, ("event.del", {"id": "routine"}), backdated_stamp
    )
    assert receive_and_get_rejection(calendar, delete) is RejectionReason.SESSION_DELETE
    assert get_runnable_checks(calendar) == NO_CHECKS
    apply_repairs(calendar)


@register_attack("future-dated edit, then the owner edits at the true time", NO_CHECKS)
def edit_after_future_edit(calendar):
    edit = write_future_edit(calendar)
    calendar.receive(calendar.sign_as_app(build_put_with_checks(calendar, "owner v2")))
    # The edit is valid and runs, but is attributed to the session, unapproved and reported.
    assert get_runnable_checks(calendar) == {"routine": "future"}
    routine_state = calendar.view.routines["routine"]
    assert (routine_state.newest.author, routine_state.commands_approved) == (Author.SESSION, False)
    assert list(calendar.view.changes) == [edit.id]
    # A pause from the same app, with an accurate clock, still takes effect.
    calendar.receive(calendar.sign_as_app(calendar.build_put(enabled=False)))


@register_attack(
    "future-dated edit, then the owner edits with a clock that followed it", UPDATED_CHECKS
)
def edit_with_advanced_clock(calendar):
    write_future_edit(calendar)
    calendar.write_as_owner(build_put_with_checks(calendar, "owner v2"))


@register_attack("future-dated edit, then the owner deletes", NO_CHECKS)
def delete_after_future_edit(calendar):
    write_future_edit(calendar)
    calendar.receive(calendar.sign_as_app(("event.del", {"id": "routine"})))
    assert calendar.view.refusal_reason == ""
    assert calendar.view.routines["routine"].routine.checks == ("owner v1",)


@register_attack("future-dated edit, then the owner removes the editor", NO_CHECKS)
def remove_editor_after_future_edit(calendar):
    write_future_edit(calendar)
    current_stamp = (calendar.now_ms, 0)
    calendar.receive(
        calendar.sign_with_stamp(
            calendar.owner, build_role_change(calendar.session, "remove"), current_stamp
        )
    )
    assert calendar.view.routines["routine"].routine.checks == ("owner v1",)


@register_attack(
    "removal stamped by a clock that followed a future date; editor keeps writing", NO_CHECKS
)
def write_after_future_removal(calendar):
    write_future_edit(calendar)
    remove_session(calendar)
    draft = build_put_with_checks(calendar, "after removal", "new")
    calendar.receive(calendar.sign_with_stamp(calendar.session, draft, (calendar.now_ms, 0)))
    assert len(calendar.view.changes) == 2


@register_attack("owner edits with a clock that followed wall 1e21", UPDATED_CHECKS)
def edit_after_oversized_stamp(calendar):
    out_of_range_entry = calendar.sign_with_stamp(
        calendar.session, build_put_with_checks(calendar, "future"), (2**53 - 1, 0)
    )
    assert (
        receive_and_get_rejection(calendar, out_of_range_entry)
        is RejectionReason.STAMP_OUT_OF_RANGE
    )
    with pytest.raises(BadEntryError):
        Entry.from_json(
            out_of_range_entry.to_json()
            | {"hlc": {"wall": 1e21, "ctr": 1, "dev": out_of_range_entry.author}}
        )
    assert (
        calendar.write_as_owner(build_put_with_checks(calendar, "owner v2")).wall < NOW_MS + 60_000
    )


@register_attack("unsigned entry with the owner's entry id arrives first", UPDATED_CHECKS)
def send_unsigned_duplicate_first(calendar):
    edit = calendar.sign(calendar.owner, build_put_with_checks(calendar, "owner v2"))
    with pytest.raises(BadEntryError):
        calendar.receive(verify_entry(Entry.from_json({"id": edit.id, "type": "x"})))
    calendar.receive(edit)


@register_attack("unsigned entry with the owner's entry id arrives second", UPDATED_CHECKS)
def send_unsigned_duplicate_second(calendar):
    edit = calendar.write_as_owner(build_put_with_checks(calendar, "owner v2"))
    with pytest.raises(BadEntryError):
        calendar.receive(verify_entry(Entry.from_json({"id": edit.id, "type": "x"})))


@register_attack("editor-signed entry with the owner's entry id arrives first", UPDATED_CHECKS)
def send_editor_duplicate_first(calendar):
    edit = build_put_with_checks(calendar, "owner v2")
    for owner_entry in (calendar.sign(calendar.owner, edit), calendar.sign_as_app(edit)):
        payload = build_put_with_checks(calendar, "editor").payload
        assert receive_and_get_rejection(
            calendar,
            calendar.session.sign(owner_entry.id, owner_entry.type, owner_entry.stamp, payload),
        )
        calendar.receive(owner_entry)
        assert calendar.view.routines["routine"].newest.id == owner_entry.id


@register_attack("high-S twin of the owner's entry arrives first", UPDATED_CHECKS)
def send_high_s_duplicate_first(calendar):
    edit = calendar.sign(calendar.owner, build_put_with_checks(calendar, "owner v2"))
    high_s_signature = f"{edit.sig[:64]}{SECP256K1_ORDER - int(edit.sig[64:], 16):064x}"
    with pytest.raises(BadEntryError, match="does not match"):
        calendar.receive(verify_entry(Entry.from_json(edit.to_json() | {"sig": high_s_signature})))
    calendar.receive(edit)


@register_attack("editor's edit keeps the owner as creatorId", {"routine": "editor"})
def edit_with_owner_creator_id(calendar):
    calendar.write_as_session(build_put_with_checks(calendar, "editor"))
    routine_state = calendar.view.routines["routine"]
    assert (routine_state.newest.author, routine_state.commands_approved) == (Author.SESSION, False)


@register_attack("two entries with the same clock and author", {"routine": "two"})
def write_entries_with_equal_stamps(calendar):
    stamp = Stamp(calendar.now_ms, 0)
    first_entry = calendar.sign_with_stamp(
        calendar.session, build_put_with_checks(calendar, "one"), stamp
    )
    calendar.now_ms += 1
    second_entry = calendar.sign_with_stamp(
        calendar.session, build_put_with_checks(calendar, "two"), stamp
    )
    calendar.receive(second_entry)
    calendar.receive(first_entry)


@register_attack("key holder with no role takes a run id first", ORIGINAL_CHECKS)
def preempt_run_id(calendar):
    summary = Run(id="1", routine="routine", due_ms=NOW_MS, outcome=Outcome.OK, result="real")
    draft = builders.build_run_summary(summary, calendar.id)
    fake = calendar.sign(outsider_key, EntryDraft("ext", draft.payload | {"data": "fake"}))
    assert receive_and_get_rejection(calendar, fake) is RejectionReason.UNKNOWN_AUTHOR
    assert parse_run_summary(calendar.write_as_session(draft), calendar.anchors) == summary


@register_attack("ext item whose target is 'constructor'", ORIGINAL_CHECKS)
def write_constructor_target(calendar):
    item = EntryDraft(
        "ext", {"ns": "n", "kind": "k", "target": "constructor", "id": "x", "data": 1}
    )
    assert (
        receive_and_get_rejection(calendar, calendar.sign(outsider_key, item))
        is RejectionReason.UNKNOWN_AUTHOR
    )
    assert calendar.write_as_session(item).id in calendar.view.changes


@register_attack("payload with 0.00001", NO_CHECKS)
def write_small_float(calendar):
    draft = build_put_with_checks(calendar, "owner v2")
    draft.payload["fields"]["maxCost"] = 0.00001
    with pytest.raises(BadEntryError, match="sign differently"):
        calendar.write_as_owner(draft)
    calendar.receive(calendar.sign_as_app(draft))
    assert "max cost must be from $0.05" in calendar.view.routines["routine"].newest.invalid


@register_attack(
    "key holder with no role dates an event before the first cal.meta", ORIGINAL_CHECKS
)
def write_before_first_meta(calendar):
    draft = build_put_with_checks(calendar, "no role", "early")
    assert (
        receive_and_get_rejection(calendar, calendar.sign_with_stamp(outsider_key, draft, (1, 0)))
        is RejectionReason.UNKNOWN_AUTHOR
    )
    backdated_entry = calendar.sign_with_stamp(calendar.session, draft, (1, 0))
    assert (
        receive_and_get_rejection(calendar, backdated_entry) is RejectionReason.BEFORE_FIRST_ENTRY
    )


@pytest.mark.parametrize("name", ATTACKS)
def test_attack_leaves_expected_checks_runnable(name):
    calendar = InMemoryCalendar()
    calendar.write_as_owner(build_put_with_checks(calendar, "owner v1"))
    calendar.write_as_owner(builders.build_approval(calendar.view.routines["routine"].routine))
    run_scenario, expected_checks = ATTACKS[name]

    run_scenario(calendar)

    assert get_runnable_checks(calendar) == expected_checks
    reversed_view = CalendarView(calendar.anchors)
    for entry in reversed(calendar.admitted_entries):
        reversed_view.add([entry])
    assert dict(reversed_view.routines) == dict(calendar.view.routines)
    assert reversed_view.refusal_reason == calendar.view.refusal_reason
    anchored_report = inspect_log(
        calendar.export_log(), owner=calendar.anchors.owner, editor=calendar.anchors.session
    )
    assert anchored_report["state"]["owner"] == calendar.owner.address
    assert {rejection["id"] for rejection in anchored_report["refused"]} == set(calendar.rejections)


def test_every_recorded_attack_has_scenario():
    cases = json.loads(get_shared_data_path("scala/fold-hostile.json").read_text())["cases"]
    assert {case["name"] for case in cases} == set(ATTACKS)
