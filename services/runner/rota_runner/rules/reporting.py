"""Derives the updated `Progress` and the notification from a run's result."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from rota.model import Action, Outcome, ReportMode, Run
from rota_runner.agents.silent_replies import is_silent_reply
from rota_runner.rules.outcomes import FailureCategory, RunResult
from rota_runner.store.progress import Progress

FAILURE_ALERT_THRESHOLD = 2
# The threshold is higher for a failing check whose next occurrence is due within its retry period.
TRANSIENT_FAILURE_ALERT_THRESHOLD = 3
# A Hermes script prints this as its last line to suppress the notification.
_WAKE_AGENT_FALSE = re.compile(r'\{.*"wakeAgent"\s*+:\s*+false\b')


class NotificationDecision(Enum):
    """The notification that a run's result causes."""

    NONE = auto()
    REPLY = auto()
    FAILURE = auto()
    """A single failure, sent as a plain message."""
    ALERT = auto()
    """The routine is failing: one notice per incident."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReportingContext:
    """The routine's settings and state that `decide_notification` depends on."""

    action: Action
    report: ReportMode
    is_last_occurrence: bool
    """The series has no later occurrence."""


def apply_run_result(
    progress: Progress, run: Run, run_result: RunResult, *, version: str
) -> Progress:
    """Return a copy of `progress` updated for `run`. Only FAILED increments the failure count."""
    updated = replace(progress, last_run_id=run.id, last_outcome=run.outcome.value)
    if check_output := run_result.check_output:
        has_changed = progress.last_output_digest not in ("", check_output.digest)
        updated.consecutive_changes = progress.consecutive_changes + 1 if has_changed else 0
        updated.last_output_digest = check_output.digest
        if run.outcome is Outcome.OK:
            updated.baseline_digest = check_output.digest
    if run.outcome in (Outcome.OK, Outcome.UNCHANGED):
        updated.consecutive_failures = updated.failed_wake_count = 0
    elif run.outcome is Outcome.FAILED:
        updated.consecutive_failures += 1
    if run.woke and run.outcome in (Outcome.FAILED, Outcome.INCONCLUSIVE):
        updated.failed_wake_count += 1
        updated.failed_wake_ms, updated.failed_wake_version = run.ended_ms, version
    return updated


def _is_silent_output(output: str) -> bool:
    last_line = output.rpartition("\n")[2].strip()
    return not output or is_silent_reply(output) or bool(_WAKE_AGENT_FALSE.match(last_line))


def decide_notification(
    run_result: RunResult, consecutive_failures: int, context: ReportingContext
) -> NotificationDecision:
    match run_result.outcome:
        case Outcome.OK | Outcome.INCONCLUSIVE if context.action is Action.PROMPT:
            is_requested = context.report is ReportMode.ALWAYS or (
                context.report is ReportMode.FAILURE and run_result.outcome is Outcome.INCONCLUSIVE
            )
            has_content = run_result.reply and not is_silent_reply(run_result.reply)
            return (
                NotificationDecision.REPLY
                if is_requested and has_content
                else NotificationDecision.NONE
            )
        case Outcome.OK | Outcome.INCONCLUSIVE if context.action is Action.RUN:
            is_sent = context.report is ReportMode.ALWAYS and not _is_silent_output(
                run_result.reply
            )
            return NotificationDecision.REPLY if is_sent else NotificationDecision.NONE
        case Outcome.INTERRUPTED if context.is_last_occurrence:
            return NotificationDecision.ALERT
        case Outcome.FAILED if run_result.failure_category is FailureCategory.TRANSIENT_CHECK:
            return (
                NotificationDecision.ALERT
                if consecutive_failures >= TRANSIENT_FAILURE_ALERT_THRESHOLD
                else NotificationDecision.NONE
            )
        case Outcome.FAILED if run_result.failure_category is not FailureCategory.LOGIN:
            if (
                consecutive_failures >= FAILURE_ALERT_THRESHOLD
                or run_result.failure_category is FailureCategory.CHECK
                or context.is_last_occurrence
            ):
                return NotificationDecision.ALERT
            return (
                NotificationDecision.NONE
                if context.report is ReportMode.NEVER
                else NotificationDecision.FAILURE
            )
    return NotificationDecision.NONE
