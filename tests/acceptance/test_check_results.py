"""Check results in each kind of cage: failures, their causes, and untruncated diffs."""

import json
import subprocess

import pytest

from tests.support.machine import ROTA, Machine
from tests.support.ports import find_free_address
from tests.support.programs import require_program
from tests.support.waiting import wait_until

# Replies with its prompt, and with the end of the file that the prompt names.
AGENT_SCRIPT = r"""p=$(cat); echo "$p"; f=$(echo "$p" | sed -n 's/.* in the file \(.*\)\.$/\1/p')
[ -z "$f" ] || tail -n 1 "$f" """


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checks")
    with Machine(directory, env={"XDG_CACHE_HOME": str(directory / "cache")}) as machine:
        machine.add_session("plain")
        yield machine


@pytest.fixture(scope="module", params=["none", "bwrap", "worker"])
def session(machine, request):
    name = request.param
    if name == "bwrap":
        require_program("bwrap")
    directory = machine.add_session(name, cage=name, agent="command", agent_command=AGENT_SCRIPT)
    if name != "worker":
        yield name
        return
    socket = machine.home.get_session_socket(name)
    wait_until(socket.exists, "the session's socket")
    env = machine.env | {"ROTA_SOCKET": str(socket)}
    with subprocess.Popen([ROTA, "cage", "--dir", directory], env=env) as worker:
        probe = machine.add_routine(name, "Probe", run="true")
        wait_until(lambda: machine.run_now(probe).run.outcome == "ok", "the worker")
        yield name
        worker.terminate()


def get_directory(machine, session):
    return machine.directory / "work" / session


def run_check(machine, session, command):
    return machine.run_now(
        machine.add_routine(session, command[:80], prompt="Go.", checks=[command])
    )


def run_git(directory, *arguments):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.org"
    subprocess.run(["git", *identity, *arguments], cwd=directory, check=True, capture_output=True)


def test_check_pipeline_fails_when_server_is_unreachable(machine, session):
    run = run_check(machine, session, f"curl -fsS http://{find_free_address()}/ | jq .").run
    assert (run.outcome, run.woke) == ("failed", False)
    assert "status 7: curl: (7)" in run.reason


@pytest.mark.parametrize(
    "command",
    ["curl -fsS file:///dev/zero | head -c 1", "echo a | grep b | sort", "seq 9 | grep b"],
)
def test_check_succeeds_with_head_or_unmatched_grep(machine, session, command):
    assert run_check(machine, session, command).run.outcome == "ok"


@pytest.mark.parametrize("size", [3_000, 600_000])
def test_prompt_includes_change_at_end_of_long_line(machine, size):
    path = get_directory(machine, "plain") / f"{size}.json"
    routine = machine.add_routine("plain", path.name, prompt="Go.", checks=[f"cat {path.name}"])
    for state in "green", "red":
        path.write_text(json.dumps({"padding": "x" * size, "state": state}))
        prompt = machine.run_now(routine).reply
    assert 'x", "state": "green"}\n+…' in prompt
    assert 'x", "state": "red"}' in prompt


def test_caged_agent_reads_remainder_of_truncated_diff(machine, session):
    reply = run_check(machine, session, "seq 70000").reply
    assert "more changed lines]" in reply
    assert reply.endswith("\n+70000")
    assert not list(get_directory(machine, session).iterdir())


def test_command_receives_untruncated_diff(machine):
    routine = machine.add_routine("plain", "Tail", run="tail -n 1", checks=["seq 70000"])
    assert machine.run_now(routine).run.result == "+70000"


def test_git_watch_matches_exact_branch_name(machine):
    directory = get_directory(machine, "plain")
    run_git(directory, "init", "-b", "main")
    run_git(directory, "commit", "--allow-empty", "-m", "First")
    routine = machine.add_routine("plain", "Branch", notify="Moved.", watch=["git:.#main"])
    assert "refs/heads/main" in machine.run_now(routine).diff
    run_git(directory, "branch", "alice/main")
    assert machine.run_now(routine).run.outcome == "unchanged"
    run_git(directory, "commit", "--allow-empty", "-m", "Second")
    assert machine.run_now(routine).run.outcome == "ok"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("git ls-remote /no/such/remote", "'/no/such/remote' does not appear to be a git repo"),
        ("GIT_SSH_COMMAND='echo Key denied. >&2; false' git ls-remote host:repo", "Key denied."),
        ("ls --no-such-option", "unrecognized option"),
    ],
)
def test_run_reason_includes_cause_of_multiline_error(machine, command, cause):
    assert cause in run_check(machine, "plain", command).run.reason.partition("exited with")[2]
