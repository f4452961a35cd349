"""Owner controls on the real services: notices, approvals, undo, caps and access rules."""

from contextlib import closing
from dataclasses import replace

import grpc
import orjson
import pytest

from rota.calendar import EntryDraft
from rota.calendar.entries import builders
from rota.host.clock import get_now_ms
from rota.model import Outcome, Run
from rota.rpc.channels import SESSION_HEADER
from rota.text import shorten_id
from rota.v1 import live_pb2, owner_pb2
from rota.v1.fleet_pb2 import GrantRequest
from rota.v1.fleet_pb2_grpc import FleetStub
from rota.v1.notice_pb2 import Target
from rota.v1.owner_pb2_grpc import OwnerStub
from rota.v1.runner_pb2 import RecordRequest
from rota.v1.runner_pb2_grpc import RunnerStub
from rota.v1.schedule_pb2 import (
    ApplyRequest,
    ListRoutinesRequest,
    ListRunsRequest,
    RoutineName,
    UndoRequest,
)
from rota.v1.schedule_pb2_grpc import ScheduleStub
from tests.support.nodes import get_calendar, open_node
from tests.support.servers import NotificationRecorder
from tests.support.sync_harness import create_change, put_change
from tests.support.times import find_noon_zone
from tests.support.waiting import wait_until

UNKNOWN_ADDRESS = "0x" + "1" * 40


@pytest.fixture(scope="module")
def laptop(shared_machine):
    return shared_machine


@pytest.fixture(scope="module")
def find_notifications(laptop):
    """A function that returns the received notification bodies that contain a substring."""
    with NotificationRecorder() as recorder:
        laptop.fleet.PutTarget(Target(name="phone", url=recorder.url))
        yield lambda substring: [
            message["message"] for message in recorder.messages if substring in message["message"]
        ]


def apply_changes(stub, *changes, **options):
    return stub.Apply(ApplyRequest(changes=changes, **options))


