"""Grants, moves and revokes schedules. The owner creates a calendar and the session claims it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from rota.calendar.entries import builders
from rota.calendar.entries.origins import Origin
from rota.calendar.entries.revisions import Revision, attach_revision
from rota.calendar.entries.signer import EntryDraft, EntrySigner
from rota.calendar.merge.policy_merge import PolicyMerge
from rota.calendar.trust_anchors import TrustAnchors
from rota.errors import BadInputError, NotFoundError, RefusedError
from rota.host.clock import get_local_zone
from rota.model import Policy, Routine
from rota.scala import BadEntryError, VerifiedEntry
from rota.session_name import SessionName
from rota.text import format_count
from rota.v1.advice_pb2 import Advice
from rota_sync.advice_messages import build_advice
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.late_writes import list_origins
from rota_sync.fleet.records import FleetRecord, GrantRecord, RevocationRecord
from rota_sync.fleet.state import FleetSession, derive_calendar_id
from rota_sync.fleet.writer import FleetWriter
from rota_sync.identity import OwnerKeys
from rota_sync.storage.logs import CalendarLog


def grant_schedule(
    writer: FleetWriter, session: FleetSession, policy: Policy | None = None
) -> list[Advice]:
    """Create a calendar for `session`, or repair the settings of its existing one.

    `policy` applies only to a new calendar. Returns advice for the owner, as do `move_schedule`
    and `revoke_schedule`.
    """
    fleet = writer.fleet
    if calendar := fleet.find_calendar(session):
        signer, now_ms = writer.keyring.create_owner_signer(calendar), fleet.replica.clock()
        repair_drafts = builders.build_repairs(calendar.view.settings, calendar.anchors)
        fleet.replica.append_entries(
            {calendar: [signer.sign(draft, now_ms) for draft in repair_drafts]}
        )
        return []
    _create_calendar(writer, session, policy or Policy(zone=get_local_zone()))
    name, previous_calendar = session.full_name, _find_previous_calendar(fleet, session.full_name)
    if routine_count := len(_collect_routines([previous_calendar])) if previous_calendar else 0:
        return [
            build_advice(
                Advice.PREVIOUS_SCHEDULE_EXISTS,
                f"This schedule is empty. An earlier {name} had "
                f"{format_count(routine_count, 'routine')}: `rota session grant {name} --from "
                f"{name}` brings its routines back.",
                session=name,
                routine_count=routine_count,
            )
        ]
    return []


def move_schedule(writer: FleetWriter, session: FleetSession, *, source: str = "") -> list[Advice]:
    """Copy the routines of `session` to a new calendar with a new key and session address.

    `source` names a session whose routines are also copied, and whose policy is used if `session`
    has the default one. The name of `session` itself selects the previous session of that name.
    Approvals are not copied, because the holder of a leaked key may have written the commands.
    """
    fleet = writer.fleet
    current_calendar = fleet.find_calendar(session)
    name = _resolve_full_name(fleet, source) if source else session.full_name
    is_own_name = bool(source) and name == session.full_name
    source_session = None if is_own_name else _find_granted_session(fleet, name)
    old_calendar = (
        fleet.require_calendar(source_session)
        if source_session
        else _find_previous_calendar(fleet, name)
    )
    if old_calendar is None:
        raise NotFoundError(f"No earlier {name[:130]} had routines, so there is nothing to move.")
    sources = {calendar.id: calendar for calendar in (old_calendar, current_calendar) if calendar}
    for calendar in sources.values():
        fleet.require_initial_entries(calendar)
    routines = _collect_routines(sources.values())
    policy_calendar = _select_policy_calendar(current_calendar, old_calendar)
    origins = [
        origin
        for calendar in sources.values()
        for origin in list_origins(fleet, calendar, has_policy=calendar is policy_calendar)
    ]
    policy = policy_calendar.view.policy
    _create_calendar(writer, session, policy, routines, origins, revoked_calendar_ids=sources)
    keeps_policy = policy_calendar is current_calendar
    policy_description = "its limits as they were" if keeps_policy else f"the limits of {name}"
    advice = [
        build_advice(
            Advice.SCHEDULE_MOVED,
            f"The new calendar has {format_count(len(routines), 'routine')}, and "
            f"{policy_description}.",
            routine_count=len(routines),
            policy_session=session.full_name if keeps_policy else name,
        )
    ]
    if source_session and source_session != session:
        advice.append(
            build_advice(
                Advice.SOURCE_REVOKED,
                f"{name} has no schedule any more, and stops when it receives this change.",
                session=name,
            )
        )
    if session.announcement.cage == "none" and any(routine.has_commands for routine in routines):
        advice.append(
            build_advice(
                Advice.APPROVALS_RESET,
                "Commands need your approval again. `rota health` says how to give it.",
            )
        )
    return advice


def revoke_schedule(writer: FleetWriter, session: FleetSession) -> list[Advice]:
    """Revoke the calendar of `session`, if it has one. Returns advice for the owner."""
    fleet = writer.fleet
    fleet.identity.require_owner()
    fleet.require_membership()
    if not session.grant:
        return []
    writer.append_records([RevocationRecord(session.calendar_id)])
    return [
        build_advice(
            Advice.ROUTINES_ORPHANED,
            f"`rota session grant SESSION --from {session.full_name}` takes over its routines.",
            session=session.full_name,
        )
    ]


def _create_calendar(
    writer: FleetWriter,
    session: FleetSession,
    policy: Policy,
    routines: Iterable[Routine] = (),
    origins: Iterable[Origin] = (),
    revoked_calendar_ids: Iterable[str] = (),
) -> None:
    fleet = writer.fleet
    owner = fleet.identity.require_owner()
    offer = session.announcement
    now_ms = fleet.replica.clock()
    fleet.require_membership()
    calendar_id = derive_calendar_id(session.machine.signer_address, session.name, offer.serial)
    if calendar_id in fleet.log.state.grants or offer.address == owner.signer.address:
        raise RefusedError(
            f"{session.machine.name} has not yet received the last grant of {session.name}. "
            "Try again when `rota machine list` shows it in sync."
        )
    entries = _sign_initial_entries(owner, calendar_id, session, policy, routines, origins, now_ms)
    grant = GrantRecord(
        calendar_id=calendar_id,
        machine_id=session.machine.id,
        session_name=session.name,
        serial=offer.serial,
        session_address=offer.address,
        first_wall_ms=entries[0].wall,
        initial_entry_count=len(entries),
    )
    records: list[FleetRecord] = [grant, *map(RevocationRecord, revoked_calendar_ids)]
    fleet.replica.append_entries(
        {fleet.log: writer.keyring.sign_records(records), _load_calendar(fleet, grant): entries}
    )


def _sign_initial_entries(
    owner: OwnerKeys,
    calendar_id: str,
    session: FleetSession,
    policy: Policy,
    routines: Iterable[Routine],
    origins: Iterable[Origin],
    now_ms: int,
) -> list[VerifiedEntry]:
    """Return the entries that create `calendar_id`, ending with the invite for `session`."""
    signer = EntrySigner(calendar_id, owner.signer, by_owner=True)
    first_entry = signer.sign(builders.build_calendar_creation(calendar_id, session.name), now_ms)
    session_address = session.announcement.address
    anchors = TrustAnchors(
        calendar_id, owner.signer.address, session_address, first_entry.stamp, session.name
    )
    routine_drafts = (
        attach_revision(builders.build_put(routine, anchors), Revision()) for routine in routines
    )
    return [
        first_entry,
        signer.sign(PolicyMerge().attach_revision(builders.build_policy(policy)), now_ms),
        *_sign_valid_drafts(signer, routine_drafts, now_ms),
        *(signer.sign(draft, now_ms) for origin in origins for draft in origin.build_drafts()),
        signer.sign(builders.build_invite(owner.derive_ticket(calendar_id).address), now_ms),
    ]


def _sign_valid_drafts(
    signer: EntrySigner, drafts: Iterable[EntryDraft], now_ms: int
) -> Iterator[VerifiedEntry]:
    for draft in drafts:
        # An oversized event can only come from a leaked key, and must not abort the move.
        with suppress(BadEntryError):
            yield signer.sign(draft, now_ms)


def _collect_routines(calendars: Iterable[CalendarLog]) -> list[Routine]:
    """Return the routines that are not removed. For a duplicate id, the later calendar wins."""
    routine_states = {
        routine_id: routine_state
        for calendar in calendars
        for routine_id, routine_state in calendar.view.routines.items()
    }.values()
    return [
        replace(state.routine, enabled=state.enabled)
        for state in routine_states
        if not state.routine.removed
    ]


def _resolve_full_name(fleet: Fleet, session_name: str) -> str:
    """Resolve `session_name` among all sessions ever granted, including removed ones."""
    machines = fleet.log.machines
    known_grants = (
        grant for grant in fleet.log.state.grants.values() if grant.machine_id in machines
    )
    names = {
        SessionName(machines[grant.machine_id].name, grant.session_name) for grant in known_grants
    }
    query = SessionName.parse(session_name)
    matches = sorted(str(name) for name in names if query.matches(*name))
    if not matches:
        raise NotFoundError(
            f"{session_name[:130]!r} has never had a schedule, so there is nothing to move."
        )
    if len(matches) > 1:
        raise BadInputError(
            f"The source {session_name[:130]!r} is ambiguous. "
            f"Specify one of: {', '.join(matches)}.",
            field="from",
        )
    return matches[0]


def _select_policy_calendar(
    current_calendar: CalendarLog | None, old_calendar: CalendarLog
) -> CalendarLog:
    """Return `current_calendar` if its policy differs from the default, else `old_calendar`."""
    if current_calendar is None:
        return old_calendar
    policy = current_calendar.view.policy
    return old_calendar if policy == Policy(zone=policy.zone) else current_calendar


def _find_granted_session(fleet: Fleet, full_name: str) -> FleetSession | None:
    granted_sessions = (session for session in fleet.sessions if session.grant)
    return next((session for session in granted_sessions if session.full_name == full_name), None)


def _find_previous_calendar(fleet: Fleet, full_name: str) -> CalendarLog | None:
    """Return the newest calendar of `full_name` that has routines and no current session."""
    machine_name, name = SessionName.parse(full_name)
    active_calendar_ids = {session.calendar_id for session in fleet.sessions}
    for machine in reversed(fleet.log.machines.values()):
        if machine.name == machine_name:
            for grant in fleet.log.state.list_grants(machine.id, name):
                if (
                    grant.calendar_id not in active_calendar_ids
                    and (calendar := _load_calendar(fleet, grant)).view.routines
                ):
                    return calendar
    return None


def _load_calendar(fleet: Fleet, grant: GrantRecord) -> CalendarLog:
    key = fleet.identity.require_owner().derive_link(grant.calendar_id).key
    return fleet.load_calendar(grant, key)
