"""Copies owner writes that a move did not include from the source calendar to the new one.

A copy is stamped as concurrent with every write after the move, so it merges like any late write.
Its stamp and id derive from the original, so devices with the same writes sign identical entries.
"""

import logging
from collections.abc import Iterator

from rota.calendar.entries import builders, entry_types
from rota.calendar.entries.ids import compute_entry_id, get_written_ms
from rota.calendar.entries.origins import Origin, hash_id
from rota.calendar.entries.policies import list_settings
from rota.calendar.entries.revisions import attach_revision
from rota.calendar.entries.signer import EntryDraft
from rota.calendar.merge.field_values import ActivationState, hash_value
from rota.calendar.merge.policy_merge import get_pause_id
from rota.calendar.view import CalendarView
from rota.errors import RefusedError
from rota.scala import Entry, Stamp
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.keyring import Keyring
from rota_sync.storage.logs import CalendarLog

logger = logging.getLogger(__name__)


def list_origins(fleet: Fleet, source_calendar: CalendarLog, *, has_policy: bool) -> list[Origin]:
    """Return the origins that `source_calendar` inherited, followed by its own `Origin`."""
    inherited_origins = [
        Origin(origin.calendar_id, origin.has_policy and has_policy, origin.included_hashes)
        for origin in source_calendar.view.origins.list_oldest_first()
    ]
    identifiers = [
        *_list_owner_entry_ids(fleet, source_calendar.id),
        *source_calendar.view.routines,
    ]
    return [
        *inherited_origins,
        Origin(source_calendar.id, has_policy, set(map(hash_id, identifiers))),
    ]


class LateWriteCopier:
    """Copies late owner writes from each origin of a moved calendar, on an owner device."""

    def __init__(self, fleet: Fleet, keyring: Keyring) -> None:
        self._fleet = fleet
        self._keyring = keyring
        # (new calendar id, source calendar id). A closed calendar receives no more entries.
        self._completed_pairs: set[tuple[str, str]] = set()
        # New calendars with an origin that is still open here, as its revocation is in transit.
        self.waiting_log_ids: set[str] = set()

    def copy_late_writes(self, calendar: CalendarLog) -> None:
        """Append the late writes to `calendar`. Raises RefusedError while it is not writable."""
        self.waiting_log_ids.discard(calendar.id)
        # Newest first: a write that was copied to an intermediate calendar is taken from there.
        copied_hashes: set[str] = set()
        for origin in reversed(list(calendar.view.origins.list_oldest_first())):
            if (calendar.id, origin.calendar_id) in self._completed_pairs:
                continue
            fleet = self._fleet
            is_known = origin.calendar_id in fleet.log.state.grants
            if origin.calendar_id in fleet.replica.logs or not is_known:
                self.waiting_log_ids.add(calendar.id)
                return
            copied_hashes |= self._copy_origin(calendar, origin, copied_hashes)
            self._completed_pairs.add((calendar.id, origin.calendar_id))

    def _copy_origin(
        self, calendar: CalendarLog, origin: Origin, copied_hashes: set[str]
    ) -> set[str]:
        """Copy the late writes of `origin`. Returns its own origins' hashes if it was loaded."""
        fleet, owner = self._fleet, self._fleet.identity.require_owner()
        stored_ids = _list_owner_entry_ids(fleet, origin.calendar_id)
        late_hashes = set(map(hash_id, stored_ids)) - origin.included_hashes
        if not late_hashes:
            return set()
        _require_complete_move(fleet, calendar)
        grant = fleet.log.state.grants[origin.calendar_id]
        source_view = fleet.load_calendar(grant, owner.derive_link(grant.calendar_id).key).view
        late_ids = {
            entry_id for entry_id in stored_ids if hash_id(entry_id) in late_hashes - copied_hashes
        }
        copies = list(_draft_routine_copies(source_view, calendar.view, origin, late_ids))
        if origin.has_policy:
            copies += _draft_policy_copies(source_view, calendar.view, late_ids)
        move_wall, entries = calendar.view.origins.get_move_wall(origin), []
        for index, (original, draft) in enumerate(
            sorted(copies, key=lambda pair: pair[0].sort_key)
        ):
            stamp = Stamp(max(original.wall, move_wall), index + 1)
            address = owner.signer.address
            identifier = compute_entry_id(
                calendar.id, get_written_ms(original), address, stamp, *draft
            )
            entries.append(owner.signer.sign(identifier, draft.type, stamp, draft.payload))
        signer, now_ms = self._keyring.create_owner_signer(calendar), fleet.replica.clock()
        markers = Origin(origin.calendar_id, origin.has_policy, late_hashes).build_drafts()
        fleet.replica.append_entries(
            {calendar: entries + [signer.sign(marker, now_ms) for marker in markers]}
        )
        logger.info("late_writes.copied", extra={"calendar": calendar.id, "count": len(entries)})
        return {
            id_hash
            for inherited_origin in source_view.origins.list_oldest_first()
            for id_hash in inherited_origin.included_hashes
        }


