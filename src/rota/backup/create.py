"""Writes a backup. Takes no lock and calls no service, so it works while Rota runs."""

import gzip
import io
import os
import sqlite3
import stat
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from rota.backup import archive_format
from rota.errors import RefusedError, StorageError
from rota.host.paths import Home
from rota.host.services import RESTORE_IN_PROGRESS_MARKER
from rota.host.sqlite import to_storage_error

# Excluded, because programs regenerate its contents.
_CACHE_DIRECTORY = ".cache"
_MAX_OMITTED_PATHS = 20


@dataclass
class BackupResult:
    """Summary of a written backup."""

    file_count: int = 0
    home_names: list[str] = field(default_factory=list)
    omitted_paths: list[str] = field(default_factory=list)
    """The first paths in the cage homes that were unreadable or exceeded a limit."""


def check_backup_preconditions(home: Home) -> None:
    """Raise `RefusedError` if `home` has no identity or has an interrupted restore."""
    if any(
        (home.get_state_directory(service) / RESTORE_IN_PROGRESS_MARKER).exists()
        for service in archive_format.STATEFUL_SERVICES
    ):
        raise RefusedError(
            f"A restore into {home.root} was interrupted. Repeat it before making a backup."
        )
    if not (home.root / archive_format.IDENTITY_PATH).exists():
        raise RefusedError(f"There is nothing to back up: no machine is set up in {home.root}.")


def write_backup(home: Home, output: BinaryIO, *, include_homes: bool, now_ms: int) -> BackupResult:
    """Write a backup of `home` to `output`, with cage homes if `include_homes` is true."""
    with (
        gzip.GzipFile("", "wb", compresslevel=6, fileobj=output) as compressed,
        tarfile.open(fileobj=compressed, mode="w|") as archive,
    ):
        writer = _ArchiveWriter(archive)
        writer.add_manifest(
            archive_format.Manifest(archive_format.FORMAT_VERSION, now_ms, version("rota"))
        )
        for service in archive_format.STATEFUL_SERVICES:
            directory = home.get_state_directory(service)
            for path in sorted([*directory.glob("*"), *directory.glob("*/*")]):
                if archive_format.is_state_file(name := PurePosixPath(path.relative_to(home.root))):
                    writer.add_state_file(name, path)
        for directory in (
            sorted((home.root / archive_format.HOMES_DIRECTORY).glob("*/")) if include_homes else ()
        ):
            writer.add_home(directory)
    return writer.result


