"""Registers a session's MCP server with the user's own Claude Code."""

import json
import shutil
import subprocess
from pathlib import Path

from rota.client import connection
from rota.errors import RefusedError
from rota.host.launcher import build_module_command

_MCP_SERVER_NAME = "rota"
_CLAUDE_TIMEOUT_S = 60


def find_repository_root(start_directory: Path) -> Path:
    """Return the git root of `start_directory`, by which Claude Code keys a project's settings."""
    return next(
        (
            directory
            for directory in (start_directory, *start_directory.parents)
            if (directory / ".git").exists()
        ),
        start_directory,
    )


def build_registration_command(session: str) -> list[str]:
    program, *arguments = build_module_command("rota", "mcp", "--session", session)
    environment = {"ROTA_HOME": str(connection.get_home().root)}
    server = {"type": "stdio", "command": program, "args": arguments, "env": environment}
    # The local scope is per user and project, and is stored outside the repository.
    return ["claude", "mcp", "add-json", "--scope", "local", _MCP_SERVER_NAME, json.dumps(server)]


def register_with_claude(registration_command: list[str], directory: Path) -> bool:
    """Run `registration_command` in `directory`. Returns False if Claude Code is not installed.

    Its settings file is not edited directly, because a running Claude Code also writes to it.
    """
    if not shutil.which(registration_command[0]):
        return False

    def run_claude(argv: list[str]) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                argv,
                cwd=directory,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_CLAUDE_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise RefusedError(
                f"`claude mcp` timed out after {_CLAUDE_TIMEOUT_S} s. Run `rota init` again."
            ) from None

    # `add-json` does not replace an existing server, so remove any earlier registration.
    run_claude(["claude", "mcp", "remove", "--scope", "local", _MCP_SERVER_NAME])
    if (result := run_claude(registration_command)).returncode:
        raise RefusedError(
            f"The session was created, but `claude mcp add-json` failed: {result.stderr.strip()}"
        )
    return True
