"""Records the paths of local backups, so that their directories are never mounted in a cage."""

import json
import os
from pathlib import Path

from rota.host.files import write_durably
from rota.host.paths import Home


def list_backup_paths(home: Home) -> list[Path]:
    """Return the recorded paths at which there is still a file."""
    record_path = _get_record_path(home)
    names = json.loads(record_path.read_bytes()) if record_path.exists() else []
    return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113 - never raises


def record_backup_path(home: Home, path: Path) -> None:
    paths = {*list_backup_paths(home), path.resolve()}
    write_durably(_get_record_path(home), json.dumps(sorted(map(str, paths))).encode())


def _get_record_path(home: Home) -> Path:
    return home.get_state_directory("runner") / "backup-paths.json"
