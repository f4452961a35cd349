"""Adds machines to the fleet and removes them."""

from rota.errors import BadInputError, ConflictError, LimitError, RefusedError
from rota.v1.advice_pb2 import Advice
from rota.v1.mesh_pb2 import Invitation, KnownPeer
from rota_sync.addresses import NetworkAddress
from rota_sync.advice_messages import build_advice
from rota_sync.fleet.dial_targets import select_dial_targets
from rota_sync.fleet.join_tokens import create_invitation
from rota_sync.fleet.records import MachineAddedRecord, MachineRemovedRecord, MachineRole
from rota_sync.fleet.state import FleetMachine
from rota_sync.fleet.writer import FleetWriter

# An owner device keeps a connection to each.
MAX_MACHINES = 250
# One reachable peer is enough: the new machine reads the others from the fleet log.
_MAX_PEERS_PER_TOKEN = 16


def add_machine(writer: FleetWriter, name: str, role: MachineRole, address: str = "") -> Invitation:
    """Append a `MachineAddedRecord` for `name` and return the invitation for its join token."""
    fleet = writer.fleet
    owner = fleet.identity.require_owner()
    fleet.require_membership()
    if any(machine.name == name for machine in fleet.machines):
        raise ConflictError(
            f"There is already a machine {name}. Choose another name, or, for a new token, "
            f"first run `rota machine remove {name}`."
        )
    if len(fleet.machines) >= MAX_MACHINES:
        raise LimitError(f"A fleet can have {MAX_MACHINES} machines. Remove one.")
    address = address and str(NetworkAddress.parse_reachable(address))
    if conflicting_machines := [
        machine for machine in fleet.machines if address in machine.addresses
    ]:
        raise BadInputError(
            f"{conflicting_machines[0].name} already listens at {address}. Choose another port.",
            field="address",
        )
    dial_targets = select_dial_targets(
        fleet.machines, is_full_replica=role is not MachineRole.AGENT
    )
    peers = [
        KnownPeer(machine_id=machine.id, address=peer_address)
        for machine in sorted(
            dial_targets, key=lambda machine: machine.role is not MachineRole.BRIDGE
        )
        for peer_address in machine.addresses
    ]
    invitation = create_invitation(
        owner,
        name,
        address=address,
        peers=peers[:_MAX_PEERS_PER_TOKEN],
        as_owner=role is MachineRole.OWNER,
    )
    invitation.membership.bridge = role is MachineRole.BRIDGE
    writer.append_records(
        [MachineAddedRecord(invitation.membership.machine_id, name, role.value, address)]
    )
    return invitation


def build_invitation_advice(invitation: Invitation) -> list[Advice]:
    """Return warnings for the owner about an unreachable machine or a token with the mnemonic."""
    membership = invitation.membership
    advice = []
    if not membership.address and not membership.peers:
        advice.append(
            build_advice(
                Advice.NO_MESH_ADDRESS,
                f"No machine listens for {membership.name}, and it has no address, so they "
                f"cannot connect. Run `rota machine remove {membership.name}`; then add it with "
                "--address, or after starting this machine with `rota up --mesh ADDR`.",
                machine=membership.name,
            )
        )
    if membership.owner_mnemonic:
        advice.append(
            build_advice(
                Advice.TOKEN_HAS_MNEMONIC,
                "This token contains your recovery phrase. Anyone who obtains it, or compromises "
                f"{membership.name}, is the owner of every calendar, and removing the machine "
                "does not undo that.",
                machine=membership.name,
            )
        )
    return advice


def remove_machine(writer: FleetWriter, machine: FleetMachine) -> list[Advice]:
    """Append a `MachineRemovedRecord` for `machine`. Returns follow-up steps for the owner."""
    fleet = writer.fleet
    fleet.require_membership()
    if machine.is_local:
        raise RefusedError(f"{machine.name} is this machine. Remove it from another owner device.")
    orphaned_sessions = [
        session.full_name
        for session in fleet.sessions
        if session.machine.id == machine.id and session.grant
    ]
    writer.append_records([MachineRemovedRecord(machine.id)])
    advice = [
        build_advice(
            Advice.ROUTINES_ORPHANED,
            f"To keep the routines of {session_name}, add a session elsewhere and run `rota "
            f"session grant SESSION --from {session_name}`.",
            session=session_name,
        )
        for session_name in orphaned_sessions
    ]
    if orphaned_sessions:
        advice.append(
            build_advice(
                Advice.REMOVAL_PENDING,
                f"{machine.name} stops running them when it receives the removal. While "
                "disconnected from your other machines, it runs them until Rota is stopped "
                "there.",
                machine=machine.name,
            )
        )
    if machine.signer_address and machine.role is MachineRole.BRIDGE:
        advice.append(
            build_advice(
                Advice.READ_KEYS_RETAINED,
                f"{machine.name} still has every calendar's read key. If it was broken into, "
                "change each with `rota session grant SESSION --new-calendar`.",
                machine=machine.name,
            )
        )
    if machine.role is MachineRole.OWNER:
        advice.append(
            build_advice(
                Advice.MNEMONIC_RETAINED,
                f"{machine.name} had your recovery phrase, with which anyone can join again. "
                "If it was stolen, start a new fleet with a new recovery phrase.",
                machine=machine.name,
            )
        )
    return advice
