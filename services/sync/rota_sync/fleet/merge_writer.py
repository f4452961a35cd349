"""Writes the merge entries that this machine may sign when concurrent writes are received."""

import logging
from collections.abc import Iterator
from contextlib import suppress

from rota.calendar.edits import build_merge_draft
from rota.calendar.entries.signer import EntryDraft
from rota.calendar.view import CalendarView
from rota.errors import BadInputError, RefusedError, RotaError
from rota.model import Author, Routine, WritePolicy
from rota.model.permissions import check_session_permissions, get_approval_reason
from rota_sync.fleet.late_writes import LateWriteCopier
from rota_sync.fleet.target_conflicts import resolve_target_conflicts
from rota_sync.fleet.writer import FleetWriter
from rota_sync.storage.logs import CalendarLog
from rota_sync.storage.replica import LogChangeEvent

logger = logging.getLogger(__name__)


class MergeWriter:
    """Merges every log in `start`, and each log again whenever it changes."""

    def __init__(self, fleet_writer: FleetWriter) -> None:
        self._fleet_writer = fleet_writer
        self._fleet = fleet_writer.fleet
        self._keyring = fleet_writer.keyring
        self._copier = LateWriteCopier(self._fleet, self._keyring)
        # An id stays here after a failed write, so the next log change retries it.
        self._pending_log_ids: dict[str, None] = {}

    def start(self) -> None:
        self._pending_log_ids = dict.fromkeys(self._fleet.replica.logs)
        self._fleet.replica.subscribe(self._on_log_change)
        self._merge_pending_logs()

    def _on_log_change(self, event: LogChangeEvent) -> None:
        if event.log is self._fleet.log:
            self._pending_log_ids |= dict.fromkeys(self._copier.waiting_log_ids)
        if event.is_reset or not all(stored.run for stored in event.entries):
            self._pending_log_ids[event.log.id] = None
        self._merge_pending_logs()

    def _merge_pending_logs(self) -> None:
        log_ids, self._pending_log_ids = self._pending_log_ids, {}
        for log_id in log_ids:
            log = self._fleet.replica.logs.get(log_id)
            try:
                # A partly replicated calendar, or a removed machine, refuses the write.
                with suppress(RefusedError):
                    if isinstance(log, CalendarLog):
                        self._merge_calendar(log)
                    elif log and self._fleet.identity.owner:
                        resolve_target_conflicts(self._fleet_writer)
            except RotaError as error:
                logger.error("merge.failed", extra={"log": log_id, "reason": str(error)})
                self._pending_log_ids[log_id] = None

    def _merge_calendar(self, calendar: CalendarLog) -> None:
        if self._fleet.identity.owner:
            self._copier.copy_late_writes(calendar)
            self._append_merges(calendar, Author.OWNER)
        if calendar.is_local:
            self._append_merges(calendar, Author.SESSION)

    def _append_merges(self, calendar: CalendarLog, author: Author) -> None:
        keyring, replica = self._keyring, self._fleet.replica
        if drafts := list(_draft_merges(calendar.view, author)):
            signer = (
                keyring.create_owner_signer
                if author is Author.OWNER
                else keyring.create_session_signer
            )(calendar)
            now_ms = replica.clock()
            replica.append_entries({calendar: [signer.sign(draft, now_ms) for draft in drafts]})
            logger.info("merge.written", extra={"calendar": calendar.id, "count": len(drafts)})


def _draft_merges(view: CalendarView, author: Author) -> Iterator[EntryDraft]:
    if author is Author.OWNER and (policy_draft := view.policy_merge.get_pending_merge()):
        yield policy_draft
    for routine_id in view.routines.list_merged_ids():
        routine = view.routines.get_merge(routine_id).get_pending_merge(author)
        is_allowed = routine and (author is Author.OWNER or _may_session_publish(view, routine))
        if routine and is_allowed and (draft := build_merge_draft(routine, view)):
            yield draft


def _may_session_publish(view: CalendarView, routine: Routine) -> bool:
    """Return whether the session may write `routine`, under the same rules as for its edits."""
    routine_state = view.routines[routine.id]
    overwritten = view.routines.get_merge(routine.id).get_overwritten_change()
    if view.policy.writes is not WritePolicy.FREE or (
        overwritten and overwritten.id in view.dismissed_ids
    ):
        return False
    try:
        check_session_permissions(routine_state.routine, routine)
    except (BadInputError, RefusedError):
        return False
    return not get_approval_reason(Author.SESSION, view.policy, routine_state, routine)
