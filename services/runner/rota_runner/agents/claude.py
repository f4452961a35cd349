"""Adapter for Claude Code, which runs `claude -p` and parses its JSON event stream."""

import re
from collections.abc import Mapping
from dataclasses import replace

import orjson

from rota_runner.agents import failures
from rota_runner.agents.base import (
    MAX_DENIED_TOOLS,
    MCP_SERVER,
    MCP_TOOL,
    Failure,
    FailureKind,
    TokenUsage,
    Turn,
    TurnResult,
)
from rota_runner.agents.claude_probe import probe_resume_state
from rota_runner.agents.conversation import ConversationState
from rota_runner.agents.event_stream import JsonObject, truncate_reply
from rota_runner.agents.headless import HeadlessAgent, Transcript
from rota_runner.agents.silent_replies import is_silent_reply
from rota_runner.cages import Cage

# Disabled: with these the model could schedule work outside the calendar and its caps.
BUILTIN_SCHEDULING_TOOLS = (
    "CronCreate",
    "CronDelete",
    "CronList",
    "ScheduleWakeup",
    "RemoteTrigger",
)

_ERROR_KINDS = {
    "rate_limit": FailureKind.QUOTA,
    "billing_error": FailureKind.BILLING,
    "authentication_failed": FailureKind.LOGIN,
}
_RESUME_ERROR = re.compile(r"no conversation found|failed to resume", re.IGNORECASE)


class ClaudeTranscript(Transcript):
    """One process can emit several results: each finished background task starts another turn."""

    def __init__(self, conversation: ConversationState) -> None:
        super().__init__(conversation)
        self._model = ""
        self._started = False
        self._error_kind: FailureKind | None = None
        self._resets_at_ms: int | None = None
        self._waiting_for_quota = False
        self._result_event = JsonObject(None)
        self._active_since_result = False
        self._last_text = ""
        self._reply = ""
        self._silent_reply = ""
        self._usage: TokenUsage | None = None
        self._denied_tools: tuple[str, ...] = ()

    @property
    def should_stop(self) -> bool:
        # Claude Code would sleep for hours; a quota suspension waits without blocking the session.
        return self._waiting_for_quota

    def handle_event(self, event: JsonObject) -> None:
        match event.get_text("type"), event.get_text("subtype"):
            case "system", "init":
                self._started = self._active_since_result = True
                self._set_conversation_id(event.get_text("session_id"))
                self._model = event.get_name("model")
            case "system", "api_retry" if resets_at_s := event["usage_limit"].get_count(
                "resets_at"
            ):
                self._waiting_for_quota, self._resets_at_ms = True, resets_at_s * 1000
            case "assistant", _:
                self._active_since_result = True
                if not event.get_text("parent_tool_use_id"):
                    self._handle_message(event)
            case "rate_limit_event", _:
                rate_limit = event["rate_limit_info"]
                is_blocked = rate_limit.get_text("status") == "rejected" and not rate_limit.raw.get(
                    "isUsingOverage"
                )
                self._resets_at_ms = rate_limit.get_count("resetsAt") * 1000 if is_blocked else None
            case "result", _:
                self._handle_result(event)

    def is_conversation_lost(self, stderr: bytes) -> bool:
        errors = self._join_errors() or stderr.decode(errors="replace")
        return not self._started and bool(_RESUME_ERROR.search(errors))

    def build_result(self, exit_code: int, stderr: bytes, now_ms: int) -> TurnResult:
        failure = self._classify_failure(exit_code, stderr, now_ms)
        total_usd = (
            None if self._active_since_result else self._result_event.get_number("total_cost_usd")
        )
        if not total_usd and self._result_event.get_text("subtype") == "error_during_execution":
            total_usd = None  # A crash reports zero regardless of the actual cost.
        conversation, cost_usd = self.conversation.record_total_cost(total_usd)
        if exit_code and not (
            self._started or self._model_invoked or self.timeout_failure or cost_usd
        ):
            cost_usd = 0.0  # It failed at start-up, before any model call.
        return TurnResult(
            reply=self._reply or ("" if failure else self._silent_reply),
            state=conversation.dump(ClaudeAgent.kind),
            cost_usd=cost_usd,
            usage=self._usage,
            model=self._model,
            denied_tools=self._denied_tools,
            failure=failure,
            over_budget=self._is_complete_over_budget(),
            model_invoked=self._model_invoked,
        )

    def _handle_message(self, event: JsonObject) -> None:
        self._error_kind = _ERROR_KINDS.get(event.get_text("error"))
        self._model_invoked |= not event.get_text("error")
        for block in map(JsonObject, event["message"].get_list("content")):
            if block.get_text("type") == "tool_use" or event.get_text("error"):
                self._last_text = ""
            elif block.get_text("type") == "text":
                self._last_text = truncate_reply(f"{self._last_text}\n\n{block.get_text('text')}")

    def _handle_result(self, event: JsonObject) -> None:
        self._result_event, self._active_since_result = event, False
        text = ""
        if self._is_complete_over_budget():
            text = self._last_text
        elif event.get_text("subtype") == "success" and not event.raw.get("is_error"):
            text = truncate_reply(event.get_text("result"))
        if is_silent_reply(text):
            self._silent_reply = text
        else:
            self._reply = truncate_reply(f"{self._reply}\n\n{text}")
        self._last_text = ""
        if event["usage"].raw:
            self._usage = _add_usage(self._usage or TokenUsage(), event["usage"])
        denied_tools = (
            JsonObject(denial).get_name("tool_name")
            for denial in event.get_list("permission_denials")
        )
        tool_names = dict.fromkeys(filter(None, (*self._denied_tools, *denied_tools)))
        self._denied_tools = tuple(tool_names)[:MAX_DENIED_TOOLS]

    def _is_complete_over_budget(self) -> bool:
        """Return whether the budget was exceeded only by the model call that ended the turn."""
        subtype = self._result_event.get_text("subtype")
        stop_reason = self._result_event.get_text("stop_reason")
        return subtype == "error_max_budget_usd" and stop_reason == "end_turn"

    def _classify_failure(self, exit_code: int, stderr: bytes, now_ms: int) -> Failure | None:
        result, subtype = self._result_event, self._result_event.get_name("subtype")
        kind = self._error_kind or (None if self._resets_at_ms is None else FailureKind.QUOTA)
        if self._waiting_for_quota:
            kind, text = FailureKind.QUOTA, "Claude's usage limit is reached."
        elif not result.raw or (self._active_since_result and exit_code):
            return self.timeout_failure or failures.build_exit_failure(exit_code, stderr)
        elif self._is_complete_over_budget() and (self._reply or self._silent_reply):
            return None
        elif subtype == "error_max_budget_usd":
            kind, text = FailureKind.BUDGET, self._join_errors()
        elif subtype != "success":
            text = self._join_errors() or subtype
        elif result.raw.get("is_error"):
            text = result.get_text("result")  # Here it is Claude Code's message, not the model's.
        else:
            return None
        return failures.classify_failure(
            text, now_ms=now_ms, kind=kind, resets_at_ms=self._resets_at_ms
        )

    def _join_errors(self) -> str:
        return " ".join(
            error for error in self._result_event.get_list("errors") if isinstance(error, str)
        )


