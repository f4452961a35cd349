"""Waits until the core services are ready, then prints the machine's name and role.

It runs as a separate process, so that the long-lived supervisor does not load gRPC.
"""

import sys
import time

from rota.client import connection
from rota.client.sockets import is_listening
from rota.errors import UnavailableError
from rota.host import wakeup_pipe
from rota.host.paths import Home
from rota.host.services import CORE_SERVICES
from rota.v1.fleet_pb2 import ListMachinesRequest, Machine
from rota.v1.live_pb2 import StatusRequest

_POLL_INTERVAL_S = 0.02


def _get_machine_if_ready(home: Home) -> Machine | None:
    if not all(is_listening(home.get_service_socket(service)) for service in CORE_SERVICES):
        return None
    try:
        # This call succeeds only after the runner has attached to sync.
        connection.get_owner_stub().GetStatus(StatusRequest())
        machines = connection.get_fleet_stub().ListMachines(ListMachinesRequest()).machines
    except UnavailableError:
        return None
    return next((machine for machine in machines if machine.local), None)


def main() -> None:
    home = Home.from_environment()
    while not (machine := _get_machine_if_ready(home)):
        if not wakeup_pipe.is_supervisor_running(home):
            sys.exit("The supervisor has exited.")
        time.sleep(_POLL_INTERVAL_S)
    print(machine.name, machine.role)


if __name__ == "__main__":
    main()
