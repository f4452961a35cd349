"""Composes one machine's store, fleet and mesh. The sync servicers operate on this node."""

import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rota.host.clock import get_now_ms
from rota.host.services import SYNC_STORE_FILE
from rota.rpc.convert import to_message
from rota.v1 import session_pb2
from rota.v1.policy_pb2 import Policy
from rota_sync.addresses import (
    NetworkAddress,
    list_advertised_addresses,
    list_local_ips,
    select_listen_address,
)
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.keyring import Keyring
from rota_sync.fleet.merge_writer import MergeWriter
from rota_sync.fleet.reconciler import FleetReconciler
from rota_sync.fleet.revocations import reapply_revocations
from rota_sync.fleet.state import FleetSession
from rota_sync.fleet.writer import FleetWriter
from rota_sync.identity import MachineIdentity
from rota_sync.live_calls import LiveCallRouter, RunnerStream
from rota_sync.mesh.dialer import run_dialers
from rota_sync.mesh.network import MeshNetwork
from rota_sync.mesh.replicator import Replicator
from rota_sync.mesh.sealed_calls import SealedCallHandler, call_remote
from rota_sync.setup import ensure_identity
from rota_sync.storage.replica import Replica
from rota_sync.storage.store import SyncStore

# The mesh listen address. `rota up --mesh` sets it.
MESH_VARIABLE = "ROTA_MESH"
# The address for peers to dial, if a NAT or a container's published port makes it differ.
PUBLIC_ADDRESS_VARIABLE = "ROTA_MESH_ADDRESS"


@dataclass(frozen=True, kw_only=True)
class SyncNode:
    """One machine's components. It needs no socket or event loop, so tests can run several."""

    identity: MachineIdentity
    store: SyncStore
    replica: Replica
    fleet: Fleet
    keyring: Keyring
    fleet_writer: FleetWriter
    reconciler: FleetReconciler
    replicator: Replicator
    network: MeshNetwork
    live_calls: LiveCallRouter

    def describe_session(self, session: FleetSession) -> session_pb2.Session:
        announcement, calendar = session.announcement, self.fleet.find_calendar(session)
        state = self.fleet.get_session_state(session)
        return session_pb2.Session(
            full_name=session.full_name,
            machine=session.machine.name,
            announcement=session_pb2.Announcement(
                name=announcement.name,
                agent=announcement.agent,
                cage=announcement.cage,
                cost_note=announcement.cost_note,
            ),
            local=session.is_local,
            state=state,
            calendar_id=session.calendar_id,
            policy=to_message(calendar.view.policy, Policy) if calendar else None,
            refusal=calendar.view.refusal_reason if calendar and state == "active" else "",
            reachable=self.network.is_reachable(session.machine),
            last_contact_ms=self.network.get_last_contact_ms(session.machine),
        )


def start_node(
    identity: MachineIdentity,
    store: SyncStore,
    clock: Callable[[], int] = get_now_ms,
    addresses: Sequence[str] = (),
) -> SyncNode:
    """Build a node on `store` that advertises `addresses`, and write its missing entries."""
    replica = Replica(store, clock)
    fleet = Fleet(identity, replica)
    keyring = Keyring(fleet)
    fleet_writer = FleetWriter(fleet, keyring)
    reconciler = FleetReconciler(fleet_writer, addresses)
    # It subscribes first, so later subscribers see the calendars that a fleet log change opens.
    reconciler.start()
    replicator = Replicator(replica, f"rota-{identity.machine_id}")
    MergeWriter(fleet_writer).start()
    runner = RunnerStream(identity.membership.name, clock)
    network = MeshNetwork(fleet_writer, replicator, SealedCallHandler(identity, runner.call))
    return SyncNode(
        identity=identity,
        store=store,
        replica=replica,
        fleet=fleet,
        keyring=keyring,
        fleet_writer=fleet_writer,
        reconciler=reconciler,
        replicator=replicator,
        network=network,
        live_calls=LiveCallRouter(runner, partial(call_remote, identity, network.send_call)),
    )


@asynccontextmanager
async def run_node(directory: Path, mesh_address: str | None = None) -> AsyncIterator[SyncNode]:
    """Create the identity on first use, open the store, and run the mesh within the context."""
    mesh_address = os.environ.get(MESH_VARIABLE, "") if mesh_address is None else mesh_address
    requested_address = NetworkAddress.parse(mesh_address) if mesh_address else None
    identity = ensure_identity(directory)
    listen_address, advertised_addresses = _resolve_mesh_addresses(
        requested_address, identity.membership.address
    )
    async with AsyncExitStack() as stack:
        store = stack.enter_context(closing(SyncStore(directory / SYNC_STORE_FILE)))
        node = start_node(identity, store, addresses=advertised_addresses)
        stack.push_async_callback(node.network.close)
        reapply_revocations(node.fleet, directory / SYNC_STORE_FILE)
        if listen_address:
            from rota_sync.mesh.transport import serve_mesh

            await stack.enter_async_context(
                serve_mesh(node.network, identity.membership, listen_address)
            )
        await stack.enter_async_context(run_dialers(node.fleet, node.network))
        yield node


def _resolve_mesh_addresses(
    requested_address: NetworkAddress | None, invitation_address: str
) -> tuple[NetworkAddress | None, list[str]]:
    """Return the listen address, or None, and what to advertise besides `invitation_address`."""
    configured_address = os.environ.get(PUBLIC_ADDRESS_VARIABLE, "")
    public_text = configured_address or invitation_address
    public_address = NetworkAddress.parse_reachable(public_text) if public_text else None
    has_specific_host = requested_address is not None and not requested_address.is_wildcard
    if public_address and (configured_address or not has_specific_host):
        listen_address = requested_address or select_listen_address(
            public_address, list_local_ips()
        )
        return listen_address, [str(public_address)] if configured_address else []
    if requested_address is None:
        return None, []
    host_name, local_ips = socket.gethostname(), list_local_ips()
    return requested_address, list_advertised_addresses(requested_address, host_name, local_ips)
