"""Runs one turn of an ACP agent, using the official SDK over the caged process's stdio."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, cast

import acp
import orjson
from acp import schema
from acp.client.connection import ClientSideConnection
from pydantic import ValidationError

from rota.host import clock
from rota.host.process.base import MAX_STDERR_BYTES, Process
from rota_runner.agents import failures
from rota_runner.agents.base import (
    MAX_DENIED_TOOLS,
    MAX_REPLY_BYTES,
    MCP_SERVER,
    MCP_TOOL,
    Failure,
    FailureKind,
    TokenUsage,
    Turn,
    TurnResult,
)
from rota_runner.agents.conversation import ConversationState
from rota_runner.agents.event_stream import (
    MAX_NAME_CHARS,
    MAX_NUMBER,
    JsonObject,
    read_events,
    truncate_reply,
)
from rota_runner.cages import Cage, build_shell_argv

# The SDK logs every invalid message, so an agent could fill the disk.
logging.getLogger("acp").setLevel(logging.CRITICAL)

AGENT_KIND = "acp"
# Time for an agent to save its session and exit after its stdin is closed.
EXIT_GRACE_S = 2.0
# An agent waits for each response, so this many are queued only if it has stopped reading.
MAX_UNSENT_MESSAGES = 100

_ERROR_KINDS = {-32000: FailureKind.LOGIN, -32003: FailureKind.QUOTA}
# ACP has no standard name for an MCP server's tool. These are the forms that agents use.
_SCHEDULE_TOOL_NAMES = (
    f"mcp__{MCP_SERVER}__{MCP_TOOL}",
    f"{MCP_SERVER}_{MCP_TOOL}",
    f"{MCP_SERVER}/{MCP_TOOL}",
    f"{MCP_TOOL} ({MCP_SERVER} MCP Server)",
)
# ACP requires absolute paths, which must be resolved inside the cage.
_PRINT_PATHS_COMMAND = 'printf "%s\\0" "$PWD" "$(command -v rota)" "$ROTA_SOCKET"'


class _TurnFailedError(Exception):
    def __init__(self, kind: FailureKind, message: str) -> None:
        self.failure = Failure(kind, message)


class _ProcessTransport:
    """Replaces the SDK's transport, which requires asyncio pipes and has no line length limit."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._events = read_events(process.stdout)
        self._send_lock = asyncio.Lock()
        self._unsent_count = 0

    async def send(self, message: dict[str, Any]) -> None:
        self._unsent_count += 1
        try:
            async with self._send_lock:
                await self._process.write(orjson.dumps(message, default=str) + b"\n")
        finally:
            self._unsent_count -= 1

    async def receive(self) -> dict[str, Any] | None:
        event = await anext(self._events, None)
        return event.raw if event and self._unsent_count < MAX_UNSENT_MESSAGES else None

    async def close(self) -> None:
        await self._process.close_stdin()


