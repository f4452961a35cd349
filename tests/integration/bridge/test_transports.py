"""Replication between a fake Scala app and real bridge, agent and owner machines."""

import io
import os
import pty
import socket
import subprocess
from contextlib import suppress
from datetime import UTC, datetime

import pytest
import segno

from rota.host.clock import get_now_ms
from rota.recurrence import to_local_time
from rota.scala import SigningKey
from rota.v1 import schedule_pb2
from tests.support import bridges
from tests.support.bridges import (
    configure_component,
    connect_phone,
    create_owner_phone,
    export_entries,
    get_component_status,
    get_join_link,
    run_catch_up,
)
from tests.support.fake_scala_app import FakeScalaApp
from tests.support.machine import ROTA
from tests.support.ports import find_free_address
from tests.support.transports import FakeLoamNode, split_address
from tests.support.waiting import wait_until

LARGE_ENTRY_COUNT = 10_000
WEEKDAY_CODES = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
# Ten thousand HTTP requests take minutes on a loaded machine.
pytestmark = pytest.mark.timeout(900)
parametrize_transports = pytest.mark.parametrize("transport", ["loam", "waku"])


def wait_until_replicated(phone, replica, machine, session):
    """Run catch-up until `replica` and `machine` have the same entry ids."""
    expected_ids = export_entries(machine, session).keys()
    run_catch_up(phone, replica, lambda: replica.entries.keys() >= expected_ids)
    run_catch_up(
        phone, replica, lambda: replica.entries.keys() == export_entries(machine, session).keys()
    )


def get_listing(machine, session, routine):
    return machine.schedule.GetRoutine(schedule_pb2.RoutineName(session=session, routine=routine))


def list_titles(machine, session):
    response = machine.schedule.ListRoutines(schedule_pb2.ListRoutinesRequest(session=session))
    return {listing.standing.newest.routine.title for listing in response.routines}


@pytest.fixture(
    scope="module", params=[200, pytest.param(LARGE_ENTRY_COUNT, marks=pytest.mark.long)]
)
def populated_session(fleet, request):
    """The name of a session, and the number of entries added to its calendar."""
    fleet.add_session(name := f"filled-{request.param}")
    bridges.populate_calendar(fleet.vps, fleet.laptop, name, request.param)
    return name, request.param


@pytest.fixture(scope="module")
def small_session(fleet):
    fleet.add_session("small")
    return "small"


