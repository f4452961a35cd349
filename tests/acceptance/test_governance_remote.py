"""Owner commands on a session of another machine, while it is reachable and unreachable."""

from rota.v1 import live_pb2, owner_pb2
from rota.v1.fleet_pb2 import GrantRequest, RemoveMachineRequest
from rota.v1.schedule_pb2 import ApplyRequest, ListRunsRequest, RoutineName, UndoRequest
from tests.support.ports import find_free_address
from tests.support.sync_harness import create_change, put_change
from tests.support.waiting import wait_until

SESSION = "server/garden"


def test_owner_commands_work_on_remote_session_and_report_unreachability(new_machine):
    laptop = new_machine(up=["--mesh", find_free_address()]).start()
    server = new_machine("server")
    server.run_cli("join", stdin=laptop.run_cli("machine", "add", "server").stdout)
    server.start().add_session("garden", grant=False)
    wait_until(lambda: laptop.run_json("session", "list"), "the announcement")
    laptop.fleet.Grant(GrantRequest(session=SESSION))
    wait_until(lambda: server.get_session("garden").state == "active", "the claim")
    owner, schedule = laptop.owner, laptop.schedule

    routine = laptop.add_routine(SESSION, "digest", prompt="Sum up.", checks=["echo same"])
    name = RoutineName(routine=routine)
    run_detail = laptop.run_now(routine)
    assert (run_detail.session, run_detail.run.outcome, run_detail.run.woke) == (
        SESSION,
        "ok",
        True,
    )
    assert owner.TryChecks(name).stable
    assert "Hello" in owner.Say(live_pb2.SayRequest(session=SESSION, text="Hello")).text
    assert owner.GetConversation(live_pb2.ConversationRequest(session=SESSION)).turns
    assert [item.session for item in owner.GetStatus(live_pb2.StatusRequest()).sessions] == [
        SESSION
    ]
    assert SESSION in {record.session for record in owner.GetLog(live_pb2.LogRequest()).records}
    assert owner.GetHealth(owner_pb2.GetHealthRequest()).routines[0].state == "ok"
    assert owner.GetBrief(owner_pb2.GetBriefRequest()).spend.wakes >= 1

    session = server.as_session("garden")
    token = (
        session.Apply(ApplyRequest(changes=[put_change("digest", prompt="Other.")])).results[0].undo
    )
    request = session.Apply(
        ApplyRequest(changes=[create_change("lunch", attendees=["a@b.org"])])
    ).request
    wait_until(
        lambda: {token, request} <= {notice.id for notice in laptop.list_notices()}, "the notices"
    )
    schedule.Undo(UndoRequest(token=token))
    owner.Approve(owner_pb2.NoticeActionRequest(notice=request, confirmed=True))
    owner.SetPolicy(owner_pb2.SetPolicyRequest(session=SESSION, max_wakes=7))
    wait_until(lambda: server.get_session("garden").policy.max_wakes == 7, "the policy")
    assert session.GetRoutine(name).standing.newest.routine.prompt == "Sum up."
    assert session.GetRoutine(RoutineName(routine="lunch")).standing.newest.author == "owner"
    brief = laptop.run_json("brief", "--daily", "07:00")
    assert "its brief covers no others" in " ".join(brief["advice"])
    assert "owner" in server.run_cli("pause", routine, status=1).stderr

    wait_until(lambda: schedule.GetRoutine(name).HasField("last_run"), "the run's summary")
    server.stop()
    wait_until(lambda: not laptop.get_session(SESSION).reachable, "the server to be missed")
    runs = schedule.ListRuns(ListRunsRequest(session=SESSION))
    assert ([item.run.id for item in runs.runs], list(runs.as_of_ms)) == (
        [run_detail.run.id],
        [SESSION],
    )
    assert "as of" in owner.GetHealth(owner_pb2.GetHealthRequest()).advice[0]
    pause_response = schedule.Apply(ApplyRequest(changes=[put_change(routine, enabled=False)]))
    assert "server cannot be reached" in pause_response.advice[0]
    assert schedule.GetRoutine(name).undelivered

    server.start()
    wait_until(lambda: not schedule.GetRoutine(name).undelivered, "the edit to arrive")
    assert not server.schedule.GetRoutine(name).enabled

    laptop.fleet.RemoveMachine(RemoveMachineRequest(name="server"))
    wait_until(lambda: not server.home.get_session_socket("garden").exists(), "the session to stop")
    assert "removed server" in server.owner.GetHealth(owner_pb2.GetHealthRequest()).defects[0]
