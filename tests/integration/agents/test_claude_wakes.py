"""Wakes of the real Claude Code in a cage, through the running services."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from rota.v1.live_pb2 import ConversationRequest, SayRequest
from tests.support import mock_anthropic
from tests.support.agent_sessions import add_claude_session, add_target, list_notice_kinds
from tests.support.mock_anthropic import COST_PER_CALL, MODEL, MockAnthropic, find_claude_program
from tests.support.mock_api import HangStep, TextStep, ToolCallStep
from tests.support.servers import NotificationRecorder
from tests.support.waiting import wait_until

BACKGROUND_COMMAND = ToolCallStep("Bash", {"command": "sleep 1", "run_in_background": True})


@pytest.fixture(scope="module")
def recorder(shared_machine):
    with NotificationRecorder() as recorder:
        add_target(shared_machine, recorder)
        yield recorder


@pytest.fixture
def machine(shared_machine, recorder):
    return shared_machine


@pytest.fixture
def api():
    with MockAnthropic() as api:
        yield api


@pytest.fixture
def session(machine, api):
    return add_claude_session(machine, api.build_env())[0]


@pytest.mark.parametrize("source", ["built-in", "settings", "command"])
def test_routine_without_model_gets_session_default(machine, api, source):
    secrets = api.build_env()
    del secrets["ANTHROPIC_MODEL"]
    command = [find_claude_program(), *(["--model", MODEL] if source == "command" else [])]
    session, directory = add_claude_session(machine, secrets, agent_command=shlex.join(command))
    if source == "settings":
        (directory / ".claude").mkdir()
        (directory / ".claude/settings.json").write_text(json.dumps({"model": MODEL}))
    default_routine = machine.add_routine(session, "A", prompt="Go.")
    for routine in (
        default_routine,
        machine.add_routine(session, "B", prompt="Go.", model="haiku"),
        default_routine,
    ):
        assert machine.run_now(routine).run.outcome == "ok"

    first_model, second_model, third_model = (request["model"] for request in api.requests)
    assert "haiku" in second_model
    assert third_model == first_model
    assert (first_model == MODEL) == (source != "built-in")


def test_every_result_with_content_is_sent(machine, recorder, api, session):
    routine = machine.add_routine(session, "Scan", prompt="Go.")
    api.queue_steps(
        BACKGROUND_COMMAND, TextStep("URGENT: disk full"), TextStep("NOTHING TO REPORT")
    )
    run = machine.run_now(routine).run
    assert (run.result, run.cost_usd) == ("URGENT: disk full", pytest.approx(3 * COST_PER_CALL))
    wait_until(lambda: recorder.find_messages("URGENT: disk full"))

    api.queue_steps(BACKGROUND_COMMAND, TextStep("First."), TextStep("Second."))
    assert machine.run_now(routine).reply == "First.\n\nSecond."


def test_reply_is_sent_when_background_turn_fails(machine, recorder, api, session):
    error = mock_anthropic.build_api_error(400, "invalid_request_error", "Bad request")
    api.queue_steps(BACKGROUND_COMMAND, TextStep("URGENT: fan stopped"), *[error] * 5)
    assert (
        machine.run_now(machine.add_routine(session, "Scan", prompt="Go.")).run.outcome
        == "inconclusive"
    )
    [message] = wait_until(lambda: recorder.find_messages("URGENT: fan stopped"))
    assert "did not finish" in message["message"]


def test_complete_reply_over_cost_limit_is_sent_and_marked(machine, recorder, api, session):
    routine = machine.add_routine(session, "Costly", prompt="Go.", max_cost_usd=0.05)
    # The twelfth call passes the limit.
    api.queue_steps(*[ToolCallStep("Bash", {"command": "true"})] * 11, TextStep("The paid reply."))
    run = machine.run_now(routine).run
    assert (run.outcome, run.reason) == ("ok", "replied, over its cost limit")
    assert run.cost_usd == pytest.approx(12 * COST_PER_CALL)
    [message] = wait_until(lambda: recorder.find_messages("The paid reply."))
    assert "over its cost limit" in message["message"]


def test_credential_change_starts_new_conversation(machine, api, session):
    routine = machine.add_routine(session, "Scan", prompt="Go.")
    machine.run_now(routine)
    command = [
        "env",
        "-u",
        "ANTHROPIC_API_KEY",
        "CLAUDE_CODE_OAUTH_TOKEN=dummy",
        find_claude_program(),
    ]
    wrapper = machine.directory / "work" / session / "claude.sh"
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    wrapper.chmod(0o755)
    machine.run_cli("session", "set", session, "--agent-cmd", wrapper)

    run = machine.run_now(routine).run
    assert (run.outcome, run.cost_usd) == ("ok", pytest.approx(COST_PER_CALL))
    turns = machine.owner.GetConversation(ConversationRequest(session=session)).turns
    assert any(turn.role == "note" and "began a new one" in turn.text for turn in turns)


def test_startup_failure_has_zero_cost(machine, api):
    command = shlex.join([find_claude_program(), "--no-such-option"])
    session, _ = add_claude_session(machine, api.build_env(), agent_command=command)
    run = machine.run_now(machine.add_routine(session, "Scan", prompt="Go.")).run
    assert (run.outcome, run.cost_usd) == ("failed", 0)


@pytest.mark.long
def test_timed_out_turn_is_charged_once_and_cost_limit_is_labelled(machine, api, session):
    slow_routine = machine.add_routine(session, "Slow", prompt="Go.", timeout_ms=15_000)
    api.queue_steps(ToolCallStep("Bash", {"command": "true"}), HangStep())
    with ThreadPoolExecutor() as pool:
        run_future = pool.submit(machine.run_now, slow_routine)
        wait_until(lambda: len(api.requests) == 2)
        table = machine.run_cli("runs", slow_routine).stdout
        brief = machine.run_cli("brief", "--session", session).stdout
    assert "limit $1.00" in table
    assert "for $1.00" not in brief
    assert (run_future.result().run.outcome, run_future.result().run.cost_usd) == ("failed", 1)

    run = machine.run_now(machine.add_routine(session, "Next", prompt="Go.")).run
    assert run.cost_usd == pytest.approx(COST_PER_CALL)


def test_slash_commands_succeed_with_notes_pending(machine, api, session):
    machine.owner.Say(SayRequest(session=session, text="Remember the walrus."))
    machine.add_routine(session, "Tea", notify="Tea.", by_session=True)
    request = ConversationRequest(session=session)
    wait_until(lambda: machine.owner.GetConversation(request).turns[-1].role == "note")

    for command in "/compact", "/clear":
        assert f"{command} finished" in machine.run_cli("say", session, command).stdout
    machine.owner.Say(SayRequest(session=session, text="Hello."))
    assert "walrus" not in api.get_request_text()
    assert "Tea" in api.get_request_text()


def test_login_notice_closes_on_recovery_but_not_on_slash_command(machine, api):
    session, _ = add_claude_session(machine, api.build_env(credential=None))
    routine = machine.add_routine(session, "Scan", prompt="Go.")
    assert f"rota session login {session}" in machine.run_now(routine).run.reason
    wait_until(lambda: list_notice_kinds(machine, session) == ["login"])
    machine.run_cli("say", session, "/clear")
    assert "not logged in" in machine.run_cli("health", status=None).stdout

    key = {"ANTHROPIC_API_KEY": "not-a-real-credential"}
    machine.run_cli("session", "set", session, "--secret", *key, env=key)
    assert machine.run_now(routine).run.outcome == "ok"
    wait_until(lambda: list_notice_kinds(machine, session) == ["recovered"], timeout_s=10)
