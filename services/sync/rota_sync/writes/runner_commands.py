"""The owner's commands that a runner executes immediately."""

from rota.calendar.entries import builders
from rota.calendar.entries.run_requests import RUN_REQUEST_TTL_MS
from rota.errors import RefusedError, UnavailableError
from rota.model import Action, Author, RoutineState
from rota.session_name import SessionName
from rota.text import format_duration, quote_name, shorten_id, to_single_line
from rota.v1 import live_pb2 as live
from rota.v1.advice_pb2 import Advice
from rota.v1.owner_pb2 import RunNowRequest, RunNowResponse
from rota.v1.schedule_pb2 import RoutineName
from rota_sync.advice_messages import add_advice, build_advice
from rota_sync.fleet.fleet import Fleet
from rota_sync.live_calls import LiveCallRouter
from rota_sync.mesh.network import MeshNetwork
from rota_sync.routines.resolver import OWNER, CalendarResolver, SessionCalendar
from rota_sync.writes.writer import CalendarWriter


class RunnerCommands:
    """Requests manual runs, trial checks, ticks and test notifications."""

    def __init__(
        self,
        resolver: CalendarResolver,
        writer: CalendarWriter,
        fleet: Fleet,
        network: MeshNetwork,
        live_calls: LiveCallRouter,
    ) -> None:
        self._resolver = resolver
        self._writer = writer
        self._fleet = fleet
        self._network = network
        self._live_calls = live_calls

    async def request_run(self, request: RunNowRequest) -> RunNowResponse:
        """Sign a run request and, with `request.wait`, wait for the run to end."""
        calendar, routine_id = self._resolve_runnable(request.routine)
        draft = builders.build_run_request(routine_id, force=request.force)
        [request_id] = self._writer.append_entries([(calendar.log, draft)], Author.OWNER)
        session = calendar.session
        deferred_message = (
            "The routine runs if the request arrives within "
            f"{format_duration(RUN_REQUEST_TTL_MS)}; `rota runs` will show it."
        )
        if not self._network.is_reachable(session.machine):
            text = f"{session.machine.name} does not answer. {deferred_message}"
            advice = [build_advice(Advice.MACHINE_UNREACHABLE, text, machine=session.machine.name)]
            return add_advice(RunNowResponse(), advice)
        if not request.wait:
            return RunNowResponse()
        call = live.LiveCall(
            await_run=live.AwaitRunRequest(session=session.name, request_id=request_id)
        )
        try:
            reply = await self._live_calls.call(session.machine, call)
        except UnavailableError as error:
            text = to_single_line(str(error), 600)
            advice = [
                build_advice(Advice.RUNNER_UNAVAILABLE, text, machine=session.machine.name),
                build_advice(Advice.RUN_DEFERRED, deferred_message, ttl_ms=RUN_REQUEST_TTL_MS),
            ]
            return add_advice(RunNowResponse(), advice)
        reply.await_run.session = session.full_name
        return RunNowResponse(run=reply.await_run)

    async def try_checks(self, name: RoutineName) -> live.TryChecksResponse:
        calendar, routine_id = self._resolve_runnable(name)
        session = calendar.session
        call = live.LiveCall(try_checks=RoutineName(session=session.name, routine=routine_id))
        return (await self._live_calls.call(session.machine, call)).try_checks

    async def run_tick(self, request: live.TickRequest) -> live.TickResult:
        machine = self._fleet.local_machine
        tick = (await self._live_calls.call(machine, live.LiveCall(tick=request))).tick
        for record in tick.routines:
            record.session = str(SessionName(machine.name, record.session))
        return tick

    async def test_targets(self, request: live.TestTargetsRequest) -> live.TestTargetsResponse:
        call = live.LiveCall(test_targets=request)
        return (await self._live_calls.call(self._fleet.local_machine, call)).test_targets

    def _resolve_runnable(self, name: RoutineName) -> tuple[SessionCalendar, str]:
        """Return the calendar and id of the routine `name`, or raise if it cannot run."""
        calendar, routine_state = self._resolver.resolve_routine(OWNER, name.session, name.routine)
        _check_runnable(routine_state)
        return calendar, routine_state.routine.id


def _check_runnable(routine_state: RoutineState) -> None:
    routine = routine_state.routine
    title, routine_id = quote_name(routine.title), shorten_id(routine.id)
    if routine.removed:
        raise RefusedError(f"{title} was removed. Bring it back with `rota restore {routine_id}`.")
    if routine_state.newest.invalid:
        raise RefusedError(
            f"{title} is invalid. {to_single_line(routine_state.newest.invalid, 600)}"
        )
    if routine.action is Action.NONE:
        raise RefusedError(f"{title} is a plain event. Give it a prompt, a command or a message.")
