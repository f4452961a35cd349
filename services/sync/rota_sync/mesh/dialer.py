"""Runs one dial task for each machine that `fleet.dial_targets` selects."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from rota_sync.fleet.dial_targets import get_peer_addresses, get_removed_peer_addresses
from rota_sync.fleet.fleet import Fleet
from rota_sync.mesh.network import MeshNetwork


@asynccontextmanager
async def run_dialers(fleet: Fleet, network: MeshNetwork) -> AsyncIterator[None]:
    """Run the dial and removal-notice tasks for `fleet` until the context exits."""
    dialer_tasks: dict[str, asyncio.Task[None]] = {}
    removal_tasks: dict[str, asyncio.Task[None]] = {}

    def get_addresses(machine_id: str) -> list[str]:
        return get_peer_addresses(fleet).get(machine_id, [])

    def start_missing_tasks() -> None:
        for machine_id in get_peer_addresses(fleet):
            if machine_id not in dialer_tasks or dialer_tasks[machine_id].done():
                # Lazy, so that a machine without peers never imports TLS and X.509.
                from rota_sync.mesh.transport import run_dial_loop

                get_machine_addresses = partial(get_addresses, machine_id)
                dialer = run_dial_loop(
                    network, fleet.identity.membership, machine_id, get_machine_addresses
                )
                dialer_tasks[machine_id] = asyncio.create_task(dialer)
        for machine_id in get_removed_peer_addresses(fleet).keys() - removal_tasks.keys():
            from rota_sync.mesh.removal_notice import send_removal_notice

            removal_tasks[machine_id] = asyncio.create_task(send_removal_notice(fleet, machine_id))

    start_missing_tasks()
    unsubscribe = network.subscribe(start_missing_tasks)
    try:
        yield
    finally:
        unsubscribe()
        tasks = [*dialer_tasks.values(), *removal_tasks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
