"""A loopback mock of Anthropic's Messages API, and the path of the real Claude Code binary."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.mock_api import ErrorStep, MockApi, TextStep

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100
MODEL = "claude-sonnet-4-6"
# At that model's $3 and $15 for a million tokens.
COST_PER_CALL = 0.0045


def find_claude_program():
    package = find_spec("claude_agent_sdk") or pytest.skip("claude-agent-sdk is not installed")
    return str(Path(package.origin).parent / "_bundled" / "claude")


def build_quota_error(resets_at_s):
    header_prefix = "anthropic-ratelimit-unified"
    headers = {
        f"{header_prefix}-status": "rejected",
        f"{header_prefix}-reset": resets_at_s,
        f"{header_prefix}-representative-claim": "five_hour",
    }
    return build_api_error(429, "rate_limit_error", "Rate limited", headers)


def build_api_error(status, kind, message, headers=None):
    body = {"type": "error", "error": {"type": kind, "message": message}}
    return ErrorStep(status, body, headers or {})


class MockAnthropic(MockApi):
    path = "/v1/messages"

    def build_env(self, credential="ANTHROPIC_API_KEY"):
        """Return session secrets that restrict Claude Code to this server."""
        return {
            **self.blocking_proxy_env,
            **({credential: "not-a-real-credential"} if credential else {}),
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_MODEL": MODEL,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
        }

    def get_request_text(self, index=-1):
        """Return the messages of the request at `index`, as JSON text."""
        return json.dumps(self.requests[index]["messages"], ensure_ascii=False)

    def build_events(self, step, request):
        request_number = len(self.requests)
        if isinstance(step, TextStep):
            block, stop_reason = {"type": "text", "text": ""}, "end_turn"
            delta = {"type": "text_delta", "text": step.text}
        else:
            block = {
                "type": "tool_use",
                "id": f"toolu_{request_number}",
                "name": step.tool,
                "input": {},
            }
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
            stop_reason = "tool_use"
        message = {
            "id": f"msg_{request_number}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": [],
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 0},
        }
        usage = {"output_tokens": OUTPUT_TOKENS}
        return [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
            {"type": "message_stop"},
        ]
