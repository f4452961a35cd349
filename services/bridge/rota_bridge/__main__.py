"""Runs the bridge: `python -m rota_bridge`."""

import os

from rota.host.paths import Home
from rota.rpc.channels import open_async_channel
from rota.rpc.server import serve_on_socket
from rota.rpc.service_main import run_service
from rota_bridge.api import BridgeAdminService, HealthService
from rota_bridge.component_manager import ComponentManager
from rota_bridge.settings import SettingsStore
from rota_bridge.sync_client import SyncClient


async def main(home: Home) -> None:
    settings = SettingsStore(home.bridge_settings, os.environ)
    async with open_async_channel(home.get_sync_socket("bridge")) as channel:
        sync_client = SyncClient(channel)
        manager = ComponentManager(settings, sync_client)
        admin_service = BridgeAdminService(settings, manager, sync_client)
        async with serve_on_socket(
            home.get_service_socket("bridge"), [admin_service, HealthService(sync_client)]
        ):
            await manager.run()


if __name__ == "__main__":
    run_service("bridge", main)
