"""Resolves session and routine names to the calendars and routines that a caller may access."""

from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from rota.calendar.view import CalendarView
from rota.errors import BadInputError, NotFoundError, RefusedError
from rota.model import Author, RoutineState
from rota.session_name import SessionName
from rota.text import quote_name, shorten_id
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.state import FleetSession
from rota_sync.routines.id_matching import build_ambiguity_error
from rota_sync.routines.index import RoutineIndex, is_finished
from rota_sync.storage.logs import CalendarLog
from rota_sync.storage.replica import LogChangeEvent, Replica


class Caller(NamedTuple):
    """The caller of an RPC, identified by its socket. `session` is None for the owner."""

    session: FleetSession | None = None

    @property
    def author(self) -> Author:
        return Author.SESSION if self.session else Author.OWNER


OWNER = Caller()


@dataclass(frozen=True, eq=False)
class SessionCalendar:
    """A session with its calendar log and routine index."""

    session: FleetSession
    log: CalendarLog
    index: RoutineIndex

    @property
    def enforces_cost_limits(self) -> bool:
        """Whether the session's agent always reports its cost and stops at the limit."""
        return not self.session.announcement.cost_note

    @property
    def name(self) -> str:
        return self.session.full_name

    @property
    def view(self) -> CalendarView:
        return self.log.view

    @property
    def is_caged(self) -> bool:
        return self.session.announcement.cage != "none"

    @property
    def refusal(self) -> str:
        return self.view.refusal_reason if self.log.is_claimed else ""


class ResolvedRoutine(NamedTuple):
    calendar: SessionCalendar
    routine_state: RoutineState


class CalendarResolver:
    """Resolves names per caller, and maintains one `RoutineIndex` per calendar."""

    def __init__(self, fleet: Fleet, replica: Replica) -> None:
        self._fleet = fleet
        self._clock = replica.clock
        self._indexes: WeakKeyDictionary[CalendarLog, RoutineIndex] = WeakKeyDictionary()
        replica.subscribe(self._on_log_change)

    def list_sessions(self, caller: Caller, name: str = "") -> list[FleetSession]:
        """Return the session called `name` or, if it is empty, all that `caller` may access."""
        if caller_session := caller.session:
            query = SessionName.parse(name)
            if name and not query.matches(caller_session.machine.name, caller_session.name):
                raise RefusedError(
                    f"This is the schedule of {caller_session.full_name}, and no other can be "
                    "reached from here. Leave the session out."
                )
            return [caller_session]
        return [self._fleet.get_session(name)] if name else self._fleet.sessions

    def list_calendars(self, caller: Caller, name: str = "") -> list[SessionCalendar]:
        """Return the calendars of `list_sessions`. A named session's must be on this machine."""
        fleet = self._fleet
        get_calendar = fleet.require_calendar if name or caller.session else fleet.find_calendar
        sessions = self.list_sessions(caller, name)
        return [
            self._build_session_calendar(session, log)
            for session in sessions
            if (log := get_calendar(session))
        ]

    def resolve_calendar(self, caller: Caller, name: str) -> SessionCalendar:
        """Return the calendar to write to. `name` may be empty if there is only one."""
        calendars = self.list_calendars(caller, name)
        if len(calendars) == 1:
            return calendars[0]
        if calendars:
            choices = ", ".join(calendar.name for calendar in calendars[:20])
            raise BadInputError(f"Say which session this is for: {choices}.", field="session")
        if ungranted := [session for session in self.list_sessions(caller) if not session.grant]:
            suggested = max(ungranted, key=lambda session: session.is_local)
            hint = f"Run `rota session grant {suggested.full_name}` on an owner device."
        else:
            hint = "Make one with `rota init` or `rota session add`."
        raise BadInputError(f"No session has a schedule yet. {hint}", field="session")

    def get_session_calendar(self, session: FleetSession) -> SessionCalendar | None:
        log = self._fleet.find_calendar(session)
        return self._build_session_calendar(session, log) if log else None

    def resolve_routine(self, caller: Caller, session: str, routine: str) -> ResolvedRoutine:
        return find_routine(self.list_calendars(caller, session), routine, self._clock())

    def _build_session_calendar(self, session: FleetSession, log: CalendarLog) -> SessionCalendar:
        if log not in self._indexes:
            self._indexes[log] = RoutineIndex(log.view.routines)
        return SessionCalendar(session, log, self._indexes[log])

    def _on_log_change(self, event: LogChangeEvent) -> None:
        if isinstance(event.log, CalendarLog) and event.changes and event.log in self._indexes:
            if event.changes.reset:
                del self._indexes[event.log]
            else:
                index = self._indexes[event.log]
                index.invalidate(event.changes.routines)
                if not all(stored.run for stored in event.entries):
                    index.notices = None


def find_routine(calendars: list[SessionCalendar], name: str, now_ms: int) -> ResolvedRoutine:
    """Find a routine by id, id prefix or title. Among equal titles, prefer the unfinished one."""
    if not name.strip():
        raise BadInputError("Name the routine, by its id or its title.", field="routine")
    # A session controls its titles, so an exact id takes precedence over an equal title.
    matches = [
        ResolvedRoutine(calendar, calendar.view.routines[name])
        for calendar in calendars
        if name in calendar.view.routines
    ] or [
        ResolvedRoutine(calendar, calendar.view.routines[routine_id])
        for calendar in calendars
        for routine_id in {
            *calendar.index.find_by_title(name),
            *calendar.index.find_by_prefix(name),
        }
    ]
    if not matches:
        raise NotFoundError(
            f"There is no routine {quote_name(name)}. `rota list --all` shows them."
        )
    if len(matches) > 1:
        matches = _select_best_matches(matches, now_ms)
    if len(matches) > 1:
        choices = (
            f"{shorten_id(routine_state.routine.id)} (in {calendar.name})"
            for calendar, routine_state in matches
        )
        raise build_ambiguity_error(name, choices, field="routine")
    return matches[0]


def _select_best_matches(matches: list[ResolvedRoutine], now_ms: int) -> list[ResolvedRoutine]:
    existing = [match for match in matches if not match.routine_state.routine.removed]
    if current := [match for match in existing if not is_finished(match.routine_state, now_ms)]:
        return current
    return [max(existing or matches, key=lambda match: match.routine_state.newest.written_ms)]
