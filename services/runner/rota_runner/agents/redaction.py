"""Redacts a turn's result. An agent's JSON is parsed first, since redacting it could break it."""

from dataclasses import replace

from rota.redaction import Redactor
from rota_runner.agents.base import MAX_REPLY_BYTES, TurnResult
from rota_runner.agents.failures import MAX_MESSAGE_CHARS


def redact_turn_result(result: TurnResult, redactor: Redactor) -> TurnResult:
    """Return `result` with secrets redacted from its reply, model, tool names and error."""

    def redact_field(text: str, limit: int) -> str:
        # Whitespace is stripped after truncation, so a truncated text may be short of its limit.
        may_be_truncated = len(text.encode(errors="replace")) >= 0.9 * limit
        return (redactor.redact_truncated_text if may_be_truncated else redactor.redact_text)(text)

    failure = result.failure
    return replace(
        result,
        reply=redact_field(result.reply, MAX_REPLY_BYTES),
        model=redactor.redact_text(result.model),
        denied_tools=tuple(map(redactor.redact_text, result.denied_tools)),
        failure=failure
        and replace(failure, message=redact_field(failure.message, MAX_MESSAGE_CHARS)),
    )
