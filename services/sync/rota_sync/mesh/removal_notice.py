"""Sends a removed machine its removal entry, so that it stops running unmonitored routines.

A machine that dials receives the entry in the rejection's trailer. One that only listens is dialed.
"""

import asyncio
import logging

import grpc

from rota.v1.mesh_pb2 import RemovalNotice
from rota.v1.mesh_pb2_grpc import MeshStub
from rota_sync.fleet.dial_targets import get_removed_peer_addresses
from rota_sync.fleet.fleet import Fleet
from rota_sync.mesh.transport import CONNECT_TIMEOUT_S, MeshCredentials, create_dial_backoff

logger = logging.getLogger(__name__)


async def send_removal_notice(fleet: Fleet, machine_id: str) -> None:
    """Dial `machine_id` until it accepts its removal entry or the notice period expires."""
    credentials = MeshCredentials(fleet.identity.membership)
    removal = RemovalNotice(entry=fleet.get_removal_entry(machine_id))
    backoff = create_dial_backoff()
    while addresses := get_removed_peer_addresses(fleet).get(machine_id):
        for address in addresses:
            async with credentials.open_channel(address, machine_id) as channel:
                try:
                    await MeshStub(channel).Farewell(removal, timeout=CONNECT_TIMEOUT_S)
                except grpc.RpcError:
                    continue
            logger.info("mesh.removal_told", extra={"machine": machine_id})
            return
        await asyncio.sleep(backoff.advance())