class _AcpClient:
    """The ACP client. It has no file or terminal capability, which would bypass the cage."""

    def __init__(self, turn: Turn, *, caged: bool) -> None:
        self.conversation = ConversationState.load(turn.state, AGENT_KIND)
        self.restarted = False
        self.budget_exceeded = asyncio.Event()
        self._turn, self._caged = turn, caged
        self._is_prompt_sent = False
        self._has_used_tool = False
        self._reply = ""
        self._is_reply_superseded = False
        self._total_usd: float | None = None
        self._total_usage: TokenUsage | None = None
        self._denied_tools: dict[str, None] = {}

    async def session_update(self, session_id: str, update: object, **_: object) -> None:
        match update:
            case schema.UsageUpdate():
                self._record_usage(JsonObject(update.model_dump()))
            case _ if not self._is_prompt_sent:
                pass  # Loading a session replays its history.
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                reply_prefix = "" if self._is_reply_superseded else self._reply
                self._reply, self._is_reply_superseded = (
                    (reply_prefix + text)[:MAX_REPLY_BYTES],
                    False,
                )
            case schema.ToolCallStart():
                # As with the other agents, the reply is the text after the last tool call.
                self._is_reply_superseded = self._has_used_tool = True

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: object,
    ) -> schema.RequestPermissionResponse:
        tool_name = tool_call.name or tool_call.title or "a tool"
        # A shell call's title is its command, so the model could spoof the schedule tool's name.
        is_schedule_tool = tool_name in _SCHEDULE_TOOL_NAMES and tool_call.kind in (None, "other")
        is_allowed = self._caged or is_schedule_tool
        if not is_allowed and len(self._denied_tools) < MAX_DENIED_TOOLS:
            self._denied_tools[tool_name[:MAX_NAME_CHARS]] = None
        for kind in ("allow_once", "allow_always") if is_allowed else ("reject_once",):
            for option in options:
                if option.kind == kind:
                    outcome = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                    return schema.RequestPermissionResponse(outcome=outcome)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    async def run_prompt(
        self, agent: ClientSideConnection, cwd: str, mcp_server: schema.McpServerStdio
    ) -> None:
        initialize_response = await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        options = await self._open_session(
            agent, initialize_response.agent_capabilities, cwd, mcp_server
        )
        session_id = self.conversation.id
        await self._select_model(agent, options)
        await asyncio.sleep(0)  # Handles pending history updates before the prompt is sent.
        self._turn.save_checkpoint(replace(self.conversation, cost_is_stale=True).dump(AGENT_KIND))
        self._is_prompt_sent = True
        prompt_task = asyncio.create_task(
            agent.prompt(
                session_id=session_id,
                prompt=[schema.TextContentBlock(type="text", text=self._turn.prompt)],
            )
        )
        budget_task = asyncio.create_task(self.budget_exceeded.wait())
        try:
            await asyncio.wait([prompt_task, budget_task], return_when=asyncio.FIRST_COMPLETED)
            if not prompt_task.done() and self._reply and not self._is_reply_superseded:
                # The call that exceeded the limit may have been the last, with a complete reply.
                await asyncio.wait([prompt_task], timeout=EXIT_GRACE_S)
            if not prompt_task.done():
                await agent.cancel(session_id=session_id)
                await asyncio.wait([prompt_task], timeout=EXIT_GRACE_S)
            stop_reason = prompt_task.result().stop_reason if prompt_task.done() else "cancelled"
        finally:
            prompt_task.cancel()
            budget_task.cancel()
        if stop_reason == "cancelled" and self.budget_exceeded.is_set():
            message = f"Stopped on passing the cost limit of ${self._turn.budget_usd:g}."
            raise _TurnFailedError(FailureKind.BUDGET, message)
        if stop_reason != "end_turn":
            raise _TurnFailedError(FailureKind.OTHER, f"The agent stopped early: {stop_reason}.")

    def build_result(self, failure: Failure | None) -> TurnResult:
        conversation, cost_usd = self.conversation.record_total_cost(self._total_usd)
        conversation, usage = conversation.record_total_usage(self._total_usage)
        return TurnResult(
            reply="" if failure else truncate_reply(self._reply),
            state=conversation.dump(AGENT_KIND),
            cost_usd=cost_usd,
            usage=usage,
            model=self._turn.model,
            denied_tools=tuple(self._denied_tools),
            failure=failure,
            # Text alone is not evidence of a model call: it may be the agent's quota message.
            model_invoked=self._has_used_tool,
            restarted=self.restarted,
            over_budget=self.budget_exceeded.is_set() and not failure,
        )

    async def _select_model(self, agent: ClientSideConnection, options: Sequence[Any]) -> None:
        """Set the routine's model, or undo the previous routine's: some agents persist it."""
        conversation, model = self.conversation, self._turn.model
        option = next((option for option in options if option.category == "model"), None)
        # An agent need not list its options again on resume.
        option_id = option.id[:MAX_NAME_CHARS] if option else conversation.model_option
        current_model = str(option.current_value)[:MAX_NAME_CHARS] if option else ""
        if model and not option_id:
            raise _TurnFailedError(
                FailureKind.OTHER,
                "This agent offers no choice of model. Take the model out of the routine, "
                "and name it in --agent-cmd.",
            )
        is_overridden = bool(conversation.override_model) and current_model in (
            "",
            conversation.override_model,
        )
        default_model = conversation.default_model if is_overridden or not option else current_model
        if value := model or (default_model if is_overridden else ""):
            response = await agent.set_config_option(
                config_id=option_id, session_id=conversation.id, value=value
            )
            # The agent may resolve an alias, and reports the resolved name on resume.
            for updated_option in response.config_options:
                if model and updated_option.id == option_id:
                    model = str(updated_option.current_value)[:MAX_NAME_CHARS]
        self.conversation = replace(
            self.conversation,
            model_option=option_id,
            default_model=default_model,
            override_model=model,
        )

    async def _open_session(
        self,
        agent: ClientSideConnection,
        capabilities: schema.AgentCapabilities | None,
        cwd: str,
        mcp_server: schema.McpServerStdio,
    ) -> Sequence[Any]:
        """Resume the conversation or create one, and return its configuration options."""
        supports_resume = (
            capabilities
            and capabilities.session_capabilities
            and capabilities.session_capabilities.resume is not None
        )
        if self.conversation.id and capabilities and (supports_resume or capabilities.load_session):
            reopen_session = agent.resume_session if supports_resume else agent.load_session
            try:
                resumed_session = await reopen_session(
                    session_id=self.conversation.id, cwd=cwd, mcp_servers=[mcp_server]
                )
                return resumed_session.config_options or []
            except acp.RequestError as error:
                if _classify_request_error(error).kind is not FailureKind.OTHER:
                    raise
        self.restarted = bool(self.conversation.id)
        new_session = await agent.new_session(cwd=cwd, mcp_servers=[mcp_server])
        self.conversation = ConversationState(new_session.session_id[:MAX_NAME_CHARS])
        return new_session.config_options or []

    def _record_usage(self, update: JsonObject) -> None:
        if self._is_prompt_sent and (token_counts := update["cumulative_usage"]).raw:
            token_keys = "input_tokens", "output_tokens", "cached_read_tokens"
            self._total_usage = TokenUsage(*map(token_counts.get_count, token_keys))
        if update["cost"].get_text("currency").upper() == "USD":
            total_usd = update["cost"].get_number("amount")
            is_repriced = total_usd is not None and total_usd < self.conversation.cost_usd
            if not self._is_prompt_sent or is_repriced or self.conversation.cost_is_stale:
                self.conversation = self.conversation.reset_baseline(total_usd)
                self._total_usd = None
                return
            self._total_usd = total_usd
            _, cost_usd = self.conversation.record_total_cost(self._total_usd)
            if self._turn.budget_usd is not None and (cost_usd or 0) > self._turn.budget_usd:
                self.budget_exceeded.set()


