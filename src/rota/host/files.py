"""Atomic, durable writes of small files."""

import fcntl
import os
import sys
from contextlib import suppress
from pathlib import Path

from rota.host.paths import ensure_private_directory


def flush_to_disk(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":
        # There fsync leaves the data in the drive's cache. Network file systems lack this call.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def write_durably(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Write `path` atomically with mode 0600. If `replace` is False, `path` must not exist."""
    temporary_path = ensure_private_directory(path.parent) / f"{path.name}.{os.getpid()}"
    temporary_path.touch(mode=0o600)
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            flush_to_disk(file.fileno())
        if replace:
            temporary_path.replace(path)
        else:
            path.hardlink_to(temporary_path)
    finally:
        temporary_path.unlink(missing_ok=True)
    directory_fd = os.open(path.parent, os.O_RDONLY)
    try:
        flush_to_disk(directory_fd)
    finally:
        os.close(directory_fd)
