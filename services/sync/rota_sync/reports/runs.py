"""Lists runs from the runners' ledgers, or from the calendar if a runner does not respond."""

from collections import defaultdict

from rota.errors import NotFoundError
from rota.model import Run
from rota.rpc.convert import to_fields
from rota.text import quote_name
from rota.v1.live_pb2 import (
    LiveCall,
)
from rota.v1.run_pb2 import RunDetail
from rota.v1.schedule_pb2 import ListRunsRequest, ListRunsResponse
from rota_sync.mesh.network import MeshNetwork
from rota_sync.reports.runner_queries import (
    MAX_LIMIT,
    RunnerQueries,
    RunnerReplies,
    normalize_limit,
)
from rota_sync.routines.resolver import CalendarResolver, Caller, SessionCalendar

# The runner starts no run while it reads its ledger, so a session's limit is lower.
MAX_SESSION_LIMIT = 1_000


class RunReporter:
    """Implements `Schedule.ListRuns`."""

    def __init__(
        self, resolver: CalendarResolver, runner_queries: RunnerQueries, network: MeshNetwork
    ) -> None:
        self._resolver = resolver
        self._runner_queries = runner_queries
        self._network = network

    async def list_runs(self, caller: Caller, request: ListRunsRequest) -> ListRunsResponse:
        calendars, query = self._build_query(caller, request)
        replies = await self._runner_queries.query_machines(
            (calendar.session for calendar in calendars), LiveCall(list_runs=query)
        )
        response, details = ListRunsResponse(), list[RunDetail]()
        details_by_session = _group_by_session(replies)
        for calendar in calendars:
            machine = calendar.session.machine
            if replies[machine]:
                session_details = details_by_session[machine.id, calendar.session.name]
            else:
                session_details = _list_run_summaries(calendar, query)
                response.as_of_ms[calendar.name] = self._network.get_last_contact_ms(machine)
            for detail in session_details:
                detail.session = calendar.name
            details += (
                _redact_briefs(calendar, session_details) if caller.session else session_details
            )
        if query.run and not details:
            raise NotFoundError(f"There is no run {quote_name(query.run)}. `rota runs` lists them.")
        details.sort(key=lambda detail: detail.run.due_ms)
        response.runs.extend(details[-query.limit :])
        return response

    def _build_query(
        self, caller: Caller, request: ListRunsRequest
    ) -> tuple[list[SessionCalendar], ListRunsRequest]:
        """Return the calendars that `request` selects, and the request for their runners."""
        query = ListRunsRequest(limit=normalize_limit(request.limit), run=request.run)
        if caller.session:
            query.limit = min(query.limit, MAX_SESSION_LIMIT)
        calendars = self._resolver.list_calendars(caller, request.session)
        if request.routine:
            calendar, routine_state = self._resolver.resolve_routine(
                caller, request.session, request.routine
            )
            calendars, query.routine = [calendar], routine_state.routine.id
        if len(calendars) == 1:
            query.session = calendars[0].session.name
        return calendars, query


def _group_by_session(replies: RunnerReplies) -> defaultdict[tuple[str, str], list[RunDetail]]:
    """Group the runs in `replies` by machine id and session name."""
    details_by_session: defaultdict[tuple[str, str], list[RunDetail]] = defaultdict(list)
    for machine, reply in replies.items():
        for detail in reply.list_runs.runs if reply else ():
            details_by_session[machine.id, detail.session].append(detail)
    return details_by_session


def build_run_detail(calendar: SessionCalendar, run: Run) -> RunDetail:
    routine_state = calendar.view.routines.get(run.routine)
    title = routine_state.routine.title if routine_state else ""
    return RunDetail(run=to_fields(run), session=calendar.name, title=title)  # type: ignore[arg-type]


def _list_run_summaries(calendar: SessionCalendar, query: ListRunsRequest) -> list[RunDetail]:
    runs = calendar.log.list_runs(query.routine, limit=MAX_LIMIT if query.run else query.limit)
    return [build_run_detail(calendar, run) for run in runs if run.id.startswith(query.run)]


def _redact_briefs(calendar: SessionCalendar, details: list[RunDetail]) -> list[RunDetail]:
    """Clear the results of brief routines, which cover every session."""
    brief_routine_ids = {
        routine_id
        for routine_id in {detail.run.routine for detail in details}
        if any(
            version.routine.brief for version in calendar.view.routines.list_versions(routine_id)
        )
    }
    for detail in details:
        if detail.run.routine in brief_routine_ids:
            detail.reply = detail.run.result = ""
    return details
