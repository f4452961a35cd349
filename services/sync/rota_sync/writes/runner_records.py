"""Writes the run summaries, incidents and approval requests that the local runner reports."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from rota.calendar.entries import builders
from rota.calendar.entries.signer import EntryDraft
from rota.model import Author, Notice, Proposal, RequestKind, Routine, Run
from rota.rpc.convert import from_message
from rota.v1.runner_pb2 import RecordRequest
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.writer import FleetWriter
from rota_sync.routines.resolver import CalendarResolver, SessionCalendar
from rota_sync.writes.writer import CalendarWriter


class RunnerRecordWriter:
    """Signs a runner's records with the session's key, skipping those that are already stored."""

    def __init__(
        self,
        resolver: CalendarResolver,
        writer: CalendarWriter,
        fleet: Fleet,
        fleet_writer: FleetWriter,
        clock: Callable[[], int],
    ) -> None:
        self._resolver = resolver
        self._writer = writer
        self._fleet = fleet
        self._fleet_writer = fleet_writer
        self._clock = clock

    def write_records(self, request: RecordRequest) -> None:
        runs = [from_message(run, Run) for run in request.runs]
        incidents = [from_message(incident, Notice) for incident in request.incidents]
        calendar = self._find_local_calendar(request.session)
        if calendar is None:
            # Without a calendar, the session's runs are stored only in the runner's ledger.
            self._fleet_writer.record_notices(incidents)
            return
        resolved_ids = set(request.resolved_notices) - calendar.view.resolved_incident_ids
        drafts = [
            *_draft_run_summaries(calendar, runs),
            *_draft_incidents(calendar, incidents),
            *builders.build_resolutions(resolved_ids),
            *_draft_approval_requests(calendar, request.unapproved, self._clock()),
        ]
        self._writer.append_entries([(calendar.log, draft) for draft in drafts], Author.SESSION)

    def _find_local_calendar(self, session_name: str) -> SessionCalendar | None:
        for session in self._fleet.sessions:
            if session.is_local and session.name == session_name:
                return self._resolver.get_session_calendar(session)
        return None


def _draft_run_summaries(calendar: SessionCalendar, runs: Iterable[Run]) -> Iterator[EntryDraft]:
    runs_by_id = {run.id: run for run in runs}
    recorded_ids = calendar.log.filter_stored_run_ids(runs_by_id)
    for run in runs_by_id.values():
        if run.id not in recorded_ids:
            routine_state = calendar.view.routines.get(run.routine)
            # The session can read its calendar, and the brief covers every session.
            is_private = routine_state is not None and routine_state.routine.brief
            yield builders.build_run_summary(
                replace(run, result="") if is_private else run, calendar.log.id
            )


def _draft_incidents(
    calendar: SessionCalendar, incidents: Iterable[Notice]
) -> Iterator[EntryDraft]:
    unrecorded = {
        incident.id: incident
        for incident in incidents
        if incident.id not in calendar.view.incidents
    }
    return map(builders.build_incident, unrecorded.values())


def _draft_approval_requests(
    calendar: SessionCalendar, routine_ids: Iterable[str], now_ms: int
) -> Iterator[EntryDraft]:
    for routine_id in dict.fromkeys(routine_ids):
        if calendar.view.requests.needs_request(routine_id, now_ms):
            newest = calendar.view.routines[routine_id].newest
            proposal = Proposal(routine=_strip_to_commands(newest.routine), replaces=newest.id)
            yield builders.build_request(
                RequestKind.COMMANDS, "The session has no cage.", [proposal]
            )


def _strip_to_commands(routine: Routine) -> Routine:
    """Keep only the command fields, and the action that checks require, to fit in a request."""
    return Routine(
        id=routine.id,
        title=routine.title,
        schedule=routine.schedule,
        run=routine.run,
        notify="" if routine.run else routine.title,
        checks=routine.checks,
    )
