"""Bridge settings with a listen address that is already in use."""

import socket

import pytest

from rota.errors import RefusedError
from rota.v1.bridge_pb2 import LoamSettings, Overview
from rota_bridge.transports import loam


def test_loam_rejects_address_in_use():
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        listen_address = f"127.0.0.1:{occupied_socket.getsockname()[1]}"
        with pytest.raises(RefusedError, match=r"already in use.*rota up --mesh"):
            loam.validate_settings(
                LoamSettings(listen=listen_address, networks=["127.0.0.0/8"]), Overview()
            )
