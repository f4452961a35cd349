"""Exports a session's calendar as iCalendar, or as its signed log."""

from dataclasses import replace

from rota.client import connection
from rota.formats.ical.exporter import ExportedRoutine, write_calendar
from rota.host import clock
from rota.model import Routine
from rota.rpc import status
from rota.rpc.convert import from_message
from rota.v1.owner_pb2 import ExportLogRequest
from rota.v1.schedule_pb2 import ListRoutinesRequest


def export_log(session: str) -> bytes:
    """Return the signed entries of `session`, as the JSON that `rota inspect` reads."""
    with status.translate_rpc_errors():
        chunks = connection.get_owner_stub().ExportLog(ExportLogRequest(session=session))
        return b"".join(chunk.json for chunk in chunks)


def export_icalendar(session: str, *, include_actions: bool) -> bytes:
    """Return the routines of `session` as iCalendar, except the removed and invalid ones."""
    request = ListRoutinesRequest(session=session, all=True)
    routines = (
        ExportedRoutine(replace(from_message(version.routine, Routine), enabled=listing.enabled))
        for listing in connection.get_schedule_stub().ListRoutines(request).routines
        if not ((version := listing.standing.newest).routine.removed or version.invalid)
    )
    return write_calendar(
        routines, name=session or "Rota", now_ms=clock.get_now_ms(), include_actions=include_actions
    ).encode()
