"""Runs `rota up` as a subprocess for the duration of one command."""

import fcntl
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rota.client.sockets import is_listening
from rota.errors import UnavailableError
from rota.host import wakeup_pipe
from rota.host.launcher import build_module_command
from rota.host.paths import Home, ensure_private_directory
from rota.host.services import DISABLED_VALUE, SUPERVISED_VARIABLE
from rota.supervisor.service_selection import ONE_PASS_VARIABLE


@contextmanager
def run_temporary_services(environment: Mapping[str, str]) -> Iterator[None]:
    """Run the services inside the block, with the extra variables in `environment`."""
    # The subprocess stops when its stdin closes: at the end of the block, or if this process dies.
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log_file,
        subprocess.Popen(
            build_module_command("rota", "up", "--console", DISABLED_VALUE),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            env={**os.environ, **environment, SUPERVISED_VARIABLE: "1"},
        ) as process,
    ):
        assert process.stdin
        assert process.stdout
        try:
            if not any(line.startswith(b"ready") for line in process.stdout):
                log_file.seek(0)
                raise UnavailableError(log_file.read().rpartition("Error: ")[2].strip())
            yield
        finally:
            # Popen would not wait after Ctrl-C, and the caller may be about to delete the home.
            process.stdin.close()
            process.wait()


@contextmanager
def ensure_services_for_tick(home: Home) -> Iterator[None]:
    """Run the core services inside the block, unless they are already running."""
    # The lock serializes passes, because a pass stops the services that it started when it ends.
    with (ensure_private_directory(home.supervisor_directory) / "tick").open("a") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if wakeup_pipe.is_supervisor_running(home) or is_listening(home.get_sync_socket("owner")):
            lock_file.close()
            yield
        else:
            with run_temporary_services({ONE_PASS_VARIABLE: "1"}):
                yield
