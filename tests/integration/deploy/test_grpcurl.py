"""Runs the documented grpcurl commands verbatim inside a cage."""

import json
import re
from pathlib import Path

from tests.support.paths import CHECKOUT
from tests.support.programs import require_program

DOCUMENTATION_PATH = CHECKOUT / "docs" / "schedule-tool.md"


def test_documented_grpcurl_calls_succeed_in_cage(machine, tmp_path):
    grpcurl = Path(require_program("grpcurl")).resolve()
    machine.add_session("work", cage="bwrap", shares=[str(grpcurl)])
    blocks = re.findall(r"```sh\n(grpcurl .*?)```", DOCUMENTATION_PATH.read_text(), re.DOTALL)
    add_script, reflection_script = (
        f'PATH="{grpcurl.parent}:$PATH"; set -e\n{block}' for block in blocks
    )

    def run_in_cage(script):
        return machine.run_cli("session", "exec", "work", "--", "sh", "-c", script).stdout

    first_result, repeated_result = (
        json.loads(run_in_cage(add_script))["results"][0] for _ in range(2)
    )
    assert first_result["undo"] == repeated_result["undo"]
    assert [routine["title"] for routine in machine.run_json("list")] == ["Tea"]
    reflection_output = run_in_cage(reflection_script)
    assert "rpc Apply" in reflection_output
    assert '"title": "Tea"' in reflection_output
