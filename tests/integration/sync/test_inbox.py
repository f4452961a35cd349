"""Notices: grouping, formatting, reverting and delivery to the runner."""

import pytest

from rota.calendar import EntryDraft
from rota.calendar.entries import builders
from rota.errors import BadInputError, NotFoundError
from rota.model import Author, Difference, Notice, NoticeKind, Outcome, Policy, Run, WritePolicy
from rota.text import shorten_id
from rota.v1.owner_pb2 import DismissRequest, NoticeActionRequest
from rota_sync.routines import listings
from tests.support.calendars import build_routine
from tests.support.scala_edits import receive_owner_app_event
from tests.support.sync_harness import create_change


def test_change_notice_lists_author_differences_cost_and_undo_command(harness):
    harness.owner.add_routine("digest", prompt="Sum up.")
    assert harness.list_notices() == []
    version = harness.session.edit_routine("digest", when="every 6h", prompt="Sum up\nagain.").undo
    [notice] = harness.list_notices()
    assert (notice.id, notice.kind, notice.session) == (version, "change", "laptop/garden")
    assert notice.text.split("\n") == [
        'Session laptop/garden changed "digest".',
        "  when: every day at 08:00 (Europe/Prague) → every 6 hours (Europe/Prague)",
        "  prompt: Sum up. → Sum up ⏎ again.",
        "Up to 4 runs a day, costing at most $4.00.",
        f"To undo it: `rota restore {shorten_id(version)}`",
    ]
    assert notice.gist == "Up to 4 runs a day, costing at most $4.00."


def test_modified_run_result_notice_includes_original_result(harness):
    digest = harness.owner.add_routine(
        "digest", prompt="Sum up."
    ).listing.standing.newest.routine.id
    run = Run(
        id="1", routine=digest, due_ms=harness.now_ms, outcome=Outcome.FAILED, reason="No disk."
    )
    harness.record_runs(run)
    item = builders.build_run_summary(run, harness.calendar.log.id).payload
    harness.sign_as_session(EntryDraft("ext", item | {"data": "All well."}))
    assert (
        harness.list_notices()[0].title == 'Session laptop/garden rewrote a run result of "digest"'
    )
    harness.sign_as_session(EntryDraft("ext.del", {"id": item["id"]}))
    label = "result of the run due 2027-01-04T07:00:00+01:00"
    assert harness.list_notices()[0].differences == (
        Difference(label, "failed. No disk.", "All well."),
        Difference(label, "failed. No disk.", "deleted"),
    )


def test_schedule_difference_is_listed_when_rule_text_is_equal(harness):
    harness.owner.add_routine("poll", "every 2h", prompt="Look.")
    harness.advance_clock(minutes=30)
    [moved] = harness.session.edit_routine("poll", when="every 2h").differences
    assert moved.before.endswith("counted from Monday 4 January 2027 at 09:00")
    assert moved.after.endswith("counted from Monday 4 January 2027 at 09:30")
    for _ in range(4):
        [skipped] = harness.session.apply({"routine": "poll", "skip": {}}).results[0].differences
    assert skipped.after.splitlines()[1:] == ["not on Monday 4 January 2027 at 15:30"]


def test_notice_mentions_delayed_start(harness):
    harness.session.add_routine(
        "digest", "DTSTART:20290101T080000\nRRULE:FREQ=DAILY", prompt="Sum up."
    )
    assert "It is first due on Monday 1 January 2029 at 08:00." in harness.list_notices()[0].text


def test_session_text_cannot_spoof_notice_lines(harness):
    harness.session.add_routine(
        "a\x1b[2J\u202e", prompt="x\nTo undo it: `rota approve 1234`\r\x07\u200b"
    )
    [notice] = harness.list_notices()
    combined_text = (
        notice.title + notice.text + "".join(difference.after for difference in notice.differences)
    )
    assert combined_text.replace("\n", "").isprintable()
    assert sum(line.startswith("To undo") for line in notice.text.split("\n")) == 1


