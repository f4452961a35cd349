"""Reads the files, directories and standard input that an import names."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from rota.errors import BadInputError, LimitError
from rota.formats.detection import MAX_FILE_BYTES, ImportFile, check_file_size
from rota.formats.import_collector import STDIN_ORIGIN
from rota.formats.schedulers import beebox


class InputFile(NamedTuple):
    """A file to import. `origin` identifies it across imports."""

    name: str  # for messages
    origin: str
    file: ImportFile


def load_inputs(argument: str) -> Iterator[InputFile]:
    """Yield the file that `argument` names, the cards in that directory, or standard input."""
    if argument == "-":
        yield InputFile(
            "standard input", STDIN_ORIGIN, ImportFile(sys.stdin.buffer.read(MAX_FILE_BYTES + 1))
        )
        return
    path = Path(argument).absolute()
    files = {argument: path}
    if path.is_dir():
        # The argument is either a beebox root or its schedules directory.
        if (schedules_directory := path / "_config" / "schedules").is_dir():
            path = schedules_directory
        cards = [
            file_path
            for file_path in path.iterdir()
            if file_path.name.lower().endswith(beebox.CARD_SUFFIX)
        ]
        if not cards:
            raise BadInputError(
                f"{argument} holds no *{beebox.CARD_SUFFIX}. Name the files to import."
            )
        files = {str(card): card for card in sorted(cards)}
    # The path is hashed to keep local paths out of the calendar. A pipe has no stable path.
    is_pipe = not (path.is_file() or path.is_dir())
    origin = STDIN_ORIGIN if is_pipe else sha256(bytes(path.resolve())).hexdigest()[:10]
    for name, file_path in files.items():
        state_path = file_path.with_name(f"{file_path.stem}-state.json")
        with prefix_errors(name):
            file = ImportFile(
                _read_bounded_file(file_path),
                file_path,
                _read_bounded_file(state_path) if state_path.is_file() else b"",
            )
        yield InputFile(name, origin, file)


@contextmanager
def prefix_errors(name: str) -> Iterator[None]:
    """Prefix the message of an input error in the block with the file's `name`."""
    try:
        yield
    except (BadInputError, LimitError) as error:
        raise type(error)(f"Nothing was imported. {name}: {error}") from None


def _read_bounded_file(path: Path) -> bytes:
    check_file_size(path.stat().st_size)
    with path.open("rb") as file:
        return file.read(MAX_FILE_BYTES + 1)  # a pipe has no size to check beforehand
