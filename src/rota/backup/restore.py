"""Restores a backup. Existing state is unchanged until the whole archive has been validated.

Each directory is staged inside itself, because under Compose each is a separate volume.
"""

import gzip
import os
import shutil
import stat
import tarfile
import tempfile
import zlib
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from rota.backup import archive_format, revocation
from rota.backup.archive_format import build_invalid_backup_error
from rota.errors import BadInputError, RefusedError, StorageError
from rota.host.locks import hold_exclusive_lock
from rota.host.paths import Home, ensure_private_directory, validate_name
from rota.host.services import (
    REPLACED_DIRECTORY_PREFIX,
    RESTORE_IN_PROGRESS_MARKER,
    RESTORED_MARKER,
)

_LOCK_NAME = "lock"
_CHUNK_BYTES = 1024 * 1024


@dataclass(frozen=True)
class RestoreResult:
    """Summary of a completed restore."""

    created_ms: int
    home_names: list[str]
    replaced_directories: list[str]
    """The directories to which the previous state was moved."""
    logins_ended: bool
    feed_links_replaced: bool


def restore_backup(
    home: Home, source: BinaryIO, *, include_homes: bool, replace: bool
) -> RestoreResult:
    """Restore `source` into `home`. Existing state is an error unless `replace` is true."""
    state_directories = [
        home.get_state_directory(service) for service in archive_format.STATEFUL_SERVICES
    ]
    locked_message = f"Rota is running on {home.root}. Stop it, then restore."
    with ExitStack() as stack:
        for state_directory in state_directories:
            stack.enter_context(
                hold_exclusive_lock(state_directory / _LOCK_NAME, error_message=locked_message)
            )
        staging = _StagingArea(home, stack, replace=replace)
        for state_directory in state_directories:
            staging.ensure_directory(state_directory)
        manifest = _unpack_archive(source, staging, include_homes=include_homes)
        staged = {
            service: staging.ensure_directory(home.get_state_directory(service))
            for service in archive_format.STATEFUL_SERVICES
        }
        if not (staged["sync"] / archive_format.IDENTITY_PATH.name).exists():
            raise build_invalid_backup_error(f"it has no {archive_format.IDENTITY_PATH}")
        for directory in staged["runner"], staged["sync"]:
            (directory / RESTORED_MARKER).touch(mode=0o600)
        logins_ended = revocation.revoke_logins(staged["console"])
        feed_links_replaced = revocation.replace_feed_secret(home, staged["sync"], staged["bridge"])

        # These markers block service start, so no service can open partly replaced state.
        for state_directory in state_directories:
            (state_directory / RESTORE_IN_PROGRESS_MARKER).touch(mode=0o600)
        os.sync()
        replaced_directories = staging.commit()
        os.sync()
        for state_directory in state_directories:
            (state_directory / RESTORE_IN_PROGRESS_MARKER).unlink()
    return RestoreResult(
        manifest.created_ms,
        staging.home_names,
        replaced_directories,
        logins_ended,
        feed_links_replaced,
    )


