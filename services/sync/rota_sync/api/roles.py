"""Maps each role's socket to its servicers. Only the owner's socket can sign as the owner."""

from collections.abc import Callable

from rota.host.services import Role, list_services_with_role
from rota.rpc.server import RpcContext
from rota.rpc.servicers import Servicer
from rota_sync.api.bridge.service import BridgeService
from rota_sync.api.components import SyncComponents
from rota_sync.api.fleet_service import FleetService
from rota_sync.api.owner_service import OwnerService
from rota_sync.api.runner_service import RunnerService
from rota_sync.api.schedule_service import ScheduleService
from rota_sync.api.supervision_service import SupervisionService
from rota_sync.api.toolgate_service import ToolgateService
from rota_sync.node import SyncNode
from rota_sync.routines.resolver import OWNER, Caller


def build_services_by_role(node: SyncNode) -> dict[Role, list[Servicer]]:
    components, toolgate_service = SyncComponents(node), ToolgateService(node.fleet, node.replica)
    servicers_by_role: dict[Role, list[Servicer]] = {
        "owner": [
            _build_schedule_service(node, components, lambda _: OWNER),
            _build_owner_service(node, components),
            FleetService(
                node.fleet, node.fleet_writer, node.keyring, node.network, components.session_grants
            ),
        ],
        "runner": [
            _build_runner_service(node, components),
        ],
        "bridge": [
            BridgeService(
                node.fleet, node.fleet_writer, node.replica, node.replicator, node.network
            ),
        ],
        "toolgate": [
            _build_schedule_service(node, components, toolgate_service.get_caller),
            toolgate_service,
        ],
    }
    for role, servicers in servicers_by_role.items():
        servicers.append(SupervisionService(node.fleet_writer, *list_services_with_role(role)))
    return servicers_by_role


def _build_schedule_service(
    node: SyncNode, components: SyncComponents, get_caller: Callable[[RpcContext], Caller]
) -> ScheduleService:
    return ScheduleService(
        get_caller=get_caller,
        resolver=components.resolver,
        coordinator=components.coordinator,
        secret_checker=components.secret_checker,
        run_reporter=components.run_reporter,
        describe_session=node.describe_session,
        clock=node.replica.clock,
    )


def _build_owner_service(node: SyncNode, components: SyncComponents) -> OwnerService:
    return OwnerService(
        resolver=components.resolver,
        policy_updater=components.policy_updater,
        runner_commands=components.runner_commands,
        conversations=components.conversations,
        inbox=components.inbox,
        inbox_actions=components.inbox_actions,
        restore_handler=components.restore_handler,
        health_reporter=components.health_reporter,
        brief_reporter=components.brief_reporter,
        status_reporter=components.status_reporter,
        replica=node.replica,
        network=node.network,
        describe_session=node.describe_session,
    )


def _build_runner_service(node: SyncNode, components: SyncComponents) -> RunnerService:
    return RunnerService(
        create_subscription=components.create_subscription,
        record_writer=components.record_writer,
        secret_checker=components.secret_checker,
        brief_reporter=components.brief_reporter,
        runner_stream=node.live_calls.runner,
        reconciler=node.reconciler,
        replica=node.replica,
    )
