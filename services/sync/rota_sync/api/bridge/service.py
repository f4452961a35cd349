"""The Bridge servicer. The bridge is exposed to the internet, so this API is minimal."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack

from rota.rpc.server import RpcContext
from rota.v1 import bridge_pb2
from rota.v1.bridge_pb2_grpc import BridgeServicer
from rota_sync.api.bridge import frames, incidents, views
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.writer import FleetWriter
from rota_sync.mesh.network import MeshNetwork
from rota_sync.mesh.replicator import Replicator
from rota_sync.storage.replica import LogChangeEvent, Replica


class BridgeService(BridgeServicer):
    """Implements `Bridge` of bridge.proto."""

    def __init__(
        self,
        fleet: Fleet,
        fleet_writer: FleetWriter,
        replica: Replica,
        replicator: Replicator,
        network: MeshNetwork,
    ) -> None:
        self._fleet = fleet
        self._fleet_writer = fleet_writer
        self._replica = replica
        self._replicator = replicator
        self._network = network

    def ExchangeFrames(
        self, requests: AsyncIterator[bridge_pb2.ExchangeFramesRequest], context: RpcContext
    ) -> AsyncIterator[bridge_pb2.ExchangeFramesResponse]:
        return frames.relay_frames(self._replica, self._replicator, self._fleet.log.id, requests)

    def GetViews(
        self, request: bridge_pb2.GetViewsRequest, context: RpcContext
    ) -> AsyncIterator[bridge_pb2.ViewPage]:
        return views.stream_view_pages(self._fleet, request)

    async def GetOverview(
        self, request: bridge_pb2.GetOverviewRequest, context: RpcContext
    ) -> bridge_pb2.Overview:
        return self._build_overview()

    async def WatchOverview(
        self, request: bridge_pb2.GetOverviewRequest, context: RpcContext
    ) -> AsyncIterator[bridge_pb2.Overview]:
        changed = asyncio.Event()
        has_idle_incident = False

        def on_log_change(event: LogChangeEvent) -> None:
            # Run summaries are frequent, and are relevant only while an idle incident is open.
            delta = event.changes
            if (
                delta is None
                or delta.routines
                or delta.session_changed
                or delta.reset
                or has_idle_incident
            ):
                changed.set()

        with ExitStack() as subscriptions:
            subscriptions.callback(self._replica.subscribe(on_log_change))
            subscriptions.callback(self._network.subscribe(changed.set))
            while True:
                changed.clear()
                overview = self._build_overview()
                has_idle_incident = any(incident.kind == "idle" for incident in overview.incidents)
                yield overview
                await changed.wait()

    async def Report(
        self, request: bridge_pb2.ReportRequest, context: RpcContext
    ) -> bridge_pb2.ReportResponse:
        incidents.record_incident(self._fleet_writer, request)
        return bridge_pb2.ReportResponse()

    def _build_overview(self) -> bridge_pb2.Overview:
        fleet, network = self._fleet, self._network
        return bridge_pb2.Overview(
            role=fleet.local_machine.role.value,
            mesh_addresses=fleet.local_machine.addresses,
            machines=[
                bridge_pb2.WatchedMachine(
                    id=machine.id,
                    name=machine.name,
                    reachable=network.is_reachable(machine),
                    last_contact_ms=network.get_last_contact_ms(machine),
                )
                for machine in fleet.machines
                if machine.signer_address and not machine.is_local
            ],
            sessions=[
                session.full_name for session in fleet.sessions if fleet.find_calendar(session)
            ],
            incidents=incidents.list_open_incidents(fleet),
        )