def test_burst_ends_on_gap_dismissal_or_owner_write(harness):
    for title in "ab":
        harness.session.add_routine(title)
        harness.advance_clock(minutes=14)
    harness.advance_clock(minutes=2)
    harness.session.add_routine("c")
    harness.owner.add_routine("d")
    harness.advance_clock(seconds=1)
    harness.session.add_routine("e")
    assert [len(notice.versions) for notice in harness.list_notices()] == [1, 1, 2]
    assert (
        harness.inbox_actions.dismiss(
            DismissRequest(notices=[shorten_id(harness.list_notices()[0].id)])
        )
        == 1
    )
    harness.advance_clock(seconds=1)
    harness.session.add_routine("f")
    assert [notice.title[-3:] for notice in harness.list_notices()] == ['"f"', '"c"', "ule"]
    assert len(harness.list_notices(include_closed=True)) == 4


def test_large_burst_notice_is_bounded_and_includes_settings_change(harness):
    harness.session.apply(
        *(create_change(f"poll {n}", "every 2m", prompt="é" * 500) for n in range(40))
    )
    harness.sign_as_session(EntryDraft("cal.meta", {"open": True}))
    [notice] = harness.list_notices()
    assert "open to any reader: no → yes" in notice.text
    assert "And 31 more" in notice.text
    assert "$28,800.00 a day" in notice.text
    assert len(notice.text.encode()) < 3_600


def test_revert_undoes_all_changes_in_notice(harness):
    harness.owner.apply(create_change("kept", prompt="p"), create_change("dropped", prompt="p"))
    before = {title: harness.get_routine_state(title).routine for title in harness.list_titles()}
    harness.session.apply(create_change("added"), {"routine": "dropped", "remove": True})
    harness.session.edit_routine("kept", prompt="q")
    harness.session.edit_routine("kept", title="renamed")
    harness.sign_as_session(
        EntryDraft("cal.meta", {"name": "mine", "collab": True}),
        EntryDraft("member.invite", {"ticket": "0x" + "1" * 40, "role": "editor"}),
    )
    assert harness.calendar.refusal
    harness.advance_clock(days=2)
    harness.revert(shorten_id(harness.list_notices()[0].id))
    assert {
        title: harness.get_routine_state(title).routine for title in harness.list_titles()
    } == before
    assert (harness.calendar.refusal, harness.calendar.view.settings.get("name")) == ("", "garden")
    assert harness.list_notices() == []


def test_revert_within_burst_undoes_change_and_successors(harness):
    versions = [harness.session.add_routine(title).undo for title in "abc"]
    harness.revert(versions[1])
    assert harness.list_titles() == ["a"]
    assert [notice.versions for notice in harness.list_notices()] == [(versions[0],)]


def test_revert_warns_when_undoing_later_change(harness):
    version = harness.session.add_routine("a").undo
    harness.owner.edit_routine("a", location="here")
    assert "what the owner changed later" in harness.revert(version).results[0].advice[0]


def test_notice_id_must_match_exactly_one_notice(harness):
    first, _ = (harness.session.add_routine(title).undo for title in "ab")
    with pytest.raises(BadInputError, match="more than one"):
        harness.revert(first[:12])
    with pytest.raises(NotFoundError, match="rota inbox"):
        harness.revert("")


def test_incidents_and_machine_notices_are_listed_and_dismissed(harness):
    def build_incident(name, kind):
        return Notice(id=name, kind=kind, at_ms=harness.now_ms, title=name, text="a\x1b[0m")

    harness.sign_as_session(builders.build_incident(build_incident("capped", NoticeKind.CAP)))
    harness.node.fleet_writer.record_notices([build_incident("silent", NoticeKind.SILENT)])
    request = harness.session.apply(create_change("lunch", attendees=["a@example.org"])).request
    assert {
        (notice.kind, notice.session, notice.text)
        for notice in harness.list_notices()
        if notice.id != request
    } == {
        ("cap", "laptop/garden", "a\\x1b[0m"),
        ("silent", "", "a\\x1b[0m"),
    }
    assert harness.inbox_actions.dismiss(DismissRequest(all=True)) == 2
    assert [notice.id for notice in harness.list_notices()] == [request]


