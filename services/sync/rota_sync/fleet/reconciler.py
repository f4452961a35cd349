"""Keeps this machine's records and open calendars consistent with the fleet log.

After each change to the fleet log, the reconciler opens exactly the calendars that this machine
may replicate, appends the records that the log lacks, and claims the calendars of local sessions.
"""

import logging
from collections.abc import Sequence

from rota.calendar.entries import builders
from rota.errors import LimitError, RefusedError
from rota.model.limits import MAX_SESSIONS_PER_MACHINE
from rota.model.notice import Notice, NoticeKind
from rota.scala import SigningKey, Stamp
from rota_sync.fleet.missing_records import (
    SessionDescription,
    list_missing_hello_records,
    list_missing_owner_records,
    list_offer_renewals,
    list_session_updates,
)
from rota_sync.fleet.writer import FleetWriter
from rota_sync.storage.logs import CalendarLog
from rota_sync.storage.replica import LogChangeEvent

logger = logging.getLogger(__name__)

# A machine restored from a backup receives its own newer records and must republish its current
# state. Without this limit, two running copies of one machine would overwrite each other forever.
_MAX_REPUBLICATIONS = 5


class FleetReconciler:
    """Publishes this machine's mesh `addresses` and sessions, and reacts to fleet log changes."""

    def __init__(self, writer: FleetWriter, addresses: Sequence[str] = ()) -> None:
        self._writer = writer
        self._fleet = writer.fleet
        self._keyring = writer.keyring
        self._addresses = addresses
        # None until the runner has announced its sessions.
        self._local_sessions: Sequence[SessionDescription] | None = None
        self._remaining_republications = _MAX_REPUBLICATIONS

    def start(self) -> None:
        """Reconcile once, which may write to the logs, and then again after each log change."""
        self._publish_local_state()
        self._reconcile()
        self._fleet.replica.subscribe(self._handle_log_change)

    def announce_sessions(self, sessions: Sequence[SessionDescription]) -> None:
        """Publish `sessions` as this machine's sessions. Any omitted session is withdrawn."""
        fleet = self._fleet
        if len(sessions) > MAX_SESSIONS_PER_MACHINE:
            raise LimitError(
                f"A machine can have {MAX_SESSIONS_PER_MACHINE:,} sessions. Remove one."
            )
        if sessions and fleet.local_machine.signer_address != fleet.identity.signer.address:
            raise RefusedError(
                "This machine's token was also used elsewhere, so it can have no sessions. Have "
                "the owner add it again, and join in an empty state directory."
            )
        published_names = {session.name for session in fleet.log.sessions if session.is_local}
        if any(session.name not in published_names for session in sessions):
            fleet.require_membership()
        self._publish_sessions(sessions)
        self._local_sessions = list(sessions)

    def _handle_log_change(self, event: LogChangeEvent) -> None:
        if event.log is self._fleet.log:
            self._reconcile()
            if self._remaining_republications and self._has_received_own_records(event):
                self._remaining_republications -= 1
                self._publish_local_state()
        elif isinstance(event.log, CalendarLog):
            self._claim_calendar(event.log)

    def _has_received_own_records(self, event: LogChangeEvent) -> bool:
        local_address = self._fleet.identity.signer.address
        authors = (stored.entry.author for stored in event.entries)
        return event.source is not None and local_address in authors

    def _publish_local_state(self) -> None:
        log, identity = self._fleet.log, self._fleet.identity
        self._writer.append_records(list_missing_hello_records(log, identity, self._addresses))
        if self._local_sessions is not None:
            self._publish_sessions(self._local_sessions)

    def _publish_sessions(self, sessions: Sequence[SessionDescription]) -> None:
        log, identity = self._fleet.log, self._fleet.identity
        self._writer.append_records(list_session_updates(log, identity, sessions))

    def _reconcile(self) -> None:
        fleet = self._fleet
        self._close_ungranted_calendars()
        self._open_granted_calendars()
        self._writer.append_records(list_offer_renewals(fleet.log, fleet.identity))
        if fleet.local_machine.is_removed:
            self._writer.record_notices([self._build_removal_notice()])
        if fleet.identity.owner:
            self._writer.append_records(list_missing_owner_records(fleet.log, fleet.identity.owner))
        for log in list(fleet.replica.logs.values()):
            if isinstance(log, CalendarLog):
                self._claim_calendar(log)

    def _build_removal_notice(self) -> Notice:
        machine = self._fleet.local_machine
        return Notice(
            id=machine.id,
            kind=NoticeKind.MACHINE,
            at_ms=self._fleet.replica.clock(),
            title=f"{machine.name} has heard of its removal, and has stopped",
            text=self._fleet.removal_message,
        )

    def _close_ungranted_calendars(self) -> None:
        log, replica = self._fleet.log, self._fleet.replica
        for calendar_id in replica.logs.keys() - log.sessions_by_calendar_id.keys() - {log.id}:
            replica.close_log(calendar_id)
            self._keyring.evict_session_key(calendar_id)

    def _open_granted_calendars(self) -> None:
        fleet = self._fleet
        for calendar_id, session in fleet.log.sessions_by_calendar_id.items():
            grant, calendar = fleet.log.state.grants[calendar_id], fleet.find_calendar(session)
            if calendar is not None and calendar.anchors.first_stamp.wall != grant.first_wall_ms:
                calendar.set_first_stamp(Stamp(grant.first_wall_ms, 0))
            elif calendar is None and (link := self._keyring.find_link(calendar_id)):
                fleet.replica.open_log(fleet.load_calendar(grant, link.key))

    def _claim_calendar(self, calendar: CalendarLog) -> None:
        """Redeem the invite ticket of a local `calendar` once its initial entries are stored."""
        replica = self._fleet.replica
        if not calendar.is_local or calendar.id not in replica.logs:
            return
        if calendar.is_claimed or not self._fleet.has_initial_entries(calendar):
            return
        if (link := self._keyring.find_link(calendar.id)) and link.ticket:
            ticket = SigningKey(bytes.fromhex(link.ticket))
            if ticket.address in calendar.view.settings.invites:
                claim = builders.build_claim(calendar.id, ticket, calendar.anchors.session)
                entry = self._keyring.create_session_signer(calendar).sign(claim, replica.clock())
                replica.append_entries({calendar: [entry]})
                logger.info("calendar.claimed", extra={"calendar": calendar.id})
