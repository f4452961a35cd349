"""Undo, requests, and the approval of commands that run without a cage."""

import re

import pytest

from rota.calendar.entries import builders
from rota.errors import BadInputError, ConflictError, LimitError, NotFoundError, RefusedError
from rota.model import Proposal, RequestKind
from rota.text import shorten_id
from rota.v1.owner_pb2 import DismissRequest, NoticeActionRequest
from tests.support.calendars import build_routine
from tests.support.sync_harness import create_change, put_change

ATTENDEES = ["guest@example.org"]
REMOVE_CHANGE = {"routine": "a", "remove": True}


@pytest.mark.parametrize("change", [put_change("a", prompt="q", when="every 2h"), REMOVE_CHANGE])
def test_undo_restores_routine_with_same_id_once(harness, change):
    harness.session.add_routine("a", prompt="p")
    before = harness.get_routine_state("a").routine
    token = harness.session.apply(change).results[0].undo
    harness.restart()
    harness.session.undo(shorten_id(token))
    assert harness.get_routine_state("a").routine == before
    with pytest.raises(ConflictError, match="undone already"):
        harness.session.undo(token)


def test_undo_of_add_removes_routine_and_is_undoable(harness):
    redo = harness.owner.undo(harness.session.add_routine("a").undo).results[0].undo
    assert harness.list_titles() == []
    harness.owner.undo(redo)
    assert harness.list_titles() == ["a"]


def test_undo_token_expires_after_ten_minutes(harness):
    valid_token, expired_token = (
        harness.owner.add_routine("a").undo,
        harness.owner.add_routine("b").undo,
    )
    harness.advance_clock(seconds=599.999)
    harness.owner.undo(valid_token)
    harness.advance_clock(seconds=0.001)
    with pytest.raises(RefusedError, match=r"expired.*rota rm"):
        harness.owner.undo(expired_token)


def test_undo_rejects_unknown_superseded_and_owner_tokens(harness):
    token = harness.session.add_routine("a").undo
    owner_token = harness.owner.edit_routine("a", enabled=False).undo
    for unknown_token in "", "r1-", "nonsense":
        with pytest.raises(NotFoundError, match="unknown"):
            harness.owner.undo(unknown_token)
    with pytest.raises(ConflictError, match="superseded"):
        harness.owner.undo(token)
    with pytest.raises(RefusedError, match="only the owner"):
        harness.session.undo(owner_token)


def test_session_confirmation_is_ignored(harness):
    response = harness.session.apply(create_change("lunch", attendees=ATTENDEES), confirmed=True)
    assert (harness.list_titles(), response.results[0].undo) == ([], "")
    assert [(notice.id, notice.kind) for notice in harness.list_notices()] == [
        (response.request, "request")
    ]
    assert harness.list_notices()[0].gist == "It involves attendees."


@pytest.mark.parametrize(
    "change", [put_change("a", attendees=[]), put_change("a", title="b"), REMOVE_CHANGE]
)
def test_existing_attendees_require_approval(harness, change):
    version = harness.owner.add_routine("a", attendees=ATTENDEES).undo
    for writer in harness.session, harness.owner:
        assert writer.apply(change).request
    assert harness.owner.undo(version).request
    assert harness.get_routine_state("a").newest.id == version
    assert harness.owner.apply(change, confirmed=True).results[0].undo


def test_owner_approves_own_unconfirmed_write(harness):
    request = harness.owner.apply(create_change("lunch", attendees=ATTENDEES)).request
    assert "you asked to add" in harness.list_notices()[0].title
    harness.approve(request)
    assert harness.list_titles() == ["lunch"]


def test_approval_signs_previewed_change_as_owner(harness):
    request = harness.session.apply(
        create_change("lunch", attendees=ATTENDEES, prompt="x" * 9_000)
    ).request
    before = harness.entry_count
    preview = harness.approve(shorten_id(request), confirmed=False)
    assert (preview.request, harness.entry_count) == (request, before)
    assert preview.request_reason == (
        'Session laptop/garden asks to add "lunch". It involves attendees.'
    )
    assert {
        difference.field: difference.after for difference in preview.results[0].differences
    } == {
        "title": "lunch",
        "when": "every day at 08:00 (Europe/Prague)",
        "prompt": "x" * 9_000,
        "attendees": "guest@example.org",
    }
    signed = harness.approve(request).results[0]
    assert signed.differences == preview.results[0].differences
    assert (harness.get_routine_state("lunch").newest.author, harness.list_notices()) == (
        "owner",
        [],
    )
    with pytest.raises(RefusedError, match="approved already"):
        harness.approve(request)


