"""A session's secret appears only in its stored setup, and never in Rota's output."""

import base64
import sqlite3
import urllib.request
from contextlib import closing
from urllib.parse import quote

import grpc
import psutil
import pytest

from rota.v1 import admin_pb2
from rota.v1.fleet_pb2 import GrantRequest
from tests.support.machine import DAILY, Machine
from tests.support.mock_anthropic import MockAnthropic, find_claude_program
from tests.support.mock_api import TextStep
from tests.support.otlp import OtlpReceiver
from tests.support.ports import find_free_address
from tests.support.programs import require_program
from tests.support.servers import NotificationRecorder
from tests.support.waiting import wait_until

SECRET = "Vq83hTz1/Lw+Xk 5p'Rn7Yd02Mb"
FOREIGN_TOKEN = "ghp_" + "Kd93" * 9
PRINT_SECRET = (
    'set -x; echo "raw $TOK"; printf %s "me:$TOK" | base64; jq -rn "env.TOK | @uri, @json"; '
    "cat token"
)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("secrets")) as machine:
        yield machine


def set_secrets(machine, session, **secrets):
    setup = machine.admin.GetSession(admin_pb2.SessionName(name=session))
    setup.secrets.update(secrets)
    machine.admin.UpdateSession(setup)


def test_printed_secret_is_redacted_in_all_outputs(tmp_path):
    with OtlpReceiver() as traces, NotificationRecorder() as recorder:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": traces.grpc_url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        with Machine(tmp_path, env=env) as machine:
            machine.run_cli("notify", "add", stdin=recorder.url)
            agent = f"cat >> prompts; {PRINT_SECRET}"
            directory = machine.add_session(
                "work", agent="command", agent_command=agent, secrets={"TOK": SECRET}
            )
            (directory / "token").write_text(FOREIGN_TOKEN)
            drafts = {
                "Wake": {"prompt": "Go.", "checks": [PRINT_SECRET]},
                "Command": {"run": PRINT_SECRET, "report": "always"},
                "Failing command": {"run": f'{PRINT_SECRET}; test "$TOK" = x'},
                "Failing check": {"notify": "Hi.", "checks": ['echo "bad $TOK" >&2; exit 2']},
                "Reminder": {"notify": "Changed.", "checks": [PRINT_SECRET]},
            }
            outputs = {}
            for title, draft in drafts.items():
                outputs[title] = str(machine.run_now(machine.add_routine("work", title, **draft)))
                wait_until(
                    lambda title=title: recorder.find_messages(title),
                    f"the notification of {title}",
                )
            outputs["say"] = machine.run_cli("say", "work", f"Use {SECRET}").stdout
            outputs["try"] = machine.run_cli("try", "Wake").stdout
            outputs["notifications"] = str(recorder.messages)
            outputs["prompts"] = (directory / "prompts").read_text()
            wait_until(
                lambda: "[redacted" in machine.run_cli("export", "--format", "log").stdout,
                "the export",
            )
            outputs["export"] = machine.run_cli("export", "--format", "log").stdout
            assert [name for name, text in outputs.items() if "[redacted TOK]" not in text] == []

            outputs["ics"] = machine.run_cli("export").stdout
            url = machine.run_json("feed", "enable", "--actions", "--listen", find_free_address())[
                "url"
            ]
            with urllib.request.urlopen(url) as response:
                outputs["feed"] = response.read().decode().replace("\r\n ", "")
        outputs["log"], outputs["traces"] = machine.read_log(), str(traces.received)
        assert "invoke_agent" in outputs["traces"]

    runner_store = machine.home.root / "runner" / "runner.db"
    with closing(sqlite3.connect(runner_store)) as database:
        rows = [row for row in database.iterdump() if not row.startswith('INSERT INTO "setups"')]
    outputs["runner.db"] = "\n".join(rows)
    for path in machine.home.root.rglob("*"):
        if path.is_file() and path != runner_store:
            outputs[str(path)] = path.read_bytes().decode("latin-1")
    fragments = [SECRET[:8], SECRET[-8:], quote(SECRET)[8:24], FOREIGN_TOKEN]
    fragments.append(base64.b64encode(SECRET.encode()).decode()[:16])
    fragments += [fragment.encode().hex().upper() for fragment in fragments]
    assert [name for name, text in outputs.items() if any(map(text.__contains__, fragments))] == []


@pytest.mark.parametrize("by_session", [False, True])
def test_routine_containing_secret_is_rejected(machine, by_session):
    session = f"refusing-{int(by_session)}"
    machine.add_session(session, secrets={"TOK": SECRET})
    for draft in (
        {"prompt": f"Log in with {SECRET}."},
        {"run": "true", "checks": [f"echo {base64.b64encode(SECRET.encode()).decode()}"]},
        {"notify": "Hi.", "watch": [f"url:https://example.org/?key={quote(SECRET)}"]},
        {"description": SECRET},
    ):
        with pytest.raises(grpc.RpcError) as error:
            machine.add_routine(session, "Leak", by_session=by_session, **draft)
        assert "the value of the secret TOK" in error.value.details()
        assert SECRET[:8] not in error.value.details()
    routine = machine.add_routine(session, "Safe", DAILY, by_session=by_session, run='echo "$TOK"')
    inside = session if by_session else None
    result = machine.run_cli("edit", routine, "--run", f"echo {SECRET}", status=1, inside=inside)
    assert "$TOK" in result.stderr


