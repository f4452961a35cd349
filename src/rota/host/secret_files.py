"""Protects files with keys, such as backups and join tokens, from cages, other users and git."""

import json
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from rota.errors import RefusedError
from rota.host.paths import Home
from rota.host.services import RUNNER_STORE_FILE
from rota.host.sqlite import translate_storage_errors

_STDOUT_FD = 1
_GITIGNORE_ESCAPES = str.maketrans({character: f"\\{character}" for character in "\\*?[ "})


def protect_path(home: Home, path: Path, *, description: str) -> None:
    """Raise `RefusedError` if a session can read `path`; otherwise exclude it from git."""
    real_path = path.parent.resolve() / path.name
    for session, directory in _list_session_directories(home):
        if real_path.is_relative_to(directory.resolve()):
            raise RefusedError(
                f"{real_path} is in {directory}, which the session {session} can read, and "
                f"{description} holds keys. Nothing was written. Name a file outside the sessions' "
                "directories and shares."
            )
    _exclude_from_git(real_path)


def protect_stdout(home: Home, *, description: str) -> Path | None:
    """If standard output is a regular file, protect its path, set mode 0600 and return the path."""
    if not stat.S_ISREG(os.fstat(_STDOUT_FD).st_mode):
        return None
    path = _get_descriptor_path(_STDOUT_FD)
    protect_path(home, path, description=description)
    os.fchmod(_STDOUT_FD, 0o600)
    return path


def _get_descriptor_path(descriptor: int) -> Path:
    if sys.platform == "darwin":
        import fcntl

        return Path(
            os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        )
    return Path(f"/proc/self/fd/{descriptor}").readlink()


def _list_session_directories(home: Home) -> Iterator[tuple[str, Path]]:
    """Yield (session name, directory) pairs. Reads the store, since the runner may be stopped."""
    store_path = home.get_state_directory("runner") / RUNNER_STORE_FILE
    if not store_path.exists():
        return
    with translate_storage_errors(store_path), closing(sqlite3.connect(store_path)) as database:
        rows = database.execute("SELECT session, json FROM setups").fetchall()
    for session, encoded_setup in rows:
        setup = json.loads(encoded_setup)
        yield session, home.get_session_home(session)
        for directory in (setup["folder"], *setup["shares"]):
            yield session, Path(directory.removesuffix(":rw"))


def _exclude_from_git(path: Path) -> None:
    """Add `path` to the `info/exclude` file of the work tree that contains it, if one does."""
    if not shutil.which("git"):
        return
    # Unlike `git check-ignore`, this reads no index, so it runs no hook of the repository's.
    query = ["rev-parse", "--show-prefix", "--git-path", "info/exclude"]
    result = subprocess.run(["git", "-C", path.parent, *query], capture_output=True)
    if result.returncode:
        return
    prefix, exclude_name = os.fsdecode(result.stdout).split("\n")[:2]
    pattern = os.fsencode(f"/{prefix}{path.name}".translate(_GITIGNORE_ESCAPES))
    exclude_path = path.parent / exclude_name
    exclude_path.parent.mkdir(exist_ok=True)
    with exclude_path.open("a+b") as exclude_file:
        exclude_file.seek(0)
        if pattern not in exclude_file.read().splitlines():
            exclude_file.write(b"\n" + pattern + b"\n")
