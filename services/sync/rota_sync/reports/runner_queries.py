"""Queries runners concurrently, tolerating those that do not respond."""

import asyncio
from collections.abc import Iterable, Sequence

from rota.errors import BadInputError, LimitError, NotFoundError, RefusedError, UnavailableError
from rota.host.clock import get_local_zone
from rota.recurrence import to_local_time
from rota.v1.advice_pb2 import Advice
from rota.v1.live_pb2 import (
    LiveCall,
    LiveReply,
    SessionStatus,
)
from rota_sync.advice_messages import build_advice
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.state import FleetMachine, FleetSession
from rota_sync.live_calls import LiveCallRouter
from rota_sync.mesh.network import MeshNetwork

# A query only reads the ledger. After this timeout, the calendar's summaries are used.
QUERY_TIMEOUT_S = 10.0
DEFAULT_LIMIT = 50
# Bounds a response to a few megabytes.
MAX_LIMIT = 20_000


# None for a machine whose runner did not respond.
RunnerReplies = dict[FleetMachine, LiveReply | None]


def normalize_limit(limit: int) -> int:
    """Return DEFAULT_LIMIT for 0, and at most MAX_LIMIT."""
    if limit < 0:
        raise BadInputError(
            f"limit is {limit}; it cannot be negative. Omit it for {DEFAULT_LIMIT}.", field="limit"
        )
    return min(limit or DEFAULT_LIMIT, MAX_LIMIT)


class RunnerQueries:
    """Sends one read-only live call to the runners of several machines."""

    def __init__(self, fleet: Fleet, network: MeshNetwork, live_calls: LiveCallRouter) -> None:
        self._fleet = fleet
        self._network = network
        self._live_calls = live_calls

    def build_staleness_advice(self, machine: FleetMachine) -> Advice:
        """Return advice with the time of the last contact with an unresponsive machine."""
        at_ms = self._network.get_last_contact_ms(machine)
        last_contact = (
            f"{to_local_time(at_ms, get_local_zone()):%Y-%m-%d %H:%M}"
            if at_ms
            else "its last results"
        )
        return build_advice(
            Advice.STALE_DATA,
            f"{machine.name} does not answer, so what is shown of it is as of {last_contact}.",
            machine=machine.name,
            last_contact_ms=at_ms,
        )

    async def query_with_required_machine(
        self, sessions: Sequence[FleetSession], call: LiveCall, *, is_session_named: bool
    ) -> RunnerReplies:
        """Query all machines. The named session's runner, or else the local one, must respond."""
        required_machine = sessions[0].machine if is_session_named else self._fleet.local_machine
        reply = await self._live_calls.call(required_machine, call)
        other_sessions = (session for session in sessions if session.machine != required_machine)
        return {required_machine: reply, **await self.query_machines(other_sessions, call)}

    async def query_machines(
        self,
        sessions: Iterable[FleetSession],
        call: LiveCall,
        *,
        extra_machines: Iterable[FleetMachine] = (),
    ) -> RunnerReplies:
        """Query the machines of `sessions` concurrently. An unresponsive machine maps to None."""
        machines = list(
            dict.fromkeys([*extra_machines, *(session.machine for session in sessions)])
        )
        replies = await asyncio.gather(
            *(self._query_machine(machine, call) for machine in machines)
        )
        return dict(zip(machines, replies, strict=True))

    async def _query_machine(self, machine: FleetMachine, call: LiveCall) -> LiveReply | None:
        if not self._network.is_reachable(machine):
            return None
        try:
            async with asyncio.timeout(QUERY_TIMEOUT_S):
                return await self._live_calls.call(machine, call)
        except NotFoundError:
            return LiveReply()
        except (TimeoutError, UnavailableError, RefusedError, LimitError):
            return None


def find_session_status(replies: RunnerReplies, session: FleetSession) -> SessionStatus | None:
    reply = replies.get(session.machine)
    statuses = reply.status.sessions if reply else ()
    return next((status for status in statuses if status.session == session.name), None)
