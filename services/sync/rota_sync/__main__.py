"""Entry point of the sync service: `python -m rota_sync`."""

import asyncio
import gc
from contextlib import AsyncExitStack

from rota.errors import DamagedStoreError
from rota.host.paths import Home
from rota.rpc.server import serve_on_socket
from rota.rpc.service_main import run_service
from rota_sync.api.roles import build_services_by_role
from rota_sync.node import run_node


async def main(home: Home) -> None:
    async with run_node(home.get_state_directory("sync")) as node, AsyncExitStack() as exit_stack:
        storage_errors: asyncio.Queue[DamagedStoreError] = asyncio.Queue()
        node.store.on_corruption = storage_errors.put_nowait
        for role, services in build_services_by_role(node).items():
            await exit_stack.enter_async_context(
                serve_on_socket(home.get_sync_socket(role), services)
            )
        # Objects loaded at startup are long-lived, so exclude them from garbage collection.
        gc.freeze()
        # Exit on corruption: routines must not run from a schedule that the owner cannot edit.
        raise await storage_errors.get()


if __name__ == "__main__":
    run_service("sync", main)
