"""The bridge's incident reports, with real processes and a real notification target."""

import json
import os
import signal

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from rota.host.clock import get_now_ms
from rota.v1 import bridge_pb2, notice_pb2, owner_pb2, schedule_pb2
from tests.support.bridges import (
    configure_component,
    create_owner_phone,
    get_bridge_stub,
    get_component_status,
)
from tests.support.servers import RequestHandler, WebServer
from tests.support.transports import FakeWakuNode
from tests.support.waiting import wait_until

ALERT_DELAY_MS = 1_000
# These tests wait in real time. unit/bridge/liveness/test_rules.py uses explicit timestamps.
pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def pushed_titles(fleet):
    """The titles of received notifications, in order of arrival."""
    titles = []

    class WebhookHandler(RequestHandler):
        def do_POST(self):
            titles.append(json.loads(self.read_body())["title"])
            self.send_reply()

    with WebServer(WebhookHandler) as server:
        url = f"json://{server.address}/"
        fleet.laptop.fleet.PutTarget(notice_pb2.Target(name="phone", url=url))
        fleet.add_session("a")
        configure_component(fleet.vps, "watch", after_ms=ALERT_DELAY_MS)
        yield titles


def list_notices(machine, *kinds):
    inbox = machine.owner.GetInbox(owner_pb2.GetInboxRequest(all=True))
    return [notice for notice in reversed(inbox.notices) if notice.kind in kinds]


def count_matches(titles, substring):
    return sum(substring in title for title in titles)


def get_health_status(machine):
    stub = health_pb2_grpc.HealthStub(
        machine.get_channel(machine.home.get_service_socket("bridge"))
    )
    status = stub.Check(health_pb2.HealthCheckRequest(), wait_for_ready=True).status
    return health_pb2.HealthCheckResponse.ServingStatus.Name(status)


def wait_past_alert_delay():
    until_ms = get_now_ms() + 2 * ALERT_DELAY_MS
    wait_until(lambda: get_now_ms() > until_ms)


def test_monitor_ignores_unchanged_checks_and_alerts_once_for_stopped_machine(fleet, pushed_titles):
    laptop, vps, crib = fleet
    # A faster version of a five-minute check: two runs are logged, then none for an hour.
    routine = laptop.add_routine("a", "scan", "every 1s", run="true", checks=["echo same"])
    wait_until(lambda: get_component_status(vps, "watch").state == "working")
    name = schedule_pb2.RoutineName(session="a", routine=routine)
    wait_until(
        lambda: routine in str(crib.schedule.ListRoutines(schedule_pb2.ListRoutinesRequest()))
    )
    wait_until(lambda: vps.schedule.GetRoutine(name).last_run.outcome == "unchanged")
    logged_ms = vps.schedule.GetRoutine(name).last_run.due_ms
    wait_until(
        lambda: crib.list_runs(routine)[-1].due_ms >= logged_ms + 3 * ALERT_DELAY_MS, "more runs"
    )
    assert vps.schedule.GetRoutine(name).last_run.due_ms == logged_ms
    assert not list_notices(vps, "silent", "back")

    crib.stop()
    wait_until(lambda: count_matches(pushed_titles, "crib is silent"), "the notification")
    vps.kill_service("bridge")
    wait_until(lambda: get_component_status(vps, "watch").state == "working")
    wait_past_alert_delay()
    crib.start()
    wait_until(lambda: count_matches(pushed_titles, "crib is back"), "the second notification")

    alert, recovery = wait_until(
        lambda: (notices := list_notices(laptop, "silent", "back"))[1:] and notices
    )
    assert (alert.kind, recovery.kind) == ("silent", "back")
    assert '"scan" (crib/a)' in alert.text
    assert (
        count_matches(pushed_titles, "crib is silent"),
        count_matches(pushed_titles, "crib is back"),
    ) == (1, 1)
    laptop.schedule.Apply(schedule_pb2.ApplyRequest(changes=[{"routine": routine, "remove": True}]))


@pytest.mark.parametrize(
    ("fault", "expected_error"),
    [
        ("dead", "Connection refused"),
        ("alone", "NoPeersToPublish"),
        ("wedged", "did not respond"),
    ],
)
def test_waku_node_failure_is_reported_and_does_not_affect_mesh(
    fleet, pushed_titles, fault, expected_error
):
    laptop, vps, crib = fleet
    pushed_titles.clear()
    phone = create_owner_phone(laptop)
    node = FakeWakuNode(phone)
    try:
        configure_component(vps, "waku", url=node.url)
        wait_until(lambda: get_component_status(vps, "waku").state == "working")
        if fault == "dead":
            node.close()
        elif fault == "wedged":
            node.responsive.clear()
        node.has_peers = fault != "alone"

        # An edit and its result still replicate through the bridge machine.
        routine = laptop.add_routine("a", f"while {fault}", "in 1s", run="echo fine")
        assert crib.wait_for_runs(wait_for_routine(crib, routine))[0].result == "fine"
        wait_until(
            lambda: count_matches(pushed_titles, "The delivery node is failing"), "the notification"
        )
        status = vps.run_json("bridge", "status")
        assert status["healthy"]
        assert get_health_status(vps) == "SERVING"
        assert expected_error in next(
            item["problem"] for item in status["parts"] if item["name"] == "waku"
        )
        wait_until(
            lambda: any(expected_error in item.text for item in list_notices(laptop, "machine"))
        )

        if fault == "dead":
            node = FakeWakuNode(phone, node.address)
        node.has_peers = True
        node.responsive.set()
        laptop.add_routine("a", f"after {fault}")
        wait_until(
            lambda: count_matches(pushed_titles, "The delivery node works again"), "the all-clear"
        )
        assert count_matches(pushed_titles, "The delivery node") == 2
    finally:
        configure_component(vps, "waku")
        node.close()


def wait_for_routine(machine, routine):
    request = schedule_pb2.ListRoutinesRequest(all=True)
    wait_until(lambda: routine in str(machine.schedule.ListRoutines(request)), "the routine")
    return routine


def test_bridge_health_reflects_sync_availability(fleet):
    sync_pid = fleet.vps.get_pids()["sync"]
    os.kill(sync_pid, signal.SIGSTOP)
    try:
        assert get_health_status(fleet.vps) == "NOT_SERVING"
    finally:
        os.kill(sync_pid, signal.SIGCONT)
    wait_until(lambda: get_health_status(fleet.vps) == "SERVING")


def test_bridge_socket_exposes_no_writes_conversations_or_prompts(fleet, pushed_titles):
    laptop, vps, _ = fleet
    channel = vps.get_channel(vps.home.get_sync_socket("bridge"))
    service_names = ProtoReflectionDescriptorDatabase(channel).get_services()
    assert {name for name in service_names if name.startswith("rota.")} == {
        "rota.v1.Bridge",
        "rota.v1.Supervision",
    }

    wait_for_routine(vps, laptop.add_routine("a", "ask", prompt="hush", checks=["echo hush"]))
    pages = str(list(get_bridge_stub(vps).GetViews(bridge_pb2.GetViewsRequest())))
    assert '"ask"' in pages
    assert "hush" not in pages
    with pytest.raises(grpc.RpcError, match="can report only"):
        get_bridge_stub(vps).Report(
            bridge_pb2.ReportRequest(kind="request", subject="a", title="x")
        )
