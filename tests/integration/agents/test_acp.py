"""The ACP adapter, against a scripted agent built on the ACP SDK."""

import json
import shlex
import sys
import time

import pytest

from rota_runner.agents import FailureKind, Turn, create_agent
from rota_runner.rules.outcomes import has_reached_model
from tests.support import acp_agent
from tests.support.cages import create_test_cage


@pytest.fixture
def run_acp_turn(tmp_path):
    async def run_turn(
        prompt, *, resume_method="resume", kind="none", timeout_s=60, command="", **turn_options
    ):
        agent = create_agent(
            "acp", command or shlex.join([sys.executable, acp_agent.__file__, resume_method])
        )
        cage = create_test_cage(tmp_path, kind, programs=agent.programs)
        return await agent.run_turn(cage, Turn(prompt, timeout_s, **turn_options))

    return run_turn


@pytest.mark.parametrize("resume_method", ["resume", pytest.param("load", marks=pytest.mark.long)])
async def test_acp_resumes_conversation_and_charges_incremental_cost(run_acp_turn, resume_method):
    first_result = await run_acp_turn("one", resume_method=resume_method)
    second_result = await run_acp_turn("two", resume_method=resume_method, state=first_result.state)
    assert (first_result.reply, second_result.reply) == ("Heard: one", "Heard: one, two")
    assert (first_result.cost_usd, second_result.cost_usd, second_result.restarted) == (
        0.25,
        0.25,
        False,
    )


async def test_acp_restarts_lost_conversation(run_acp_turn):
    result = await run_acp_turn("one", state='{"acp": {"id": "gone", "cost_usd": 9}}')
    assert (result.reply, result.restarted, result.cost_usd) == ("Heard: one", True, 0.25)


async def test_caged_acp_agent_receives_cwd_model_and_mcp_server(run_acp_turn, tmp_path):
    agent_config = json.loads((await run_acp_turn("describe", kind="bwrap", model="large")).reply)
    assert (agent_config["cwd"], agent_config["model"]) == (str(tmp_path / "work"), "large")
    [server] = agent_config["servers"]
    assert (server["command"], server["args"]) == ("/run/rota/bin/rota", ["mcp"])
    assert {"name": "ROTA_SOCKET", "value": "/run/rota/socket/rota.sock"} in server["env"]


@pytest.mark.parametrize(
    ("kind", "tool", "expected_option", "expected_denied_tools"),
    [
        ("bwrap", "Delete files", "allow_once", ()),
        ("none", "Delete files", "reject_once", ("Delete files",)),
        ("none", "mcp__rota__schedule", "allow_once", ()),
    ],
)
async def test_permission_is_granted_when_caged_or_for_schedule_tool(
    run_acp_turn, kind, tool, expected_option, expected_denied_tools
):
    result = await run_acp_turn(f"use {tool}", kind=kind)
    assert (result.reply, result.denied_tools) == (expected_option, expected_denied_tools)


async def test_acp_quota_failure_includes_reset_time(run_acp_turn):
    resets_at_s = int(time.time()) + 3600
    failure = (
        await run_acp_turn(f'fail [-32003, "No more", {{"resetsAt": {resets_at_s}}}]')
    ).failure
    assert (failure.kind, failure.resets_at_ms) == (FailureKind.QUOTA, resets_at_s * 1000)


async def test_acp_quota_failure_after_tool_call_counts_as_wake(run_acp_turn):
    result = await run_acp_turn("exhaust")
    assert (result.failure.kind, result.cost_usd) == (FailureKind.QUOTA, None)
    assert has_reached_model(result)


@pytest.mark.parametrize(
    ("prompt", "kind", "expected_text"),
    [
        ('fail [-32000, "Who are you?"]', FailureKind.LOGIN, "Who are you?"),
        ("crash", FailureKind.OTHER, "status 3 and no answer: out of memory"),
        ("stop max_tokens", FailureKind.OTHER, "max_tokens"),
    ],
)
async def test_acp_failures_are_classified(run_acp_turn, prompt, kind, expected_text):
    failure = (await run_acp_turn(prompt)).failure
    assert failure.kind is kind
    assert expected_text in failure.message


async def test_turn_exceeding_budget_is_cancelled(run_acp_turn):
    result = await run_acp_turn("linger", budget_usd=0.10)
    assert (result.failure.kind, result.cost_usd) == (FailureKind.BUDGET, 0.25)


async def test_non_usd_cost_is_unknown(run_acp_turn):
    assert (await run_acp_turn("credits")).cost_usd is None


@pytest.mark.parametrize(
    "line",
    [
        "hello",
        '{"id": 0, "result": {"protocolVersion": []}}',
        '{"id": 0, "error": 7}',
        '{"id": 0, "error": {"code": [], "message": {}}}',
        '{"id": [], "result": null}',
        '{"id": {}, "method": []}',
    ],
)
async def test_invalid_acp_response_fails_turn(run_acp_turn, line):
    result = await run_acp_turn("hi", command=shlex.join(["sh", "-c", 'read _; echo "$0"', line]))
    assert result.failure.kind is FailureKind.OTHER


async def test_unresponsive_acp_agent_times_out(run_acp_turn):
    result = await run_acp_turn("hi", command="sleep 300", timeout_s=0.5)
    assert result.failure.kind is FailureKind.TIMEOUT
