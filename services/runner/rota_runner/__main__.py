"""`python -m rota_runner`: starts the runner with the real clock, cages and sync client."""

import asyncio
import gc
import os
from functools import partial

from rota.host.paths import Home
from rota.rpc.channels import open_async_channel
from rota.rpc.server import serve_on_socket
from rota.rpc.service_main import run_service
from rota_runner.api.admin_service import AdminService
from rota_runner.api.live_handler import LiveCallHandler
from rota_runner.api.sync_client import SyncClient
from rota_runner.app.dependencies import RunnerDependencies
from rota_runner.app.modes import ContinuousMode, OnePassMode
from rota_runner.app.recovery import StorageFaultRecovery
from rota_runner.app.session_factory import build_cage_and_agent
from rota_runner.notifications.apprise_sender import open_sender
from rota_runner.runtime.clock import WallClock


async def main(home: Home) -> None:
    async with open_async_channel(home.get_sync_socket("runner")) as channel:
        sync_client = SyncClient(channel)
        dependencies = RunnerDependencies(
            state_directory=home.get_state_directory("runner"),
            clock=WallClock(),
            sync=sync_client,
            build_cage_and_agent=partial(build_cage_and_agent, home),
            open_sender=open_sender,
            console_url=os.environ.get("ROTA_CONSOLE_URL", ""),
            mode=OnePassMode() if os.environ.get("ROTA_ONE_PASS") == "1" else ContinuousMode(),
        )
        recovery = StorageFaultRecovery(dependencies)
        # Excludes start-up objects from full collections, which would delay a burst of runs.
        gc.freeze()
        admin_service = AdminService(home, recovery, sync_client)
        async with (
            serve_on_socket(home.get_service_socket("runner"), [admin_service]),
            asyncio.TaskGroup() as tasks,
        ):
            tasks.create_task(recovery.run(sync_client.watch_updates))
            tasks.create_task(
                sync_client.serve_live_calls(LiveCallHandler(recovery, home).handle_call)
            )


if __name__ == "__main__":
    run_service("runner", main)