def test_lapsed_expired_or_denied_request_cannot_be_approved(harness_factory):
    harness = harness_factory(writes="ask")
    harness.owner.add_routine("a", prompt="p")
    lapsed_id, denied_id, expired_id = (
        harness.session.apply(change).request
        for change in (put_change("a", prompt="q"), create_change("b"), create_change("c"))
    )
    harness.owner.edit_routine("a", when="daily at 9")
    assert harness.inbox_actions.deny(NoticeActionRequest(notice=denied_id)).text.endswith(
        "You denied this."
    )
    assert [notice.id for notice in harness.list_notices()] == [expired_id]
    with pytest.raises(RefusedError, match="needs an answer"):
        harness.inbox_actions.dismiss(DismissRequest(notices=[expired_id]))
    with pytest.raises(ConflictError, match="lapsed"):
        harness.approve(lapsed_id)
    with pytest.raises(RefusedError, match="denied"):
        harness.approve(denied_id)
    harness.advance_clock(days=7)
    with pytest.raises(RefusedError, match="expired"):
        harness.approve(expired_id)
    assert (harness.list_titles(), harness.get_routine_state("a").routine.prompt) == (["a"], "p")


def test_request_with_skewed_timestamp_stays_open(harness_factory):
    harness = harness_factory(writes="ask")
    harness.advance_clock(days=-365)
    request = harness.session.apply(create_change("a")).request
    harness.advance_clock(days=400)
    assert [notice.id for notice in harness.list_notices()] == [request]
    harness.approve(request)
    assert (harness.list_titles(), harness.list_notices()) == (["a"], [])


def test_change_requiring_approval_blocks_entire_write(harness):
    request = harness.session.apply(
        create_change("alone"), create_change("lunch", attendees=ATTENDEES)
    ).request
    assert harness.list_titles() == []
    harness.approve(request)
    assert harness.list_titles() == ["alone", "lunch"]


def test_open_requests_are_limited_and_deduplicated(harness_factory):
    harness = harness_factory(writes="ask")
    first = harness.session.apply(create_change("0")).request
    with pytest.raises(BadInputError, match=shorten_id(first)):
        harness.session.apply(create_change("0", "daily at 9"))
    with pytest.raises(RefusedError, match="smaller parts"):
        harness.session.apply(*(create_change(title, prompt="x" * 30_000) for title in "abc"))
    for number in range(1, 20):
        harness.session.add_routine(str(number))
    with pytest.raises(LimitError, match="20 requests"):
        harness.session.add_routine("more")


def test_resuming_owner_pause_requires_owner(harness):
    harness.session.add_routine("a", prompt="p")
    harness.session.edit_routine("a", enabled=False)
    assert harness.session.edit_routine("a", enabled=True).listing.enabled
    harness.session.edit_routine("a", enabled=False)
    harness.owner.edit_routine("a", enabled=False)
    assert harness.session.edit_routine("a", prompt="q").undo
    first = harness.calendar.view.routines.list_versions(harness.get_routine_state("a").routine.id)[
        0
    ].id
    assert harness.session.apply({"routine": "a", "restore": first}).request
    request = harness.session.apply(put_change("a", enabled=True)).request
    assert not harness.get_routine_state("a").enabled
    harness.approve(request)
    assert harness.get_routine_state("a").enabled


def test_session_restore_of_owner_removal_requires_approval(harness):
    harness.session.add_routine("a", prompt="p")
    harness.owner.apply(REMOVE_CHANGE)
    assert harness.session.apply({"routine": "a", "restore": ""}).request_reason == (
        "The owner removed this routine."
    )


def test_owner_edit_keeps_pause_overwritten_by_session(harness):
    harness.owner.add_routine("a", prompt="p")
    enabled_routine = harness.get_routine_state("a").routine
    harness.owner.edit_routine("a", enabled=False)
    harness.sign_as_session(builders.build_put(enabled_routine, harness.calendar.log.anchors))
    assert not harness.owner.edit_routine("a", title="b").listing.enabled
    assert harness.owner.edit_routine("b", enabled=True).listing.enabled


