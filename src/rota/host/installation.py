"""Locates this Rota installation, so that a session's commands can run `rota`."""

import functools
import os
import shutil
import site
import sysconfig
from pathlib import Path


def get_user_site() -> Path | None:
    """Return the user's site-packages, if `pip install --user` put Rota there."""
    packages = Path(site.getusersitepackages())
    return packages if Path(__file__).is_relative_to(packages) else None


@functools.cache
def find_rota_script() -> Path:
    scheme = sysconfig.get_preferred_scheme("user" if get_user_site() else "prefix")
    script = Path(sysconfig.get_path("scripts", scheme), "rota")
    return script if script.exists() else Path(shutil.which("rota") or script)


def build_session_environment(session: str, socket: Path) -> dict[str, str]:
    """Return `os.environ` with `rota` on PATH, and ROTA_SESSION and ROTA_SOCKET set."""
    path = os.environ.get("PATH", os.defpath)
    if not shutil.which("rota", path=path):
        # Appended, so that the Python in that directory does not shadow the owner's.
        path += f"{os.pathsep}{find_rota_script().parent}"
    return {**os.environ, "PATH": path, "ROTA_SESSION": session, "ROTA_SOCKET": str(socket)}
