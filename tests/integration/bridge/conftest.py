from contextlib import ExitStack
from typing import NamedTuple

import pytest

from rota.v1 import fleet_pb2, schedule_pb2
from tests.support.machine import Machine
from tests.support.ports import find_free_address
from tests.support.waiting import wait_until


class BridgedFleet(NamedTuple):
    laptop: Machine
    vps: Machine
    crib: Machine

    def add_session(self, name):
        """Add session `name` to `crib`, and wait until it is active on every machine."""
        self.crib.add_session(name, grant=False)
        wait_until(lambda: _get_session_state(self.laptop, name), f"{name} to be announced")
        self.laptop.fleet.Grant(fleet_pb2.GrantRequest(session=name))
        wait_until(
            lambda: all(_get_session_state(machine, name) == "active" for machine in self),
            f"{name} to be active",
        )


def _get_session_state(machine, name):
    sessions = machine.schedule.ListSessions(schedule_pb2.ListSessionsRequest()).sessions
    return next((session.state for session in sessions if session.announcement.name == name), "")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """An owner device and an agent machine, connected only through a bridge machine."""
    directory = tmp_path_factory.mktemp("fleet")
    with ExitStack() as stack:
        laptop = stack.enter_context(Machine(directory / "laptop"))
        joined_machines = []
        for name, role, address in (("vps", "bridge", find_free_address()), ("crib", "agent", "")):
            request = fleet_pb2.AddMachineRequest(name=name, role=role, address=address)
            machine = Machine(directory / name, name=name)
            machine.run_cli("join", stdin=laptop.fleet.AddMachine(request).token)
            stack.callback(machine.stop)
            joined_machines.append(machine.start(wait=False))
        yield BridgedFleet(laptop, *(machine.wait_until_ready() for machine in joined_machines))
