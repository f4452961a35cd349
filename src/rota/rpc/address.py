"""gRPC addresses for Unix sockets."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from rota.errors import RefusedError

# The size of `sun_path` is 104 bytes on macOS and 108 on Linux.
_MAX_PATH_BYTES = 100


def get_grpc_address(socket_path: Path) -> str:
    """Return the gRPC target of `socket_path`, through a short symlink if the path is too long."""
    return f"unix:{quote(os.fsencode(get_connect_path(socket_path)))}"


def get_connect_path(socket_path: Path) -> str:
    """Return a path to `socket_path` that is short enough for connect(2) and bind(2)."""
    if len(os.fsencode(socket_path)) > _MAX_PATH_BYTES:
        socket_path = _create_short_symlink(socket_path.parent) / socket_path.name
    return str(socket_path)


def _create_short_symlink(directory: Path) -> Path:
    import hashlib

    links_directory = Path(f"/tmp/rota-{os.getuid()}")
    links_directory.mkdir(mode=0o700, exist_ok=True)
    directory_stat = links_directory.lstat()
    if directory_stat.st_uid != os.getuid() or directory_stat.st_mode != stat.S_IFDIR | 0o700:
        raise RefusedError(
            f"{links_directory} is not this user's private directory (mode 0700). Remove it."
        )
    link = links_directory / hashlib.sha256(os.fsencode(directory)).hexdigest()[:24]
    with suppress(FileExistsError):
        link.symlink_to(directory)
    return link
