"""Starts Rota's Python modules as subprocesses, without the current directory on `sys.path`."""

import subprocess
import sys

from rota.errors import RefusedError


def build_module_command(module_name: str, *arguments: str) -> list[str]:
    # Without -P, a `json.py` or `rota/` in the current directory would shadow the real module.
    return [sys.executable, "-P", "-m", module_name, *arguments]


def run_sync_setup(*arguments: str, secret: str) -> str:
    """Run `rota_sync.setup`, which handles the keys, with `secret` as stdin. Returns its stdout."""
    result = subprocess.run(
        build_module_command("rota_sync.setup", *arguments),
        input=secret,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode:
        raise RefusedError(result.stderr.strip())
    return result.stdout.strip()
