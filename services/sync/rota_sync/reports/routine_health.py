"""Evaluates the health of routines."""

from collections.abc import Iterator
from enum import StrEnum

from rota.model import Action, Outcome, Policy, RoutineState, Run
from rota.rpc.convert import to_fields
from rota.text import format_count, format_duration, shorten_id, to_single_line
from rota.units import DAY_MS, HOUR_MS, MINUTE_MS
from rota.v1.live_pb2 import RoutineStatus, SessionStatus
from rota.v1.owner_pb2 import RoutineHealth
from rota_sync.routines import advice
from rota_sync.routines.index import RECENT_WINDOW_MS, is_finished
from rota_sync.routines.resolver import SessionCalendar

# Real changes rarely occur in this many consecutive runs; a timestamp in the output always does.
NOISY_AFTER_CHANGES = 5
# A run is overdue after half its routine's interval, clamped to these bounds.
MIN_GRACE_MS = 30 * MINUTE_MS
MAX_GRACE_MS = DAY_MS
ONE_TIME_GRACE_MS = HOUR_MS
# The runner publishes summaries of unchanged runs at this interval.
_SUMMARY_DELAY_MS = HOUR_MS


class HealthState(StrEnum):
    """The value of `RoutineHealth.state`."""

    OK = "ok"
    WAITING = "waiting"
    FAILING = "failing"
    OVERDUE = "overdue"
    INCONCLUSIVE = "inconclusive"
    DISABLED = "disabled"
    INVALID = "invalid"
    NOISY = "noisy"


UNHEALTHY_STATES = frozenset({HealthState.FAILING, HealthState.OVERDUE, HealthState.INVALID})


def evaluate_routine(
    routine_state: RoutineState,
    status: RoutineStatus,
    policy: Policy,
    *,
    unapproved_message: str,
    now_ms: int,
) -> tuple[HealthState, str]:
    """Return the first applicable state and its reason.

    `unapproved_message` is non-empty if the routine's commands await approval.
    """
    routine, last_run = routine_state.routine, status.last_run
    if routine_state.newest.invalid:
        return HealthState.INVALID, routine_state.newest.invalid
    if not routine_state.enabled:
        return (
            HealthState.DISABLED,
            f"The {'owner' if routine_state.paused_by_owner else 'session'} paused it.",
        )
    if policy.paused:
        return HealthState.DISABLED, "Its session is paused."
    if status.waiting and (last_run.outcome == Outcome.DEFERRED or status.waiting_for_quota):
        return HealthState.WAITING, status.waiting
    if status.failures_in_a_row:
        return (
            HealthState.FAILING,
            f"{format_count(status.failures_in_a_row, 'failure')} in a row: {last_run.reason}",
        )
    if status.waiting or unapproved_message:
        return HealthState.WAITING, status.waiting or unapproved_message
    late_ms = now_ms - status.unsettled_due_ms
    if (
        status.unsettled_due_ms
        and not status.running
        and late_ms > _get_grace_ms(routine_state, now_ms)
    ):
        return (
            HealthState.OVERDUE,
            f"It was due {format_duration(late_ms // MINUTE_MS * MINUTE_MS)} ago, with no outcome.",
        )
    if last_run.outcome == Outcome.INCONCLUSIVE:
        return HealthState.INCONCLUSIVE, last_run.reason
    if routine.checks and status.changes_in_a_row >= NOISY_AFTER_CHANGES:
        return HealthState.NOISY, (
            f"Its checks differed in each of the last {status.changes_in_a_row:,} runs, so they "
            f"save nothing. `rota try {shorten_id(routine.id)}` shows what differs."
        )
    return HealthState.OK, "It is running now." if status.running else ""


