"""The servicer that the toolgate calls."""

import asyncio
from collections.abc import AsyncIterator

from rota.errors import RefusedError
from rota.rpc.channels import SESSION_HEADER
from rota.rpc.server import RpcContext, get_metadata_value
from rota.v1.runner_pb2 import SessionNames, WatchSessionsRequest
from rota.v1.runner_pb2_grpc import GateServicer
from rota_sync.fleet.fleet import Fleet
from rota_sync.routines.resolver import Caller
from rota_sync.storage.replica import LogChangeEvent, Replica


class ToolgateService(GateServicer):
    """Streams the local session names, and identifies the session behind a toolgate call."""

    def __init__(self, fleet: Fleet, replica: Replica) -> None:
        self._fleet = fleet
        self._replica = replica

    def get_caller(self, context: RpcContext) -> Caller:
        """Return the local session named in the call's metadata, never the owner."""
        if not (name := get_metadata_value(context, SESSION_HEADER)):
            raise RefusedError(f"A call on this socket must name its session in {SESSION_HEADER}.")
        return Caller(self._fleet.get_local_session(name))

    async def WatchSessions(
        self, request: WatchSessionsRequest, _: RpcContext
    ) -> AsyncIterator[SessionNames]:
        fleet, changed, sent_names = self._fleet, asyncio.Event(), None

        def on_log_change(event: LogChangeEvent) -> None:
            if event.log is fleet.log:
                changed.set()

        unsubscribe = self._replica.subscribe(on_log_change)
        try:
            while True:
                changed.clear()
                names = [session.name for session in fleet.sessions if session.is_local]
                if names != sent_names:
                    yield SessionNames(names=(sent_names := names))
                await changed.wait()
        finally:
            unsubscribe()
