"""The servicer types that a server accepts, and the protobuf service that each implements.

A servicer subclasses its generated base class, so mypy checks its methods against the .proto file.
"""

from importlib import import_module
from typing import TYPE_CHECKING, TypeAlias

from google.protobuf.descriptor import ServiceDescriptor

if TYPE_CHECKING:
    from grpc_health.v1.health_pb2_grpc import HealthServicer

    from rota.v1.admin_pb2_grpc import AdminServicer
    from rota.v1.bridge_pb2_grpc import BridgeAdminServicer, BridgeServicer
    from rota.v1.cage_pb2_grpc import CagesServicer, WorkerServicer
    from rota.v1.console_pb2_grpc import ConsoleServicer
    from rota.v1.fleet_pb2_grpc import FleetServicer
    from rota.v1.owner_pb2_grpc import OwnerServicer
    from rota.v1.runner_pb2_grpc import GateServicer, RunnerServicer
    from rota.v1.schedule_pb2_grpc import ScheduleServicer
    from rota.v1.supervision_pb2_grpc import SupervisionServicer


class RawBytesServicer:
    """Base class of a proxy for `descriptor`, whose methods take and return serialized messages."""

    def __init__(self, descriptor: ServiceDescriptor) -> None:
        self.descriptor = descriptor


# The generated classes share no base class. A string, so that a process loads only its own stubs.
Servicer: TypeAlias = """(
    AdminServicer
    | BridgeAdminServicer
    | BridgeServicer
    | CagesServicer
    | ConsoleServicer
    | FleetServicer
    | GateServicer
    | HealthServicer
    | OwnerServicer
    | RawBytesServicer
    | RunnerServicer
    | ScheduleServicer
    | SupervisionServicer
    | WorkerServicer
)"""


def get_service_descriptor(servicer: Servicer) -> ServiceDescriptor:
    """Return the descriptor of the service whose generated base class `servicer` subclasses."""
    if isinstance(servicer, RawBytesServicer):
        return servicer.descriptor
    for base in type(servicer).__mro__:
        if base.__module__.endswith("_pb2_grpc"):
            module = import_module(base.__module__.removesuffix("_grpc"))
            services: dict[str, ServiceDescriptor] = module.DESCRIPTOR.services_by_name
            return services[base.__name__.removesuffix("Servicer")]
    raise TypeError(f"{type(servicer).__name__} does not subclass a generated servicer.")
