"""A cage can access no part of Rota except its session's socket."""

import json
import shlex
import stat
import sys

import pytest

from tests.support.programs import require_program
from tests.support.waiting import wait_until

# Lists the files and sockets that are visible to a process, excluding large system directories.
LIST_FILES_SCRIPT = """
import os, sys
skipped = {"/proc", "/usr", "/dev", "/nix", sys.prefix, sys.base_prefix}
for parent, directories, files in os.walk("/"):
    directories[:] = [name for name in directories if os.path.join(parent, name) not in skipped]
    for path in (os.path.join(parent, name) for name in files):
        print(os.lstat(path).st_dev, os.lstat(path).st_ino, path)
"""


@pytest.fixture(scope="module")
def machine(shared_machine):
    require_program("bwrap")
    for name in "inmate", "neighbour":
        shared_machine.add_session(name, cage="bwrap", secrets={"TOKEN": f"token-of-{name}"})
        shared_machine.as_session(name)
    shared_machine.add_routine("neighbour", "The neighbour's plan", prompt="Plan.")
    shared_machine.run_cli("session", "exec", "neighbour", "--", "sh", "-c", "echo mine > ~/login")
    return shared_machine


def exec_in_cage(machine, *argv, status=0):
    return machine.run_cli("session", "exec", "inmate", "--", *argv, status=status)


def get_file_id(path):
    return path.lstat().st_dev, path.lstat().st_ino


def test_cage_exposes_no_state_file_except_session_socket(machine):
    state_files = {
        get_file_id(path): path for path in machine.home.root.rglob("*") if not path.is_dir()
    }
    sockets = [path for path in state_files.values() if stat.S_ISSOCK(path.lstat().st_mode)]
    assert machine.home.get_sync_socket("owner") in sockets
    assert machine.home.get_session_socket("neighbour") in sockets
    assert machine.home.get_session_home("neighbour") / "login" in state_files.values()
    assert any(
        path.is_relative_to(machine.home.get_state_directory("sync"))
        for path in state_files.values()
    )

    command = f"{shlex.join([sys.executable, '-c', LIST_FILES_SCRIPT])} > survey"
    routine = machine.add_routine("inmate", "Survey", run=command, by_session=True)
    assert machine.run_now(routine).run.outcome == "ok"

    lines = (machine.directory / "work/inmate/survey").read_text().splitlines()
    visible_file_ids = {tuple(map(int, line.split()[:2])) for line in lines}
    assert [state_files[file_id] for file_id in visible_file_ids & state_files.keys()] == [
        machine.home.get_session_socket("inmate")
    ]


def test_cage_hides_service_processes_and_other_session_secrets(machine):
    output = exec_in_cage(machine, "sh", "-c", "env; cat /proc/[0-9]*/cmdline").stdout
    assert "token-of-inmate" in output
    for hidden_text in "token-of-neighbour", "rota_sync", "ROTA_HOME":
        assert hidden_text not in output


def test_caged_cli_has_session_role_only(machine):
    exec_in_cage(machine, "rota", "add", "Mine", "--when", "daily at 09:00", "--notify", "Hello")
    titles = [
        routine["title"]
        for routine in json.loads(exec_in_cage(machine, "rota", "list", "--json").stdout)
    ]
    assert "Mine" in titles
    assert "The neighbour's plan" not in titles
    assert (
        "plan"
        not in exec_in_cage(machine, "rota", "list", "--session", "neighbour", status=None).stdout
    )

    owner_argv = ["env", "-u", "ROTA_SOCKET", f"ROTA_HOME={machine.home.root}", "rota", "list"]
    assert "not running" in exec_in_cage(machine, *owner_argv, status=1).stderr


def test_running_command_connects_to_restarted_toolgate(machine):
    directory = machine.directory / "work/inmate"
    script = "touch began; until [ -e go ]; do sleep 0.1; done; rota list --json > listed"
    routine = machine.add_routine("inmate", "Patient", run=script)
    machine.run_cli("run", routine, "--no-wait")
    wait_until((directory / "began").exists)
    machine.kill_service("toolgate")
    wait_until(lambda: machine.run_cli("list", inside="inmate", status=None).returncode == 0)
    (directory / "go").touch()
    assert machine.wait_for_runs(routine)[0].outcome == "ok"
    assert "Patient" in (directory / "listed").read_text()


@pytest.mark.parametrize("option", ["--dir", "--share"])
def test_session_set_rejects_mounting_state_directory(machine, option):
    for path in machine.directory, machine.home.get_state_directory("sync"):
        result = machine.run_cli("session", "set", "inmate", option, path, status=1)
        assert "Rota's state" in result.stderr
