"""Paths of a machine's state files and sockets."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from rota.errors import BadInputError
from rota.host.services import BRIDGE_SETTINGS_FILE, SERVICES, Role, Service

SOCKET_NAME = "rota.sock"
_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


@dataclass(frozen=True)
class Home:
    """The ROTA_HOME directory. Each socket has its own directory, so it can be mounted alone."""

    root: Path

    @classmethod
    def from_environment(cls) -> Self:
        if configured_root := os.environ.get("ROTA_HOME"):
            return cls(Path(configured_root).expanduser().resolve())
        import platformdirs

        return cls(platformdirs.user_data_path("rota").resolve())

    def get_state_directory(self, service: Service) -> Path:
        """Return the directory of the files of `service`."""
        return self.root / service

    def has_state(self, service: Service) -> bool:
        """Return whether any of the state files of `service` exists."""
        directory = self.get_state_directory(service)
        return any((directory / name).exists() for name in SERVICES[service].state_files)

    @property
    def supervisor_directory(self) -> Path:
        """The directory of the supervisor's lock, wakeup pipe and start requests."""
        return self.root / "run" / "up"

    @property
    def bridge_settings(self) -> Path:
        """The bridge's settings file, which exists only while a component is configured."""
        return self.get_state_directory("bridge") / BRIDGE_SETTINGS_FILE

    @property
    def used_marker(self) -> Path:
        """Marker file that exists once the services have run in this home."""
        return self.root / ".used"

    def get_session_home(self, session: str) -> Path:
        """Return the host directory that is mounted as HOME in the cage of `session`."""
        return self.root / "homes" / session

    def get_sync_socket(self, role: Role) -> Path:
        """Return the socket on which sync serves clients of `role`."""
        return self.root / "run" / f"sync-{role}" / SOCKET_NAME

    def get_service_socket(self, service: Service) -> Path:
        """Return the admin and health socket of `service`."""
        if service == "sync":
            return self.get_sync_socket(SERVICES[service].sync_role)
        return self.root / "run" / service / SOCKET_NAME

    def get_hang_marker(self, service: Service) -> Path:
        """Return the marker that exists from the kill of a hung `service` until it is reported."""
        # Under Compose, only the socket directory of a stateless service persists across a restart.
        parent = self.root if SERVICES[service].state_files else self.root / "run"
        return parent / service / ".rota-hung"

    def get_session_socket(self, session: str) -> Path:
        """Return the socket on which the toolgate serves `session`."""
        return self.root / "run" / "sessions" / session / SOCKET_NAME


def ensure_private_directory(path: Path) -> Path:
    """Create `path` and any missing parents with mode 0700, and return `path`."""
    if not path.is_dir():
        ensure_private_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def validate_name(name: str, *, kind: Literal["session", "machine", "target"]) -> str:
    """Return `name` if it is safe in a path, a URL and a command, or raise `BadInputError`."""
    if not _NAME_PATTERN.fullmatch(name):
        raise BadInputError(
            f"{name!r} cannot be the name of a {kind}. Use up to 63 letters, digits, dots, dashes "
            "and underscores, starting with a letter or a digit.",
            field="name",
        )
    return name
