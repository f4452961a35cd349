"""File locks, which the kernel releases when the holding process exits."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rota.errors import RefusedError
from rota.host.paths import ensure_private_directory


@contextmanager
def hold_exclusive_lock(path: Path, *, error_message: str) -> Iterator[None]:
    """Hold the lock at `path`, or raise `RefusedError(error_message)` if it is already held."""
    ensure_private_directory(path.parent)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RefusedError(error_message) from None
        yield
