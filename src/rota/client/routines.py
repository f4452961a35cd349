"""Writes to routines."""

from collections.abc import Iterable
from pathlib import Path

from rota.client import connection
from rota.client.environment import is_in_session
from rota.errors import BadInputError
from rota.v1.schedule_pb2 import ApplyRequest, ApplyResponse, Change, Draft


def apply_changes(
    changes: Iterable[Change], *, confirmed: bool = False, dry_run: bool = False
) -> ApplyResponse:
    request = ApplyRequest(changes=changes, confirmed=confirmed, dry_run=dry_run)
    return connection.get_schedule_stub().Apply(request)


def create_routine(draft: Draft, session: str, *, confirmed: bool, dry_run: bool) -> ApplyResponse:
    """Add a routine to `session`. Empty selects the only session, or the current directory's."""
    change = Change(session=session, put=draft)
    try:
        return apply_changes([change], confirmed=confirmed, dry_run=dry_run)
    except BadInputError as error:
        if error.field != "session" or session or is_in_session():
            raise
        from rota.client import sessions

        change.session = sessions.find_session_by_directory(Path.cwd())
        if not change.session:
            raise
    return apply_changes([change], confirmed=confirmed, dry_run=dry_run)


def restore_by_name(
    name: str, version: str, *, session: str, confirmed: bool
) -> tuple[ApplyResponse, bool]:
    """Restore a routine or revert a notice. Returns the response, and whether it was a notice."""
    if is_in_session():  # A session has no inbox.
        change = Change(session=session, routine=name, restore=version)
        return apply_changes([change], confirmed=confirmed), False
    from rota.v1.owner_pb2 import RestoreRequest

    request = RestoreRequest(session=session, name=name, version=version, confirmed=confirmed)
    response = connection.get_owner_stub().Restore(request)
    return response.write, response.is_notice_revert
