"""Builds the `Change` messages of an import, addressed to the routines of earlier imports."""

from functools import cache, partial

from rota.client import connection
from rota.client.imports.routing import SessionRouter
from rota.formats.import_collector import STDIN_ORIGIN, CollectedJob, ImportCollector
from rota.formats.matching import ExistingRoutine, match_jobs
from rota.model import Routine
from rota.model.import_state import ImportState
from rota.rpc.convert import from_message, to_fields
from rota.text import quote_text, shorten_id
from rota.v1.schedule_pb2 import (
    Change,
    Draft,
    ImportedJob,
    ListRoutinesRequest,
    RoutineName,
)

# The job is None for the removal of a cancelled event.
PlannedChange = tuple[Change, CollectedJob | None]


def find_earlier_zone(collector: ImportCollector, router: SessionRouter) -> str:
    """Return the --tz of the previous import of these jobs, so a reimport keeps their times."""
    sessions = {router.select_session(job.agent) for job in collector.jobs.values()} - {""}
    origins = {job.origin for job in collector.jobs.values()} - {STDIN_ORIGIN}
    zones = {
        existing.state.zone
        for session in (sessions if router.sessions else ())
        for existing in _list_existing_routines(session)
        if existing.source in collector.jobs or existing.state.origin in origins
    } - {""}
    return zones.pop() if len(zones) == 1 else ""


def plan_changes(
    session: str, jobs: list[CollectedJob], collector: ImportCollector, prefer: str
) -> list[PlannedChange]:
    """Return a change for each job, and for each event that the files cancel."""
    matches = match_jobs(
        jobs, _list_existing_routines(session), collector, partial(_list_versions, session)
    )
    zone = collector.zone if collector.is_zone_explicit else ""
    planned_changes: list[PlannedChange] = []
    for job in jobs:
        change = Change(
            session=session,
            routine=matches.routine_ids.get(job.routine.source, ""),
            put=_to_draft(job.routine),
            imported_job=ImportedJob(
                origin=job.origin, zone=zone, timing=job.timing, keep=job.kept_fields, prefer=prefer
            ),
        )
        planned_changes.append((change, job))
    for existing in matches.cancelled:
        removal = ImportedJob(prefer=prefer)
        planned_changes.append(
            (Change(session=session, routine=existing.id, remove=True, imported_job=removal), None)
        )
    # Missing jobs are not removed: the user may have deleted them only to prevent duplicate runs.
    for existing in () if collector.errors else matches.missing:
        collector.add_next_step(
            "These routines are no longer in the source, and stay in Rota. To remove them:",
            f"rota rm {shorten_id(existing.id)}  # {quote_text(existing.title)}",
        )
    return planned_changes


@cache
def _list_existing_routines(session: str) -> list[ExistingRoutine]:
    listings = connection.get_schedule_stub().ListRoutines(
        ListRoutinesRequest(session=session, all=True)
    )
    return [
        ExistingRoutine(
            routine.id,
            routine.title,
            routine.source,
            ImportState.parse(routine.import_state),
            listing.finished,
        )
        for listing in listings.routines
        if not (routine := listing.standing.newest.routine).removed
    ]


def _list_versions(session: str, routine_id: str) -> list[Routine]:
    history = connection.get_schedule_stub().GetHistory(
        RoutineName(session=session, routine=routine_id)
    )
    return [from_message(revision.version.routine, Routine) for revision in history.revisions]


def _to_draft(routine: Routine) -> Draft:
    values = {name: value for name, value in to_fields(routine).items() if value and name != "id"}
    for name in {"checks", "attendees", "remind_min"} & values.keys():
        values[name] = {"values": values[name]}
    values["enabled"] = routine.enabled
    return Draft(**values)