class _ArchiveWriter:
    def __init__(self, archive: tarfile.TarFile) -> None:
        self.result = BackupResult()
        self._archive = archive

    def add_manifest(self, manifest: archive_format.Manifest) -> None:
        entry, content = tarfile.TarInfo(archive_format.MANIFEST_NAME), manifest.encode()
        entry.size, entry.mtime = len(content), manifest.created_ms // 1000
        self._archive.addfile(entry, io.BytesIO(content))

    def add_state_file(self, name: PurePosixPath, path: Path) -> None:
        # JSON files are replaced atomically, so only databases need a snapshot.
        with _open_database_snapshot(path) if path.suffix == ".db" else path.open("rb") as file:
            self._add_file(name, os.fstat(file.fileno()), file)

    def add_home(self, directory: Path) -> None:
        self.result.home_names.append(directory.name)
        name = PurePosixPath(archive_format.HOMES_DIRECTORY, directory.name)
        self._add_directory(name, os.open(directory, os.O_RDONLY), archive_format.HomeQuota())

    # A cage may replace any file with a symlink or FIFO during the backup. Each is therefore opened
    # relative to its directory's descriptor with O_NOFOLLOW and O_NONBLOCK, then checked by fstat.

    def _add_directory(
        self, name: PurePosixPath, directory_fd: int, quota: archive_format.HomeQuota
    ) -> None:
        try:
            with os.scandir(directory_fd) as children:
                for child in children:
                    if quota.is_exhausted:
                        self._record_omission(name / "...")
                        return
                    if child.name != _CACHE_DIRECTORY and not child.name.startswith(
                        archive_format.SCRATCH_PREFIX
                    ):
                        self._add_child(name / child.name, directory_fd, quota)
        finally:
            os.close(directory_fd)

    def _add_child(
        self, name: PurePosixPath, directory_fd: int, quota: archive_format.HomeQuota
    ) -> None:
        try:
            file_stat = os.stat(name.name, dir_fd=directory_fd, follow_symlinks=False)
            if not quota.try_reserve(
                name, file_stat.st_size if stat.S_ISREG(file_stat.st_mode) else 0
            ):
                self._record_omission(name)
                return
            if stat.S_ISLNK(file_stat.st_mode):
                link_target, child_fd = os.readlink(name.name, dir_fd=directory_fd), -1
            elif stat.S_ISREG(file_stat.st_mode) or stat.S_ISDIR(file_stat.st_mode):
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                link_target, child_fd = "", os.open(name.name, flags, dir_fd=directory_fd)
            else:
                return
        except FileNotFoundError:
            return
        except OSError:
            self._record_omission(name)
            return

        if link_target:
            self._archive.addfile(_build_tar_entry(name, file_stat, tarfile.SYMTYPE, link_target))
        elif stat.S_IFMT(os.fstat(child_fd).st_mode) != stat.S_IFMT(file_stat.st_mode):
            os.close(child_fd)
            self._record_omission(name)
        elif stat.S_ISDIR(file_stat.st_mode):
            self._archive.addfile(_build_tar_entry(name, file_stat, tarfile.DIRTYPE))
            self._add_directory(name, child_fd, quota)
        else:
            with os.fdopen(child_fd, "rb") as file:
                self._add_file(name, file_stat, file)

    def _add_file(self, name: PurePosixPath, file_stat: os.stat_result, file: BinaryIO) -> None:
        entry = _build_tar_entry(name, file_stat, tarfile.REGTYPE)
        entry.size = file_stat.st_size
        self._archive.addfile(entry, content := _PaddedReader(file))
        self.result.file_count += 1
        if content.was_truncated:
            self._record_omission(name)

    def _record_omission(self, name: PurePosixPath) -> None:
        if len(self.result.omitted_paths) < _MAX_OMITTED_PATHS:
            self.result.omitted_paths.append(bytes(name).decode(errors="replace"))


class _PaddedReader:
    """Pads a file that shrinks during the read with zeros, up to the size in its tar header."""

    def __init__(self, file: BinaryIO) -> None:
        self.was_truncated = False
        self._file = file

    def read(self, size: int = 0, /) -> bytes:
        chunk = self._file.read(size)
        self.was_truncated |= len(chunk) < size
        return chunk.ljust(size, b"\0")


def _build_tar_entry(
    name: PurePosixPath, file_stat: os.stat_result, entry_type: bytes, link_target: str = ""
) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(str(name))
    entry.type, entry.linkname = entry_type, link_target
    entry.mode, entry.mtime = file_stat.st_mode & stat.S_IRWXU, int(file_stat.st_mtime)
    return entry


@contextmanager
def _open_database_snapshot(path: Path) -> Iterator[BinaryIO]:
    """Yield a consistent copy of the database at `path`, created in the same private directory."""
    with tempfile.TemporaryDirectory(
        prefix=archive_format.SCRATCH_PREFIX, dir=path.parent
    ) as scratch_directory:
        snapshot_path = Path(scratch_directory, path.name)
        try:
            with (
                closing(sqlite3.connect(path)) as source,
                closing(sqlite3.connect(snapshot_path)) as snapshot,
            ):
                source.backup(snapshot)
                is_intact = snapshot.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
                has_format = snapshot.execute("PRAGMA user_version").fetchone() != (0,)
        except sqlite3.Error as error:
            raise (
                to_storage_error(error, f"No backup was made. The store {path}") or error
            ) from None
        if not (is_intact and has_format):
            raise StorageError(f"No backup was made: {path} is damaged. Keep your earlier backups.")
        with snapshot_path.open("rb") as file:
            yield file
