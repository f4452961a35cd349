"""The backup format: a gzipped tar of the manifest, the state files and the cage homes."""

import json
import re
from dataclasses import dataclass
from pathlib import PurePath, PurePosixPath
from typing import Self

from rota.errors import BadInputError, RefusedError
from rota.host.services import CORE_SERVICES, IDENTITY_FILE, OPTIONAL_SERVICES, SERVICES

FORMAT_VERSION = 1
MANIFEST_NAME = "rota-backup.json"
MAX_MANIFEST_BYTES = 4_096
IDENTITY_PATH = PurePosixPath("sync", IDENTITY_FILE)
HOMES_DIRECTORY = "homes"
# Reverse start order copies the runner before sync. The runner deletes a result only after sync has
# stored it, so the later copy of sync contains every result missing from the copy of the runner.
STATEFUL_SERVICES = tuple(
    service
    for service in (*reversed(CORE_SERVICES), *reversed(OPTIONAL_SERVICES))
    if SERVICES[service].state_files
)

# A cage controls the contents of its home. These limits allow years of transcripts, and exclude
# a sparse terabyte file.
MAX_HOME_BYTES = 4 * 1024**3
MAX_HOME_ENTRIES = 200_000
MAX_HOME_DEPTH = 40
# Appended to the state directory, a path of this length stays under Linux's PATH_MAX.
MAX_PATH_BYTES = 2_000

# Prefix of temporary directories and of state that a restore replaced. Backups exclude both.
SCRATCH_PREFIX = ".rota-"

_STATE_DIRECTORIES = {PurePosixPath(service) for service in STATEFUL_SERVICES}
_STATE_SUBDIRECTORIES = {
    PurePosixPath(service, name)
    for service, spec in SERVICES.items()
    for name in spec.state_subdirectories
}
_STATE_FILE_PATTERN = re.compile(r"[a-z][a-z_-]*\.(db|json)")
_SUBDIRECTORY_FILE_PATTERN = re.compile(r"[A-Za-z0-9][^/]*\.json")


def is_state_file(relative_path: PurePath) -> bool:
    """Test a path relative to the state directory. Excludes locks, journals and temporary files."""
    if relative_path.parent in _STATE_SUBDIRECTORIES:
        return bool(_SUBDIRECTORY_FILE_PATTERN.fullmatch(relative_path.name))
    return relative_path.parent in _STATE_DIRECTORIES and bool(
        _STATE_FILE_PATTERN.fullmatch(relative_path.name)
    )


def build_invalid_backup_error(reason: str) -> BadInputError:
    return BadInputError(f"The file is not a complete Rota backup: {reason}. Nothing was changed.")


@dataclass(frozen=True)
class Manifest:
    """The first archive member. Identifies the format version and the creation time."""

    format_version: int
    created_ms: int
    rota_version: str

    def encode(self) -> bytes:
        return json.dumps(
            {"format": self.format_version, "made_ms": self.created_ms, "rota": self.rota_version}
        ).encode()

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        try:
            fields = json.loads(encoded)
            if fields["format"] > FORMAT_VERSION:
                raise RefusedError(
                    f"The backup has format {fields['format']}, and this Rota reads up to "
                    f"{FORMAT_VERSION}. Upgrade Rota."
                )
            return cls(int(fields["format"]), int(fields["made_ms"]), str(fields["rota"]))
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            raise build_invalid_backup_error("its manifest cannot be parsed") from None


class HomeQuota:
    """Enforces the size, entry count, depth and path length limits on one cage home."""

    def __init__(self) -> None:
        self._remaining_bytes, self._remaining_entries = MAX_HOME_BYTES, MAX_HOME_ENTRIES

    @property
    def is_exhausted(self) -> bool:
        return self._remaining_entries <= 0

    def try_reserve(self, path: PurePosixPath, size_bytes: int) -> bool:
        """Count one entry, and return whether it is within the limits."""
        self._remaining_entries -= 1
        is_within_limits = (
            self._remaining_entries >= 0
            and size_bytes <= self._remaining_bytes
            and len(path.parts) <= MAX_HOME_DEPTH
            and len(bytes(path)) <= MAX_PATH_BYTES
        )
        if is_within_limits:
            self._remaining_bytes -= size_bytes
        return is_within_limits
