"""Runs one turn of a session's agent, for a routine or for the owner."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from rota.errors import BadInputError, UnavailableError
from rota.model import Outcome
from rota.telemetry import api
from rota.units import MINUTE_MS
from rota_runner.agents import Turn, TurnResult
from rota_runner.agents.redaction import redact_turn_result
from rota_runner.cages import NoWorkerError, SpawnError
from rota_runner.execution.environment import build_trace_environment
from rota_runner.execution.login_advice import build_login_advice
from rota_runner.execution.login_monitor import LoginMonitor
from rota_runner.execution.notices import SessionNotifier
from rota_runner.rules.outcomes import FailureCategory, RunResult, classify_turn_result
from rota_runner.rules.prompts import MAX_NOTES, prepend_notes
from rota_runner.runtime.clock import WallClock
from rota_runner.state.session import SessionState
from rota_runner.store.conversations import (
    ConversationMessage,
    ConversationRepository,
    Role,
    UnreadNotes,
)
from rota_runner.store.database import Database

OWNER_TURN_TIMEOUT_MS = 30 * MINUTE_MS
MAX_SAY_BYTES = 256 * 1024

_SLASH_COMMAND = re.compile(r"/[\w:-]+(\s|$)")


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnRequest:
    """The parameters of one agent turn."""

    role: Role
    text: str = field(repr=False)
    timeout_ms: int
    run_id: str = ""
    fresh: bool = False
    """Use a temporary conversation instead of the session's."""
    model: str = ""
    budget_usd: float | None = None
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_slash_command(self) -> bool:
        return bool(_SLASH_COMMAND.match(self.text))


@dataclass(frozen=True, slots=True)
class CompletedTurn:
    """A turn that has ended, to be passed to `TurnRunner.record_turn`."""

    request: TurnRequest
    result: TurnResult
    run_result: RunResult
    last_note_seq: int
    """The newest note that the prompt included, or 0."""


