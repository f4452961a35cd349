"""Creates the file that a backup is written to."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rota.errors import RefusedError
from rota.host.files import flush_to_disk
from rota.host.paths import Home, ensure_private_directory


def build_default_path(home: Home) -> Path:
    """Return a timestamped path in the backups directory of `home`, creating the directory."""
    name = time.strftime("rota-%Y%m%dT%H%M%SZ.tar.gz", time.gmtime())
    return ensure_private_directory(home.root / "backups") / name


@contextmanager
def create_file_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file with mode 0600, and rename it to `path` if the block succeeds."""
    exists_error = RefusedError(f"{path} exists, and was not overwritten. Name a new file.")
    if os.path.lexists(path):
        raise exists_error
    if not path.parent.is_dir():
        raise RefusedError(f"There is no directory {path.parent}. Create it, or name another.")
    descriptor, temporary_path = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            flush_to_disk(descriptor)
        # A hard link would be atomic, but FAT file systems do not support them.
        if os.path.lexists(path):
            raise exists_error
        Path(temporary_path).rename(path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)
