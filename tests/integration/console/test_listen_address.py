"""The console's choice of a port when its default port is in use."""

import socket

import pytest

from rota.errors import RefusedError
from rota_console.web import address
from rota_console.web.address import open_listener


def test_listener_falls_back_from_occupied_port_unless_explicit(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        occupied_port = occupied_socket.getsockname()[1]
        monkeypatch.setattr(address, "DEFAULT_PORT", occupied_port)
        with open_listener("") as first_listener:
            host, port = first_listener.getsockname()
        assert host == "127.0.0.1"
        assert port != occupied_port
        with open_listener("", last_port=port) as second_listener:
            assert second_listener.getsockname()[1] == port
        with pytest.raises(RefusedError, match="already in use"):
            open_listener(f"127.0.0.1:{occupied_port}")
