"""The keys of `--json` output are released. Many are the field names of internal messages."""

import json
import socket
from pathlib import Path

import pytest

from tests.support.machine import Machine
from tests.support.ports import find_free_address
from tests.support.waiting import wait_until

# For each command line, in the order to run them, the paths of its keys.
EXPECTED_KEYS = json.loads(Path(__file__).with_name("json_keys.json").read_text())


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with socket.socket() as target, Machine(tmp_path_factory.mktemp("json_keys")) as machine:
        machine.add_session("main")
        routine_id = machine.add_routine("main", "Report", prompt="Report.", checks=["echo stable"])
        machine.run_now(routine_id, force=True)
        machine.add_routine("main", "Reminder", notify="Text.", by_session=True)
        machine.run_cli("edit", "Reminder", "--notify", "New text.", inside="main")
        wait_until(machine.list_notices, "a notice")
        (machine.directory / "crontab").write_text("0 8 * * * echo imported\n")
        # The port is reserved and not listening, so any delivery is refused.
        target.bind(("127.0.0.1", 0))
        machine.run_cli("notify", "add", f"json://127.0.0.1:{target.getsockname()[1]}/")
        machine.run_cli("feed", "enable", "--listen", find_free_address())
        yield machine


def collect_key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, prefix)}
    paths = set()
    if isinstance(value, dict):
        for key, item in value.items():
            paths |= {prefix + key, *collect_key_paths(item, f"{prefix}{key}.")}
    return paths


def get_key_paths(machine, command_line):
    output = machine.run_cli(*command_line.split(), "--json", status=None).stdout
    return collect_key_paths([json.loads(line) for line in output.splitlines()])


@pytest.mark.parametrize("command_line", EXPECTED_KEYS)
def test_json_output_contains_released_keys(machine, command_line):
    assert set(EXPECTED_KEYS[command_line].split()) - get_key_paths(machine, command_line) == set()
