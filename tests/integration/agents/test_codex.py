"""The real Codex, against a mock of the Responses API."""

import shutil
import time

import pytest

from rota_runner.agents import FailureKind, TokenUsage, Turn, create_agent
from rota_runner.rules.outcomes import has_reached_model
from tests.support import mock_openai
from tests.support.cages import create_test_cage
from tests.support.mock_api import ErrorStep, TextStep, ToolCallStep


@pytest.fixture
def api():
    with mock_openai.MockOpenAI() as api:
        yield api


@pytest.fixture
def run_codex_turn(api, tmp_path, stub_mcp_env):
    agent = create_agent("codex", api.build_agent_command())
    cage = create_test_cage(
        tmp_path, "bwrap", secrets=api.build_env() | stub_mcp_env, programs=agent.programs
    )
    return lambda prompt, **turn_options: agent.run_turn(cage, Turn(prompt, 90, **turn_options))


async def test_codex_resumes_runs_commands_and_counts_tokens_per_turn(
    api, run_codex_turn, tmp_path
):
    api.queue_steps(
        TextStep("one"), ToolCallStep("exec_command", {"cmd": "echo made > proof"}), TextStep("two")
    )
    first_result = await run_codex_turn("remember the walrus")
    second_result = await run_codex_turn("make it", state=first_result.state, model="other-model")

    assert (first_result.reply, second_result.reply) == ("one", "two")
    assert (first_result.usage, second_result.usage) == (
        TokenUsage(1000, 100),
        TokenUsage(2000, 200),
    )
    assert second_result.cost_usd is None
    assert "remember the walrus" in api.get_request_text()
    assert api.requests[-1]["model"] == "other-model"
    assert (tmp_path / "work/proof").read_text() == "made\n"


@pytest.mark.long
async def test_codex_restarts_lost_conversation(run_codex_turn, tmp_path):
    first_result = await run_codex_turn("hello")
    shutil.rmtree(tmp_path / "state/homes/work/.codex")
    second_result = await run_codex_turn("still there?", state=first_result.state)
    assert (second_result.reply, second_result.restarted, second_result.usage) == (
        "Done.",
        True,
        TokenUsage(1000, 100),
    )


@pytest.mark.parametrize("hours", [1, pytest.param(72, marks=pytest.mark.long)])
async def test_codex_quota_failure_includes_reset_time(api, run_codex_turn, hours):
    resets_at_s = (int(time.time()) // 60 + hours * 60) * 60
    api.queue_steps(mock_openai.build_quota_error(resets_at_s))
    result = await run_codex_turn("hello")
    failure = result.failure
    assert (failure.kind, failure.resets_at_ms) == (FailureKind.QUOTA, resets_at_s * 1000)
    assert not has_reached_model(result)


async def test_codex_quota_failure_after_command_counts_as_wake(api, run_codex_turn):
    quota_error = mock_openai.build_quota_error(int(time.time()) + 3600)
    api.queue_steps(ToolCallStep("exec_command", {"cmd": "echo made > proof"}), quota_error)
    result = await run_codex_turn("make it")
    assert (result.failure.kind, has_reached_model(result)) == (FailureKind.QUOTA, True)


@pytest.mark.long
async def test_rejected_api_key_is_login_failure(api, run_codex_turn):
    api.queue_steps(*[ErrorStep(401, {"error": {"message": "Incorrect API key provided"}})] * 3)
    assert (await run_codex_turn("hello")).failure.kind is FailureKind.LOGIN
