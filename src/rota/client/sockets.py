"""Tests whether a Unix socket accepts connections, without importing gRPC."""

import socket
from pathlib import Path

from rota.rpc.address import get_connect_path


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(get_connect_path(path)) == 0