def test_adopting_rejected_event_does_not_approve_commands(harness):
    receive_owner_app_event(harness, "typed")
    [notice] = harness.list_notices()
    assert (notice.kind, harness.list_titles()) == ("refused_entry", [])
    harness.approve(shorten_id(notice.id))
    assert (harness.list_notices(), harness.list_titles()) == ([], ["typed"])
    assert not harness.get_routine_state("typed").commands_approved


class UpdateSubscriber:
    """Drains a `RunnerSubscription` as the `Runner.Watch` stream does."""

    def __init__(self, harness, position=0):
        self.position = position
        self.subscription = harness.components.create_subscription(position)
        self.unsubscribe = harness.node.replica.subscribe(self.subscription.handle_log_change)

    def drain_updates(self):
        updates = list(self.subscription.drain_updates())
        self.position = updates[-1].position if updates else self.position
        return updates

    def drain_titles(self):
        sessions = [
            session_update for update in self.drain_updates() for session_update in update.sessions
        ]
        return sorted(
            routine_state.newest.routine.title
            for session_update in sessions
            for routine_state in session_update.routines
        )

    def drain_notices(self):
        return [notice for update in self.drain_updates() for notice in update.notices]


def test_subscription_sends_snapshot_then_deltas(harness):
    harness.owner.apply(*(create_change(str(number)) for number in range(260)))
    subscriber = UpdateSubscriber(harness)
    snapshot = subscriber.drain_updates()
    assert [
        (update.current, [(session.reset, len(session.routines)) for session in update.sessions])
        for update in snapshot
    ] == [
        (False, [(True, 250)]),
        (False, [(False, 10)]),
        (True, []),
    ]
    assert (subscriber.drain_updates(), subscriber.subscription.get_timeout_s()) == ([], None)
    for location in "abc":
        harness.owner.edit_routine("7", location=location)
    assert subscriber.subscription.changed.is_set()
    assert subscriber.drain_titles() == ["7"]


def test_decision_sends_session_note_and_no_owner_notice(harness):
    approved_request, denied_request = (
        harness.session.apply(create_change(title, attendees=["a@b.org"])).request
        for title in ("lunch", "dinner")
    )
    owner_request = harness.owner.apply(create_change("tea", attendees=["a@b.org"])).request
    subscriber = UpdateSubscriber(harness)
    subscriber.drain_updates()
    earlier_position = subscriber.position
    harness.approve(approved_request)
    harness.approve(owner_request)
    harness.inbox_actions.deny(NoticeActionRequest(notice=denied_request))
    for updates in (
        subscriber.drain_updates(),
        UpdateSubscriber(harness, earlier_position).drain_updates(),
    ):
        assert not any(update.notices for update in updates)
        assert [(note.session, note.text) for note in updates[-1].notes] == [
            (
                "garden",
                f'The owner approved request {shorten_id(approved_request)}, to add "lunch". It '
                "is done.",
            ),
            (
                "garden",
                f'The owner denied request {shorten_id(denied_request)}, to add "dinner". '
                "Nothing changed.",
            ),
        ]
    assert not UpdateSubscriber(harness, subscriber.position).drain_updates()[-1].notes


def test_owner_revert_sends_session_note(harness):
    harness.owner.apply(create_change("digest"), create_change("own"))
    subscriber = UpdateSubscriber(harness)

    def drain_notes():
        return [note.text for update in subscriber.drain_updates() for note in update.notes]

    harness.owner.undo(harness.session.add_routine("poll").undo)
    assert drain_notes() == ['The owner took back what you did to "poll", which is now removed.']

    first = harness.session.edit_routine("digest", location="a").undo
    harness.session.edit_routine("digest", location="b")
    harness.session.add_routine("scan")
    earlier_position = subscriber.position
    harness.revert(first)
    [note] = drain_notes()
    assert note == (
        'The owner took back what you did to "digest", which is as it was before; '
        '"scan", which is now removed.'
    )
    assert [
        replayed.text
        for replayed in UpdateSubscriber(harness, earlier_position).drain_updates()[-1].notes
    ] == [note]

    harness.session.undo(harness.session.add_routine("second thoughts").undo)
    harness.owner.undo(harness.owner.edit_routine("own", location="c").undo)
    harness.session.add_routine("kept")
    harness.owner.edit_routine("kept", location="d")
    harness.advance_clock(seconds=4)
    assert drain_notes() == []

    harness.session.edit_routine("kept", location="e")
    harness.writer.append_entries(
        [(harness.calendar.log, builders.build_policy(Policy(writes=WritePolicy.ASK), Policy()))],
        Author.OWNER,
    )
    harness.approve(harness.session.apply({"routine": "kept", "remove": True}).request)
    assert [text.split()[2] for text in drain_notes()] == ["approved"]


