"""Classifies a command's exit or an agent's turn as a `RunResult`."""

import re
from dataclasses import dataclass
from enum import StrEnum

from rota.host.process.base import CommandResult
from rota.model import Outcome
from rota.text import format_duration, to_single_line
from rota.units import HOUR_MS
from rota_runner.agents import Failure, FailureKind, TurnResult
from rota_runner.agents.silent_replies import is_silent_reply
from rota_runner.rules.check_output import CheckOutput, describe_exit
from rota_runner.rules.run_conditions import RunBlocker

INCONCLUSIVE_EXIT_CODE = 3
# Applies if the provider reports no quota reset time.
DEFAULT_SUSPENSION_MS = HOUR_MS
# Delays between attempts after a check failure or an unavailable cage: 15 minutes in total.
RETRY_DELAYS_S = (5, 15, 40, 120, 240, 480)
# The delay before an occurrence that was deferred for an unavailable cage is claimed again, by
# attempt. The last value repeats. The first is short, because a cage restarts in seconds.
CAGE_RETRY_DELAYS_MS = (5_000, 15_000, 60_000)

_INCONCLUSIVE = re.compile(rb"^[ \t]*Inconclusive: (\S[^\n]*)", re.MULTILINE)


class FailureCategory(StrEnum):
    """Failure categories that have their own retry or notification rules."""

    NONE = ""
    CHECK = "check"
    TRANSIENT_CHECK = "blip"
    """A check failed, and the next occurrence was due before its retries were exhausted."""
    NO_CAGE = "no_cage"
    LOGIN = "login"
    DENIED = "denied"


@dataclass(slots=True)
class RunResult:
    """The outcome of a run, with the data that is stored and reported for it."""

    outcome: Outcome
    reason: str = ""
    reply: str = ""
    """The agent's reply, the command's output or the message."""
    failure_category: FailureCategory = FailureCategory.NONE
    blocker: RunBlocker | None = None
    check_output: CheckOutput | None = None
    diff: str = ""
    should_defer: bool = False
    """The action had no effect, so the occurrence is deferred and retried later."""


def build_blocked_result(blocker: RunBlocker) -> RunResult:
    return RunResult(
        blocker.outcome,
        blocker.reason,
        blocker=blocker,
        should_defer=blocker.outcome is Outcome.DEFERRED,
    )


def classify_command_result(
    completed: CommandResult, timeout_ms: int, *, include_stderr: bool = False
) -> RunResult:
    stdout = completed.stdout.decode(errors="replace").strip()
    combined_output = f"{stdout}\n{completed.stderr.decode(errors='replace')}".strip()
    output = combined_output if include_stderr else stdout
    if completed.timed_out:
        return RunResult(Outcome.FAILED, f"timed out after {format_duration(timeout_ms)}", output)
    if completed.exit_code == 0:
        return RunResult(Outcome.OK, "the command succeeded", output)
    # Both are required: any program can exit 3, and any text can appear in its output.
    if completed.exit_code == INCONCLUSIVE_EXIT_CODE and (
        line := _INCONCLUSIVE.search(completed.stderr)
    ):
        return RunResult(
            Outcome.INCONCLUSIVE, to_single_line(line[1].decode(errors="replace")), output
        )
    return RunResult(Outcome.FAILED, f"the command {describe_exit(completed)}", combined_output)


def classify_turn_result(
    result: TurnResult, *, timeout_ms: int, denial_advice: str, login_advice: str
) -> RunResult:
    reply = result.reply.strip()
    if result.failure:
        run_result = _classify_turn_failure(result, result.failure, timeout_ms, login_advice)
        if not reply:
            return run_result
        reason = f"the agent replied, but did not finish: {run_result.reason}"
        return RunResult(
            Outcome.INCONCLUSIVE, reason, f"{reply}\n\n[{reason}]", run_result.failure_category
        )
    is_silent = is_silent_reply(reply)
    suffix = ", over its cost limit" if result.over_budget else ""
    if result.over_budget and reply and not is_silent:
        reply += "\n\n[This wake went over its cost limit.]"
    if result.denied_tools:
        tool_names = to_single_line(", ".join(result.denied_tools))
        reason = f"the agent was denied {tool_names}. {denial_advice}"
        return RunResult(Outcome.INCONCLUSIVE, reason.strip(), reply, FailureCategory.DENIED)
    if not reply:
        return RunResult(Outcome.FAILED, "the agent ended without a reply")
    return RunResult(Outcome.OK, ("nothing to report" if is_silent else "replied") + suffix, reply)


def _classify_turn_failure(
    result: TurnResult, failure: Failure, timeout_ms: int, login_advice: str
) -> RunResult:
    message = to_single_line(failure.message, 300)
    match failure.kind:
        case FailureKind.QUOTA:
            reason = f"the provider is out of quota: {message}"
            return RunResult(Outcome.DEFERRED, reason, should_defer=not has_reached_model(result))
        case FailureKind.LOGIN:
            # A run's reason has a length limit, and the advice must fit in it.
            reason = f"the agent is not logged in ({to_single_line(message, 100)}). {login_advice}"
            return RunResult(Outcome.FAILED, reason, failure_category=FailureCategory.LOGIN)
        case FailureKind.BILLING:
            reason = f"the provider reports a billing problem ({message}). Check that account"
            return RunResult(Outcome.FAILED, reason, failure_category=FailureCategory.LOGIN)
        case FailureKind.TIMEOUT:
            return RunResult(Outcome.FAILED, f"timed out after {format_duration(timeout_ms)}")
        case FailureKind.BUDGET:
            return RunResult(Outcome.FAILED, f"stopped at its cost limit: {message}")
        case FailureKind.OTHER:
            return RunResult(Outcome.FAILED, message)


def has_reached_model(result: TurnResult) -> bool:
    """Return False if the provider rejected the turn before the model produced any output."""
    rejection_kinds = FailureKind.QUOTA, FailureKind.LOGIN, FailureKind.BILLING
    if not result.failure or result.failure.kind not in rejection_kinds:
        return True
    return result.model_invoked or bool(
        result.cost_usd or (result.usage and result.usage.output_tokens)
    )


def get_turn_cost_usd(
    result: TurnResult, limit_usd: float, *, enforces_budget: bool
) -> float | None:
    if not has_reached_model(result):
        return 0.0
    # An agent that was killed before reporting its cost may have spent all of `limit_usd`.
    if result.cost_usd is None and result.failure and enforces_budget:
        return limit_usd
    return result.cost_usd
