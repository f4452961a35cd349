"""Conditions that block a due run: refusals, pauses, approvals, quota and backoff."""

from dataclasses import dataclass
from enum import StrEnum

from rota.concurrency.backoff import ExponentialBackoff
from rota.model import Action, Outcome, Policy, RoutineState
from rota.units import HOUR_MS, MINUTE_MS
from rota_runner.rules.local_time import format_local_time
from rota_runner.store.progress import Progress

# The first two failed wakes cause no backoff. Each further one doubles the delay.
FAILED_WAKES_BEFORE_BACKOFF = 2
# The maximum is less than a day, so that a daily routine is still attempted every day.
FAILED_WAKE_BACKOFF_MS = ExponentialBackoff(15 * MINUTE_MS, 12 * HOUR_MS)

UNAPPROVED_REASON = (
    "this session has no cage, and the owner has not approved these commands (see `rota inbox`)"
)


class BlockerCause(StrEnum):
    """Selects a blocked run's outcome and the notice that it causes."""

    REFUSAL = "refusal"
    PAUSED = "paused"
    BUSY = "busy"
    MISSED = "missed"
    UNAPPROVED = "unapproved"
    CAP = "cap"
    QUOTA = "quota"
    BACKOFF = "back_off"


@dataclass(frozen=True, slots=True)
class RunBlocker:
    """The reason why a due run may not start."""

    cause: BlockerCause
    reason: str
    cap_option: str = ""
    """The CLI option that sets the exceeded cap, if `cause` is CAP."""

    @property
    def outcome(self) -> Outcome:
        return Outcome.DEFERRED if self.cause is BlockerCause.QUOTA else Outcome.SKIPPED


STILL_RUNNING = RunBlocker(BlockerCause.BUSY, "still running")
DUE_WHILE_PAUSED = RunBlocker(BlockerCause.PAUSED, "it was due while the session was paused")


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionConditions:
    """A snapshot of the session state that the blockers depend on."""

    now_ms: int
    policy: Policy
    refusal: str
    caged: bool
    quiet_until_ms: int
    suspended_until_ms: int


def may_run_commands(routine_state: RoutineState, *, caged: bool) -> bool:
    return caged or routine_state.commands_approved or not routine_state.routine.has_commands


def is_blocked_by_quiet_hours(
    routine_state: RoutineState, action: Action, conditions: SessionConditions
) -> bool:
    return bool(conditions.quiet_until_ms) and routine_state.observes_quiet_hours(action)


def find_state_blocker(
    routine_state: RoutineState, conditions: SessionConditions
) -> RunBlocker | None:
    """Return the blocker that applies to every run of the routine, including triggered runs."""
    if conditions.refusal:
        return RunBlocker(BlockerCause.REFUSAL, f"refused: {conditions.refusal}")
    if conditions.policy.paused:
        return RunBlocker(BlockerCause.PAUSED, "the session is paused")
    if routine_state.enabled:
        return None
    if routine_state.routine.removed:
        return RunBlocker(BlockerCause.PAUSED, "the routine was removed")
    if routine_state.newest.invalid:
        return RunBlocker(
            BlockerCause.PAUSED, f"the routine is invalid: {routine_state.newest.invalid}"
        )
    return RunBlocker(BlockerCause.PAUSED, "the routine is paused")


def build_reschedule_blocker(*, is_active: bool) -> RunBlocker:
    change = "rescheduled" if is_active else "paused or removed"
    return RunBlocker(BlockerCause.MISSED, f"the routine was {change} before it could run")


def find_approval_blocker(
    routine_state: RoutineState, conditions: SessionConditions
) -> RunBlocker | None:
    """Block unapproved commands. A prompt routine is exempt: it runs without its checks."""
    if routine_state.routine.prompt or may_run_commands(routine_state, caged=conditions.caged):
        return None
    return RunBlocker(BlockerCause.UNAPPROVED, UNAPPROVED_REASON)


def find_start_blocker(
    routine_state: RoutineState,
    action: Action,
    progress: Progress,
    conditions: SessionConditions,
    *,
    is_reminder: bool = False,
    backoff_enabled: bool = True,
    force: bool = False,
) -> RunBlocker | None:
    """Return the first blocker of a new run. `CapEnforcer` checks the daily caps separately."""
    if blocker := find_state_blocker(routine_state, conditions):
        return blocker
    if action is Action.NONE:
        return RunBlocker(BlockerCause.PAUSED, "it is an event, with nothing to run")
    if not is_reminder and (blocker := find_approval_blocker(routine_state, conditions)):
        return blocker
    if action is Action.PROMPT:
        if not force and (blocker := find_quota_blocker(conditions)):
            return blocker
        if backoff_enabled and (
            blocker := find_backoff_blocker(progress, routine_state.newest.id, conditions)
        ):
            return blocker
    return None


def find_quota_blocker(conditions: SessionConditions) -> RunBlocker | None:
    if not conditions.suspended_until_ms:
        return None
    return RunBlocker(
        BlockerCause.QUOTA,
        describe_quota_suspension(conditions.suspended_until_ms, conditions.policy.zone),
    )


def describe_quota_suspension(until_ms: int, zone: str) -> str:
    return f"the provider is out of quota until {format_local_time(until_ms, zone)}"


def find_backoff_blocker(
    progress: Progress, version: str, conditions: SessionConditions
) -> RunBlocker | None:
    """Back off after consecutive failed wakes of `version`. An edit resets the backoff."""
    doublings = progress.failed_wake_count - FAILED_WAKES_BEFORE_BACKOFF - 1
    if doublings < 0 or progress.failed_wake_version != version:
        return None
    until_ms = progress.failed_wake_ms + int(FAILED_WAKE_BACKOFF_MS.compute_delay(doublings))
    if not progress.failed_wake_ms <= conditions.now_ms < until_ms:
        return None
    return RunBlocker(
        BlockerCause.BACKOFF,
        f"backing off until {format_local_time(until_ms, conditions.policy.zone)}, "
        f"after {progress.failed_wake_count} wakes in a row that did not succeed",
    )
