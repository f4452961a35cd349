"""The containers' health check, against a real gRPC server."""

import asyncio

import pytest

from rota.rpc import health
from rota.rpc.server import serve_on_socket


async def test_health_check_passes_only_while_service_responds(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("health") / "rota.sock"
    async with serve_on_socket(path, []):
        assert await asyncio.to_thread(health.is_serving, str(path))

        # A synchronous call blocks the server's event loop, so the check times out.
        monkeypatch.setattr(health, "_TIMEOUT_S", 0.2)
        with pytest.raises(SystemExit, match="does not respond: timed out"):
            health.main(str(path))
    with pytest.raises(SystemExit, match="does not respond"):
        health.main(str(path))
