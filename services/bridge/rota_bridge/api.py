"""The gRPC services on the bridge's socket: Health and BridgeAdmin."""

import asyncio
from collections.abc import AsyncIterator

import grpc
from grpc_health.v1 import health_pb2
from grpc_health.v1.health_pb2_grpc import HealthServicer

from rota.errors import BadInputError, RefusedError
from rota.rpc.server import RpcContext
from rota.v1 import bridge_pb2
from rota.v1.bridge_pb2_grpc import BridgeAdminServicer
from rota_bridge.component_manager import ComponentManager
from rota_bridge.component_status import ComponentStatus
from rota_bridge.feed import links
from rota_bridge.settings import COMPONENT_NAMES, ComponentName, SettingsStore
from rota_bridge.sync_client import SyncClient

_HEALTH_POLL_INTERVAL_S = 5.0


class HealthService(HealthServicer):
    """Reports SERVING if sync responds. A restart would not fix a failing Waku node."""

    def __init__(self, sync_client: SyncClient) -> None:
        self._sync_client = sync_client

    async def Check(
        self, request: health_pb2.HealthCheckRequest, context: RpcContext
    ) -> health_pb2.HealthCheckResponse:
        status = "SERVING" if await self._sync_client.is_available() else "NOT_SERVING"
        return health_pb2.HealthCheckResponse(status=status)

    async def Watch(
        self, request: health_pb2.HealthCheckRequest, context: RpcContext
    ) -> AsyncIterator[health_pb2.HealthCheckResponse]:
        previous_response = None
        while True:
            if (response := await self.Check(request, context)) != previous_response:
                yield (previous_response := response)
            await asyncio.sleep(_HEALTH_POLL_INTERVAL_S)

    async def List(self, request: object, context: RpcContext) -> None:
        """Reject the RPC. Newer gRPC releases declare it, and every RPC needs a handler."""
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, "Use Check.")


class BridgeAdminService(BridgeAdminServicer):
    """Implements BridgeAdmin: component status, configuration and feed links."""

    def __init__(
        self, settings: SettingsStore, manager: ComponentManager, sync_client: SyncClient
    ) -> None:
        self._settings, self._manager, self._sync_client = settings, manager, sync_client

    async def GetStatus(
        self, request: bridge_pb2.GetBridgeStatusRequest, context: RpcContext
    ) -> bridge_pb2.BridgeStatus:
        is_healthy, statuses = (
            await self._sync_client.is_available(),
            await self._manager.get_statuses(),
        )
        return bridge_pb2.BridgeStatus(
            healthy=is_healthy,
            settings=self._settings.current,
            parts=[
                self._build_component_message(name, statuses.get(name)) for name in COMPONENT_NAMES
            ],
        )

    async def Configure(
        self, request: bridge_pb2.ConfigureBridgeRequest, context: RpcContext
    ) -> bridge_pb2.BridgeStatus:
        if request.component not in COMPONENT_NAMES:
            raise BadInputError(
                f"The component must be one of {', '.join(COMPONENT_NAMES)}.", field="component"
            )
        # Shielded, so that a cancelled RPC does not leave the component stopped.
        await asyncio.shield(self._manager.configure(request.component, request.settings))
        return await self.GetStatus(bridge_pb2.GetBridgeStatusRequest(), context)

    async def GetFeedLinks(
        self, request: bridge_pb2.FeedLinksRequest, context: RpcContext
    ) -> bridge_pb2.FeedLinks:
        self._require_feed()
        sessions = (await self._sync_client.get_overview()).sessions
        return links.build_feed_links(
            self._settings.current.feed, self._settings.feed_secret, sessions
        )

    async def RotateFeedLinks(
        self, request: bridge_pb2.FeedLinksRequest, context: RpcContext
    ) -> bridge_pb2.FeedLinks:
        self._require_feed()
        self._settings.rotate_feed_secret()
        return await self.GetFeedLinks(request, context)

    def _require_feed(self) -> None:
        if not self._settings.current.HasField("feed"):
            raise RefusedError("The feed is off. Turn it on with `rota feed enable`.")

    def _build_component_message(
        self, name: ComponentName, status: ComponentStatus | None
    ) -> bridge_pb2.BridgeComponent:
        variable = self._settings.get_override_variable(name)
        if status is None:
            return bridge_pb2.BridgeComponent(name=name, state="off", variable=variable)
        return bridge_pb2.BridgeComponent(
            name=name,
            state=status.state,
            problem=status.error_message,
            failing_since_ms=status.state_since_ms if status.error_message else 0,
            detail=status.detail,
            sent=status.sent_count,
            received=status.received_count,
            last_received_ms=status.last_received_ms,
            variable=variable,
        )
