"""Skips tests whose external programs are missing or unusable."""

import shutil
import subprocess
from functools import cache

import pytest

# These are also probed: Ubuntu and most containers deny bwrap its user namespaces.
_PROBE_ARGUMENTS = {"bwrap": ("--unshare-user", "--unshare-pid", "--ro-bind", "/", "/", "true")}


def require_program(program):
    """Return the path of `program`, or skip the test if it is missing or fails its probe."""
    path = shutil.which(program) or pytest.skip(f"{program} is not installed")
    if (
        program in _PROBE_ARGUMENTS
        and (probe := _run_probe(path, _PROBE_ARGUMENTS[program])).returncode
    ):
        pytest.skip(f"{program} does not work here: {probe.stderr.strip()}")
    return path


@cache
def _run_probe(path, arguments):
    return subprocess.run([path, *arguments], capture_output=True, text=True)
