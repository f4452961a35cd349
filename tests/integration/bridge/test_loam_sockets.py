"""Loam framing over a real socket pair."""

import asyncio
import socket

import pytest
import uvloop

from rota_bridge.net import endpoints


def test_write_to_closed_connection_raises_os_error_on_uvloop():
    async def write_after_close():
        local_socket, peer_socket = socket.socketpair()
        with peer_socket:
            _, writer = await asyncio.open_connection(sock=local_socket)
            writer.transport.abort()
            await writer.wait_closed()
            endpoints.write_bytes(writer, b"late")

    with pytest.raises(ConnectionResetError):
        uvloop.run(write_after_close())
