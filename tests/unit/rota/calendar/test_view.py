import sys
from dataclasses import replace

import pytest

from rota.calendar import CalendarView, EntryDraft, RequestState, ViewDelta, parse_run_summary
from rota.calendar.entries import builders
from rota.model import (
    Author,
    Notice,
    NoticeKind,
    Outcome,
    Policy,
    Proposal,
    RequestKind,
    Run,
    WritePolicy,
)
from tests.support.calendars import (
    DAY_MS,
    NOW_MS,
    InMemoryCalendar,
    build_daily_schedule,
    build_routine,
)


@pytest.fixture
def calendar():
    return InMemoryCalendar()


def is_approved(calendar, routine_id="routine"):
    return calendar.view.routines[routine_id].commands_approved


def submit_request(calendar, request_kind, proposed_routine, replaces=""):
    proposal = Proposal(routine=proposed_routine, replaces=replaces)
    entry = calendar.write_as_session(builders.build_request(request_kind, "why", [proposal]))
    assert calendar.delta.requests == [entry.id]
    return calendar.view.requests.get(entry.id)


def test_version_author_comes_from_signature(calendar):
    first = calendar.write_as_owner(calendar.build_put())
    second = calendar.write_as_session(calendar.build_put(prompt="The owner wrote this."))
    routines = calendar.view.routines
    assert [
        (version.id, version.author, version.written_ms)
        for version in routines.list_versions("routine")
    ] == [
        (first.id, Author.OWNER, NOW_MS + 3000),
        (second.id, Author.SESSION, NOW_MS + 4000),
    ]
    assert routines.get_previous_version(second.id) == routines.get_version(first.id)
    assert routines.get_previous_version(first.id) is None
    assert routines.get_version(calendar.log[0].id) is None


def test_session_can_resume_own_pause_but_not_owner_pause(calendar):
    calendar.write_as_session(calendar.build_put(enabled=False))
    calendar.write_as_session(calendar.build_put())
    assert list(calendar.get_runnable_routines()) == ["routine"]

    calendar.write_as_owner(calendar.build_put(enabled=False))
    calendar.write_as_session(calendar.build_put())
    assert calendar.view.routines["routine"].paused_by_owner
    assert calendar.get_runnable_routines() == {}

    calendar.write_as_owner(calendar.build_put())
    assert list(calendar.get_runnable_routines()) == ["routine"]


def test_resumed_ms_is_time_of_write_ending_last_pause(calendar):
    calendar.write_as_owner(calendar.build_put())
    assert calendar.view.routines["routine"].resumed_ms == 0
    calendar.write_as_owner(calendar.build_put(enabled=False))
    calendar.write_as_session(calendar.build_put())
    resume = calendar.write_as_owner(calendar.build_put())
    calendar.write_as_session(calendar.build_put(prompt="In other words."))
    routines = calendar.view.routines
    assert routines["routine"].resumed_ms == routines.get_version(resume.id).written_ms


def test_app_delete_is_final_and_preserves_history(calendar):
    calendar.write_as_session(calendar.build_put())
    calendar.receive(calendar.sign_as_app(("event.del", {"id": "routine"})))
    calendar.write_as_owner(calendar.build_put())
    routines = calendar.view.routines
    assert routines.is_deleted("routine")
    assert [version.routine.removed for version in routines.list_versions("routine")] == [
        False,
        True,
    ]


def test_approval_covers_only_exact_command_text(calendar):
    calendar.write_as_session(calendar.build_put(checks=("ls",)))
    calendar.write_as_owner(calendar.build_put(checks=("ls",), title="The owner's title"))
    assert not is_approved(calendar)

    calendar.write_as_owner(builders.build_approval(build_routine(checks=("ls",))))
    assert calendar.delta.routines == {"routine"}
    calendar.write_as_session(
        calendar.build_put(checks=("ls",), prompt="New", schedule=build_daily_schedule(NOW_MS))
    )
    assert is_approved(calendar)

    calendar.write_as_session(calendar.build_put("copy", checks=("ls",)))
    assert not is_approved(calendar, "copy")
    for changed in ({"checks": ("ls ",)}, {"checks": ("ls", "id")}, {"run": "ls"}):
        calendar.write_as_session(calendar.build_put(**changed))
        assert not is_approved(calendar)


