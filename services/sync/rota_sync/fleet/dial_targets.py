"""Selects from the fleet log the machines that this one dials, and their addresses."""

from collections.abc import Iterable

from rota.calendar.entries.ids import get_written_ms
from rota.units import DAY_MS
from rota.v1.mesh_pb2 import KnownPeer
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.state import FleetMachine

# How long a removed machine is dialed. It covers a vacation, but ends for a lost machine.
REMOVAL_NOTICE_PERIOD_MS = 30 * DAY_MS


def select_dial_targets(
    machines: Iterable[FleetMachine], *, is_full_replica: bool
) -> list[FleetMachine]:
    """Return the `machines` to dial. Two agent machines share no calendar and do not connect."""
    return [
        machine
        for machine in machines
        if machine.addresses and (is_full_replica or machine.is_full_replica)
    ]


def get_peer_addresses(fleet: Fleet) -> dict[str, list[str]]:
    """Return the addresses to dial by machine id. The id is empty if only an address is known."""
    if fleet.local_machine.is_removed:
        return {}
    remote_machines = (machine for machine in fleet.machines if not machine.is_local)
    dial_targets = select_dial_targets(
        remote_machines, is_full_replica=fleet.local_machine.is_full_replica
    )
    addresses_by_id = {machine.id: list(machine.addresses) for machine in dial_targets}
    for peer in fleet.identity.membership.peers:
        if _is_bootstrap_peer_needed(peer, fleet) and peer.address not in addresses_by_id.get(
            peer.machine_id, ()
        ):
            addresses_by_id.setdefault(peer.machine_id, []).append(peer.address)
    return addresses_by_id


def get_removed_peer_addresses(fleet: Fleet) -> dict[str, list[str]]:
    """Return, by machine id, the addresses of machines removed in `REMOVAL_NOTICE_PERIOD_MS`."""
    if fleet.local_machine.is_removed:
        return {}
    since_ms = fleet.replica.clock() - REMOVAL_NOTICE_PERIOD_MS
    removed_machines = (
        machine
        for machine in fleet.log.machines.values()
        if machine.is_removed
        and machine.signer_address
        and get_written_ms(fleet.log.state.removal_entries[machine.id]) > since_ms
    )
    active_addresses = {address for machine in fleet.machines for address in machine.addresses}
    return {
        machine.id: [address for address in machine.addresses if address not in active_addresses]
        for machine in select_dial_targets(
            removed_machines, is_full_replica=fleet.local_machine.is_full_replica
        )
    }


def _is_bootstrap_peer_needed(peer: KnownPeer, fleet: Fleet) -> bool:
    """Return whether the fleet log has not yet superseded `peer`, an address given at setup."""
    if not peer.machine_id:
        return all(peer.address not in machine.addresses for machine in fleet.log.machines.values())
    machine = fleet.log.machines.get(peer.machine_id)
    return machine is None or not (machine.is_removed or machine.hpke_public_key)
