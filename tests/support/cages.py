"""Creates real cages in a temporary home, and finds the processes that run in them."""

import contextlib
import uuid

import psutil

from rota.host.paths import Home
from rota_runner.cages import CageSpec, create_cage
from tests.support.programs import require_program


def create_test_cage(tmp_path, kind, *, session="work", **settings):
    """Return a cage of `kind` whose state and working directory are under `tmp_path`."""
    if kind == "bwrap":
        require_program("bwrap")
    home = Home(tmp_path / "state")
    (tmp_path / session).mkdir(exist_ok=True)
    defaults = {
        "working_directory": tmp_path / session,
        "home": home.get_session_home(session),
        "socket": home.get_session_socket(session),
        "private_directories": (home.root,),
        "workers_socket": home.get_service_socket("toolgate"),
    }
    return create_cage(CageSpec(session, kind, **defaults | settings))


def build_unique_sleep_command():
    """Return a `sleep` command with a unique argument, for `find_processes` to match."""
    return f"sleep 300.{uuid.uuid4().int % 10**12}"


def find_processes(command):
    processes = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cmdline() == command.split():
                processes.append(process)
    return processes
