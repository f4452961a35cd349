"""Merges the status and the event logs of the runners."""

from rota.session_name import SessionName
from rota.v1.live_pb2 import (
    LiveCall,
    Log,
    LogRequest,
    Status,
    StatusRequest,
)
from rota_sync.reports.runner_queries import (
    RunnerQueries,
    normalize_limit,
)
from rota_sync.routines.resolver import OWNER, CalendarResolver


class StatusReporter:
    """Combines the runners' replies, and qualifies their session names with the machine."""

    def __init__(self, resolver: CalendarResolver, runner_queries: RunnerQueries) -> None:
        self._resolver = resolver
        self._runner_queries = runner_queries

    async def get_status(self, request: StatusRequest) -> Status:
        sessions = self._resolver.list_sessions(OWNER, request.session)
        query = StatusRequest(
            session=sessions[0].name if request.session else "", days=request.days or 1
        )
        replies = await self._runner_queries.query_with_required_machine(
            sessions, LiveCall(status=query), is_session_named=bool(request.session)
        )
        response = Status()
        for machine, reply in replies.items():
            if reply:
                status = reply.status
                for session_status in status.sessions:
                    session_status.session = str(SessionName(machine.name, session_status.session))
                status.deliveries_pending += response.deliveries_pending
                status.deliveries_failed += response.deliveries_failed
                response.MergeFrom(status)
        return response

    async def get_log(self, request: LogRequest) -> Log:
        sessions = self._resolver.list_sessions(OWNER, request.session)
        query = LogRequest(errors_only=request.errors_only, limit=normalize_limit(request.limit))
        query.session = sessions[0].name if request.session else ""
        replies = await self._runner_queries.query_with_required_machine(
            sessions, LiveCall(log=query), is_session_named=bool(request.session)
        )
        records = []
        for machine, reply in replies.items():
            for record in reply.log.records if reply else ():
                if record.session:
                    record.session = str(SessionName(machine.name, record.session))
                records.append(record)
        return Log(records=sorted(records, key=lambda record: record.at_ms)[-query.limit :])