def estimate_status(
    routine_state: RoutineState, last_run: Run | None, now_ms: int
) -> RoutineStatus:
    """Estimate the status of a routine from `last_run` when its runner does not respond."""
    status = RoutineStatus(last_run=to_fields(last_run) if last_run else None)  # type: ignore[arg-type]
    if last_run and last_run.outcome in (Outcome.FAILED, Outcome.INTERRUPTED):
        status.failures_in_a_row = 1
    if last_run and last_run.outcome is Outcome.DEFERRED:
        status.waiting = last_run.reason
    last_activity_ms = max(routine_state.newest.written_ms, last_run.due_ms if last_run else 0)
    due_ms = routine_state.routine.schedule.find_next_occurrence(last_activity_ms)
    delay_ms = _SUMMARY_DELAY_MS if last_run and last_run.outcome is Outcome.UNCHANGED else 0
    if due_ms is not None and due_ms + delay_ms < now_ms:
        status.unsettled_due_ms = due_ms + delay_ms
    return status


def iter_routine_health(
    calendar: SessionCalendar, status: SessionStatus | None, now_ms: int
) -> Iterator[RoutineHealth]:
    """Evaluate a session's routines, from its runner's `status` or, if None, from its calendar."""
    for routine_state, routine_status in _list_routine_statuses(calendar, status, now_ms):
        unapproved_message = (
            ""
            if calendar.is_caged
            else advice.describe_unapproved_commands(calendar.log.id, routine_state)
        )
        state, reason = evaluate_routine(
            routine_state,
            routine_status,
            calendar.view.policy,
            unapproved_message=unapproved_message,
            now_ms=now_ms,
        )
        if not _is_obsolete(routine_state, state, routine_status, now_ms):
            yield RoutineHealth(
                session=calendar.name,
                routine=routine_state.routine.id,
                title=routine_state.routine.title,
                state=state,
                reason=to_single_line(reason, 600),
                last_run=routine_status.last_run if routine_status.HasField("last_run") else None,
            )


def _list_routine_statuses(
    calendar: SessionCalendar, status: SessionStatus | None, now_ms: int
) -> list[tuple[RoutineState, RoutineStatus]]:
    """Return the recent, running and waiting routines with their statuses, sorted by title."""
    routines = calendar.view.routines
    statuses = {item.routine: item for item in status.routines} if status else {}
    states_by_id = {state.routine.id: state for state in calendar.index.list_recent(now_ms)}
    for routine_id, routine_status in statuses.items():
        if (routine_status.running or routine_status.waiting) and routine_id in routines:
            states_by_id[routine_id] = routines[routine_id]
    states = sorted(
        filter(_is_monitored, states_by_id.values()), key=lambda state: state.routine.title
    )
    if status:
        return [(state, statuses.get(state.routine.id) or RoutineStatus()) for state in states]
    last_runs = calendar.log.get_last_runs([state.routine.id for state in states])
    return [
        (state, estimate_status(state, last_runs.get(state.routine.id), now_ms)) for state in states
    ]


def _is_monitored(routine_state: RoutineState) -> bool:
    routine = routine_state.routine
    has_action = (
        routine.action is not Action.NONE or routine.remind_min or routine_state.newest.invalid
    )
    return bool(has_action) and not routine.removed


def _is_obsolete(
    routine_state: RoutineState, state: HealthState, status: RoutineStatus, now_ms: int
) -> bool:
    if not is_finished(routine_state, now_ms) or status.running:
        return False
    ended_ms = routine_state.routine.schedule.find_last_occurrence(now_ms) or 0
    if state is HealthState.WAITING:
        return not status.waiting
    return state in (HealthState.OK, HealthState.DISABLED) or now_ms - ended_ms > RECENT_WINDOW_MS


def _get_grace_ms(routine_state: RoutineState, now_ms: int) -> int:
    upcoming_ms = routine_state.routine.schedule.list_next_occurrences(now_ms, 2)
    if len(upcoming_ms) < 2:
        return ONE_TIME_GRACE_MS
    return min(max((upcoming_ms[1] - upcoming_ms[0]) // 2, MIN_GRACE_MS), MAX_GRACE_MS)