def _add_usage(total: TokenUsage, usage: JsonObject) -> TokenUsage:
    cached_tokens = usage.get_count("cache_read_input_tokens")
    uncached_tokens = usage.get_count("input_tokens") + usage.get_count(
        "cache_creation_input_tokens"
    )
    return TokenUsage(
        total.input_tokens + uncached_tokens + cached_tokens,
        total.output_tokens + usage.get_count("output_tokens"),
        total.cached_tokens + cached_tokens,
    )


class ClaudeAgent(HeadlessAgent):
    """Runs Claude Code in print mode, with Rota's MCP server configured."""

    kind = default_command = "claude"
    provider = "anthropic"
    credential_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
    login_arguments = ("auth", "login")
    enforces_budget = True
    cost_limit_description = (
        "Claude Code stops once its own estimate passes the routine's cost limit. It checks after "
        "each model call, so a wake can overshoot by one call. The timeout and the daily caps "
        "also hold."
    )
    denial_remediation = (
        "Allow the tool under permissions.allow in the working directory's .claude/settings.json, "
        "or give the session a cage, where nothing needs permission."
    )

    def _create_transcript(self, conversation: ConversationState) -> Transcript:
        return ClaudeTranscript(conversation)

    def _build_arguments(self, turn: Turn, conversation_id: str, *, caged: bool) -> list[str]:
        # Without `alwaysLoad` the model needs an extra call to search for the tool.
        server = {"command": "rota", "args": ["mcp"], "alwaysLoad": True}
        servers = {"mcpServers": {MCP_SERVER: server}}
        allowed_tools = [f"mcp__{MCP_SERVER}__{MCP_TOOL}"]
        if diff_file := turn.env.get("ROTA_DIFF_FILE"):
            # It is outside the working directory. In a rule, an absolute path starts with "//".
            allowed_tools.append(f"Read(/{diff_file})")
        arguments = [
            *("-p", "--output-format", "stream-json", "--verbose"),
            *("--mcp-config", orjson.dumps(servers).decode()),
            *("--allowedTools", *allowed_tools),
            *("--disallowedTools", ",".join(BUILTIN_SCHEDULING_TOOLS)),
            *("--permission-prompts", "none"),
        ]
        if caged:
            arguments += ["--permission-mode", "bypassPermissions"]
        if conversation_id:
            arguments += ["--resume", conversation_id]
        if turn.model:
            arguments.append(f"--model={turn.model}")
        if turn.budget_usd is not None:
            arguments += ["--max-budget-usd", f"{turn.budget_usd:f}"]
        return arguments

    async def _prepare_resume(
        self, cage: Cage, turn: Turn, conversation: ConversationState
    ) -> tuple[Turn, ConversationState]:
        env = {**self._build_environment(cage), **turn.env}
        state = await probe_resume_state(cage, self.argv, env, conversation.id, turn.timeout_s)
        return (
            replace(turn, model=turn.model or state.default_model),
            conversation.reset_baseline(state.total_cost_usd),
        )

    def _build_environment(self, cage: Cage) -> Mapping[str, str]:
        # As root, Claude Code bypasses permissions only if IS_SANDBOX is set.
        # In a cage its executable is read-only, so auto-update is disabled.
        cage_env = {"IS_SANDBOX": "1", "DISABLE_AUTOUPDATER": "1"} if cage.caged else {}
        return {"CLAUDE_CODE_DISABLE_CRON": "1", **cage_env}
