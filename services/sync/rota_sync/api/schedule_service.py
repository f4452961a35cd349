"""The Schedule servicer. schedule.proto documents its RPCs."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rota.rpc.server import RpcContext
from rota.v1 import schedule_pb2 as api
from rota.v1.schedule_pb2_grpc import ScheduleServicer
from rota.v1.session_pb2 import Session
from rota_sync.fleet.state import FleetSession
from rota_sync.reports.agenda import AgendaCache, DayRange, get_owner_zone
from rota_sync.reports.runs import RunReporter
from rota_sync.routines import listings
from rota_sync.routines.resolver import CalendarResolver, Caller
from rota_sync.writes.coordinator import WriteCoordinator
from rota_sync.writes.secret_check import SecretChecker


@dataclass(kw_only=True, eq=False)
class ScheduleService(ScheduleServicer):
    """Serves the owner or a session, as identified by `get_caller`."""

    get_caller: Callable[[RpcContext], Caller]
    resolver: CalendarResolver
    coordinator: WriteCoordinator
    secret_checker: SecretChecker
    run_reporter: RunReporter
    describe_session: Callable[[FleetSession], Session]
    clock: Callable[[], int]
    agenda_cache: AgendaCache = field(default_factory=AgendaCache)

    async def Apply(self, request: api.ApplyRequest, context: RpcContext) -> api.ApplyResponse:
        caller = self.get_caller(context)
        await self.secret_checker.check_changes(caller, request.changes)
        return await self.coordinator.apply_cooperatively(caller, request)

    async def Undo(self, request: api.UndoRequest, context: RpcContext) -> api.ApplyResponse:
        return self.coordinator.undo(self.get_caller(context), request)

    async def ListRoutines(
        self, request: api.ListRoutinesRequest, context: RpcContext
    ) -> api.ListRoutinesResponse:
        calendars = self.resolver.list_calendars(self.get_caller(context), request.session)
        routines = listings.list_routines(calendars, self.clock(), include_finished=request.all)
        return api.ListRoutinesResponse(routines=routines)

    async def GetRoutine(self, request: api.RoutineName, context: RpcContext) -> api.Listing:
        caller = self.get_caller(context)
        calendar, routine_state = self.resolver.resolve_routine(
            caller, request.session, request.routine
        )
        return listings.build_detailed_listing(calendar, routine_state, self.clock())

    async def GetHistory(self, request: api.RoutineName, context: RpcContext) -> api.History:
        caller = self.get_caller(context)
        calendar, routine_state = self.resolver.resolve_routine(
            caller, request.session, request.routine
        )
        return listings.build_history(calendar, routine_state.routine.id)

    async def ListRuns(
        self, request: api.ListRunsRequest, context: RpcContext
    ) -> api.ListRunsResponse:
        return await self.run_reporter.list_runs(self.get_caller(context), request)

    async def GetAgenda(self, request: api.GetAgendaRequest, context: RpcContext) -> api.Agenda:
        calendars = self.resolver.list_calendars(self.get_caller(context), request.session)
        zone, now_ms = request.zone or get_owner_zone(calendars), self.clock()
        days = DayRange.parse(request.from_day, request.days or 1, zone, now_ms)
        return self.agenda_cache.build_agenda(calendars, days, now_ms)

    async def ListSessions(
        self, request: api.ListSessionsRequest, context: RpcContext
    ) -> api.ListSessionsResponse:
        sessions = self.resolver.list_sessions(self.get_caller(context))
        return api.ListSessionsResponse(sessions=map(self.describe_session, sessions))
