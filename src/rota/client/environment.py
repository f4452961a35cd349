"""Detects whether the process runs inside a session, where only its socket is available."""

import os
from pathlib import Path

from rota.errors import RefusedError

SOCKET_VARIABLE = "ROTA_SOCKET"


def get_session_socket() -> Path | None:
    socket_path = os.environ.get(SOCKET_VARIABLE)
    return Path(socket_path) if socket_path else None


def is_in_session() -> bool:
    return get_session_socket() is not None


def build_owner_only_error(operation: str) -> RefusedError:
    return RefusedError(
        f"{operation} is for the owner, and this is inside a session. Ask the owner to do it. "
        "`rota --help` lists what a session can do."
    )