def test_only_latest_approval_applies(calendar):
    old = calendar.sign(calendar.owner, builders.build_approval(build_routine(checks=("old",))))
    calendar.write_as_owner(builders.build_approval(build_routine(checks=("new",))))
    calendar.receive(old)
    calendar.write_as_session(calendar.build_put(checks=("old",)))
    assert not is_approved(calendar)


def test_command_approval_includes_checks_and_schedule(calendar):
    calendar.write_as_owner(builders.build_approval(build_routine(run="deploy", checks=("ready",))))
    calendar.write_as_session(calendar.build_put(run="deploy", checks=("ready",), title="Renamed"))
    assert is_approved(calendar)
    calendar.write_as_session(calendar.build_put(run="deploy"))
    assert not is_approved(calendar)
    calendar.write_as_session(
        calendar.build_put(
            run="deploy", checks=("ready",), schedule=build_daily_schedule(NOW_MS + 1000)
        )
    )
    assert not is_approved(calendar)


def test_policy_edits_from_two_devices_are_both_kept(calendar):
    pause = calendar.sign(calendar.owner, builders.build_policy(Policy(paused=True), Policy()))
    desired = Policy(max_wakes=0, max_cost_usd=2.5, quiet="23:00-06:00", writes=WritePolicy.ASK)
    calendar.write_as_owner(builders.build_policy(desired, Policy()))
    calendar.receive(pause)
    assert calendar.delta.session_changed
    assert calendar.view.policy == replace(desired, paused=True)


def test_invalid_policy_value_preserves_previous_value(calendar):
    calendar.write_as_owner(builders.build_policy(Policy(max_wakes=3, writes=WritePolicy.NONE)))
    invalid_settings = {
        "maxWakes": -1,
        "zone": "Mars/Olympus",
        "writes": "any",
        "paused": 1,
        "maxRuns": 7,
    }
    calendar.write_as_owner(EntryDraft("rota.policy", invalid_settings))
    assert calendar.view.policy == Policy(max_wakes=3, writes=WritePolicy.NONE, max_runs=7)


def test_request_changes_no_routine_and_expires(calendar):
    request = submit_request(
        calendar, RequestKind.CHANGE, build_routine(attendees=("a@example.org",))
    )
    assert request.proposals[0].routine == build_routine(attendees=("a@example.org",))
    assert not calendar.view.routines
    assert calendar.view.requests.list_open(NOW_MS + 6 * DAY_MS) == [request]
    assert calendar.view.requests.get_state(request, NOW_MS + 8 * DAY_MS) is RequestState.EXPIRED


def test_unconfirmed_owner_change_is_listed_as_request(calendar):
    proposals = [Proposal(routine=build_routine())]
    calendar.write_as_owner(
        builders.build_request(RequestKind.CHANGE, "why", proposals, by_owner=True)
    )
    calendar.write_as_session(builders.build_request(RequestKind.CHANGE, "why", proposals))
    assert [request.author for request in calendar.view.requests.list_open(NOW_MS)] == [
        "owner",
        "session",
    ]


def test_request_lapses_when_routine_changes(calendar):
    version = calendar.write_as_owner(calendar.build_put())
    request = submit_request(calendar, RequestKind.CHANGE, build_routine(removed=True), version.id)
    assert calendar.view.requests.get_state(request, NOW_MS) is RequestState.OPEN
    calendar.write_as_owner(calendar.build_put(title="Renamed"))
    assert calendar.view.requests.get_state(request, NOW_MS) is RequestState.LAPSED


@pytest.mark.parametrize(("is_granted", "state"), [(True, "approved"), (False, "denied")])
def test_decision_closes_request_without_approving_commands(calendar, is_granted, state):
    calendar.write_as_session(calendar.build_put(run="make"))
    request = submit_request(calendar, RequestKind.COMMANDS, build_routine(run="make"))
    calendar.write_as_owner(builders.build_decision(request.id, approved=is_granted))
    assert calendar.view.requests.get_state(request, NOW_MS) == state
    assert not is_approved(calendar)


