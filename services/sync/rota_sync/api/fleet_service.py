"""The `Fleet` service of protos/rota/v1/fleet.proto."""

from rota.rpc.convert import parse_enum
from rota.rpc.server import RpcContext
from rota.v1 import fleet_pb2, session_pb2
from rota.v1.fleet_pb2_grpc import FleetServicer
from rota.v1.notice_pb2 import Target
from rota_sync.advice_messages import add_advice
from rota_sync.crypto.links import format_link
from rota_sync.fleet import machines, targets
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.join_tokens import format_token
from rota_sync.fleet.keyring import Keyring
from rota_sync.fleet.records import MachineRole
from rota_sync.fleet.state import FleetMachine
from rota_sync.fleet.writer import FleetWriter
from rota_sync.mesh.network import MeshNetwork
from rota_sync.writes.session_grants import SessionGrants


class FleetService(FleetServicer):
    """Manages machines, session grants and notification targets."""

    def __init__(
        self,
        fleet: Fleet,
        fleet_writer: FleetWriter,
        keyring: Keyring,
        network: MeshNetwork,
        session_grants: SessionGrants,
    ) -> None:
        self._fleet = fleet
        self._fleet_writer = fleet_writer
        self._keyring = keyring
        self._network = network
        self._session_grants = session_grants

    async def Grant(
        self, request: fleet_pb2.GrantRequest, context: RpcContext
    ) -> session_pb2.Session:
        return await self._session_grants.grant(request)

    async def Revoke(
        self, request: fleet_pb2.RevokeRequest, context: RpcContext
    ) -> session_pb2.Session:
        return self._session_grants.revoke(request.session)

    async def GetLink(
        self, request: fleet_pb2.GetLinkRequest, context: RpcContext
    ) -> fleet_pb2.CalendarLink:
        owner = self._fleet.identity.require_owner()
        session = self._fleet.get_session(request.session)
        calendar = self._fleet.require_calendar(session)
        return fleet_pb2.CalendarLink(
            url=format_link(owner.derive_link(calendar.id, name=session.full_name))
        )

    async def AddMachine(
        self, request: fleet_pb2.AddMachineRequest, context: RpcContext
    ) -> fleet_pb2.AddMachineResponse:
        role = parse_enum(MachineRole, request.role or MachineRole.AGENT, field="role")
        invitation = machines.add_machine(self._fleet_writer, request.name, role, request.address)
        advice = machines.build_invitation_advice(invitation)
        return add_advice(fleet_pb2.AddMachineResponse(token=format_token(invitation)), advice)

    async def ListMachines(
        self, request: fleet_pb2.ListMachinesRequest, context: RpcContext
    ) -> fleet_pb2.ListMachinesResponse:
        all_machines = self._fleet.log.machines.values()
        visible_machines = (
            machine for machine in all_machines if machine.is_local or not machine.is_removed
        )
        return fleet_pb2.ListMachinesResponse(
            machines=map(self._describe_machine, visible_machines)
        )

    async def RemoveMachine(
        self, request: fleet_pb2.RemoveMachineRequest, context: RpcContext
    ) -> fleet_pb2.RemoveMachineResponse:
        advice = machines.remove_machine(self._fleet_writer, self._fleet.get_machine(request.name))
        return add_advice(fleet_pb2.RemoveMachineResponse(), advice)

    async def PutTarget(
        self, request: Target, context: RpcContext
    ) -> fleet_pb2.ListTargetsResponse:
        targets.put_target(self._fleet_writer, request)
        return self._build_targets_response()

    async def RemoveTarget(
        self, request: fleet_pb2.RemoveTargetRequest, context: RpcContext
    ) -> fleet_pb2.ListTargetsResponse:
        targets.remove_target(self._fleet_writer, request.name)
        return self._build_targets_response()

    async def ListTargets(
        self, request: fleet_pb2.ListTargetsRequest, context: RpcContext
    ) -> fleet_pb2.ListTargetsResponse:
        return self._build_targets_response()

    def _build_targets_response(self) -> fleet_pb2.ListTargetsResponse:
        redacted_targets = map(targets.redact_target, targets.list_targets(self._keyring))
        return fleet_pb2.ListTargetsResponse(targets=redacted_targets)

    def _describe_machine(self, machine: FleetMachine) -> fleet_pb2.Machine:
        network = self._network
        reachable = network.is_reachable(machine)
        return fleet_pb2.Machine(
            name=machine.name,
            id=machine.id,
            role=machine.role,
            address=", ".join(machine.addresses),
            local=machine.is_local,
            reachable=reachable,
            last_contact_ms=network.get_last_contact_ms(machine),
            in_sync=network.is_in_sync(machine),
            joined=bool(machine.signer_address),
            relayed=reachable and not machine.is_local and not network.is_connected(machine.id),
            undelivered=network.count_undelivered(machine),
            problem=self._describe_problem(machine, reachable),
        )

    def _describe_problem(self, machine: FleetMachine, reachable: bool) -> str:
        if machine.is_removed:
            return self._fleet.removal_message
        if machine.is_token_reused:
            return (
                "Its token was used more than once, and only the first use can count. If that was "
                f"not you, or it has no schedules, run `rota machine remove {machine.name}` and "
                "add it again."
            )
        return "" if reachable else self._network.dial_errors.get(machine.id, "")
