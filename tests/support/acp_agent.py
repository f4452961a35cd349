"""A scripted agent built on the ACP SDK. The prompt's first word selects its behaviour."""

import asyncio
import json
import os
import sys
from pathlib import Path

import acp
from acp import schema

COST_PER_TURN = 0.25


class ScriptedAgent:
    def __init__(self, resume_method):
        self.resume_method = resume_method
        self.model = "small"
        self.cancelled = asyncio.Event()

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        resume = schema.SessionResumeCapabilities() if self.resume_method == "resume" else None
        capabilities = schema.AgentCapabilities(
            load_session=self.resume_method == "load",
            session_capabilities=schema.SessionCapabilities(resume=resume),
        )
        return schema.InitializeResponse(
            protocol_version=protocol_version, agent_capabilities=capabilities
        )

    async def new_session(self, cwd, mcp_servers, **_):
        self.cwd, self.servers, self.history = cwd, mcp_servers, []
        models = [
            schema.SessionConfigSelectOption(name=model, value=model)
            for model in ("small", "large")
        ]
        option = schema.SessionConfigOptionSelect(
            id="m",
            name="Model",
            category="model",
            type="select",
            current_value="small",
            options=models,
        )
        return schema.NewSessionResponse(session_id=os.urandom(4).hex(), config_options=[option])

    async def resume_session(self, session_id, **_):
        if not self.get_session_path(session_id).exists():
            raise acp.RequestError.resource_not_found()
        self.history = json.loads(self.get_session_path(session_id).read_text())
        return schema.ResumeSessionResponse()

    async def load_session(self, session_id, **_):
        await self.resume_session(session_id)
        for prompt in self.history:
            await self.send_text(session_id, f"replayed {prompt}")
        return schema.LoadSessionResponse()

    async def set_config_option(self, config_id, session_id, value, **_):
        self.model = value
        return schema.SetSessionConfigOptionResponse(config_options=[])

    async def cancel(self, session_id, **_):
        self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        keyword, _, argument = prompt[0].text.partition(" ")
        self.history.append(prompt[0].text)
        self.get_session_path(session_id).write_text(json.dumps(self.history))
        if keyword == "exhaust":
            call = schema.ToolCallStart(session_update="tool_call", tool_call_id="1", title="make")
            await self.client.session_update(session_id=session_id, update=call)
            raise acp.RequestError(-32003, "No more")
        cost = schema.Cost(amount=COST_PER_TURN * len(self.history), currency="USD")
        if keyword == "credits":
            cost.currency = "credits"
        usage = schema.UsageUpdate(session_update="usage_update", used=1, size=9, cost=cost)
        await self.client.session_update(session_id=session_id, update=usage)
        if keyword == "fail":
            raise acp.RequestError(*json.loads(argument))
        if keyword == "crash":
            print("out of memory", file=sys.stderr, flush=True)
            os._exit(3)
        if keyword == "linger":
            await self.cancelled.wait()
            return schema.PromptResponse(stop_reason="cancelled")
        if keyword == "use":
            await self.send_text(
                session_id, await self.request_tool_permission(session_id, argument)
            )
        elif keyword == "describe":
            servers = [server.model_dump(exclude_none=True) for server in self.servers]
            agent_config = {"cwd": self.cwd, "servers": servers, "model": self.model}
            await self.send_text(session_id, json.dumps(agent_config))
        else:
            await self.send_text(session_id, "Heard: ")
            await self.send_text(session_id, ", ".join(self.history))
        return schema.PromptResponse(stop_reason=argument if keyword == "stop" else "end_turn")

    async def request_tool_permission(self, session_id, tool):
        options = [
            schema.PermissionOption(option_id=kind, name=kind, kind=kind)
            for kind in ("allow_always", "allow_once", "reject_once")
        ]
        call = schema.ToolCallUpdate(tool_call_id="1", title=tool)
        response = await self.client.request_permission(
            session_id=session_id, tool_call=call, options=options
        )
        return response.outcome.option_id

    async def send_text(self, session_id, text):
        content = schema.TextContentBlock(type="text", text=text)
        chunk = schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)
        await self.client.session_update(session_id=session_id, update=chunk)

    def get_session_path(self, session_id):
        return Path(f"{session_id}.session")


if __name__ == "__main__":
    asyncio.run(acp.run_agent(ScriptedAgent(sys.argv[1]), use_unstable_protocol=True))
