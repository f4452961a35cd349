"""Multi-machine tests on loopback, with a real `rota up` process per machine."""

import json
import os
import random
import shutil
import ssl
from contextlib import ExitStack
from dataclasses import dataclass

import grpc
import psutil
import pytest

from rota.calendar.entries import builders
from rota.calendar.entries.signer import EntrySigner
from rota.scala import Entry, Stamp
from rota.v1 import fleet_pb2, owner_pb2, schedule_pb2
from rota.v1.mesh_pb2 import IdentifyRequest, Membership, Packet
from rota.v1.mesh_pb2_grpc import MeshStub
from rota_sync.crypto.certificates import ANY_MACHINE_TLS_NAME, derive_private_key_pem
from rota_sync.crypto.frame_cipher import FrameCipher
from rota_sync.crypto.key_derivation import generate_mnemonic
from rota_sync.crypto.links import parse_link
from rota_sync.fleet.join_tokens import create_invitation, parse_token
from rota_sync.identity import MachineIdentity, OwnerKeys
from tests.support.machine import Machine
from tests.support.nodes import build_routine, get_calendar, open_node
from tests.support.ports import find_free_address
from tests.support.sync_harness import create_change
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import wait_until

YEAR_NS = 365 * 86_400 * 10**9


@dataclass
class ThreeMachineFleet:
    laptop: Machine
    relay: Machine
    agent_machine: Machine
    proxies: list[TcpProxy]
    # The credentials of a second relay that never starts. Tests connect with them directly.
    spare_relay_membership: Membership

    def __iter__(self):
        return iter((self.laptop, self.relay, self.agent_machine))

    @property
    def agent_address(self):
        return self.agent_machine.up_arguments[-1]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """An outbound-only owner device, plus a relay and an agent machine behind TCP proxies."""
    directory = tmp_path_factory.mktemp("trio")
    with ExitStack() as stack:
        laptop = stack.enter_context(Machine(directory / "laptop"))
        assert not list_listening_ports(laptop)
        add_response = laptop.fleet.AddMachine(
            fleet_pb2.AddMachineRequest(name="courier", role="bridge")
        )
        joined_machines, proxies = [], []
        for name, flags in (("vps", ["--bridge"]), ("crib", [])):
            address = find_free_address()
            proxies.append(proxy := stack.enter_context(TcpProxy(address)))
            public_address_env = {"ROTA_MESH_ADDRESS": proxy.address}
            machine = Machine(
                directory / name, name=name, up=["--mesh", address], env=public_address_env
            )
            token = laptop.run_cli(
                "machine", "add", name, "--address", proxy.address, *flags
            ).stdout
            machine.run_cli("join", stdin=token)
            stack.callback(machine.stop)
            joined_machines.append(machine.start(wait=False))
        relay, agent_machine = (machine.wait_until_ready() for machine in joined_machines)
        yield ThreeMachineFleet(
            laptop, relay, agent_machine, proxies, parse_token(add_response.token).membership
        )


def list_listening_ports(machine):
    sockets = psutil.Process(machine.get_pids()["sync"]).net_connections("tcp")
    return [connection.laddr for connection in sockets if connection.status == psutil.CONN_LISTEN]


def load_identity(machine):
    return MachineIdentity.load(machine.home.get_state_directory("sync"))


def join_fleet(owner, machine, **request):
    token = owner.fleet.AddMachine(fleet_pb2.AddMachineRequest(name=machine.name, **request)).token
    machine.run_cli("join", stdin=token)
    return machine


def get_machine_status(owner, name):
    machines = owner.fleet.ListMachines(fleet_pb2.ListMachinesRequest()).machines
    return next(machine for machine in machines if machine.name == name)


def has_session(machine, session):
    sessions = machine.schedule.ListSessions(schedule_pb2.ListSessionsRequest()).sessions
    return any(listed_session.announcement.name == session for listed_session in sessions)


def add_granted_session(owner, machine, session):
    directory = machine.add_session(session, grant=False)
    wait_until(lambda: has_session(owner, session), "the announcement")
    owner.fleet.Grant(fleet_pb2.GrantRequest(session=session))
    wait_until(lambda: owner.get_session(session).state == "active", "the claim")
    return directory


def list_routines_by_title(machine, session):
    request = schedule_pb2.ListRoutinesRequest(session=session)
    routines = machine.schedule.ListRoutines(request).routines
    return {listing.standing.newest.routine.title: listing for listing in routines}


def get_prompt(machine, session, title):
    listing = list_routines_by_title(machine, session).get(title)
    return listing and listing.standing.newest.routine.prompt


def edit_routine(stub, title, session="", **draft):
    change = {"session": session, "routine": title, "put": draft}
    return stub.Apply(schedule_pb2.ApplyRequest(request_id=os.urandom(8).hex(), changes=[change]))


