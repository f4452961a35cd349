"""An agent can read the untruncated diff from ROTA_DIFF_FILE."""

import json
import os

from rota_runner.agents import Turn, create_agent
from tests.support.cages import create_test_cage
from tests.support.mock_anthropic import MockAnthropic, find_claude_program
from tests.support.mock_api import ToolCallStep


async def test_uncaged_claude_can_read_only_own_diff_file(tmp_path, monkeypatch, stub_mcp_env):
    settings = tmp_path / "owner/.claude/settings.json"
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps({"permissions": {"defaultMode": "default"}}))
    for name in set(os.environ) - {"PATH", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "owner"))
    diff_file, other_file = tmp_path / "owner/routine.diff", tmp_path / "owner/other.diff"
    diff_file.write_text("+the last change\n")
    other_file.write_text("+another routine's change\n")
    with MockAnthropic() as api:
        api.queue_steps(
            *(ToolCallStep("Read", {"file_path": str(path)}) for path in (diff_file, other_file))
        )
        cage = create_test_cage(tmp_path, "none", secrets=api.build_env() | stub_mcp_env)
        turn = Turn("Go.", 90, env={"ROTA_DIFF_FILE": str(diff_file)})
        await create_agent("claude", find_claude_program()).run_turn(cage, turn)
        assert "the last change" in api.get_request_text()
        assert "another routine" not in api.get_request_text()