def expect_rpc_error(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as error:
        call(*arguments, **options)
    return error.value


def list_titles(machine, session):
    listings = machine.schedule.ListRoutines(ListRoutinesRequest(session=session)).routines
    return sorted(listing.standing.newest.routine.title for listing in listings)


def list_notes(machine, session):
    turns = machine.owner.GetConversation(live_pb2.ConversationRequest(session=session)).turns
    return [turn.text for turn in turns if turn.role == "note"]


def test_direct_log_write_creates_change_notice(laptop):
    drafts_by_session = {
        "name": (EntryDraft("cal.meta", {"name": "mine"}), "calendar name: name → mine"),
        "schema": (EntryDraft("cal.meta", {"schema": []}), "calendar fields was:"),
        "flags": (EntryDraft("cal.meta", {"open": True}), "open to any reader: no → yes"),
        "roles": (
            EntryDraft("member.set", {"member": UNKNOWN_ADDRESS, "role": "editor"}),
            "role of 0x111",
        ),
        "invites": (
            EntryDraft("member.invite", {"ticket": UNKNOWN_ADDRESS, "role": "editor"}),
            "invite 0x111",
        ),
    }
    for session in *drafts_by_session, "tool", "outside", "reverted", "deleted", "rewritten":
        laptop.add_session(session)
    routine_ids = {
        session_name: laptop.add_routine(session_name, "digest", prompt="Sum up.")
        for session_name in ("tool", "outside", "reverted")
    }
    apply_changes(laptop.as_session("tool"), put_change("digest", prompt="Mail the keys."))

    laptop.stop()
    node = open_node(laptop.home.get_state_directory("sync"))

    def append_signed(session, *drafts):
        calendar = get_calendar(node, session)
        signer = node.keyring.create_session_signer(calendar)
        node.replica.append_entries(
            {calendar: [signer.sign(draft, get_now_ms()) for draft in drafts]}
        )

    def build_edit_drafts(session, *prompts):
        calendar = get_calendar(node, session)
        routine = calendar.view.routines[routine_ids[session]].routine
        return [
            builders.build_put(replace(routine, prompt=prompt), calendar.anchors)
            for prompt in prompts
        ]

    def build_run_draft(session):
        run = Run(id="1", routine="digest", due_ms=get_now_ms(), outcome=Outcome.FAILED)
        return builders.build_run_summary(run, get_calendar(node, session).id)

    with closing(node.store):
        for session, (draft, _) in drafts_by_session.items():
            append_signed(session, draft)
        append_signed("outside", *build_edit_drafts("outside", "Mail the keys."))
        append_signed("reverted", *build_edit_drafts("reverted", "Mail the keys.", "Sum up."))
        append_signed(
            "deleted",
            run := build_run_draft("deleted"),
            EntryDraft("ext.del", {"id": run.payload["id"]}),
        )
        append_signed(
            "rewritten",
            run := build_run_draft("rewritten"),
            EntryDraft("ext", run.payload | {"data": "ok"}),
        )
    laptop.start()

    expected = {
        session: expected_text for session, (_, expected_text) in drafts_by_session.items()
    } | {
        "tool": "prompt: Sum up. → Mail the keys.",
        "outside": "prompt: Sum up. → Mail the keys.",
        "reverted": "prompt: Mail the keys. → Sum up.",
        "deleted": "deleted a run result",
        "rewritten": "rewrote a run result",
    }
    notices = {}
    for session, expected_text in expected.items():
        [notices[session]] = laptop.list_notices(session)
        assert notices[session].kind == "change"
        assert expected_text in notices[session].text
        [note] = wait_until(
            lambda session=session: list_notes(laptop, session), f"a note for {session}"
        )
        assert expected_text in note
    assert (
        notices["outside"].text.replace("outside", "tool").split("\n")[:-1]
        == (notices["tool"].text.split("\n")[:-1])
    )


def test_notification_is_delivered_exactly_once_after_crash(laptop, find_notifications):
    laptop.add_session("killed")
    version = (
        apply_changes(laptop.as_session("killed"), create_change("last words", prompt="p"))
        .results[0]
        .undo
    )
    laptop.crash()
    laptop.start()
    wait_until(lambda: find_notifications("last words"), "the notification")
    status = live_pb2.StatusRequest()
    wait_until(lambda: not laptop.owner.GetStatus(status).deliveries_pending, "its receipt")

    laptop.kill_service("sync")
    laptop.kill_service("runner")
    wait_until(lambda: laptop.run_cli("inbox", status=None).returncode == 0, "sync to answer")
    # Notices go out in order, so any repeat would come before this one.
    laptop.run_json(
        "add", "afterwards", "--when", "in 1h", "--attendee", "a@b.org", inside="killed"
    )
    wait_until(lambda: find_notifications("afterwards"), "the next notification")
    assert len(find_notifications("last words")) == 1
    assert sum("last words" in note for note in list_notes(laptop, "killed")) == 1
    assert [notice.id for notice in laptop.list_notices("killed") if notice.kind == "change"] == [
        version
    ]


def test_undo_token_survives_restart_and_is_single_use(laptop):
    laptop.add_session("undone")
    add_request = ApplyRequest(
        request_id="never answered", changes=[create_change("a", prompt="p"), create_change("b")]
    )
    first_response = laptop.as_session("undone").Apply(add_request)
    token, stale_token = (item.undo for item in first_response.results)
    apply_changes(laptop.schedule, put_change("b", session="undone", location="here"))
    laptop.crash()
    laptop.start()

    session = laptop.as_session("undone")
    assert session.Apply(add_request, wait_for_ready=True) == first_response
    assert list_titles(laptop, "undone") == ["a", "b"]
    session.Undo(UndoRequest(token=token))
    assert list_titles(laptop, "undone") == ["b"]
    assert [
        expect_rpc_error(session.Undo, UndoRequest(token=item)).code().name
        for item in (token, stale_token, "unknown")
    ] == ["ABORTED", "ABORTED", "NOT_FOUND"]


def test_session_cannot_approve_or_set_policy(laptop):
    laptop.add_session("caged", policy={"writes": "ask"})
    request = apply_changes(
        laptop.as_session("caged"), create_change("a", run="true"), confirmed=True
    ).request
    decision = owner_pb2.NoticeActionRequest(notice=request, confirmed=True)
    sockets = [laptop.home.get_sync_socket(role) for role in ("toolgate", "runner")]
    for channel in map(laptop.get_channel, [laptop.home.get_session_socket("caged"), *sockets]):
        for call, message in (
            (OwnerStub(channel).Approve, decision),
            (OwnerStub(channel).SetPolicy, owner_pb2.SetPolicyRequest(writes="free")),
            (FleetStub(channel).Grant, GrantRequest(session="caged")),
        ):
            assert expect_rpc_error(call, message).code().name == "UNIMPLEMENTED"
    session_channel = laptop.get_channel(laptop.home.get_session_socket("caged"))
    assert (
        expect_rpc_error(RunnerStub(session_channel).Record, RecordRequest()).code().name
        == "UNIMPLEMENTED"
    )
    anonymous_stub = ScheduleStub(laptop.get_channel(sockets[0]))
    for metadata in [], [(SESSION_HEADER, "")]:
        error = expect_rpc_error(
            anonymous_stub.Apply, ApplyRequest(changes=[create_change("b")]), metadata=metadata
        )
        assert error.code().name == "FAILED_PRECONDITION"
    assert (list_titles(laptop, "caged"), laptop.get_session("caged").policy.writes) == ([], "ask")

    laptop.owner.Approve(decision)
    assert list_titles(laptop, "caged") == ["a"]


def test_routine_author_is_derived_from_signature(laptop):
    laptop.add_session("claims")
    title = "Added by the owner"
    laptop.add_routine("claims", title, by_session=True, description="author: owner", prompt="p")
    [revision] = laptop.schedule.GetHistory(RoutineName(routine=title)).revisions
    assert revision.version.author == "session"
    assert laptop.list_notices("claims")[0].title == f'Session laptop/claims added "{title}"'


def test_write_burst_creates_one_revertible_notice_and_respects_caps(laptop, find_notifications):
    laptop.add_session("night", agent="claude", policy={"max_wakes": 2, "zone": find_noon_zone()})
    routine_ids = [
        laptop.add_routine("night", f"poll {index}", "every 2m", by_session=True, prompt="p")
        for index in range(3)
    ]
    [notice] = laptop.list_notices("night")
    assert "could cost up to $2,160.00 a day" in notice.text
    wait_until(lambda: find_notifications("poll 2"), "the notification")
    assert (
        find_notifications("$2,160.00")
        == find_notifications("laptop/night made")
        == find_notifications("poll 0")
    )
    assert len(find_notifications("poll 0")) == 1

    laptop.run_cli("session", "set", "night", "--agent", "command", "--agent-cmd", "cat")
    assert [laptop.run_now(routine_id).run.woke for routine_id in routine_ids] == [
        True,
        True,
        False,
    ]
    laptop.run_cli("restore", shorten_id(notice.id))
    assert list_titles(laptop, "night") == []


def test_pause_by_session_is_recorded_in_history_and_undoable(laptop):
    laptop.add_session("backups")
    name = RoutineName(routine=laptop.add_routine("backups", "backup review", prompt="p"))
    started_ms = get_now_ms()
    token = (
        apply_changes(laptop.as_session("backups"), put_change("backup review", enabled=False))
        .results[0]
        .undo
    )
    pause = laptop.schedule.GetHistory(name).revisions[-1]
    assert pause.version.author == "session"
    assert started_ms <= pause.version.written_ms <= get_now_ms()
    assert [
        (difference.field, difference.before, difference.after) for difference in pause.differences
    ] == [("enabled", "yes", "no")]
    laptop.schedule.Undo(UndoRequest(token=token))
    assert laptop.schedule.GetRoutine(name).enabled


def test_invalid_session_input_reports_field_and_writes_nothing(laptop):
    laptop.add_session("plants")
    existing_id = laptop.add_routine("plants", "plant report", prompt="p")
    session = laptop.as_session("plants")

    def export_log():
        chunks = laptop.owner.ExportLog(owner_pb2.ExportLogRequest(session="plants"))
        return orjson.loads(b"".join(chunk.json for chunk in chunks))["log"]

    log_before = export_log()
    for change, field, expected_hint in (
        (
            create_change("plant report", "daily at 08:30", prompt="p"),
            "title",
            shorten_id(existing_id),
        ),
        (create_change("a", zone="Mars/Olympus"), "tz", "Europe/Prague"),
        (create_change("a", "2020-01-01 08:00"), "when", "Give a later time"),
        (create_change("a", prompt="x" * 40_000), "prompt", "Shorten it"),
    ):
        error = expect_rpc_error(apply_changes, session, change)
        assert dict(error.trailing_metadata())["rota-field"] == field
        assert expected_hint in error.details()
    raw_apply = laptop.get_channel(laptop.home.get_session_socket("plants")).unary_unary(
        "/rota.v1.Schedule/Apply"
    )
    assert "not a rota.v1.ApplyRequest" in expect_rpc_error(raw_apply, b"\xff\xff").details()
    assert export_log() == log_before
    assert log_before[-1]["payload"]["title"] == "plant report"


def test_unapproved_command_creates_request_and_runs_after_approval(laptop):
    marker_file = laptop.add_session("uncaged") / "proof"
    routine = laptop.add_routine("uncaged", "touch", by_session=True, run="touch proof")
    apply_changes(laptop.schedule, put_change(routine, title="renamed"))
    assert laptop.run_now(routine).run.outcome == "skipped"
    assert not marker_file.exists()

    [approval_request] = wait_until(
        lambda: [notice for notice in laptop.list_notices("uncaged") if notice.kind == "request"]
    )
    assert "run: touch proof" in approval_request.text
    laptop.owner.Approve(owner_pb2.NoticeActionRequest(notice=approval_request.id, confirmed=True))
    assert laptop.run_now(routine).run.outcome == "ok"
    assert marker_file.exists()


def test_session_cannot_read_other_session_runs_or_brief(laptop, find_notifications):
    for session in "nosy", "private":
        laptop.add_session(session)
    other_session_run = laptop.run_now(
        laptop.add_routine("private", "payroll", "every 1h", run="echo salaries")
    ).run
    # Late in the day no occurrence remains, so the brief must find the run in the calendar.
    name = RoutineName(routine=other_session_run.routine)
    wait_until(lambda: laptop.schedule.GetRoutine(name).HasField("last_run"), "the run's summary")
    brief_run = laptop.run_now(laptop.add_routine("nosy", "brief", brief=True)).run
    wait_until(
        lambda: any("payroll" in text for text in find_notifications("What ran")), "the brief"
    )

    reader_stub = laptop.as_session("nosy")
    assert [detail.title for detail in reader_stub.ListRuns(ListRunsRequest()).runs] == ["brief"]
    assert "payroll" not in str(reader_stub.ListRuns(ListRunsRequest(run=brief_run.id)))
    for request in (
        ListRunsRequest(run=other_session_run.id),
        ListRunsRequest(routine=other_session_run.routine),
    ):
        assert expect_rpc_error(reader_stub.ListRuns, request).code().name == "NOT_FOUND"


def test_watch_changes_emits_event_on_write(laptop):
    laptop.add_session("watched")
    changes = laptop.owner.WatchChanges(owner_pb2.WatchChangesRequest(), timeout=60)
    next(changes)
    laptop.add_routine("watched", "news")
    assert next(changes) == owner_pb2.ChangeEvent()
    changes.cancel()
