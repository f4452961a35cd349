"""A loopback mock of OpenAI's Responses API, and the path of the real Codex binary."""

import json
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.mock_api import ErrorStep, MockApi, TextStep

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100


def find_codex_program():
    package = find_spec("codex_cli_bin") or pytest.skip("openai-codex-cli-bin is not installed")
    return str(Path(package.origin).parent / "bin" / "codex")


def build_quota_error(resets_at_s):
    error = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": resets_at_s}
    return ErrorStep(429, {"error": error})


class MockOpenAI(MockApi):
    path = "/v1/responses"

    def build_env(self):
        return {**self.blocking_proxy_env, "MOCK_API_KEY": "not-a-real-credential"}

    def build_agent_command(self):
        """Return an `--agent-cmd` value that restricts Codex to this server."""
        provider = (
            f'{{name="mock",base_url="{self.url}/v1",wire_api="responses",env_key="MOCK_API_KEY",'
            "request_max_retries=0,stream_max_retries=0}"
        )
        settings = [
            f"model_providers.mock={provider}",
            'model_provider="mock"',
            'model="mock-model"',
            "analytics.enabled=false",
            "check_for_update_on_startup=false",
            "features.plugins=false",
        ]
        return shlex.join(
            [
                find_codex_program(),
                *(argument for setting in settings for argument in ("-c", setting)),
            ]
        )

    def get_request_text(self, index=-1):
        """Return the input of the request at `index`, as JSON text."""
        return json.dumps(self.requests[index]["input"], ensure_ascii=False)

    def build_events(self, step, request):
        request_number = len(self.requests)
        if isinstance(step, TextStep):
            content = [{"type": "output_text", "text": step.text}]
            item = {
                "type": "message",
                "id": f"msg_{request_number}",
                "role": "assistant",
                "content": content,
            }
        else:
            namespace, _, name = step.tool.rpartition(".")
            item = {
                "type": "function_call",
                "call_id": f"call_{request_number}",
                "name": name,
                "arguments": json.dumps(step.arguments),
                **({"namespace": namespace} if namespace else {}),
            }
        usage = {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        }
        return [
            {"type": "response.created", "response": {"id": f"resp_{request_number}"}},
            {"type": "response.output_item.done", "item": item},
            {
                "type": "response.completed",
                "response": {"id": f"resp_{request_number}", "usage": usage},
            },
        ]
