"""Property tests: the view depends only on the set of entries, not on their arrival order."""

from hypothesis import given, settings
from hypothesis import strategies as st

from rota.calendar import CalendarView, EntryDraft, check_admission, parse_run_summary
from rota.calendar.entries import builders
from rota.calendar.entries.entry_types import AUTHORIZED_AUTHOR
from rota.model import Notice, NoticeKind, Outcome, Policy, Proposal, RequestKind, Run
from tests.support.calendars import NOW_MS, InMemoryCalendar, build_routine, derive_key
from tests.support.json_values import json_values

BASE_CALENDAR = InMemoryCalendar()
RUN_DRAFT = builders.build_run_summary(
    Run(id="1", routine="a", due_ms=NOW_MS, outcome=Outcome.OK), BASE_CALENDAR.id
)
EDIT_DRAFTS = [
    BASE_CALENDAR.build_put(name, **values)
    for name in "ab"
    for values in ({}, {"enabled": False}, {"run": "x"}, {"run": "y"}, {"removed": True})
]
OTHER_DRAFTS = [
    *(
        EntryDraft("member.set", {"member": BASE_CALENDAR.session.address, "role": role})
        for role in ("editor", "remove", "viewer")
    ),
    *(
        EntryDraft("cal.meta", {flag: value})
        for flag in ("open", "collab")
        for value in (True, False)
    ),
    *(builders.build_approval(build_routine("a", run=command)) for command in "xy"),
    *(
        builders.build_policy(Policy(max_wakes=max_wakes, zone=zone))
        for max_wakes, zone in ((1, "UTC"), (2, "Asia/Tokyo"))
    ),
    *(
        builders.build_incident(
            Notice(id="e", kind=NoticeKind.CAP, at_ms=NOW_MS, title=title, text="")
        )
        for title in "12"
    ),
    *(
        builders.build_request(entry_type, "", [Proposal(routine=build_routine("a", run="x"))])
        for entry_type in RequestKind
    ),
    *builders.build_dismissals(["e"]),
    builders.build_invite(derive_key("spare").address),
    builders.build_claim(BASE_CALENDAR.id, derive_key("spare"), BASE_CALENDAR.session.address),
    builders.build_run_request("a"),
    RUN_DRAFT,
    EntryDraft("ext", RUN_DRAFT.payload | {"data": 1}),
    EntryDraft("ext.del", {"id": RUN_DRAFT.payload["id"]}),
    EntryDraft("event.del", {"id": "b"}),
]


@st.composite
def generate_entries(draw):
    draft = draw(st.sampled_from(EDIT_DRAFTS) | st.sampled_from(OTHER_DRAFTS))
    signing_key = draw(
        st.sampled_from([BASE_CALENDAR.owner, BASE_CALENDAR.session, BASE_CALENDAR.session])
    )
    stamp = (NOW_MS + 1000 * draw(st.integers(0, 6)), draw(st.integers(0, 2)))
    entry = BASE_CALENDAR.sign_with_stamp(signing_key, draft, stamp)
    app_id = draw(st.sampled_from(["", "", "", "", "app-1", "app-2"]))
    return signing_key.sign(app_id, draft.type, entry.stamp, draft.payload) if app_id else entry


def snapshot_view(view):
    return {
        "standings": dict(view.routines),
        "histories": {name: view.routines.list_versions(name) for name in view.routines},
        "changes": list(view.changes.items()),
        "requests": [
            (request, view.requests.get_state(request, NOW_MS))
            for request in view.requests.list_all()
        ],
        "session": (view.policy, view.refusal_reason, view.list_run_requests(NOW_MS)),
        "inbox": (view.incidents, view.dismissed_ids),
    }


@settings(max_examples=150, deadline=None)
@given(st.lists(generate_entries(), min_size=4, max_size=25), st.randoms(use_true_random=False))
def test_view_and_deltas_are_consistent_in_any_arrival_order(signed_entries, random):
    log = [
        entry
        for entry in BASE_CALENDAR.log + signed_entries
        if check_admission(entry, BASE_CALENDAR.anchors) is None
    ]
    pending_entries = log + log[::3]
    random.shuffle(pending_entries)
    view, routine_states, reported_ids = CalendarView(BASE_CALENDAR.anchors), {}, set()
    session = snapshot_view(view)["session"]

    while pending_entries:
        delta = view.add(
            [pending_entries.pop() for _ in range(min(len(pending_entries), random.randint(1, 3)))]
        )
        routine_states = {} if delta.reset else routine_states
        for name in view.routines if delta.reset else delta.routines:
            routine_states[name] = view.routines[name]
        if delta.session_changed:
            session = (view.policy, view.refusal_reason, view.list_run_requests(NOW_MS))
        reported_ids.update(delta.changes)
        assert routine_states == dict(view.routines)
        assert session == (view.policy, view.refusal_reason, view.list_run_requests(NOW_MS))
        assert reported_ids >= set(view.changes)

    loaded = [entry for entry in log if not parse_run_summary(entry, BASE_CALENDAR.anchors)]
    assert snapshot_view(view) == snapshot_view(CalendarView(BASE_CALENDAR.anchors, loaded))


TEMPLATES = [
    *OTHER_DRAFTS,
    builders.build_decision("x", approved=True),
    EntryDraft("event.rsvp", {"status": ""}),
]
TEMPLATES += [EntryDraft("cal.meta", {"schema": []}), BASE_CALENDAR.build_put("a")]


@settings(max_examples=300, deadline=None)
@given(st.data())
def test_view_accepts_arbitrary_payload_without_raising(data):
    entry_type, payload = data.draw(st.sampled_from(TEMPLATES))
    fuzzed_values = data.draw(
        st.dictionaries(st.sampled_from(sorted(payload)), json_values, max_size=2)
    )
    signing_key = (
        BASE_CALENDAR.owner
        if AUTHORIZED_AUTHOR.get(entry_type) == "owner"
        else BASE_CALENDAR.session
    )
    entry = BASE_CALENDAR.sign_with_stamp(
        signing_key, (entry_type, payload | fuzzed_values), (NOW_MS + 9000, 0)
    )
    valid_entry = BASE_CALENDAR.sign_with_stamp(
        BASE_CALENDAR.owner, BASE_CALENDAR.build_put("kept"), (NOW_MS + 8000, 0)
    )

    view = CalendarView(
        BASE_CALENDAR.anchors,
        [
            *BASE_CALENDAR.log,
            valid_entry,
            *([] if check_admission(entry, BASE_CALENDAR.anchors) else [entry]),
        ],
    )

    assert snapshot_view(view)["standings"]["kept"].enabled


def test_pause_invalidated_by_late_entry_is_discarded():
    # Until the first entry arrives the calendar has no owner, so only an event's creator can write.
    pause = BASE_CALENDAR.sign_with_stamp(
        BASE_CALENDAR.owner, BASE_CALENDAR.build_put("a", enabled=False), (NOW_MS + 2, 0)
    )
    creation = BASE_CALENDAR.sign_with_stamp(
        BASE_CALENDAR.session, BASE_CALENDAR.build_put("a"), (NOW_MS + 1, 0)
    )
    view = CalendarView(BASE_CALENDAR.anchors, [pause])
    view.add([creation])
    assert snapshot_view(view) == snapshot_view(
        CalendarView(BASE_CALENDAR.anchors, [creation, pause])
    )