def test_secret_in_shell_trace_is_redacted_from_run(machine):
    machine.add_session("tracing", secrets={"TOK": SECRET})
    routine = machine.add_routine("tracing", "Trace", run='set -x; test -z "$TOK"')
    detail = machine.run_now(routine)
    assert SECRET[:8] not in str(detail)
    assert "[redacted TOK]" in detail.run.reason


def test_only_text_edits_require_runner(machine):
    machine.add_session("stopped", secrets={"TOK": SECRET})
    routine = machine.add_routine("stopped", "Report", run="true")
    runner = psutil.Process(machine.get_pids()["runner"])
    runner.suspend()
    try:
        machine.run_cli("edit", routine, "--when", "daily at 9am")
        result = machine.run_cli("edit", routine, "--run", "date", status=None)
    finally:
        runner.resume()
    assert result.returncode and "Nothing was saved" in result.stderr
    assert "`rota health`" in result.stderr


@pytest.mark.long
def test_routine_containing_remote_session_secret_is_rejected(new_machine):
    laptop, server = new_machine(up=["--mesh", find_free_address()]).start(), new_machine("server")
    server.run_cli("join", stdin=laptop.run_cli("machine", "add", "server").stdout)
    server.start().add_session("garden", grant=False, secrets={"TOK": SECRET})
    wait_until(lambda: laptop.run_json("session", "list"), "the announcement")
    laptop.fleet.Grant(GrantRequest(session="server/garden"))
    wait_until(lambda: laptop.get_session("garden").state == "active", "the claim")
    with pytest.raises(grpc.RpcError, match="the value of the secret TOK"):
        laptop.add_routine("garden", "Leak", prompt=SECRET)
    laptop.add_routine("garden", "Safe", prompt="Use $TOK.")


@pytest.mark.long
def test_claude_reply_is_redacted(machine):
    require_program("bwrap")
    with MockAnthropic() as api:
        api.queue_steps(TextStep(f"The token is {SECRET}."))
        setup = {"agent": "claude", "agent_command": find_claude_program(), "cage": "bwrap"}
        machine.add_session("claude", secrets=api.build_env() | {"TOK": SECRET}, **setup)
        routine = machine.add_routine("claude", "Ask", prompt="Go.", checks=['echo "$TOK"'])
        assert machine.run_now(routine).reply == "The token is [redacted TOK]."
        assert "+[redacted TOK]" in api.get_request_text()
        assert SECRET[:8] not in api.get_request_text()


def test_diff_ignores_secret_rotation_but_shows_token_change(machine):
    directory = machine.add_session("rotating", secrets={"TOK": SECRET})
    (directory / "token").write_text(FOREIGN_TOKEN)
    routine = machine.add_routine("rotating", "Rotate", notify="Changed.", checks=[PRINT_SECRET])
    assert machine.run_now(routine).run.outcome == "ok"
    set_secrets(machine, "rotating", TOK="another value/of-the-secret")
    assert machine.run_now(routine).run.outcome == "unchanged"
    (directory / "token").write_text("ghp_" + "Zz11" * 9)
    diff = machine.run_now(routine).diff
    assert "-[redacted GitHub token " in diff
    assert "+[redacted GitHub token " in diff
    assert "ghp_" not in diff


def test_baseline_stored_before_redaction_neither_wakes_nor_leaks(machine):
    directory = machine.add_session("late")
    (directory / "state").write_text(f"{SECRET}\nred\n")
    routine = machine.add_routine("late", "Late", notify="Changed.", checks=["cat state"])
    assert SECRET in machine.run_now(routine).diff
    set_secrets(machine, "late", TOK=SECRET)
    assert machine.run_now(routine).run.outcome == "unchanged"
    set_secrets(machine, "late", TOK="rotated-value")
    (directory / "state").write_text("rotated-value\ngreen\n")
    assert machine.run_now(routine).diff == " $ cat state\n [redacted TOK]\n-red\n+green"


def test_new_session_refuses_secret_in_responsibilities(shared_machine, tmp_path):
    secret = "dummy-4f9c1e7b2a"
    result = shared_machine.run_cli(
        *("session", "add", "new", "--dir", tmp_path, "--cage", "none"),
        *("--secret", f"TOKEN={secret}", "--responsibilities", f"Use {secret}."),
        status=None,
    )
    assert result.returncode and "the secret TOKEN" in result.stderr
    assert shared_machine.get_session("new").state == "announced"
