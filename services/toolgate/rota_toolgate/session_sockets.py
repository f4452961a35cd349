"""Serves one Unix socket for each local session. The socket identifies the caller."""

import asyncio
import logging
import os
from collections.abc import Collection
from contextlib import AsyncExitStack

import grpc

from rota.errors import RotaError
from rota.host.paths import Home, validate_name
from rota.host.services import COMPOSE_VARIABLE
from rota.rpc.channels import open_async_channel
from rota.rpc.server import serve_on_socket
from rota.v1.runner_pb2 import WatchSessionsRequest
from rota.v1.runner_pb2_grpc import GateStub
from rota_toolgate.schedule_proxy import ScheduleProxy
from rota_toolgate.worker_broker import MAX_JOBS, CagesService, WorkerService

log = logging.getLogger(__name__)

# Fits a batch of long prompts. With the limits below it bounds the memory that a cage can use.
MAX_REQUEST_BYTES = 1024 * 1024
# Each `rota` command or MCP server in a session takes one connection.
MAX_CONNECTIONS = 64
RECONNECT_DELAY_S = 0.2

_SESSION_SOCKET_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.max_allowed_incoming_connections", MAX_CONNECTIONS),
    # A worker has one stream for each command.
    ("grpc.max_concurrent_streams", 2 * MAX_JOBS),
)


class SessionSockets:
    """Owns the gRPC server of each session."""

    def __init__(self, home: Home, sync_channel: grpc.aio.Channel) -> None:
        self.worker_services: dict[str, WorkerService] = {}
        self._home, self._sync_channel = home, sync_channel
        self._servers: dict[str, AsyncExitStack] = {}

    async def reconcile(self, sessions: Collection[str]) -> None:
        """Open and close sockets until exactly `sessions` have one."""
        await asyncio.gather(*map(self._close_socket, self._servers.keys() - sessions))
        for session in sessions:
            if session not in self._servers:
                await self._open_socket(session)

    async def _open_socket(self, session: str) -> None:
        worker_service, server = WorkerService(session), AsyncExitStack()
        schedule_proxy = ScheduleProxy(session, self._sync_channel)
        try:
            socket = self._home.get_session_socket(validate_name(session, kind="session"))
            await server.enter_async_context(
                serve_on_socket(
                    socket, [schedule_proxy, worker_service], options=_SESSION_SOCKET_OPTIONS
                )
            )
        except (RotaError, OSError, RuntimeError) as error:
            # A worker can put a file at its socket's path. That must affect only its own session.
            log.error("socket.failed", extra={"session": session, "reason": str(error)})
            return
        self.worker_services[session], self._servers[session] = worker_service, server
        log.info("socket.opened", extra={"session": session})

    async def _close_socket(self, session: str) -> None:
        # The socket's directory stays, since a container may have it mounted.
        del self.worker_services[session]
        await self._servers.pop(session).aclose()
        log.info("socket.closed", extra={"session": session})


async def serve_toolgate(home: Home) -> None:
    """Watch sync's session list and keep the sockets reconciled with it, until cancelled."""
    async with (
        open_async_channel(home.get_sync_socket("toolgate")) as sync_channel,
        AsyncExitStack() as stack,
    ):
        sockets = SessionSockets(home, sync_channel)
        stack.push_async_callback(sockets.reconcile, ())
        cages_service = CagesService(sockets.worker_services)
        service_server = serve_on_socket(home.get_service_socket("toolgate"), [cages_service])
        is_serving = False
        while True:
            try:
                updates = GateStub(sync_channel).WatchSessions(
                    WatchSessionsRequest(), wait_for_ready=True
                )
                async for update in updates:
                    await sockets.reconcile(set(update.names))
                    if not is_serving:
                        # Opened last, so that a healthy toolgate has its sessions' sockets open.
                        await stack.enter_async_context(service_server)
                        is_serving = True
                        if os.environ.get(COMPOSE_VARIABLE):
                            # Under Compose, adding a session recreates this container. Docker's
                            # grace period bounds the wait.
                            stack.push_async_callback(cages_service.wait_until_idle)
            except grpc.RpcError as error:
                log.warning("sync.lost", extra={"code": error.code().name})
            await asyncio.sleep(RECONNECT_DELAY_S)