def test_approval_is_requested_once_per_command_text(calendar):
    requests = calendar.view.requests
    calendar.write_as_session(calendar.build_put(checks=("one",)))
    assert requests.needs_request("routine", NOW_MS)
    request = submit_request(calendar, RequestKind.COMMANDS, build_routine(checks=("one",)))
    calendar.write_as_session(calendar.build_put(checks=("one",), title="Renamed"))
    assert not requests.needs_request("routine", NOW_MS)
    assert requests.needs_request("routine", request.expires_ms)
    calendar.write_as_owner(builders.build_decision(request.id, approved=False))
    assert not requests.needs_request("routine", request.expires_ms)

    calendar.write_as_session(calendar.build_put(checks=("two",)))
    assert requests.needs_request("routine", NOW_MS)
    calendar.write_as_owner(builders.build_approval(build_routine(checks=("two",))))
    assert not requests.needs_request("routine", NOW_MS)


def test_malformed_request_is_ignored(calendar):
    draft = builders.build_request(RequestKind.CHANGE, "why", [Proposal(routine=build_routine())])
    draft.payload["proposals"][0]["event"]["fields"]["checks"] = ["hidden"]
    calendar.write_as_session(draft)
    assert calendar.view.requests.list_all() == []


def test_run_request_expires(calendar):
    entry = calendar.write_as_owner(builders.build_run_request("routine", force=True))
    (run_request,) = calendar.view.list_run_requests(calendar.now_ms)
    assert (run_request.id, run_request.routine, run_request.force) == (entry.id, "routine", True)
    assert calendar.view.list_run_requests(NOW_MS + 3_600_000) == []


def test_incident_is_deduplicated_and_cannot_spoof_change(calendar):
    notice = Notice(id="cap-1", kind=NoticeKind.CAP, at_ms=NOW_MS, title="Cap", text="Used.")
    calendar.write_as_session(builders.build_incident(notice))
    assert calendar.delta.incidents == ["cap-1"]
    for other in ({"text": "Again"}, {"id": calendar.log[0].id}, {"id": "x", "kind": "change"}):
        calendar.write_as_session(
            EntryDraft("rota.episode", builders.build_incident(notice).payload | other)
        )
    assert calendar.view.incidents == {"cap-1": notice}


def test_any_number_of_notices_can_be_dismissed(calendar):
    notice_ids = {f"{calendar.log[0].id[:-4]}{index:04}" for index in range(2000)}
    for draft in builders.build_dismissals(notice_ids):
        calendar.write_as_owner(draft)
    assert calendar.view.dismissed_ids == notice_ids


@pytest.mark.parametrize("cost", [None, 0.0, 0.000649])
def test_run_summary_round_trips_without_changing_view(calendar, cost):
    summary = Run(
        id="7", routine="routine", due_ms=NOW_MS, outcome=Outcome.OK, cost_usd=cost, count=12
    )
    entry = calendar.write_as_session(builders.build_run_summary(summary, calendar.id))
    assert parse_run_summary(entry, calendar.anchors) == summary
    assert calendar.delta == ViewDelta()
    assert calendar.view.highest_stamp == entry.stamp


def test_late_role_removal_invalidates_routine_and_resets_view(calendar):
    payload = {"member": calendar.session.address, "role": "remove"}
    removal = calendar.sign(calendar.owner, EntryDraft("member.set", payload))
    calendar.write_as_owner(calendar.build_put("kept"))
    calendar.write_as_session(calendar.build_put("voided"))
    calendar.receive(removal)
    assert calendar.delta.reset
    assert (list(calendar.view.routines), list(calendar.view.changes)) == (["kept"], [])


def count_calls_to_add(view, entry):
    """Return the number of profiler events in `view.add([entry])`, a deterministic cost."""
    calls = []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        view.add([entry])
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize("late", [False, True])
def test_add_cost_is_independent_of_routine_count(late):
    call_counts = []
    for routine_count in (10, 1000):
        calendar = InMemoryCalendar()
        draft = calendar.build_put()
        delayed_entry = calendar.sign(calendar.owner, calendar.build_put("0", title="Late"))
        for index in range(routine_count):
            write = calendar.write_as_owner if index % 2 else calendar.write_as_session
            write(EntryDraft(draft.type, draft.payload | {"id": str(index)}))
        entry = (
            delayed_entry
            if late
            else calendar.sign(calendar.session, calendar.build_put("0", title="N"))
        )
        call_counts.append(count_calls_to_add(CalendarView(calendar.anchors, calendar.log), entry))
    # Only a binary search may grow.
    assert call_counts[1] <= call_counts[0] + 20
