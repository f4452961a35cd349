"""Forwards the owner's messages to a session's runner, and reads its conversation."""

from collections.abc import Callable

from rota.v1 import live_pb2 as live
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.state import FleetSession
from rota_sync.live_calls import LiveCallRouter
from rota_sync.routines.resolver import OWNER, CalendarResolver


class ConversationRelay:
    """Routes conversation calls by session name, and notifies subscribers after each turn."""

    def __init__(
        self, resolver: CalendarResolver, fleet: Fleet, live_calls: LiveCallRouter
    ) -> None:
        self._resolver = resolver
        self._fleet = fleet
        self._live_calls = live_calls
        self._listeners: set[Callable[[], None]] = set()

    def subscribe(self, listener: Callable[[], None]) -> Callable[[], None]:
        """Call `listener` after each turn. Return the function that unsubscribes it."""
        self._listeners.add(listener)
        return lambda: self._listeners.remove(listener)

    async def send_message(self, request: live.SayRequest) -> live.Turn:
        session = self._resolve_session(request.session)
        request.session = session.name
        try:
            return (await self._live_calls.call(session.machine, live.LiveCall(say=request))).say
        finally:
            for listener in self._listeners:
                listener()

    async def get_conversation(self, request: live.ConversationRequest) -> live.Conversation:
        session = self._resolve_session(request.session)
        request.session = session.name
        reply = await self._live_calls.call(session.machine, live.LiveCall(conversation=request))
        return reply.conversation

    def _resolve_session(self, name: str) -> FleetSession:
        """Resolve `name`, which needs no calendar. If empty, use the only session with one."""
        if name:
            return self._fleet.get_session(name)
        return self._resolver.resolve_calendar(OWNER, "").session
