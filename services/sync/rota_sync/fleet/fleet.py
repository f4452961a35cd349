"""The local machine's read-only view of the fleet: lookups and access checks."""

from rota.calendar.trust_anchors import TrustAnchors
from rota.errors import BadInputError, NotFoundError, RefusedError
from rota.scala import Stamp
from rota.session_name import SessionName
from rota_sync.fleet.log import FleetLog
from rota_sync.fleet.records import GrantRecord
from rota_sync.fleet.state import FleetMachine, FleetSession, MachineNotice
from rota_sync.identity import MachineIdentity
from rota_sync.storage.logs import CalendarLog
from rota_sync.storage.replica import Replica


class Fleet:
    """Looks up machines, sessions and calendars, and checks access to them. It never writes."""

    def __init__(self, identity: MachineIdentity, replica: Replica) -> None:
        self.identity = identity
        self.replica = replica
        self.log = FleetLog(replica.store, identity)
        replica.open_log(self.log)

    @property
    def local_machine(self) -> FleetMachine:
        return self.log.machines[self.identity.machine_id]

    @property
    def machines(self) -> list[FleetMachine]:
        return [machine for machine in self.log.machines.values() if not machine.is_removed]

    @property
    def sessions(self) -> list[FleetSession]:
        """The sessions of all current machines, including those with no local calendar replica."""
        return [session for session in self.log.sessions if not session.machine.is_removed]

    def get_machine(self, name: str) -> FleetMachine:
        """Return the machine whose name or id is `name`, or raise NotFoundError."""
        for machine in self.machines:
            if name in (machine.name, machine.id):
                return machine
        raise NotFoundError(f"There is no machine {name[:80]!r}. `rota machine list` names them.")

    def get_session(self, name: str) -> FleetSession:
        """Return the session for `name`: either `machine/session` or a unique session name."""
        query = SessionName.parse(name)
        matches = [
            session
            for session in self.sessions
            if query.matches(session.machine.name, session.name)
        ]
        if not matches:
            self.require_membership()
            raise NotFoundError(
                f"There is no session {name[:80]!r}. `rota session list` names them."
            )
        if len(matches) > 1:
            choices = ", ".join(session.full_name for session in matches)
            raise BadInputError(
                f"Several machines have a session {name!r}. Specify one of: {choices}.",
                field="session",
            )
        return matches[0]

    def get_local_session(self, name: str) -> FleetSession:
        return self.get_session(str(SessionName(self.local_machine.name, name)))

    def find_calendar(self, session: FleetSession) -> CalendarLog | None:
        """Return the calendar of `session`, or None if it has no grant or no local replica."""
        log = self.replica.logs.get(session.calendar_id)
        return log if isinstance(log, CalendarLog) else None

    def require_calendar(self, session: FleetSession) -> CalendarLog:
        if calendar := self.find_calendar(session):
            return calendar
        if session.grant is None:
            raise RefusedError(
                f"{session.full_name} has no schedule. The owner can give it one with "
                f"`rota session grant {session.full_name}`."
            )
        raise RefusedError(
            f"The calendar of {session.full_name} is not held on {self.local_machine.name}. "
            "Run the command on an owner device."
        )

    def get_session_state(self, session: FleetSession) -> str:
        """Return "announced" (no schedule), "granted" (not claimed yet) or "active"."""
        if session.grant is None:
            return "announced"
        calendar = self.find_calendar(session)
        # The session's machine renews its offer on receiving the grant. Without a replica of the
        # calendar, that is the only evidence of the claim.
        if calendar is None:
            return "active" if session.announcement.serial > session.grant.serial else "granted"
        return "active" if calendar.is_claimed else "granted"

    def can_replicate(self, machine_id: str, log_id: str) -> bool:
        """Return whether the authenticated `machine_id` may send and receive frames of `log_id`."""
        if machine_id in self.log.state.removal_entries:
            return False
        # A machine may connect before its `MachineAddedRecord` has been replicated here.
        if log_id == self.log.id:
            return True
        machine = self.log.machines.get(machine_id)
        session = self.log.sessions_by_calendar_id.get(log_id)
        if machine is None or session is None:
            return False
        return machine.is_full_replica or session.machine.id == machine_id

    @property
    def removal_message(self) -> str:
        """The error message, with remediation, if this machine was removed; otherwise empty."""
        if not self.local_machine.is_removed:
            return ""
        return (
            f"The owner removed {self.local_machine.name} from the fleet, so it runs no routines. "
            "To use it again, have it added again, and join in an empty state directory."
        )

    def require_membership(self) -> None:
        if self.removal_message:
            raise RefusedError(self.removal_message)

    def get_removal_entry(self, machine_id: str) -> bytes:
        """Return the encoded owner-signed entry that removes `machine_id`, or empty bytes."""
        entry = self.log.state.removal_entries.get(machine_id)
        return entry.to_wire() if entry else b""

    def list_notices(self) -> list[MachineNotice]:
        """Return the notices of all machines in arrival order, including dismissed ones."""
        return self.log.state.list_notices(self.log.machines)

    def is_dismissed(self, notice_id: str) -> bool:
        return notice_id in self.log.state.dismissed_notice_ids

    def load_calendar(self, grant: GrantRecord, key: str) -> CalendarLog:
        """Load the calendar of `grant` from the store without registering it in the replica."""
        first_stamp = Stamp(grant.first_wall_ms, 0)
        anchors = TrustAnchors(
            grant.calendar_id,
            self.log.owner_address,
            grant.session_address,
            first_stamp,
            grant.session_name,
        )
        is_local = grant.machine_id == self.identity.machine_id
        return CalendarLog(self.replica.store, anchors, key, is_local=is_local)

    def has_initial_entries(self, calendar: CalendarLog) -> bool:
        return calendar.entry_count >= self.log.state.grants[calendar.id].initial_entry_count

    def require_initial_entries(self, calendar: CalendarLog) -> None:
        """Raise RefusedError until `calendar` has as many entries as it was created with."""
        if not self.has_initial_entries(calendar):
            raise RefusedError(
                "This calendar has not arrived on this machine yet. Try again when "
                "`rota machine list` shows a machine that holds it as in sync."
            )