class TurnRunner:
    """Runs the agent turns of one session and stores them in its conversation."""

    def __init__(
        self,
        session: SessionState,
        *,
        database: Database,
        clock: WallClock,
        conversations: ConversationRepository,
        login_monitor: LoginMonitor,
        notifier: SessionNotifier,
    ) -> None:
        self._session, self._name, self._db, self._clock = session, session.name, database, clock
        self._conversations, self._login_monitor = conversations, login_monitor
        self._notifier = notifier

    async def run_turn(self, request: TurnRequest) -> CompletedTurn:
        """Commit all pending writes and run the agent. The caller holds `session.turn_lock`."""
        # The setup may be replaced during the turn, while the agent keeps the old secrets.
        agent, redactor = self._session.agent, self._session.redactor
        text, notes = redactor.redact_text(request.text), self._get_notes(request)
        note_texts = [redactor.redact_text(note_text) for note_text in notes.texts]
        self._add_message(request.role, text, request.run_id)
        self._db.commit()
        attributes = _build_agent_attributes(self._session, request)
        with api.start_span(f"invoke_agent {self._name}", attributes):
            turn = self._build_turn(request, prepend_notes(text, note_texts, notes.omitted_count))
            try:
                result = await agent.run_turn(self._session.cage, turn)
            except (NoWorkerError, SpawnError):
                self._conversations.remove_last_message(self._name, request.role)
                raise
            result = redact_turn_result(result, redactor)
            api.set_span_attributes(_build_usage_attributes(result))
        if request.is_slash_command and not (result.failure or result.reply.strip()):
            result = replace(result, reply=f"[{request.text.split()[0]} finished without output]")
        run_result = classify_turn_result(
            result,
            timeout_ms=request.timeout_ms,
            denial_advice=agent.denial_remediation,
            login_advice=build_login_advice(self._name, self._session.setup.cage, agent),
        )
        return CompletedTurn(request, result, run_result, notes.last_seq)

    def record_turn(self, turn: CompletedTurn) -> None:
        """Store the reply, agent state and login state. Call it inside `Database.atomic`."""
        request, result, run_result = turn.request, turn.result, turn.run_result
        # A fresh conversation is discarded, so its notes stay unread for the persistent one.
        if not request.fresh:
            self._conversations.set_agent_state(self._name, result.state)
            if not result.failure and turn.last_note_seq:
                self._conversations.mark_read(self._name, turn.last_note_seq)
        if result.restarted:
            self._notifier.add_note(
                "The agent no longer had this conversation, and began a new one."
            )
        reply_text = run_result.reply or f"[{run_result.outcome}: {run_result.reason}]"
        self._add_message("agent", reply_text, request.run_id, result.cost_usd)
        # A command such as /clear succeeds without a model call, even when logged out.
        if not request.is_slash_command or result.failure or result.cost_usd:
            self._login_monitor.apply_turn_result(result, run_result)

    async def run_owner_turn(self, text: str) -> ConversationMessage:
        """Send the owner's `text` and return the reply. Caps and suspensions do not apply."""
        if not text.strip() or len(text.encode()) > MAX_SAY_BYTES:
            raise BadInputError(
                f"The text has {len(text.encode()):,} bytes; it must be non-blank and at most "
                f"{MAX_SAY_BYTES:,} bytes. Put longer text in a file in the session's directory.",
                field="text",
            )
        request = TurnRequest(role="owner", text=text, timeout_ms=OWNER_TURN_TIMEOUT_MS)
        async with self._session.turn_lock:
            turn = await self.run_turn(request)
            with self._db.atomic():
                self.record_turn(turn)
        self._db.commit()
        reply, reason = turn.run_result.reply, turn.run_result.reason
        if turn.run_result.outcome in (Outcome.FAILED, Outcome.DEFERRED):
            raise UnavailableError(f"{self._name} did not answer: {reason.rstrip('.')}.")
        if turn.run_result.failure_category is FailureCategory.DENIED:
            reply += f"\n\n[{reason}]"
        return ConversationMessage(self._clock.get_now_ms(), "agent", reply, turn.result.cost_usd)

    def _get_notes(self, request: TurnRequest) -> UnreadNotes:
        # An agent recognises a slash command only at the start of the prompt.
        if request.is_slash_command:
            return UnreadNotes([], 0, 0)
        return self._conversations.get_unread_notes(self._name, MAX_NOTES)

    def _build_turn(self, request: TurnRequest, prompt: str) -> Turn:
        return Turn(
            prompt=prompt,
            timeout_s=request.timeout_ms / 1000,
            state="" if request.fresh else self._conversations.get_agent_state(self._name),
            model=request.model,
            budget_usd=request.budget_usd,
            env={**request.env, **build_trace_environment()},
            save_checkpoint=partial(self._save_checkpoint, request),
        )

    def _save_checkpoint(self, request: TurnRequest, state: str) -> None:
        if not request.fresh:
            self._conversations.set_agent_state(self._name, state)
            self._db.commit()

    def _add_message(
        self, role: Role, text: str, run_id: str, cost_usd: float | None = None
    ) -> None:
        message = ConversationMessage(self._clock.get_now_ms(), role, text, cost_usd, run_id)
        self._conversations.add(self._name, message)


def _build_agent_attributes(session: SessionState, request: TurnRequest) -> api.Attributes:
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": session.name,
        "gen_ai.provider.name": session.agent.provider or session.setup.agent,
        "gen_ai.request.model": request.model,
    }
    return {key: value for key, value in attributes.items() if value}


def _build_usage_attributes(result: TurnResult) -> api.Attributes:
    attributes: dict[str, str | int | float] = {}
    if result.model:
        attributes["gen_ai.response.model"] = result.model
    if usage := result.usage:
        attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
        attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
        attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cached_tokens
    if result.cost_usd is not None:
        attributes["rota.cost_usd"] = result.cost_usd
    if result.failure:
        attributes["error.type"] = result.failure.kind.value
    return attributes
