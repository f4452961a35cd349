"""Adds and removes the reminder that sends the daily brief."""

from rota.client import connection
from rota.client.routines import apply_changes
from rota.errors import NotFoundError
from rota.v1.schedule_pb2 import ApplyResponse, Change, Draft, ListRoutinesRequest

_BRIEF_TITLE = "Daily brief"


def schedule_daily_brief(session: str, time_of_day: str) -> ApplyResponse:
    """Move the existing reminder of `session` to `time_of_day`, or else add one."""
    if changes := _build_empty_changes(session):
        change = changes[0]
    else:
        draft = Draft(title=_BRIEF_TITLE, notify="Your daily brief.", brief=True)
        change = Change(session=session or _find_active_local_session(), put=draft)
    change.put.MergeFrom(Draft(when=f"daily at {time_of_day}", enabled=True))
    return apply_changes([change])


def cancel_daily_brief(session: str) -> ApplyResponse:
    if not (changes := _build_empty_changes(session)):
        raise NotFoundError("The brief is not being sent. Start with `rota brief --daily 8:00`.")
    for change in changes:
        change.remove = True
    return apply_changes(changes)


def _build_empty_changes(session: str) -> list[Change]:
    """Return a `Change` without an action for each routine of `session` that sends the brief."""
    response = connection.get_schedule_stub().ListRoutines(ListRoutinesRequest(session=session))
    return [
        Change(session=listing.session, routine=routine.id)
        for listing in response.routines
        if (routine := listing.standing.newest.routine).brief
    ]


def _find_active_local_session() -> str:
    """Return any active local session's name, or "". All of them produce the same brief."""
    sessions = connection.list_sessions()
    active_sessions = (
        session for session in sessions if session.state == "active" and not session.policy.paused
    )
    return next((session.full_name for session in active_sessions if session.local), "")