def export_log(machine, session):
    chunks = machine.owner.ExportLog(owner_pb2.ExportLogRequest(session=session))
    log = json.loads(b"".join(chunk.json for chunk in chunks))["log"]
    return sorted(map(Entry.from_json, log), key=lambda entry: entry.id)


def fetch_link(owner, session):
    return parse_link(owner.fleet.GetLink(fleet_pb2.GetLinkRequest(session=session)).url)


def create_mesh_stub(address, authority, membership=None):
    """Return a stub for `address` with the client certificate of `membership`, if given."""
    to_pem = lambda der: ssl.DER_cert_to_PEM_cert(der).encode()  # noqa: E731
    client_key_pair = (
        (derive_private_key_pem(membership.tls_secret), to_pem(membership.certificate))
        if membership
        else ()
    )
    credentials = grpc.ssl_channel_credentials(to_pem(authority), *client_key_pair)
    options = [
        ("grpc.ssl_target_name_override", ANY_MACHINE_TLS_NAME),
        ("grpc.enable_http_proxy", 0),
    ]
    return MeshStub(grpc.secure_channel(address, credentials, options))


def send_entries(address, membership, link, entries):
    """Send `entries` as `membership`, and return the log ids of the frames received."""
    frames = [FrameCipher(link.key).encrypt(entry.to_wire()) for entry in entries]
    packet = Packet(frames=[{"log_id": link.calendar_id, "frames": frames}])
    replies = create_mesh_stub(address, membership.authority, membership).Connect(
        iter([packet]), timeout=60
    )
    return {frame_batch.log_id for reply in replies for frame_batch in reply.frames}


def test_owner_edit_runs_on_remote_machine_and_result_replicates_back(cluster):
    laptop, relay, agent_machine = cluster
    directory = agent_machine.add_session("digest", grant=False)
    wait_until(lambda: has_session(laptop, "digest"), "the announcement")
    laptop.run_cli("session", "grant", "crib/digest")
    routine_id = laptop.add_routine(
        "crib/digest", "news", prompt="first", checks=["pwd | tee proof"]
    )
    edit_routine(laptop.schedule, routine_id, prompt="the password is swordfish")
    assert laptop.run_now(routine_id).run.outcome == "ok"
    assert (directory / "proof").read_text().strip() == str(directory)
    wait_until(
        lambda: list_routines_by_title(relay, "digest")["news"].last_run.outcome == "ok",
        "the summary",
    )
    assert "swordfish" in laptop.run_cli("conversation", "crib/digest").stdout

    assert "owner device" in relay.run_cli("conversation", "crib/digest", status=1).stderr
    assert "owner device" in agent_machine.run_cli("pause", "news", status=1).stderr
    wait_until(
        lambda: all(get_machine_status(laptop, name).in_sync for name in ("vps", "crib")), "sync"
    )
    reachable_by_name = {
        machine["name"]: machine["reachable"] for machine in laptop.run_json("machine", "list")
    }
    assert reachable_by_name == {"laptop": True, "courier": False, "vps": True, "crib": True}


def test_replicas_converge_without_duplicate_runs_after_partition_and_crash(cluster):
    laptop, relay, agent_machine = cluster
    directory = add_granted_session(laptop, agent_machine, "split")
    routine_id = laptop.add_routine("split", "pulse", "every 1s", run="echo ran >> pulses")
    laptop.add_routine("split", "disputed", prompt="as agreed")
    wait_until(lambda: not get_machine_status(laptop, "crib").undelivered, "delivery")
    for proxy in cluster.proxies:
        proxy.disconnect()
    wait_until(lambda: not get_machine_status(laptop, "crib").reachable, "the partition")

    response = edit_routine(laptop.schedule, "disputed", enabled=False)
    assert "crib" in " ".join(response.advice)
    assert list_routines_by_title(laptop, "split")["disputed"].undelivered
    laptop.add_routine("split", "the owner's", prompt="look")
    for index in range(3):
        edit_routine(agent_machine.as_session("split"), "disputed", prompt=f"the session's {index}")
    agent_machine.add_routine("split", "the session's", prompt="look", by_session=True)
    run_count_before = len(agent_machine.wait_for_runs(routine_id))
    agent_machine.crash()
    agent_machine.start().wait_for_runs(routine_id, run_count_before + 1)
    shuffled_entries = export_log(laptop, "split") * 2
    random.Random(1).shuffle(shuffled_entries)
    send_entries(
        cluster.agent_address,
        cluster.spare_relay_membership,
        fetch_link(laptop, "split"),
        shuffled_entries[::3],
    )
    for proxy in cluster.proxies:
        proxy.reconnect()

    edit_routine(laptop.schedule, "pulse", enabled=False)
    wait_until(
        lambda: not list_routines_by_title(agent_machine, "split")["pulse"].enabled,
        "the pause to arrive",
    )
    wait_until(
        lambda: (
            export_log(laptop, "split")
            == export_log(relay, "split")
            == export_log(agent_machine, "split")
        )
    )
    for machine in cluster:
        enabled_by_title = {
            title: listing.enabled
            for title, listing in list_routines_by_title(machine, "split").items()
        }
        assert enabled_by_title == {
            "pulse": False,
            "disputed": False,
            "the owner's": True,
            "the session's": True,
        }
    wait_until(
        lambda: not list_routines_by_title(laptop, "split")["disputed"].undelivered, "the receipt"
    )
    execution_count = len((directory / "pulses").read_text().splitlines())
    runs = laptop.wait_for_runs(routine_id, execution_count)
    started_due_times = [run.due_ms for run in runs if run.outcome in ("ok", "interrupted")]
    assert execution_count <= len(started_due_times) == len(set(started_due_times))