@parametrize_transports
def test_phone_replicates_large_calendar_and_reschedules_routine(
    fleet, populated_session, small_session, transport
):
    (laptop, vps, crib), (large_session, entry_count) = fleet, populated_session
    # Five days per week, including today, in a zone where it is about noon.
    zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
    today = to_local_time(get_now_ms(), zone).weekday()
    days = sorted((today + offset_days) % 7 for offset_days in range(5))
    rule = f"FREQ=WEEKLY;BYDAY={','.join(WEEKDAY_CODES[day] for day in days)};BYHOUR=18;BYMINUTE=0"
    routine = laptop.add_routine(
        large_session, f"digest by {transport}", rule, zone=zone, prompt="Sum up."
    )
    wait_until(
        lambda: f"digest by {transport}" in list_titles(vps, large_session),
        "the routine to reach the bridge",
    )

    with create_owner_phone(laptop) as phone:
        replica, other_replica = (
            phone.join(get_join_link(laptop, large_session)),
            phone.join(get_join_link(laptop, small_session)),
        )
        with connect_phone(transport, vps, phone):
            wait_until_replicated(phone, replica, vps, large_session)
            assert len(replica.entries) > entry_count

            # Catch-up recovers a single missing entry, despite the app's throttle.
            deleted_id = sorted(replica.entries)[entry_count // 2]
            del replica.entries[deleted_id]
            run_catch_up(phone, replica, lambda: deleted_id in replica.entries)

            event, due_ms = replica.get_event(routine), (get_now_ms() // 1000 + 3) * 1000
            move_entry = phone.edit_event(
                replica, event | {"x": 1}, startTime=due_ms, endTime=due_ms
            )
            assert "x" not in move_entry["payload"]
            phone.publish(other_replica, move_entry)

            (run,) = crib.wait_for_runs(routine, session=large_session)
            assert (run.due_ms, run.outcome) == (due_ms, "ok")
            assert get_listing(crib, large_session, routine).standing.newest.id == move_entry["id"]
            upcoming = [
                datetime.fromisoformat(occurrence)
                for occurrence in get_listing(crib, large_session, routine).next
            ]
            assert sorted(occurrence.weekday() for occurrence in upcoming) == days
            assert {occurrence.time() for occurrence in upcoming} == {
                to_local_time(due_ms, zone).time()
            }

            def list_outcomes():
                items = (
                    entry["payload"]
                    for entry in list(replica.entries.values())
                    if entry["type"] == "ext"
                )
                return [item["data"]["outcome"] for item in items if item["target"] == routine]

            assert wait_until(list_outcomes, "the result to reach the phone") == ["ok"]

    # The same entry, encrypted for another calendar, was received there and rejected.
    wait_until(
        lambda: any(notice.kind == "refused_entry" for notice in vps.list_notices(small_session)),
        "the refusal",
    )
    for machine in fleet:
        assert move_entry["id"] not in export_entries(machine, small_session)
        assert f"digest by {transport}" not in list_titles(machine, small_session)


@pytest.mark.long
@parametrize_transports
def test_offline_edits_replicate_to_agent_machine(fleet, transport):
    laptop, vps, crib = fleet
    fleet.add_session(session := f"offline-{transport}")
    routine = laptop.add_routine(session, "model", prompt="Look.")
    with create_owner_phone(laptop) as phone:
        replica = phone.join(get_join_link(laptop, session))
        replica.entries = export_entries(laptop, session)
        bridges.write_history(phone, replica, replica.get_event(routine), LARGE_ENTRY_COUNT)
        with connect_phone(transport, vps, phone):
            wait_until_replicated(phone, replica, crib, session)
    assert len(export_entries(crib, session)) > LARGE_ENTRY_COUNT


def test_bridge_relays_admitted_frames_once_and_drops_rejected_frames(fleet):
    laptop, vps, _ = fleet
    fleet.add_session("both")
    routine = laptop.add_routine("both", "shared", prompt="Look.")
    with create_owner_phone(laptop) as loam_phone, create_owner_phone(laptop) as waku_phone:
        loam_replica, waku_replica = (
            loam_phone.join(get_join_link(laptop, "both")),
            waku_phone.join(get_join_link(laptop, "both")),
        )
        loam_replica.entries, waku_replica.entries = (
            export_entries(laptop, "both"),
            export_entries(laptop, "both"),
        )
        with connect_phone("loam", vps, loam_phone), connect_phone("waku", vps, waku_phone):
            unauthorized_phone = FakeScalaApp(SigningKey.generate())
            forged_entry = unauthorized_phone.edit_event(
                loam_replica, loam_replica.get_event(routine), title="forged"
            )
            loam_phone.publish(loam_replica, forged_entry)
            edit = loam_phone.edit_event(
                loam_replica, loam_replica.get_event(routine), title="edited"
            )
            wait_until(lambda: edit["id"] in waku_replica.entries, "the edit to cross")
            waku_phone.publish(waku_replica, edit)

            # Repeated catch-up does not make the bridge request the rejected entry again.
            served_count = loam_phone.served_count
            for index in range(3):
                loam_phone.start_catch_up(loam_replica)
                marker = loam_phone.edit_event(
                    loam_replica, loam_replica.get_event(routine), title=f"marker {index}"
                )
                wait_until(
                    lambda entry=marker: entry["id"] in waku_replica.entries,
                    "a later edit to cross",
                )
            reverse_edit = waku_phone.edit_event(
                waku_replica, waku_replica.get_event(routine), title="answer"
            )
            wait_until(
                lambda: reverse_edit["id"] in loam_replica.entries, "an edit to cross the other way"
            )

    assert (loam_replica.receive_counts[edit["id"]], waku_replica.receive_counts[edit["id"]]) == (
        0,
        1,
    )
    assert forged_entry["id"] not in waku_replica.entries
    assert loam_phone.served_count == served_count


@pytest.mark.long
def test_repeated_catch_up_requests_do_not_duplicate_transfer(fleet):
    laptop, vps, _ = fleet
    fleet.add_session("slow")
    bridges.populate_calendar(vps, laptop, "slow", 3_000)
    entry_count, catch_up_times_ms = len(export_entries(vps, "slow")), [0]
    with create_owner_phone(laptop) as phone:
        replica = phone.join(get_join_link(laptop, "slow"))

        def is_replicated():
            if get_now_ms() - catch_up_times_ms[-1] > 1_000:
                catch_up_times_ms.append(get_now_ms())
                phone.start_catch_up(replica)
            return len(replica.entries) == entry_count

        with connect_phone("waku", vps, phone, rate=400):
            wait_until(is_replicated, "the phone to be filled")
            marker = laptop.add_routine("slow", "marker")
            wait_until(
                lambda: marker in str(list(replica.entries.values())[-1]), "the queue to end"
            )
    assert replica.receive_counts.total() < 1.25 * entry_count


@pytest.mark.long
def test_bridge_resubscribes_after_waku_node_restart(fleet, small_session):
    with create_owner_phone(fleet.laptop) as phone:
        replica = phone.join(get_join_link(fleet.laptop, small_session))
        with connect_phone("waku", fleet.vps, phone) as node:
            node.subscribed_topics.clear()
            node.wait_for_topic(replica.topic)
            node.cache_message(replica.topic, b"\xff junk")
            fleet.add_session("later")
            later_replica = phone.join(get_join_link(fleet.laptop, "later"))
            wait_until_replicated(phone, later_replica, fleet.vps, "later")
            assert node.subscribed_topics == {
                f"/scala/1/{session.calendar_id}/json"
                for session in fleet.vps.schedule.ListSessions(
                    schedule_pb2.ListSessionsRequest()
                ).sessions
            }


def test_loam_accepts_only_configured_network_and_connects_back(fleet, small_session):
    laptop, vps, _ = fleet
    _, port = split_address(address := find_free_address())
    configure_component(vps, "loam", listen=address, networks=["127.0.0.2/31"])
    with socket.create_connection(
        ("127.0.0.1", port), 30, ("127.0.0.4", 0)
    ) as disallowed_connection:
        assert is_closed_by_peer(disallowed_connection)
    with create_owner_phone(laptop) as phone, FakeLoamNode(phone, f"127.0.0.2:{port}") as node:
        replica = phone.join(get_join_link(laptop, small_session))
        node.connect(address)
        wait_until_replicated(phone, replica, vps, small_session)
        assert node.client_hosts == ["127.0.0.1"]
        with socket.create_connection(
            ("127.0.0.1", port), 30, ("127.0.0.2", 0)
        ) as malformed_connection:
            malformed_connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert is_closed_by_peer(malformed_connection)
        assert get_component_status(vps, "loam").state == "working"
    configure_component(vps, "loam")


def is_closed_by_peer(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionResetError:
        return True


@pytest.mark.long
def test_loam_rejects_mesh_address_with_hint(fleet):
    mesh_address = next(
        machine["address"] for machine in fleet.vps.run_json("machine", "list") if machine["local"]
    )
    result = fleet.vps.run_cli(
        "bridge", "loam", "--listen", mesh_address, "--network", "127.0.0.2/31", status=1
    )
    assert "address of this machine's mesh" in result.stderr
    assert "rota up --mesh" in result.stderr
    assert get_component_status(fleet.vps, "loam").state == "off"


def test_session_link_prints_qr_code_and_warning(fleet, small_session):
    master_fd, terminal_fd = pty.openpty()
    command = [ROTA, "session", "link", small_session]
    with subprocess.Popen(command, env=fleet.laptop.env, stdout=terminal_fd, stderr=terminal_fd):
        os.close(terminal_fd)
        output = b""
        with suppress(OSError):  # Reading a pty raises EIO after the child exits.
            while chunk := os.read(master_fd, 4096):
                output += chunk
        os.close(master_fd)
    url, qr_code = get_join_link(fleet.laptop, small_session), io.StringIO()
    segno.make_qr(url, error="L").terminal(out=qr_code, compact=True, border=2)
    assert url.startswith("scala://join?id=")
    assert f"{qr_code.getvalue()}{url}\n" in output.decode().replace("\r", "")
    assert b"secret" in output
    assert "owner device" in fleet.vps.run_cli("session", "link", small_session, status=1).stderr
