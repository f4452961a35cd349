"""An ACP agent that keeps its model on resume, and reprices the conversation when it changes.

Its reply is the model's name. With the argument `late` it reports the new price only once prompted.
"""

import asyncio
import json
import sys
from pathlib import Path

import acp
from acp import schema

COST_PER_TURN = {"large": 0.5, "small": 0.125}
STATE_FILE = Path("acp-state.json")


class PersistentAgent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        sessions = schema.SessionCapabilities(resume=schema.SessionResumeCapabilities())
        return schema.InitializeResponse(
            protocol_version=protocol_version,
            agent_capabilities=schema.AgentCapabilities(session_capabilities=sessions),
        )

    async def new_session(self, **_):
        self.model, self.turn_count = "large", 0
        return schema.NewSessionResponse(session_id="s", config_options=self.list_options())

    async def resume_session(self, **_):
        self.model, self.turn_count = json.loads(STATE_FILE.read_text())
        return schema.ResumeSessionResponse(config_options=self.list_options())

    async def set_config_option(self, value, **_):
        self.model = value
        if "late" not in sys.argv:
            await self.report_cost()
        return schema.SetSessionConfigOptionResponse(config_options=self.list_options())

    async def cancel(self, **_):
        pass

    async def prompt(self, prompt, **_):
        if "late" in sys.argv:
            await self.report_cost()
        self.turn_count += 1
        STATE_FILE.write_text(json.dumps([self.model, self.turn_count]))
        if "HANG" in prompt[0].text:
            await asyncio.Event().wait()
        if not prompt[0].text.startswith("/"):
            content = schema.TextContentBlock(type="text", text=self.model)
            chunk = schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)
            await self.client.session_update("s", chunk)
        await self.report_cost()
        return schema.PromptResponse(stop_reason="end_turn")

    async def report_cost(self):
        cost = schema.Cost(amount=COST_PER_TURN[self.model] * self.turn_count, currency="USD")
        update = schema.UsageUpdate(session_update="usage_update", used=1, size=9, cost=cost)
        await self.client.session_update("s", update)

    def list_options(self):
        choices = [
            schema.SessionConfigSelectOption(name=model, value=model) for model in COST_PER_TURN
        ]
        fields = {"id": "m", "name": "Model", "category": "model", "type": "select"}
        return [
            schema.SessionConfigOptionSelect(**fields, current_value=self.model, options=choices)
        ]


if __name__ == "__main__":
    asyncio.run(acp.run_agent(PersistentAgent(), use_unstable_protocol=True))
