"""Base classes for agent CLIs that read a prompt from stdin and print JSON lines."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace

from rota.host import clock
from rota.host.process.base import MAX_STDERR_BYTES
from rota_runner.agents import failures
from rota_runner.agents.base import Agent, Failure, Turn, TurnResult
from rota_runner.agents.conversation import ConversationState
from rota_runner.agents.event_stream import JsonObject, read_events
from rota_runner.cages import Cage

# The id is untrusted and is passed back as an argument, so it must not start like an option.
_CONVERSATION_ID_PATTERN = re.compile(r"\w[\w-]{0,127}", re.ASCII)


class Transcript(ABC):
    """Builds a turn's result from the agent's events, without I/O."""

    def __init__(self, conversation: ConversationState) -> None:
        self.conversation = conversation
        self._model_invoked = False
        self.timeout_failure: Failure | None = None
        """Set before `build_result` if the agent was killed at the turn's deadline."""

    @abstractmethod
    def handle_event(self, event: JsonObject) -> None: ...

    @abstractmethod
    def build_result(self, exit_code: int, stderr: bytes, now_ms: int) -> TurnResult: ...

    @abstractmethod
    def is_conversation_lost(self, stderr: bytes) -> bool:
        """Return whether the agent exited before any model call because it could not resume."""

    @property
    @abstractmethod
    def should_stop(self) -> bool:
        """Whether the result is final although the agent process is still running."""

    def _set_conversation_id(self, conversation_id: str) -> None:
        if _CONVERSATION_ID_PATTERN.fullmatch(conversation_id):
            self.conversation = self.conversation.with_id(conversation_id)


class HeadlessAgent(Agent):
    """Spawns one process per turn, and starts a new conversation if resuming fails."""

    @abstractmethod
    def _create_transcript(self, conversation: ConversationState) -> Transcript: ...

    @abstractmethod
    def _build_arguments(self, turn: Turn, conversation_id: str, *, caged: bool) -> list[str]: ...

    def _build_environment(self, cage: Cage) -> Mapping[str, str]:
        return {}

    async def _prepare_resume(
        self, cage: Cage, turn: Turn, conversation: ConversationState
    ) -> tuple[Turn, ConversationState]:
        """Return `turn` and `conversation`, corrected for what the agent restores on resume."""
        return turn, conversation

    async def run_turn(self, cage: Cage, turn: Turn) -> TurnResult:
        deadline = asyncio.get_running_loop().time() + turn.timeout_s
        conversation = ConversationState.load(turn.state, self.kind)
        if conversation.id:
            resumed_turn, conversation = await self._prepare_resume(cage, turn, conversation)
            result, is_conversation_lost = await self._run_attempt(
                cage, resumed_turn, conversation, deadline
            )
            if not is_conversation_lost:
                return result
        result, _ = await self._run_attempt(cage, turn, ConversationState(), deadline)
        return replace(result, restarted=bool(conversation.id))

    async def _run_attempt(
        self, cage: Cage, turn: Turn, conversation: ConversationState, deadline: float
    ) -> tuple[TurnResult, bool]:
        transcript = self._create_transcript(conversation)
        argv = [*self.argv, *self._build_arguments(turn, conversation.id, caged=cage.caged)]
        env = {**self._build_environment(cage), **turn.env}
        async with await cage.spawn(argv, env) as process:
            process.stderr.start_capture(MAX_STDERR_BYTES, keep_tail=True)
            send_task = asyncio.create_task(process.send_all(turn.prompt.encode()))
            try:
                async with asyncio.timeout_at(deadline):
                    async for event in read_events(process.stdout):
                        transcript.handle_event(event)
                        if transcript.should_stop:
                            break
                    else:
                        await process.wait()
            except TimeoutError:
                transcript.timeout_failure = failures.build_timeout_failure(turn.timeout_s)
            finally:
                send_task.cancel()
        stderr = process.stderr.captured_bytes
        result = transcript.build_result(await process.wait(), stderr, clock.get_now_ms())
        return result, not transcript.timeout_failure and transcript.is_conversation_lost(stderr)