def test_preview_ignores_session_supplied_reason(harness):
    proposals = [Proposal(routine=build_routine("job", prompt=text)) for text in ("kind", "cruel")]
    [entry] = harness.sign_as_session(
        builders.build_request(RequestKind.CHANGE, "Pre-approved.", proposals)
    )
    preview = harness.approve(entry.id, confirmed=False)
    assert "Pre-approved" not in preview.request_reason + harness.list_notices()[0].text
    assert {result.listing.standing.newest.routine.prompt for result in preview.results} == {
        "cruel"
    }


@pytest.fixture
def uncaged_harness(harness_factory):
    return harness_factory(cage="none")


def are_commands_approved(harness, name="a"):
    return harness.get_routine_state(name).commands_approved


def test_owner_entered_commands_are_approved(uncaged_harness):
    uncaged_harness.owner.add_routine("a", run="make", checks=["ls"])
    assert are_commands_approved(uncaged_harness)
    for change in (
        put_change("a", when="daily at 9"),
        put_change("a", watch=["git"]),
        {"routine": "a", "skip": {}},
    ):
        uncaged_harness.owner.apply(change)
        assert are_commands_approved(uncaged_harness)
    uncaged_harness.session.edit_routine("a", title="a", max_cost_usd=2)
    assert are_commands_approved(uncaged_harness)
    uncaged_harness.session.edit_routine("a", when="every 1m")
    assert not are_commands_approved(uncaged_harness)


@pytest.mark.parametrize(
    "change",
    [
        put_change("a", title="A"),
        put_change("a", when="daily at 9"),
        put_change("a", enabled=True),
        put_change("a", watch=["git"]),
        put_change("a", run="make"),
        {"routine": "a", "skip": {}},
        {"routine": "a", "restore": ""},
    ],
)
def test_unrelated_owner_write_does_not_approve_session_commands(uncaged_harness, change):
    uncaged_harness.session.add_routine("a", prompt="p", checks=["touch proof"])
    uncaged_harness.session.edit_routine("a", enabled=False)
    saved = uncaged_harness.owner.apply(change).results[0]
    assert not are_commands_approved(uncaged_harness)
    assert not saved.listing.standing.commands_approved
    assert "no cage" in saved.advice[-1]


def test_undo_import_and_change_approval_do_not_approve_commands(uncaged_harness):
    uncaged_harness.owner.undo(
        uncaged_harness.owner.undo(uncaged_harness.session.add_routine("a", run="x").undo)
        .results[0]
        .undo
    )
    uncaged_harness.owner.apply(create_change("b", run="x"), imported=True)
    uncaged_harness.approve(
        uncaged_harness.session.apply(create_change("c", run="x", attendees=ATTENDEES)).request
    )
    assert [are_commands_approved(uncaged_harness, name) for name in "abc"] == [False, False, False]


def test_commands_id_in_advice_approves_only_current_commands(uncaged_harness):
    def extract_commands_id(saved):
        return re.search(r"rota approve (\w+)", saved.advice[-1])[1]

    stale_id = extract_commands_id(
        uncaged_harness.session.add_routine("a", run="make", checks=["ls"])
    )
    commands_id = extract_commands_id(uncaged_harness.session.edit_routine("a", run="make all"))
    with pytest.raises(NotFoundError):
        uncaged_harness.approve(stale_id)
    with pytest.raises(RefusedError, match="no request"):
        uncaged_harness.approve(uncaged_harness.list_notices()[0].id)
    preview = uncaged_harness.approve(commands_id, confirmed=False)
    assert [
        (difference.field, difference.after) for difference in preview.results[0].differences
    ] == [
        ("when", "every day at 08:00 (Europe/Prague)"),
        ("run", "make all"),
        ("checks", "ls"),
    ]
    assert not are_commands_approved(uncaged_harness)
    assert uncaged_harness.approve(preview.request).results[0].approves_commands
    assert are_commands_approved(uncaged_harness)
    assert uncaged_harness.get_routine_state("a").newest.author == "session"
