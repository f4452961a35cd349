"""Runs the console: `python -m rota_console`."""

import asyncio
import logging
import os
import socket
from contextlib import closing

from rota.host.paths import Home
from rota.host.services import LOGIN_STORE_FILE
from rota.rpc.server import serve_on_socket
from rota.rpc.service_main import run_service
from rota_console.api import ConsoleService
from rota_console.auth.logins import LoginStore
from rota_console.web.address import SiteAddress, open_listener

log = logging.getLogger(__name__)


async def main(home: Home) -> None:
    with (
        closing(LoginStore(home.get_state_directory("console") / LOGIN_STORE_FILE)) as login_store,
        open_listener(
            os.environ.get("ROTA_CONSOLE", ""), last_port=login_store.get_last_port()
        ) as listener,
    ):
        host, port = listener.getsockname()[:2]
        address = SiteAddress.from_listener(
            host, port, external_url=os.environ.get("ROTA_CONSOLE_URL", "")
        )
        login_store.set_port(port)
        async with serve_on_socket(
            home.get_service_socket("console"), [ConsoleService(login_store, address)]
        ):
            log.info("console.listening", extra={"url": address.url})
            # Import lazily: the web stack is a third of this process's memory, and may be unused.
            await _wait_for_connection(listener)
            from rota_console.server import serve_http

            await serve_http(listener, home, address, login_store)


async def _wait_for_connection(listener: socket.socket) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(listener)


if __name__ == "__main__":
    run_service("console", main)
