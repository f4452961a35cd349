"""Restrictions on the routines that a session may write, and the changes that need approval.

The sync service rejects a write that violates a restriction. `CalendarView` applies them to
every entry, so signing directly with a session's key does not bypass them.
"""

from rota.action import Action
from rota.errors import BadInputError, RefusedError
from rota.model.policy import Policy, WritePolicy
from rota.model.routine import Author, Routine, RoutineState
from rota.text import format_duration
from rota.units import MINUTE_MS

# A shorter interval is a polling loop, which belongs in a script.
MIN_SESSION_INTERVAL_MS = MINUTE_MS


def check_session_permissions(old: Routine | None, new: Routine) -> None:
    """Raise if only the owner may change `old` to `new`. Renaming and pausing are allowed."""
    if new.removed:
        return
    if new.brief and not (old and old.brief):
        raise RefusedError(
            "The daily brief covers every session, so only the owner can schedule it. "
            "Leave it out, or ask the owner to run `rota brief --daily`."
        )
    if (new.action is Action.NONE and not new.remind_min) or (
        old and _get_execution_fields(old) == _get_execution_fields(new)
    ):
        return
    # Checks the entire schedule, because an entry's write time is unverified.
    gap_ms = new.schedule.get_min_gap_ms(0)
    if gap_ms is not None and gap_ms < MIN_SESSION_INTERVAL_MS:
        raise BadInputError(
            f"This would be due {format_duration(gap_ms)} after an earlier time, and a session's "
            "routines must be at least one minute apart. Make it less frequent, or ask the "
            "owner to.",
            field="when",
        )


def get_approval_reason(
    author: Author, policy: Policy, before: RoutineState | None, after: Routine
) -> str:
    """Return why the change requires the owner's approval, or "" if it does not."""
    if after.attendees or (before and before.routine.attendees):
        return "It involves attendees."
    if author is Author.OWNER:
        return ""
    if before and before.paused_by_owner and after.enabled and not after.removed:
        return f"The owner {'removed' if before.routine.removed else 'paused'} this routine."
    return "This session must ask before it changes anything." * (policy.writes is WritePolicy.ASK)


def _get_execution_fields(routine: Routine) -> tuple[object, ...]:
    fields = routine.prompt, routine.run, routine.notify, routine.checks, routine.remind_min
    return routine.schedule, *fields
