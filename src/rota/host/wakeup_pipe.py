"""A named pipe that the supervisor reads. Commands use it to detect and wake the supervisor."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rota.host.paths import Home, ensure_private_directory
from rota.host.services import Service

# The pipe also carries signal numbers, and 0 is not one.
WAKEUP_BYTE = b"\0"
# A start request is a file named with the service, this infix and a random suffix.
_REQUEST_INFIX = "-call-"


@contextmanager
def open_reader(home: Home) -> Iterator[int]:
    path = _get_pipe_path(home)
    ensure_private_directory(path.parent)
    path.unlink(missing_ok=True)
    os.mkfifo(path, 0o600)
    # O_RDWR prevents an end-of-file condition after each writer closes the pipe.
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def is_supervisor_running(home: Home) -> bool:
    """Return whether a supervisor has the pipe of `home` open."""
    return _write_to_pipe(home, b"")


def wake_supervisor(home: Home) -> bool:
    """Make the supervisor reselect the optional services. Returns False if none is running."""
    return _write_to_pipe(home, WAKEUP_BYTE)


@contextmanager
def request_service(home: Home, service: Service) -> Iterator[None]:
    """Make the supervisor run the optional `service` for the duration of the block."""
    import tempfile  # Slow to import, and every command imports this module.

    prefix = service + _REQUEST_INFIX
    try:
        with tempfile.NamedTemporaryFile(dir=home.supervisor_directory, prefix=prefix):
            wake_supervisor(home)
            yield
    finally:
        wake_supervisor(home)


def is_service_requested(home: Home, service: Service) -> bool:
    return any(home.supervisor_directory.glob(f"{service}{_REQUEST_INFIX}*"))


def _write_to_pipe(home: Home, data: bytes) -> bool:
    try:
        descriptor = os.open(_get_pipe_path(home), os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    with suppress(BlockingIOError):
        os.write(descriptor, data)
    os.close(descriptor)
    return True


def _get_pipe_path(home: Home) -> Path:
    return home.supervisor_directory / "bell"
