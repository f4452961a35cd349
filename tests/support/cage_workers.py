"""Runs `rota cage` for a session of a test machine."""

import subprocess
from contextlib import contextmanager

from tests.support.machine import ROTA, build_isolated_environment


@contextmanager
def run_cage_worker(machine, session, directory):
    """Run `rota cage` in `directory`, configured with only the socket of `session`."""
    directory.mkdir(exist_ok=True)
    env = build_isolated_environment() | {
        "ROTA_SOCKET": str(machine.home.get_session_socket(session))
    }
    with subprocess.Popen(
        [ROTA, "cage"], cwd=directory, env=env, stdout=subprocess.PIPE
    ) as process:
        try:
            assert any(line.startswith(b"ready") for line in process.stdout)
            yield
        finally:
            process.terminate()