class _StagingArea:
    """Temporary directories that receive the archive's contents until `commit` moves them."""

    def __init__(self, home: Home, cleanup: ExitStack, *, replace: bool) -> None:
        self.home_names: list[str] = []
        self._home, self._cleanup, self._replace = home, cleanup, replace
        self._staging_directories: dict[Path, Path] = {}
        self._quotas: dict[str, archive_format.HomeQuota] = defaultdict(archive_format.HomeQuota)
        self._extracted_directories: set[PurePosixPath] = set()

    def ensure_directory(self, directory: Path) -> Path:
        if directory not in self._staging_directories:
            if self._list_existing_paths(ensure_private_directory(directory)) and not self._replace:
                raise RefusedError(
                    f"{directory} is not empty. Restore into a new state directory, or add "
                    "--replace, which moves the existing files to a subdirectory."
                )
            temporary_directory = tempfile.TemporaryDirectory(
                prefix=archive_format.SCRATCH_PREFIX, dir=directory
            )
            self._staging_directories[directory] = Path(
                self._cleanup.enter_context(temporary_directory)
            )
        return self._staging_directories[directory]

    def resolve_entry_path(self, entry: tarfile.TarInfo) -> Path:
        """Return the staging path for `entry`. Rejects entries that `rota backup` never writes."""
        name = PurePosixPath(entry.name)
        is_regular_file = entry.type == tarfile.REGTYPE and not entry.issparse()
        if str(name) == entry.name and ".." not in name.parts and "\0" not in entry.name:
            match name.parts:
                case (service, *rest) if archive_format.is_state_file(name) and is_regular_file:
                    path = self.ensure_directory(self._home.root / service).joinpath(*rest)
                    ensure_private_directory(path.parent)
                    return path
                case (archive_format.HOMES_DIRECTORY, session, first, *rest) if (
                    (is_regular_file or entry.isdir() or (entry.issym() and entry.linkname))
                    # The parent must be a directory from this archive, so never a symlink.
                    and (not rest or name.parent in self._extracted_directories)
                    and not first.startswith(archive_format.SCRATCH_PREFIX)
                    and self._quotas[session].try_reserve(name, entry.size)
                ):
                    if entry.isdir():
                        self._extracted_directories.add(name)
                    return self._ensure_home_directory(session).joinpath(first, *rest)
        raise build_invalid_backup_error(f"it has the invalid entry {entry.name[:100]!a}")

    def commit(self) -> list[str]:
        """Move the staged files into position. Returns the directories that hold the old files."""
        replaced_directories = []
        for directory, staged in self._staging_directories.items():
            if old_paths := self._list_existing_paths(directory):
                replaced_directory = Path(
                    tempfile.mkdtemp(prefix=REPLACED_DIRECTORY_PREFIX, dir=directory)
                )
                replaced_directories.append(str(replaced_directory))
                for path in old_paths:
                    path.rename(replaced_directory / path.name)
            for path in list(staged.iterdir()):
                path.rename(directory / path.name)
        return replaced_directories

    def _ensure_home_directory(self, session: str) -> Path:
        try:
            directory = self._home.get_session_home(validate_name(session, kind="session"))
            staging_directory = self.ensure_directory(directory)
        except BadInputError:
            raise build_invalid_backup_error(
                f"it has a home for the invalid name {session[:100]!a}"
            ) from None
        except OSError as error:
            raise StorageError(
                f"The home of {session} cannot be restored ({error.strerror}). Under Compose, "
                "restore .env and sessions/ first. Or exclude the homes with --no-homes."
            ) from None
        if session not in self.home_names:
            self.home_names.append(session)
        return staging_directory

    def _list_existing_paths(self, directory: Path) -> list[Path]:
        ignored_names = (
            (_LOCK_NAME, RESTORE_IN_PROGRESS_MARKER) if directory.parent == self._home.root else ()
        )
        return [
            path
            for path in directory.iterdir()
            if path.name not in ignored_names
            and not path.name.startswith(archive_format.SCRATCH_PREFIX)
        ]


def _unpack_archive(
    source: BinaryIO, staging: _StagingArea, *, include_homes: bool
) -> archive_format.Manifest:
    try:
        with gzip.GzipFile(fileobj=source, mode="rb") as decompressed:
            with tarfile.open(fileobj=decompressed, mode="r|") as archive:
                manifest = _read_manifest(archive)
                while entry := archive.next():
                    if include_homes or not entry.name.startswith(
                        f"{archive_format.HOMES_DIRECTORY}/"
                    ):
                        _extract_entry(archive, entry, staging.resolve_entry_path(entry))
            # gzip verifies its checksum only at the end of the stream.
            while decompressed.read(_CHUNK_BYTES):
                pass
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError):
        raise build_invalid_backup_error("it is truncated, corrupt, or not a gzipped tar") from None
    except FileExistsError:
        raise build_invalid_backup_error("it has a duplicate entry") from None
    return manifest


def _read_manifest(archive: tarfile.TarFile) -> archive_format.Manifest:
    first_entry = archive.next()
    if first_entry and first_entry.name == archive_format.MANIFEST_NAME and first_entry.isreg():
        content = archive.extractfile(first_entry)
        assert content
        return archive_format.Manifest.decode(content.read(archive_format.MAX_MANIFEST_BYTES))
    raise build_invalid_backup_error("it has no manifest")


def _extract_entry(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: Path) -> None:
    if entry.isdir():
        path.mkdir(mode=0o700)
    elif entry.issym():
        path.symlink_to(entry.linkname)
    else:
        if entry.size > (free_bytes := shutil.disk_usage(path.parent).free):
            raise StorageError(
                f"The backup has a file of {entry.size:,} bytes, and the disk has {free_bytes:,} "
                "bytes free. Nothing was changed."
            )
        content = archive.extractfile(entry)
        assert content
        with path.open("xb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(0o600 | (entry.mode & stat.S_IXUSR))
        with suppress(OverflowError, ValueError):
            os.utime(path, (entry.mtime, entry.mtime))