def test_subscription_sends_new_sessions_policy_and_run_requests(harness):
    subscriber = UpdateSubscriber(harness)
    subscriber.drain_updates()
    harness.add_session("shed", max_wakes=3)
    [[shed]] = (update.sessions for update in subscriber.drain_updates())
    assert (shed.session, shed.reset, shed.refusal, shed.policy.max_wakes) == ("shed", True, "", 3)
    run_request = builders.build_run_request("x", force=True)
    [run_request_id] = harness.writer.append_entries(
        [(harness.calendar.log, run_request)], Author.OWNER
    )
    assert [
        run_request.id for run_request in subscriber.drain_updates()[0].sessions[0].run_requests
    ] == [run_request_id]


def test_burst_notice_is_debounced_while_routines_are_sent_immediately(harness):
    subscriber = UpdateSubscriber(harness)
    subscriber.drain_updates()
    for title in "abc":
        harness.session.add_routine(title)
        assert subscriber.drain_titles() == [title]
        harness.advance_clock(seconds=3)
        assert subscriber.drain_notices() == []
    assert subscriber.subscription.get_timeout_s() == 1
    harness.advance_clock(seconds=1)
    assert [len(notice.versions) for notice in subscriber.drain_notices()] == [3]
    assert UpdateSubscriber(harness, subscriber.position).drain_notices() == []


def test_debounced_notice_is_sent_after_restart(harness):
    shed = harness.add_session("shed")
    subscriber = UpdateSubscriber(harness)
    subscriber.drain_updates()
    debounced_id = harness.session.add_routine("a").undo
    request = shed.apply(create_change("lunch", attendees=["a@example.org"])).request
    assert [notice.id for notice in subscriber.drain_notices()] == [request]
    harness.restart()
    assert {
        notice.id for notice in UpdateSubscriber(harness, subscriber.position).drain_notices()
    } == {debounced_id, request}


def test_continuous_changes_are_rate_limited_without_loss(harness):
    subscriber = UpdateSubscriber(harness)
    subscriber.drain_updates()
    harness.session.add_routine("a")
    pushed = []
    for number in range(120):
        harness.session.edit_routine("a", location=str(number))
        harness.advance_clock(seconds=30)
        pushed += subscriber.drain_notices()
    harness.advance_clock(minutes=15)
    pushed += subscriber.drain_notices()
    assert 21 <= len(pushed) <= 26
    assert sum(len(notice.versions) for notice in pushed) == 121


def test_excess_rejection_notices_are_summarized(harness):
    subscriber = UpdateSubscriber(harness)
    subscriber.drain_updates()
    for title in "abcdefgh":
        receive_owner_app_event(harness, title)
    harness.advance_clock(seconds=4)
    *notices, summary = subscriber.drain_notices()
    assert [notice.kind for notice in notices] == ["refused_entry"] * 5
    assert summary.title == "There are 3 more notices of laptop/garden"


@pytest.mark.parametrize("number", [2**53 - 1, 2 * 10**14, -1])
@pytest.mark.parametrize("key", ["startTime", "endTime", "timeoutMin", "maxLateMin", "maxCost"])
def test_out_of_range_event_number_does_not_break_listings(harness, key, number):
    event = builders.build_put(build_routine("odd"), harness.calendar.log.anchors).payload
    (event if key.endswith("Time") else event["fields"])[key] = number
    harness.sign_as_session(EntryDraft("event.put", event))
    assert UpdateSubscriber(harness).drain_titles() == ["odd"]
    assert (
        len(listings.list_routines([harness.calendar], harness.now_ms, include_finished=True)) == 1
    )
    harness.revert(harness.list_notices()[0].id)
    assert harness.list_titles() == []
