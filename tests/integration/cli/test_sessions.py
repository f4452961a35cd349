import json
import os
import socket
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.programs import require_program
from tests.support.waiting import wait_until

UNCAGED_OPTIONS = ["--agent-cmd", "tr a-z A-Z", "--cage", "none"]


def test_new_session_accepts_messages_immediately(rota, tmp_path):
    output = rota("session", "add", "shouter", "--dir", tmp_path, *UNCAGED_OPTIONS).out
    assert output.startswith("Added laptop/shouter")

    assert "HELLO THERE" in rota("say", "shouter", "hello", "there").out
    assert "PIPED" in rota.run_json("say", "laptop/shouter", "-", stdin="piped")["text"]
    turns = rota.run_json("conversation", "shouter")
    assert [turn["role"] for turn in turns] == ["owner", "agent", "owner", "agent"]
    assert "  hello there\n" in rota("conversation", "shouter").out

    rota("session", "remove", "shouter")
    assert "shouter" not in rota("session", "list").out


def test_invalid_options_leave_no_partial_session(rota, tmp_path):
    add_arguments = ["session", "add", "half", *UNCAGED_OPTIONS]
    assert "--quiet: " in rota(*add_arguments, "--dir", tmp_path, "--quiet", "late", status=1).err
    assert "--dir: " in rota(*add_arguments, "--dir", tmp_path / "absent", status=1).err
    assert (
        "--secret: " in rota(*add_arguments, "--dir", tmp_path, "--secret", "UNSET", status=1).err
    )
    rota("session", "show", "half", status=1)


def test_new_session_zone_and_quiet_hours_are_normalized(rota, tmp_path):
    policy_options = "--tz", "america/new_york", "--quiet", "11pm to 6am"
    policy = rota.run_json(
        "session", "add", "typed", "--dir", tmp_path, *UNCAGED_OPTIONS, *policy_options
    )["policy"]
    assert (policy["zone"], policy["quiet"]) == ("America/New_York", "23:00-06:00")


def test_read_only_session_reads_and_cannot_write(rota, laptop, tmp_path):
    rota("session", "add", "reader", "--dir", tmp_path, *UNCAGED_OPTIONS, "--read-only")
    session_variables = {"ROTA_SOCKET": laptop.home.get_session_socket("reader")}
    assert rota.run_json("list", env=session_variables) == []
    rota("add", "Tea", "--when", "in 1h", status=1, env=session_variables)


def test_session_set_preserves_other_policy_fields(rota, session):
    rota("session", "set", session, "--max-wakes", "0", "--quiet", "23:00-06:00", "--writes", "ask")
    rota("session", "pause", session)
    assert rota.run_json("session", "set", session, "--max-cost", "2.5")["policy"] == {
        "zone": "Europe/Prague",
        "max_wakes": 0,
        "max_runs": 10_000,
        "max_cost_usd": 2.5,
        "quiet": "23:00-06:00",
        "responsibilities": "",
        "paused": True,
        "writes": "ask",
    }
    assert rota.run_json("session", "resume", session)["policy"]["paused"] is False
    assert rota.run_json("session", "set", session, "--quiet", "off")["policy"]["quiet"] == ""
    assert rota.run_json("session", "grant", session)["policy"]["max_wakes"] == 0
    rota("session", "set", session, status=2)


def test_exec_receives_shares_and_secrets_and_output_omits_secret_values(rota, laptop, tmp_path):
    require_program("bwrap")
    laptop.add_session("caged", cage="bwrap")
    (tmp_path / "notes").write_text("shared\n")
    rota("session", "set", "caged", "--share", tmp_path, "--secret", "ONE", env={"ONE": "s3cret"})
    output = rota("session", "set", "caged", "--secret", "TWO", "--json", stdin="p1ped\n").out
    assert json.loads(output)["setup"]["secrets"] == ["ONE", "TWO"]
    assert "s3cret" not in output + rota("session", "show", "caged").out

    exec_arguments = [
        "session",
        "exec",
        "caged",
        "--",
        "sh",
        "-c",
        f"echo $ONE $TWO; cat {tmp_path}/notes",
    ]
    assert laptop.run_cli(*exec_arguments).stdout == "s3cret p1ped\nshared\n"
    rota("session", "set", "caged", "--unshare", tmp_path, "--unsecret", "ONE")
    assert laptop.run_cli(*exec_arguments, status=1).stdout == "p1ped\n"


def test_link_prints_url_to_stdout_and_warning_to_stderr(rota, session):
    response = rota("session", "link", session)
    assert response.out == rota.run_json("session", "link", session)["url"] + "\n"
    assert "secret" in response.err


def test_remote_session_requires_owner_grant(new_machine, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    owner_machine, server = (
        new_machine("desk", up=["--mesh", address]).start(),
        new_machine("server"),
    )
    server.run_cli("join", stdin=owner_machine.run_cli("machine", "add", "server").stdout)
    server.start()
    (directory := tmp_path / "scans").mkdir()

    output = server.run_cli("session", "add", "scans", "--dir", directory, *UNCAGED_OPTIONS).stdout
    assert "`rota session grant server/scans` on an owner device" in output
    wait_until(lambda: owner_machine.run_json("session", "list"), "the announcement")
    assert (
        owner_machine.run_json("session", "grant", "scans", "--read-only")["policy"]["writes"]
        == "none"
    )
    assert (
        "on server"
        in owner_machine.run_cli("session", "exec", "scans", "--", "true", status=1).stderr
    )
    assert owner_machine.run_json("session", "remove", "server/scans")["state"] == "announced"


@pytest.fixture
def claude_executable():
    if not (sdk_spec := find_spec("claude_agent_sdk")):
        pytest.skip("needs Claude Code, from the package claude-agent-sdk")
    return Path(sdk_spec.origin).parent / "_bundled" / "claude"


def test_init_registers_mcp_server_with_claude_code(laptop, tmp_path, claude_executable):
    repository, user_home = tmp_path / "my shop", tmp_path / "user"
    (repository / "src").mkdir(parents=True)
    user_home.mkdir()
    env = {
        "HOME": str(user_home),
        "PATH": f"{claude_executable.parent}{os.pathsep}{os.environ['PATH']}",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }

    def run_in_repository(*argv):
        result = subprocess.run(
            argv, cwd=repository, env=laptop.env | env, capture_output=True, text=True, check=True
        )
        return result.stdout

    run_in_repository(require_program("git"), "init", "-q")
    run_in_repository(claude_executable, "mcp", "add", "mine", "--", "true")
    for _ in range(2):
        response = laptop.run_json("init", "--cage", "none", cwd=repository / "src", env=env)
        assert response == {
            "session": "laptop/my-shop",
            "folder": str(repository),
            "connected": True,
        }

    assert "Connected" in run_in_repository(claude_executable, "mcp", "get", "rota")
    settings = json.loads((user_home / ".claude.json").read_text())
    assert list(settings["projects"][str(repository)]["mcpServers"]) == ["mine", "rota"]
    assert run_in_repository("git", "status", "--porcelain", "--ignored") == ""
    assert "--name" in laptop.run_cli("init", "--name", "my-shop", cwd=user_home, status=1).stderr


@pytest.mark.parametrize(("program", "expects_warning"), [("no-such-agent", True), ("cat", False)])
def test_session_add_warns_about_missing_agent(rota, tmp_path, program, expects_warning):
    options = "--dir", tmp_path, "--cage", "none", "--agent", "acp", "--agent-cmd", f"{program} -u"
    output = rota("session", "add", f"runs-{program}", *options)
    assert (f"`{program}` is not on your PATH" in output.out + output.err) == expects_warning
