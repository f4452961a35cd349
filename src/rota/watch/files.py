"""`rota watch files`: one line per file, which changes only with the file's content."""

import glob
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from rota.errors import NotFoundError
from rota.text import to_single_line


def describe_files(pattern: str) -> list[str]:
    """Return the path, size and digest of each file that matches `pattern`, without its mtime."""
    path = Path(pattern).expanduser()
    if path.exists():
        roots = [path]
    elif glob.has_magic(pattern):
        roots = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    elif path.parent.is_dir():
        return [f"{pattern} does not exist"]
    else:
        raise NotFoundError(
            f"The directory {path.parent} does not exist. "
            "A cage contains only the session's directory and its shares."
        )
    return [
        _describe_file(file) for file in sorted({f for root in roots for f in _walk_files(root)})
    ]


def _walk_files(root: Path) -> Iterator[Path]:
    if not root.is_dir():
        yield root
    for directory, subdirectories, files in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if name != ".git"]
        yield from (Path(directory, name) for name in files)


def _describe_file(file: Path) -> str:
    name = to_single_line(str(file), 4_096)
    if not file.is_file():
        return name
    try:
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
            return f"{name}  {content.tell():,} bytes  {digest[:16]}"
    except OSError as error:
        return f"{name}  {error.strerror}"
