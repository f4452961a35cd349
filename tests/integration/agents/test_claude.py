"""The real Claude Code, against a mock of the Messages API."""

import json
import os
import shutil
import time

import pytest

from rota_runner.agents import FailureKind, TokenUsage, Turn, create_agent
from rota_runner.rules.outcomes import has_reached_model
from tests.support import mock_anthropic
from tests.support.cages import create_test_cage
from tests.support.mock_anthropic import COST_PER_CALL, MockAnthropic, find_claude_program
from tests.support.mock_api import HangStep, TextStep, ToolCallStep


@pytest.fixture
def api():
    with MockAnthropic() as api:
        yield api


@pytest.fixture
def run_claude_turn(api, tmp_path, stub_mcp_env):
    agent = create_agent("claude", find_claude_program())

    async def run_turn(
        prompt, *, kind="bwrap", credential="ANTHROPIC_API_KEY", timeout_s=90, **turn_options
    ):
        secrets = api.build_env(credential) | stub_mcp_env
        cage = create_test_cage(tmp_path, kind, secrets=secrets, programs=agent.programs)
        return await agent.run_turn(cage, Turn(prompt, timeout_s, **turn_options))

    return run_turn


async def test_claude_resumes_conversation_and_charges_incremental_cost(api, run_claude_turn):
    api.queue_steps(
        TextStep("one"),
        ToolCallStep("Bash", {"command": "echo $((6 * 7))"}),
        TextStep("two"),
        TextStep("three"),
    )
    first_result = await run_claude_turn("remember the walrus")
    second_result = await run_claude_turn("calculate", state=first_result.state)
    third_result = await run_claude_turn("again", state=second_result.state)

    assert [turn.reply for turn in (first_result, second_result, third_result)] == [
        "one",
        "two",
        "three",
    ]
    assert [turn.cost_usd for turn in (first_result, second_result, third_result)] == pytest.approx(
        [COST_PER_CALL, 2 * COST_PER_CALL, COST_PER_CALL]
    )
    assert (second_result.usage, third_result.usage) == (
        TokenUsage(2000, 200),
        TokenUsage(1000, 100),
    )
    assert "remember the walrus" in api.get_request_text()
    assert '"content": "42' in api.get_request_text()


async def test_first_turn_uses_requested_model_without_builtin_scheduling_tools(
    api, run_claude_turn
):
    await run_claude_turn("hello", model="claude-haiku-4-5")
    assert api.requests[0]["model"] == "claude-haiku-4-5"
    request_json = json.dumps(api.requests[0])  # Most tools are only named, for loading on demand.
    assert "NotebookEdit" in request_json
    assert "CronCreate" not in request_json
    assert "ScheduleWakeup" not in request_json


async def test_claude_restarts_lost_conversation(api, run_claude_turn, tmp_path):
    first_result = await run_claude_turn("hello")
    shutil.rmtree(tmp_path / "state/homes/work/.claude/projects")
    second_result = await run_claude_turn("still there?", state=first_result.state)
    assert (second_result.reply, second_result.restarted, second_result.failure) == (
        "Done.",
        True,
        None,
    )
    assert second_result.cost_usd == pytest.approx(COST_PER_CALL)
    assert len(api.requests) == 2


async def test_claude_stops_at_budget(api, run_claude_turn):
    api.queue_steps(*[ToolCallStep("Bash", {"command": "true"})] * 5)
    result = await run_claude_turn("work", budget_usd=0.006)
    assert result.failure.kind is FailureKind.BUDGET
    assert result.cost_usd == pytest.approx(2 * COST_PER_CALL)


async def test_claude_quota_failure_includes_reset_time(api, run_claude_turn):
    resets_at_s = int(time.time()) + 3 * 3600
    api.queue_steps(mock_anthropic.build_quota_error(resets_at_s))
    result = await run_claude_turn("hello", credential="CLAUDE_CODE_OAUTH_TOKEN")
    assert result.failure.kind is FailureKind.QUOTA
    assert result.failure.resets_at_ms == resets_at_s * 1000
    assert (result.reply, result.cost_usd) == ("", 0)
    assert not has_reached_model(result)


async def test_billing_and_login_failures_are_distinguished(api, run_claude_turn):
    api.queue_steps(
        mock_anthropic.build_api_error(
            400, "invalid_request_error", "Your credit balance is too low"
        )
    )
    assert (await run_claude_turn("hello")).failure.kind is FailureKind.BILLING
    assert (await run_claude_turn("hello", credential=None)).failure.kind is FailureKind.LOGIN


async def test_reply_quoting_limit_message_is_not_failure(api, run_claude_turn):
    api.queue_steps(TextStep("You've hit your weekly limit · resets Jan 5, 7pm (Europe/Prague)"))
    assert (await run_claude_turn("read the log")).failure is None


async def test_unresponsive_claude_times_out_with_unknown_cost(api, run_claude_turn):
    api.queue_steps(HangStep())
    result = await run_claude_turn("hello", timeout_s=1.5)
    assert (result.failure.kind, result.cost_usd) == (FailureKind.TIMEOUT, None)


async def test_uncaged_claude_applies_owner_permissions(
    api, run_claude_turn, tmp_path, monkeypatch
):
    settings = tmp_path / "owner/.claude/settings.json"
    settings.parent.mkdir(parents=True)
    permissions = {"defaultMode": "default", "allow": ["Bash(mkdir *)"]}
    settings.write_text(json.dumps({"permissions": permissions}))
    for name in set(os.environ) - {"PATH", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "owner"))
    api.queue_steps(
        ToolCallStep("Bash", {"command": "mkdir yes"}),
        ToolCallStep("Bash", {"command": "touch no"}),
    )

    result = await run_claude_turn("work", kind="none")

    assert result.denied_tools == ("Bash",)
    assert [path.name for path in (tmp_path / "work").glob("[a-z]*")] == ["yes"]
