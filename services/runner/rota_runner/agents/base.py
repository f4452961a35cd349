"""The `Agent` base class, and the request and result types of one conversation turn."""

import hashlib
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import PurePath
from typing import ClassVar

from rota.errors import BadInputError
from rota_runner.cages import Cage, CageSpec

# Several times the maximum length of one model message.
MAX_REPLY_BYTES = 256 * 1024
# Maximum number of denied tool names that one turn reports to the owner.
MAX_DENIED_TOOLS = 20
SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh")

MCP_SERVER = "rota"
MCP_TOOL = "schedule"


class FailureKind(StrEnum):
    """Category of a failed turn."""

    QUOTA = "quota"
    LOGIN = "login"
    BILLING = "billing"
    BUDGET = "budget"
    TIMEOUT = "timeout"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Failure:
    """The cause of a failed turn."""

    kind: FailureKind
    message: str
    """The agent's error message, truncated. Untrusted text."""
    resets_at_ms: int | None = None
    """Quota reset time, if the provider reported a plausible one."""


@dataclass(frozen=True, slots=True)
class TokenUsage:
    """Token counts of one turn. `input_tokens` includes cache reads and cache writes."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Turn:
    """Parameters of one agent invocation."""

    prompt: str = field(repr=False)
    timeout_s: float
    state: str = ""
    """The previous result's `state`, to resume that conversation; empty to start a new one."""
    model: str = ""
    budget_usd: float | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    save_checkpoint: Callable[[str], None] = field(default=lambda _state: None, repr=False)
    """Durably stores the `state` to resume from if the runner crashes during this turn."""


@dataclass(frozen=True, slots=True)
class TurnResult:
    """Reply, cost and conversation state produced by one turn."""

    reply: str = field(default="", repr=False)
    state: str = ""
    """Opaque conversation state. Pass it to the next turn, also after a failure."""
    cost_usd: float | None = None
    """The agent's cost estimate for this turn alone; None if it reported none."""
    usage: TokenUsage | None = None
    model: str = ""
    denied_tools: tuple[str, ...] = ()
    failure: Failure | None = None
    """If `reply` is also set, the failure is in follow-up work after the reply was complete."""
    model_invoked: bool = False
    """Whether model output was observed. An aborted turn may report neither cost nor tokens."""
    restarted: bool = False
    """The conversation could not be resumed, so this turn started a new one."""
    over_budget: bool = False
    """The reply is complete, and the turn's cost exceeded `Turn.budget_usd`."""


class Agent(ABC):
    """Base class of agent adapters. Subclasses implement `run_turn`."""

    kind: ClassVar[str]
    default_command: ClassVar[str] = ""
    provider: ClassVar[str] = ""
    """The provider name in OpenTelemetry's GenAI conventions."""
    credential_variables: ClassVar[tuple[str, ...]] = ()
    """Names of the secrets that, when set, select the provider account."""
    login_arguments: ClassVar[tuple[str, ...]] = ()
    enforces_budget: ClassVar[bool] = False
    """Whether the agent always reports its cost and stops at `Turn.budget_usd`."""
    cost_limit_description: ClassVar[str]
    """User-facing description of the limits that apply to this agent's cost."""
    denial_remediation: ClassVar[str] = ""

    def __init__(self, command: str = "") -> None:
        self.command = command.strip() or self.default_command
        if not self.command:
            raise BadInputError(
                f"The agent {self.kind!r} needs the command to run. Give it with --agent-cmd.",
                field="agent_cmd",
            )
        self.argv = self._split_command()

    @abstractmethod
    async def run_turn(self, cage: Cage, turn: Turn) -> TurnResult:
        """Run one turn in `cage`. Agent errors are returned in `TurnResult.failure`.

        Raises only cage errors. Cancelling the call kills the agent process.
        """

    @property
    def programs(self) -> tuple[str, ...]:
        """Programs to mount in the cage: the executable and, for an interpreter, its script."""
        scripts = [
            argument for argument in self.argv[1:] if PurePath(argument).suffix in SCRIPT_SUFFIXES
        ]
        return (*self.argv[:1], *scripts[:1])

    def build_login_argv(self) -> list[str]:
        """Return the argv of the agent's login command, which needs no local browser."""
        if not self.login_arguments:
            raise BadInputError(
                f"Rota does not know how a {self.kind!r} agent signs in. Run its own command with "
                "`rota session exec NAME -- ...`, or give it a key with `rota session set NAME "
                "--secret VARIABLE`."
            )
        return [*self.programs, *self.login_arguments]

    def compute_login_id(self, spec: CageSpec) -> str:
        """Return an identifier that is equal for sessions that share a login, and so a quota."""
        credential_values = [
            spec.secrets[name] for name in self.credential_variables if name in spec.secrets
        ]
        home_key = "" if spec.kind == "none" else spec.session
        login_key = credential_values or [
            home_key,
            "" if self.credential_variables else self.command,
        ]
        return f"{self.kind}:{hashlib.sha256(repr(login_key).encode()).hexdigest()[:16]}"

    def _split_command(self) -> list[str]:
        try:
            return shlex.split(self.command)
        except ValueError as error:
            raise BadInputError(f"--agent-cmd: {error}.", field="agent_cmd") from error
