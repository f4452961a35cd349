"""The mesh over real TLS on loopback, with every machine's sync node in this process."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import grpc
import pytest

from rota.errors import LimitError, NotFoundError, RefusedError, UnavailableError
from rota.rpc.live_errors import build_error_reply
from rota.v1.live_pb2 import LiveCall, LiveReply
from rota.v1.mesh_pb2 import IdentifyRequest
from rota.v1.mesh_pb2_grpc import MeshStub
from rota_sync import live_calls, setup
from rota_sync.crypto.key_derivation import generate_mnemonic
from rota_sync.fleet import grants
from rota_sync.fleet.join_tokens import format_token
from rota_sync.fleet.machines import add_machine, remove_machine
from rota_sync.fleet.records import MachineRole
from rota_sync.mesh.sealed_calls import SealedCallHandler, call_remote
from rota_sync.mesh.transport import MeshCredentials
from rota_sync.node import run_node
from tests.support.nodes import (
    announce_session,
    build_routine,
    create_member_node,
    create_owner_node,
    get_calendar,
    save_routines,
    sync_nodes,
)
from tests.support.ports import find_free_address
from tests.support.waiting import wait_until_async


class NodeFactory(AsyncExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory

    async def start_node(self, name, mesh_address=""):
        return await self.enter_async_context(run_node(self.directory / name, mesh_address))

    async def start_owner(self, name="laptop", mesh_address="", mnemonic=None, peer_address=""):
        setup.set_up_owner_device(
            self.directory / name,
            mnemonic or generate_mnemonic(),
            name=name,
            peer_address=peer_address,
        )
        return await self.start_node(name, mesh_address)

    async def start_member(self, owner, name, role=MachineRole.AGENT, address=""):
        setup.join_fleet(
            self.directory / name,
            format_token(add_machine(owner.fleet_writer, name, role, address)),
        )
        return await self.start_node(name)


@pytest.fixture
async def node_factory(tmp_path):
    async with NodeFactory(tmp_path) as factory:
        yield factory


async def add_granted_session(owner, node, name):
    announce_session(node, name)
    await wait_until_async(lambda: any(session.name == name for session in owner.fleet.sessions))
    grants.grant_schedule(owner.fleet_writer, owner.fleet.get_session(name))
    await wait_until_async(
        lambda: owner.fleet.get_session_state(owner.fleet.get_session(name)) == "active"
    )


@asynccontextmanager
async def run_echo_runner(node):
    """Serve the runner stream of `node`, echoing the text of each `say` call."""
    replies = asyncio.Queue()

    async def iter_replies():
        while True:
            yield await replies.get()

    async def serve_calls():
        async for call in node.live_calls.runner.serve(iter_replies()):
            if call.say.text == "fail":
                reply = build_error_reply(NotFoundError("No such thing."))
                reply.id = call.id
                replies.put_nowait(reply)
            elif call.say.text != "hang":
                replies.put_nowait(LiveReply(id=call.id, say={"text": call.say.text}))

    task = asyncio.create_task(serve_calls())
    await wait_until_async(lambda: node.live_calls.runner.is_connected)
    try:
        yield
    finally:
        task.cancel()


async def call_say(node, machine, text):
    reply = await node.live_calls.call(
        node.fleet.get_machine(machine), LiveCall(say={"text": text})
    )
    return reply.say.text


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
async def test_machines_connect_by_ip_address_or_host_name(node_factory, host):
    try:
        address = find_free_address(host)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    owner = await node_factory.start_owner()
    agent_node = await node_factory.start_member(owner, "crib", address=address)
    await add_granted_session(owner, agent_node, "a")
    save_routines(owner, "a", build_routine("digest"))
    await wait_until_async(lambda: not get_calendar(owner, "a").list_undelivered_ids())
    assert list(get_calendar(agent_node, "a").view.routines) == ["digest"]


async def test_simultaneous_dials_leave_one_working_connection(node_factory):
    owner = await node_factory.start_owner(mesh_address=find_free_address())
    agent_node = await node_factory.start_member(owner, "crib", address=find_free_address())
    await add_granted_session(owner, agent_node, "a")
    async with run_echo_runner(agent_node):
        await wait_until_async(lambda: owner.network.is_in_sync(owner.fleet.get_machine("crib")))
        assert await call_say(owner, "crib", "hello") == "hello"


async def test_live_call_is_relayed_and_restricted_to_owner(node_factory):
    owner = await node_factory.start_owner()
    relay = await node_factory.start_member(owner, "vps", MachineRole.BRIDGE, find_free_address())
    agent_node = await node_factory.start_member(owner, "crib")
    await add_granted_session(owner, agent_node, "a")
    await wait_until_async(lambda: owner.network.is_reachable(owner.fleet.get_machine("crib")))
    assert not owner.network.is_connected(agent_node.identity.machine_id)
    async with run_echo_runner(agent_node):
        assert await call_say(owner, "crib", "x" * 900_000) == "x" * 900_000
        with pytest.raises(LimitError, match="too long"):
            await call_say(owner, "crib", "x" * 2_000_000)
        assert await call_say(agent_node, "crib", "local") == "local"
        with pytest.raises(NotFoundError, match="No such thing"):
            await call_say(owner, "crib", "fail")
        with pytest.raises(RefusedError, match="owner device"):
            await call_say(relay, "crib", "hello")
        pending_call = asyncio.create_task(call_say(owner, "crib", "hang"))
        await call_say(owner, "crib", "after")
    with pytest.raises(UnavailableError, match="runner on crib"):
        await pending_call


async def test_relay_cannot_read_replay_or_forge_live_call(tmp_path):
    owner = create_owner_node(tmp_path)
    agent_node = create_member_node(owner, tmp_path, "crib")
    sync_nodes(owner, agent_node)
    received_texts, ciphertexts = [], []

    async def call_runner(call):
        received_texts.append(call.say.text)
        return LiveReply(say={"text": "a private answer"})

    call_handler = SealedCallHandler(agent_node.identity, call_runner)

    async def send_call(machine_id, ciphertext):
        ciphertexts.extend([ciphertext, await call_handler.handle_call(ciphertext)])
        return ciphertexts[-1]

    call, target = LiveCall(say={"text": "a private question"}), owner.fleet.get_machine("crib")
    assert (
        await call_remote(owner.identity, send_call, target, call)
    ).say.text == "a private answer"
    assert not any(b"private" in ciphertext for ciphertext in ciphertexts)
    for ciphertext in [*ciphertexts, b"", b"junk" * 20]:
        await call_handler.handle_call(ciphertext)
    with pytest.raises(UnavailableError):
        await call_remote(create_owner_node(tmp_path, "stranger").identity, send_call, target, call)
    assert received_texts == ["a private question"]


async def test_live_call_without_runner_raises_unavailable_error(tmp_path, monkeypatch):
    monkeypatch.setattr(live_calls, "RUNNER_CONNECT_TIMEOUT_S", 0.01)
    with pytest.raises(UnavailableError, match="runner on laptop is not running"):
        await call_say(create_owner_node(tmp_path), "laptop", "hello")


@pytest.mark.parametrize("is_offline", [False, True], ids=["connected", "away"])
@pytest.mark.parametrize("is_listening", [False, True], ids=["dials", "listens"])
async def test_removed_machine_receives_only_its_removal_entry(
    node_factory, is_listening, is_offline
):
    owner = await node_factory.start_owner(mesh_address="" if is_listening else find_free_address())
    async with NodeFactory(node_factory.directory) as inner_factory:
        agent_node = await inner_factory.start_member(
            owner, "crib", address=find_free_address() if is_listening else ""
        )
        await add_granted_session(owner, agent_node, "a")
        if is_offline:
            await inner_factory.aclose()
        remove_machine(owner.fleet_writer, owner.fleet.get_machine("crib"))
        add_machine(owner.fleet_writer, "later", MachineRole.AGENT)
        if is_offline:
            agent_node = await inner_factory.start_node("crib")
        await wait_until_async(lambda: agent_node.fleet.local_machine.is_removed)
        assert agent_node.fleet.sessions == []
        assert [machine.name for machine in agent_node.fleet.machines] == ["laptop"]
        assert not owner.network.is_connected(agent_node.identity.machine_id)


async def test_member_cannot_impersonate_another_machine(node_factory):
    owner, address = await node_factory.start_owner(), find_free_address()
    agent_node = await node_factory.start_member(owner, "crib", address=address)
    credentials = MeshCredentials(owner.identity.membership)
    async with credentials.open_channel(address, agent_node.identity.machine_id) as channel:
        await MeshStub(channel).Identify(IdentifyRequest())
    async with credentials.open_channel(address, "0123456789abcdef") as channel:
        with pytest.raises(grpc.RpcError) as exc_info:
            await MeshStub(channel).Identify(IdentifyRequest())
    assert exc_info.value.code() is grpc.StatusCode.UNAVAILABLE


async def test_mnemonic_and_peer_address_bootstrap_new_owner_device(node_factory):
    owner, address = await node_factory.start_owner(), find_free_address()
    agent_node = await node_factory.start_member(owner, "crib", address=address)
    await add_granted_session(owner, agent_node, "a")
    save_routines(agent_node, "a", build_routine("digest"), by_owner=False)
    new_owner = await node_factory.start_owner(
        "desk", mnemonic=owner.identity.owner.mnemonic, peer_address=address
    )
    await wait_until_async(
        lambda: new_owner.fleet.sessions and get_calendar(new_owner, "a").view.routines
    )
    async with run_echo_runner(agent_node):
        assert await call_say(new_owner, "crib", "hello") == "hello"


async def test_port_in_use_error_names_mesh_option(node_factory):
    address = find_free_address()
    await node_factory.start_owner(mesh_address=address)
    with pytest.raises(RefusedError, match="--mesh"):
        await node_factory.start_owner("desk", mesh_address=address)
