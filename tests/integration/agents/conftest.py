"""Fixtures for testing agent adapters without running the services."""

import os
import sys

import pytest

_EMPTY_MCP_SERVER_SOURCE = """
import json, sys
for request in map(json.loads, sys.stdin):
    info = {"protocolVersion": "2025-06-18", "capabilities": {}}
    info["serverInfo"] = {"name": "rota", "version": "0"}
    results = {"initialize": {"result": info}, "tools/list": {"result": {"tools": []}}}
    response = results.get(request["method"], {"error": {"code": -32601, "message": "Unknown"}})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
"""


@pytest.fixture
def stub_mcp_env(tmp_path):
    """Environment variables that replace `rota mcp` with an MCP server that has no tools.

    The real server would wait for a toolgate. tests/acceptance tests it with the agents.
    """
    script = tmp_path / "work/.bin/rota"
    script.parent.mkdir(parents=True)
    script.write_text(f"#!{sys.executable} -IS{_EMPTY_MCP_SERVER_SOURCE}")
    script.chmod(0o755)
    return {"PATH": f"{script.parent}:{os.defpath}"}