def test_mesh_rejects_nonmembers_and_limits_members_to_own_calendars(cluster, new_machine):
    laptop, _, agent_machine = cluster
    add_granted_session(laptop, agent_machine, "private")
    other_membership = load_identity(join_fleet(laptop, new_machine("shed"))).membership
    foreign_membership = create_invitation(OwnerKeys(generate_mnemonic()), "stranger").membership
    for caller in (None, foreign_membership):
        with pytest.raises(grpc.RpcError) as exc_info:
            next(
                create_mesh_stub(cluster.agent_address, other_membership.authority, caller).Connect(
                    iter([]), timeout=60
                )
            )
        assert exc_info.value.code() is grpc.StatusCode.UNAVAILABLE

    # Rejected even with the calendar's key and an entry that an authorized peer could forward.
    link, entries_before = fetch_link(laptop, "private"), export_log(agent_machine, "private")
    entry_signer = EntrySigner(link.calendar_id, load_identity(laptop).owner.signer, by_owner=True)
    valid_entry = entry_signer.sign(
        builders.build_dismissals(["x"])[0], max(entry.wall for entry in entries_before) + 1
    )
    sync_request = Entry("1", "sync.req", 0, 0, "", {"v": 2, "t": "ids", "from": "shed", "ids": []})
    assert send_entries(
        cluster.agent_address, other_membership, link, [valid_entry, sync_request]
    ) <= {other_membership.fleet_id}
    assert export_log(agent_machine, "private") == entries_before
    send_entries(cluster.agent_address, cluster.spare_relay_membership, link, [valid_entry])
    assert valid_entry in export_log(agent_machine, "private")

    mesh = create_mesh_stub(cluster.agent_address, other_membership.authority, other_membership)
    assert mesh.Identify(IdentifyRequest()).machine_id == load_identity(agent_machine).machine_id
    wait_until(
        lambda: "shed" in agent_machine.run_cli("machine", "list").stdout, "the machine record"
    )
    laptop.run_cli("machine", "remove", "shed")
    wait_until(
        lambda: "shed" not in agent_machine.run_cli("machine", "list").stdout, "the removal record"
    )
    for call_rpc in (
        lambda: mesh.Identify(IdentifyRequest()),
        lambda: next(mesh.Connect(iter([]))),
    ):
        with pytest.raises(grpc.RpcError) as exc_info:
            call_rpc()
        assert exc_info.value.code() is grpc.StatusCode.PERMISSION_DENIED


@pytest.mark.parametrize(("name", "years"), [("ahead", 1), ("behind", -1)])
def test_owner_edit_wins_despite_one_year_clock_skew(cluster, new_machine, tmp_path, name, years):
    # Rota reads only `time_ns`. gRPC compares `time.time` with its own clock, so leave that as is.
    (tmp_path / "sitecustomize.py").write_text(
        f"import time\nreal = time.time_ns\ntime.time_ns = lambda: real() + {years * YEAR_NS}\n"
    )
    laptop = cluster.laptop
    skewed_machine = join_fleet(
        laptop, new_machine(name, env={"PYTHONPATH": str(tmp_path)}), role="owner"
    )
    add_granted_session(laptop, skewed_machine.start(), name)
    skewed_machine.add_routine(name, "plan", prompt="by the session", by_session=True)
    edit_routine(skewed_machine.schedule, "plan", name, prompt="by the owner, on the wrong clock")
    edit_routine(skewed_machine.as_session(name), "plan", prompt="by the session again")
    wait_until(lambda: get_prompt(laptop, name, "plan") == "by the session again", "their edits")
    written_ms = list_routines_by_title(laptop, name)["plan"].standing.newest.written_ms
    assert (
        round((written_ms - get_machine_status(laptop, "laptop").last_contact_ms) * 1e6 / YEAR_NS)
        == years
    )

    edit_routine(laptop.schedule, "plan", name, prompt="by the owner")
    assert get_prompt(laptop, name, "plan") == "by the owner"
    wait_until(
        lambda: get_prompt(skewed_machine, name, "plan") == "by the owner", "the owner's edit"
    )

    request = skewed_machine.as_session(name).Apply(
        schedule_pb2.ApplyRequest(changes=[create_change("lunch", attendees=["a@example.org"])])
    )
    wait_until(
        lambda: request.request in [n.id for n in laptop.list_notices(name)], "their request"
    )
    wait_until(lambda: get_machine_status(laptop, name).reachable, "a way to call them")
    health_errors = laptop.owner.GetHealth(owner_pb2.GetHealthRequest(session=name)).defects
    assert [error.partition(". ")[0] for error in health_errors] == [
        f"The clock of {name} is 365d {'ahead of' if years > 0 else 'behind'} this machine's"
    ]


