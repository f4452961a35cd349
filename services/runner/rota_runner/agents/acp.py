"""Adapter for agents that implement the Agent Client Protocol, such as Gemini CLI or OpenCode."""

import asyncio
import importlib

from rota_runner.agents.base import Agent, Turn, TurnResult
from rota_runner.cages import Cage


class AcpAgent(Agent):
    """Runs each turn over ACP. `acp_client` holds the protocol logic."""

    kind = "acp"
    cost_limit_description = (
        "ACP has no budget. If the agent reports its cost in dollars, Rota stops the turn once "
        "that passes the routine's cost limit; if not, only the timeout and the daily cap on "
        "wakes bound it."
    )
    denial_remediation = (
        "Allow the tool in the agent's own settings, "
        "or give the session a cage, where nothing needs permission."
    )

    async def run_turn(self, cage: Cage, turn: Turn) -> TurnResult:
        # The SDK is slow to import, so it is loaded lazily, off the event loop.
        await asyncio.to_thread(importlib.import_module, "acp")
        from rota_runner.agents.acp_client import run_acp_turn

        return await run_acp_turn(self.argv, cage, turn)
