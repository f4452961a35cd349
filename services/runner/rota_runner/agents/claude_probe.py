"""Queries Claude Code, without a model call, for the state that `--resume` would restore.

A resumed conversation keeps its last model and its cumulative cost, including that of turns whose
result Rota never received. A probe sends only control requests, so it has no cost.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import orjson

from rota_runner.agents.event_stream import JsonObject, parse_json_object
from rota_runner.cages import Cage

# A probe takes about 0.3 s. After this timeout the turn starts without the probe's result.
PROBE_TIMEOUT_S = 20.0

_PROBE_ARGUMENTS = (
    *("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
    *("--no-session-persistence", "--strict-mcp-config"),
)
_CONTROL_REQUESTS = b"".join(
    orjson.dumps({"type": "control_request", "request_id": name, "request": {"subtype": name}})
    + b"\n"
    for name in ("get_settings", "get_usage")
)


class ResumeState(NamedTuple):
    """The cost and model that Claude Code restores for a conversation."""

    total_cost_usd: float | None
    """None if Claude Code did not respond."""
    default_model: str
    """The `--model` value that restores the session's default; empty if that is already active."""


async def probe_resume_state(
    cage: Cage, argv: Sequence[str], env: Mapping[str, str], conversation_id: str, timeout_s: float
) -> ResumeState:
    """Query the state of `conversation_id` and compare its model with a new conversation's."""
    # A second `--settings` would replace the owner's, which may set the model.
    has_settings = any(argument.partition("=")[0] == "--settings" for argument in argv)
    hook_arguments = () if has_settings else ("--settings", '{"disableAllHooks":true}')

    async def run_probe(*arguments: str) -> JsonObject:
        completed = await cage.run(
            [*argv, *_PROBE_ARGUMENTS, *hook_arguments, *arguments],
            stdin=_CONTROL_REQUESTS,
            env=env,
            timeout_s=min(timeout_s, PROBE_TIMEOUT_S),
            redact_stdout=False,
        )
        responses = (parse_json_object(line)["response"] for line in completed.stdout.splitlines())
        return JsonObject(
            {response.get_text("request_id"): response["response"].raw for response in responses}
        )

    resumed_state, fresh_state = await asyncio.gather(
        run_probe("--resume", conversation_id), run_probe()
    )
    resumed_model, fresh_model = (
        response["get_settings"]["applied"].get_name("model")
        for response in (resumed_state, fresh_state)
    )
    # ANTHROPIC_MODEL and `--model` override a resumed model, so then the two are equal.
    # The setting is passed as written: the resolved name lacks a suffix such as `[1m]`.
    configured_model = fresh_state["get_settings"]["effective"].get_name("model") or "default"
    return ResumeState(
        total_cost_usd=resumed_state["get_usage"]["session"].get_number("total_cost_usd"),
        default_model=configured_model if fresh_model not in ("", resumed_model) else "",
    )
