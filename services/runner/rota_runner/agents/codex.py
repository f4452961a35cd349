"""Adapter for OpenAI's Codex, which runs `codex exec --json` and parses its event stream."""

from collections.abc import Mapping

from rota_runner.agents import failures
from rota_runner.agents.base import MCP_SERVER, Failure, TokenUsage, Turn, TurnResult
from rota_runner.agents.conversation import ConversationState
from rota_runner.agents.event_stream import JsonObject, truncate_reply
from rota_runner.agents.headless import HeadlessAgent, Transcript
from rota_runner.cages import Cage

# By default Codex passes an MCP server only the listed variables, requests approval for each call,
# and starts the turn without waiting for the server's tools.
_MCP_SERVER_CONFIG = (
    f'mcp_servers.{MCP_SERVER}={{command="rota",args=["mcp"],'
    'env_vars=["ROTA_SOCKET","ROTA_SESSION","TRACEPARENT","PYTHONUSERBASE"],'
    'default_tools_approval_mode="approve",required=true,startup_timeout_sec=60}'
)


class CodexTranscript(Transcript):
    """Builds a turn's result from the events of `codex exec --json`."""

    def __init__(self, conversation: ConversationState) -> None:
        super().__init__(conversation)
        self._started = False
        self._reply = ""
        self._error = ""
        self._total_usage: TokenUsage | None = None

    @property
    def should_stop(self) -> bool:
        return False

    def handle_event(self, event: JsonObject) -> None:
        match event.get_text("type"):
            case "thread.started":
                self._started = True
                self._set_conversation_id(event.get_text("thread_id"))
            # An item of type "error" is a Codex warning, not model output.
            case "item.started" | "item.completed" if event["item"].get_text("type") != "error":
                self._model_invoked = True
                if event["item"].get_text("type") == "agent_message":
                    self._reply = event["item"].get_text("text")
            case "error":
                self._error = event.get_text("message")
            case "turn.failed":
                self._error = event["error"].get_text("message") or self._error
            case "turn.completed":
                token_keys = "input_tokens", "output_tokens", "cached_input_tokens"
                self._total_usage = TokenUsage(*map(event["usage"].get_count, token_keys))

    def is_conversation_lost(self, stderr: bytes) -> bool:
        # The thread is absent, or unreadable. Other resume errors, such as MCP's, are transient.
        causes = b"no rollout found", b"thread-store"
        return not self._started and any(cause in stderr for cause in causes)

    def build_result(self, exit_code: int, stderr: bytes, now_ms: int) -> TurnResult:
        failure: Failure | None = None
        if self._total_usage is None and self.timeout_failure:
            failure = self.timeout_failure
        elif self._total_usage is None and self._error:
            failure = failures.classify_failure(self._error, now_ms=now_ms)
        elif self._total_usage is None:
            failure = failures.build_exit_failure(exit_code, stderr)
        conversation, usage = self.conversation.record_total_usage(self._total_usage)
        return TurnResult(
            reply="" if failure else truncate_reply(self._reply),
            state=conversation.dump(CodexAgent.kind),
            usage=usage,
            failure=failure,
            model_invoked=self._model_invoked,
        )


class CodexAgent(HeadlessAgent):
    """Runs Codex non-interactively, with Rota's MCP server configured."""

    kind = default_command = "codex"
    provider = "openai"
    credential_variables = ("CODEX_API_KEY", "OPENAI_API_KEY", "CODEX_ACCESS_TOKEN")
    login_arguments = ("login", "--device-auth")
    cost_limit_description = (
        "Codex reports tokens but no cost, and takes no budget, so a cost limit does not bound it. "
        "The timeout and the daily cap on wakes do."
    )

    def _create_transcript(self, conversation: ConversationState) -> Transcript:
        return CodexTranscript(conversation)

    def _build_environment(self, cage: Cage) -> Mapping[str, str]:
        # `codex exec` ignores OPENAI_API_KEY. Only a secret is used, since it overrides any login.
        secrets = cage.spec.secrets
        api_key = secrets.get("CODEX_API_KEY") or secrets.get("OPENAI_API_KEY")
        return {"CODEX_API_KEY": api_key} if api_key else {}

    def _build_arguments(self, turn: Turn, conversation_id: str, *, caged: bool) -> list[str]:
        # `-c` precedes `exec`, like the owner's overrides: one after `exec` would replace those.
        arguments = ["-c", _MCP_SERVER_CONFIG, "exec", "--json", "--skip-git-repo-check"]
        if caged:
            arguments.append("--dangerously-bypass-approvals-and-sandbox")
        if turn.model:
            arguments.append(f"--model={turn.model}")
        if conversation_id:
            arguments += ["resume", conversation_id]
        return [*arguments, "-"]
