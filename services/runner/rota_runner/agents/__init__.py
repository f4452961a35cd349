"""Agent adapters: each runs a prompt in a session's cage and returns the reply and its cost."""

from rota.errors import BadInputError
from rota_runner.agents.acp import AcpAgent
from rota_runner.agents.base import Agent, Failure, FailureKind, TokenUsage, Turn, TurnResult
from rota_runner.agents.claude import ClaudeAgent
from rota_runner.agents.codex import CodexAgent
from rota_runner.agents.command import CommandAgent

__all__ = [
    "AGENT_KINDS",
    "Agent",
    "Failure",
    "FailureKind",
    "TokenUsage",
    "Turn",
    "TurnResult",
    "create_agent",
]

_AGENT_CLASSES: dict[str, type[Agent]] = {
    "claude": ClaudeAgent,
    "codex": CodexAgent,
    "acp": AcpAgent,
    "command": CommandAgent,
}
AGENT_KINDS = tuple(_AGENT_CLASSES)


def create_agent(kind: str, command: str = "") -> Agent:
    """Create an agent adapter.

    `command` is a shell command if `kind` is "command", otherwise a program and its arguments.
    """
    if kind not in _AGENT_CLASSES:
        raise BadInputError(
            f"There is no agent {kind!r}. Use {', '.join(_AGENT_CLASSES)}.", field="agent"
        )
    return _AGENT_CLASSES[kind](command)
