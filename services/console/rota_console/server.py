"""Runs uvicorn on the service's event loop."""

import socket
from collections.abc import Generator
from contextlib import contextmanager

import uvicorn

from rota.host.paths import Home
from rota.rpc.channels import open_async_channel
from rota.rpc.service_main import wait_forever
from rota_console.app import create_app
from rota_console.auth.logins import LoginStore
from rota_console.pages.request_context import AppState
from rota_console.web.address import SiteAddress

# A browser opens six connections. Above this limit, requests receive a 503 response.
MAX_CONNECTIONS = 500


class _EmbeddedServer(uvicorn.Server):
    """A uvicorn server without polling or signal handlers. Task cancellation stops it."""

    async def main_loop(self) -> None:
        # Uvicorn's loop wakes ten times per second to check for signals and update the Date header.
        await wait_forever()

    @contextmanager
    def capture_signals(self) -> Generator[None]:
        yield


async def serve_http(
    listener: socket.socket, home: Home, address: SiteAddress, login_store: LoginStore
) -> None:
    async with open_async_channel(home.get_sync_socket("owner")) as channel:
        config = uvicorn.Config(
            create_app(AppState(channel, login_store), address),
            http="h11",
            ws="none",
            lifespan="off",
            proxy_headers=False,
            limit_concurrency=MAX_CONNECTIONS,
            # Request paths contain secrets.
            access_log=False,
            log_config=None,
        )
        server = _EmbeddedServer(config)
        try:
            await server.serve([listener])
        finally:
            for connection in list(server.server_state.connections):
                connection.transport.abort()
