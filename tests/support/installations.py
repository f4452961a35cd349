"""Installs Rota into new virtual environments, from this checkout or from a released commit."""

import subprocess
import sys

from tests.support.conformance_data import skip_outside_ci
from tests.support.paths import CHECKOUT

# Wrote format 1 of every store, log and backup.
RELEASED_COMMIT = "8210300"


def run_uv(*arguments):
    command = [sys.executable, "-m", "uv", "--quiet", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def install_rota(venv_directory, package, *, python=sys.executable):
    """Install `package` with its dependencies as wheels only, and return the `rota` executable."""
    run_uv("venv", "--python", python, venv_directory)
    only_wheels = ["--only-binary", ":all:"] if str(package).endswith(".whl") else []
    interpreter = venv_directory / "bin" / "python"
    run_uv("pip", "install", "--compile-bytecode", "--python", interpreter, *only_wheels, package)
    return str(venv_directory / "bin" / "rota")


def install_released_rota(directory):
    """Install `RELEASED_COMMIT` from the checkout's history, and return the `rota` executable."""
    archive_path = directory / "rota-0.1.0.tar.gz"
    command = ["git", "archive", "--prefix=rota-0.1.0/", "--output", archive_path, RELEASED_COMMIT]
    if subprocess.run(command, cwd=CHECKOUT, capture_output=True).returncode:
        skip_outside_ci(f"commit {RELEASED_COMMIT} is not in this checkout's history")
    return install_rota(directory / "venv", archive_path)