def _require_complete_move(fleet: Fleet, calendar: CalendarLog) -> None:
    """Raise RefusedError unless all initial entries, which have consecutive stamps, are stored."""
    grant = fleet.log.state.grants[calendar.id]
    stored_stamps = {stored.entry.stamp for stored in calendar.read_entries()}
    if not stored_stamps.issuperset(
        Stamp(grant.first_wall_ms + index, 0) for index in range(grant.initial_entry_count)
    ):
        raise RefusedError(
            f"The first {grant.initial_entry_count} entries of {calendar.id} have not all arrived."
        )


def _list_owner_entry_ids(fleet: Fleet, calendar_id: str) -> list[str]:
    rows = fleet.replica.store.read_owner_entry_ids(calendar_id, after_seq=0, limit=-1)
    return [identifier for _, identifier in rows]


def _draft_routine_copies(
    source_view: CalendarView, view: CalendarView, origin: Origin, late_ids: set[str]
) -> Iterator[tuple[Entry, EntryDraft]]:
    for routine_id in source_view.routines:
        # A move omits removed routines. Only a restore may recreate one.
        is_removed = (
            routine_id not in view.routines and hash_id(routine_id) in origin.included_hashes
        )
        for index, write in enumerate(source_view.routines.get_writes(routine_id)):
            version = source_view.routines.get_version(write.id) if write.id in late_ids else None
            if version is None or version.invalid:
                continue
            revision = source_view.routines.get_merge(routine_id).get_revision(index)
            previous_state = (revision.changed or {}).get("state")
            is_removed &= previous_state != hash_value(ActivationState.REMOVED)
            if is_removed or revision.is_merge:
                continue
            cleared_pause_ids = revision.cleared_stops
            if routine_id in view.routines and previous_state == hash_value(ActivationState.PAUSED):
                # The move recreated, under another id, the pause that this write clears.
                cleared_pause_ids += (view.routines.get_merge(routine_id).get_revision(0).id,)
            revision = revision._replace(
                parent="", write_count=0, checksum=0, cleared_stops=cleared_pause_ids
            )
            draft = builders.build_put(version.routine, view.anchors, write.payload)
            yield write, attach_revision(draft, revision)


def _draft_policy_copies(
    source_view: CalendarView, view: CalendarView, late_ids: set[str]
) -> Iterator[tuple[Entry, EntryDraft]]:
    initial_pause_id = get_pause_id(view.policy_merge.entries[0])
    for entry in source_view.policy_merge.entries:
        revision = entry.payload.get("revision", {})
        if entry.id in late_ids and not revision.get("merge"):
            cleared_pause_ids = [*revision.get("lifts", []), initial_pause_id]
            revision = revision | {
                "id": get_pause_id(entry),
                "parent": "",
                "lifts": cleared_pause_ids,
            }
            yield (
                entry,
                EntryDraft(entry_types.POLICY, list_settings(entry) | {"revision": revision}),
            )