async def run_acp_turn(argv: Sequence[str], cage: Cage, turn: Turn) -> TurnResult:
    """Start the agent `argv` in `cage`, send `turn.prompt`, and return the result."""
    deadline = asyncio.get_running_loop().time() + turn.timeout_s
    client = _AcpClient(turn, caged=cage.caged)
    path_query = await cage.run(
        build_shell_argv(_PRINT_PATHS_COMMAND), timeout_s=turn.timeout_s, redact_stdout=False
    )
    if path_query.stdout.count(b"\0") != 3:
        return client.build_result(
            failures.build_exit_failure(path_query.exit_code, path_query.stderr)
        )
    cwd, rota_path, socket, _ = os.fsdecode(path_query.stdout).split("\0")
    env = {**turn.env, "ROTA_SOCKET": socket, "ROTA_SESSION": cage.spec.session}
    mcp_server = schema.McpServerStdio(
        name=MCP_SERVER,
        command=rota_path,
        args=["mcp"],
        env=[schema.EnvVariable(name=name, value=value) for name, value in env.items()],
    )
    failure, is_disconnected = None, False
    async with await cage.spawn(argv, turn.env) as process:
        process.stderr.start_capture(MAX_STDERR_BYTES, keep_tail=True)
        agent = acp.connect_to_agent(cast(acp.Client, client), _ProcessTransport(process))
        try:
            async with asyncio.timeout_at(deadline):
                await client.run_prompt(agent, cwd, mcp_server)
        except TimeoutError:
            failure = failures.build_timeout_failure(turn.timeout_s)
        except _TurnFailedError as error:
            failure = error.failure
        except acp.RequestError as error:
            failure = _classify_request_error(error)
        except ValidationError:
            failure = Failure(FailureKind.OTHER, "The agent's response is not a valid ACP message.")
        except ConnectionError:
            is_disconnected = True
        finally:
            await agent.close()
        grace_deadline = min(deadline, asyncio.get_running_loop().time() + EXIT_GRACE_S)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(grace_deadline):
                await process.wait()
    exit_code = await process.wait()
    return client.build_result(
        failures.build_exit_failure(exit_code, process.stderr.captured_bytes)
        if is_disconnected
        else failure
    )


def _classify_request_error(error: acp.RequestError) -> Failure:
    data = JsonObject(error.data)
    return failures.classify_failure(
        f"{error} {data.get_text('details') or data.get_text('message')}",
        now_ms=clock.get_now_ms(),
        kind=_ERROR_KINDS.get(error.code) if isinstance(error.code, int) else None,
        resets_at_ms=_parse_reset_ms(data.raw.get("resetsAt")),
    )


def _parse_reset_ms(value: object) -> int | None:
    """Convert `value` (ISO 8601, epoch seconds or epoch milliseconds) to epoch milliseconds."""
    with contextlib.suppress(ValueError, OverflowError):
        if isinstance(value, str):
            return int(datetime.fromisoformat(value).timestamp() * 1000)
        if isinstance(value, int | float):
            return int(value if value > MAX_NUMBER else value * 1000)
    return None