def test_relay_replicates_between_disconnected_machines_and_cannot_forge_entries(
    new_machine, tmp_path
):
    laptop = new_machine().start()
    relay_address = find_free_address()
    agent_address = find_free_address()
    relay = join_fleet(laptop, new_machine("vps"), role="bridge", address=relay_address).start(
        wait=False
    )
    agent_machine = join_fleet(laptop, new_machine("crib"))
    relay.wait_until_ready()

    def switch_active_machine(machine_to_stop, machine_to_start):
        wait_until(
            lambda: (
                get_machine_status(machine_to_stop, "vps").reachable
                and get_machine_status(machine_to_stop, "vps").in_sync
            )
        )
        machine_to_stop.stop()
        machine_to_start.start()

    switch_active_machine(laptop, agent_machine)
    directory = agent_machine.add_session("far", grant=False)
    switch_active_machine(agent_machine, laptop)
    wait_until(lambda: has_session(laptop, "far"), "the announcement")
    assert laptop.fleet.Grant(fleet_pb2.GrantRequest(session="crib/far")).state == "granted"
    laptop.add_session("near")
    laptop.add_routine("near", "elsewhere", run="touch replayed")
    routine_id = laptop.add_routine("far", "job", run="touch outdated")
    edit_routine(laptop.schedule, "job", run="touch edited")
    laptop.owner.RunNow(owner_pb2.RunNowRequest(routine={"routine": routine_id}))
    link = fetch_link(laptop, "far")
    switch_active_machine(laptop, agent_machine)
    wait_until((directory / "edited").exists, "the run")
    agent_machine.wait_for_runs(routine_id)
    wait_until(lambda: list_routines_by_title(relay, "far")["job"].last_run.outcome, "the summary")
    switch_active_machine(agent_machine, laptop)
    wait_until(
        lambda: list_routines_by_title(laptop, "far")["job"].last_run.outcome == "ok", "the result"
    )
    wait_until(lambda: not list_routines_by_title(laptop, "far")["job"].undelivered, "the receipt")

    relay.stop()
    compromised_relay = open_node(
        shutil.copytree(relay.home.get_state_directory("sync"), tmp_path / "stolen")
    )
    agent_machine.up_arguments = ["--mesh", agent_address]
    entries_before = export_log(agent_machine.start(), "far")
    send_entries(
        agent_address,
        compromised_relay.identity.membership,
        link,
        generate_forged_entries(compromised_relay),
    )
    assert export_log(agent_machine, "far") == entries_before
    assert agent_machine.get_session("far").refusal == ""
    assert "refused_entry" in {notice.kind for notice in agent_machine.list_notices()}
    assert [path.name for path in directory.iterdir()] == ["edited"]


def generate_forged_entries(relay):
    """Yield the entries that can be forged from the keys and logs stored on `relay`."""
    calendar = get_calendar(relay, "far")
    draft = builders.build_put(
        build_routine("forged", prompt="", run="touch forged"), calendar.anchors
    )
    for signer in (
        relay.identity.signer,
        relay.identity.root_key.derive_calendar_signer(calendar.id),
    ):
        for highest_stamp in (Stamp(1, 0), calendar.highest_stamp):
            entry_signer = EntrySigner(
                calendar.id, signer, by_owner=False, highest_stamp=highest_stamp
            )
            yield entry_signer.sign(builders.build_calendar_creation(calendar.id, "far"), 1)
            yield (forged_entry := entry_signer.sign(draft, 1))
            yield forged_entry._replace(author=calendar.anchors.owner)
    for _, genuine_entry, _ in calendar.read_entries():
        yield genuine_entry
        yield genuine_entry._replace(wall=calendar.highest_stamp.wall + 1)
        yield genuine_entry._replace(id=f"again-{genuine_entry.id}", body=draft.payload)
    for log in (get_calendar(relay, "near"), relay.fleet.log):
        yield from (stored.entry for stored in log.read_entries())
