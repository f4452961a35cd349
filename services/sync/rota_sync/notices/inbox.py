"""Lists the inbox: changes, incidents, approval requests, conflicts and rejected entries."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from heapq import merge
from itertools import islice
from operator import itemgetter

from rota.calendar.entries.approval_requests import RequestState
from rota.calendar.entries.ids import get_written_ms
from rota.calendar.merge.conflicts import Conflict
from rota.errors import NotFoundError
from rota.model import Notice, NoticeKind
from rota.text import quote_name
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.incident_ids import find_resolved_notices
from rota_sync.notices import change_notices, entry_notices, formatting, request_notices
from rota_sync.notices.bursts import group_into_bursts
from rota_sync.routines.id_matching import build_ambiguity_error, match_ids
from rota_sync.routines.index import NoticeIndexEntry
from rota_sync.routines.resolver import OWNER, CalendarResolver, SessionCalendar

# Older notices are listed once newer ones are dismissed.
MAX_NOTICES_LISTED = 500


@dataclass(frozen=True, kw_only=True)
class InboxItem:
    """A notice whose formatting, the expensive step, is deferred to `build_notice`."""

    id: str
    kind: NoticeKind
    at_ms: int
    # None for a notice in the fleet log.
    calendar: SessionCalendar | None
    # The ids that identify the item and are dismissed with it. A burst has one per change.
    covered_ids: tuple[str, ...]
    # Not dismissed, decided or resolved.
    is_open: bool
    build_notice: Callable[[], Notice]
    conflict: Conflict | None = None


class InboxReader:
    """Derives the inbox from the calendars and the fleet log."""

    def __init__(self, resolver: CalendarResolver, fleet: Fleet, clock: Callable[[], int]) -> None:
        self._resolver = resolver
        self._fleet = fleet
        self._clock = clock

    def list_items(
        self, session: str, *, open_only: bool = False, limit: int | None = None
    ) -> list[InboxItem]:
        """Return the items of `session`, or of all sessions if it is empty, newest first.

        With `limit`, only the newest `limit` changes and incidents of the calendars are included.
        """
        now_ms, fleet = self._clock(), self._fleet
        sessions = self._resolver.list_sessions(OWNER, session)
        calendars = list(filter(None, map(self._resolver.get_session_calendar, sessions)))
        items = [item for calendar in calendars for item in _iter_unindexed_items(calendar, now_ms)]
        index_entries = merge(
            *(_iter_index_entries(calendar, open_only) for calendar in calendars),
            key=itemgetter(0),
            reverse=True,
        )
        items += (
            _build_indexed_item(calendar, index_entry, now_ms)
            for index_entry, calendar in islice(index_entries, limit)
        )
        resolved_ids = find_resolved_notices(fleet)
        items += (
            _build_recorded_item(
                notice, None, dismissed=fleet.is_dismissed(notice.id) or notice.id in resolved_ids
            )
            for _, _, notice in fleet.list_notices()
            if not session or notice.session == sessions[0].full_name
        )
        selected = (item for item in items if item.is_open or not open_only)
        return sorted(selected, key=lambda item: (item.at_ms, item.id), reverse=True)

    def list_notices(self, session: str, *, include_closed: bool) -> list[Notice]:
        items = self.list_items(session, open_only=not include_closed, limit=MAX_NOTICES_LISTED)
        # Open requests take priority over newer notices within the limit.
        open_request_ids = {
            item.id for item in items if item.is_open and item.kind is NoticeKind.REQUEST
        }
        selected = sorted(items, key=lambda item: item.id not in open_request_ids)[
            :MAX_NOTICES_LISTED
        ]
        return [item.build_notice() for item in sorted(selected, key=lambda item: -item.at_ms)]

    def find_item(self, id_prefix: str) -> InboxItem:
        """Find an item by a covered id. An id within a burst selects it and its successors."""
        items = self.list_items("")
        matches = [
            (item, matched_id)
            for item in items
            for matched_id in match_ids(id_prefix, item.covered_ids)
        ]
        matches = [
            (item, matched_id) for item, matched_id in matches if matched_id == id_prefix
        ] or matches
        if not matches:
            raise NotFoundError(
                f"No notice matches the id {quote_name(id_prefix)}. `rota inbox` lists them."
            )
        matches = [(item, matched_id) for item, matched_id in matches if item.is_open] or matches
        if len({matched_id for _, matched_id in matches}) > 1:
            raise build_ambiguity_error(
                id_prefix, (matched_id for _, matched_id in matches), field="notice"
            )
        item, matched_id = matches[0]
        if matched_id == item.id or item.calendar is None:
            return item
        remaining_ids = item.covered_ids[item.covered_ids.index(matched_id) :]
        build_notice = partial(
            change_notices.build_change_notice, item.calendar, remaining_ids, self._clock()
        )
        return replace(item, id=matched_id, covered_ids=remaining_ids, build_notice=build_notice)


def _iter_unindexed_items(calendar: SessionCalendar, now_ms: int) -> Iterator[InboxItem]:
    view = calendar.view
    for request in view.requests.list_all():
        yield InboxItem(
            id=request.id,
            kind=NoticeKind.REQUEST,
            at_ms=min(request.at_ms, now_ms),
            calendar=calendar,
            covered_ids=(request.id,),
            is_open=view.requests.get_state(request, now_ms) is RequestState.OPEN,
            build_notice=partial(request_notices.build_request_notice, calendar, request, now_ms),
        )
    for conflict in view.list_conflicts():
        yield InboxItem(
            id=conflict.id,
            kind=NoticeKind.CONFLICT,
            at_ms=min(conflict.at_ms, now_ms),
            calendar=calendar,
            covered_ids=(conflict.id,),
            is_open=conflict.id not in view.dismissed_ids,
            build_notice=partial(entry_notices.build_conflict_notice, calendar, conflict, now_ms),
            conflict=conflict,
        )
    for rejection in calendar.log.rejected_entries:
        yield InboxItem(
            id=rejection.id,
            kind=NoticeKind.REFUSED_ENTRY,
            at_ms=rejection.at_ms,
            calendar=calendar,
            covered_ids=(rejection.id,),
            is_open=rejection.id not in view.dismissed_ids,
            build_notice=partial(entry_notices.build_rejection_notice, calendar, rejection),
        )


def _iter_index_entries(
    calendar: SessionCalendar, open_only: bool
) -> Iterator[tuple[NoticeIndexEntry, SessionCalendar]]:
    """Iterate over changes and incidents, newest first. The order is cached in the index."""
    view, index = calendar.view, calendar.index
    if index.notices is None:
        rows = [(item.at_ms, item.id, tuple[str, ...]()) for item in view.incidents.values()]
        rows += (
            (get_written_ms(burst[-1]), burst[0].id, tuple(entry.id for entry in burst))
            for burst in group_into_bursts(
                map(view.changes.get_entry, view.changes), view.dismissed_ids
            )
        )
        closed_ids = view.dismissed_ids | (view.resolved_incident_ids & view.incidents.keys())
        index.notices = [
            NoticeIndexEntry(at_ms, notice_id, covered_ids, notice_id not in closed_ids)
            for at_ms, notice_id, covered_ids in sorted(rows, reverse=True)
        ]
    return ((item, calendar) for item in index.notices if item.is_open or not open_only)


def _build_indexed_item(
    calendar: SessionCalendar, index_entry: NoticeIndexEntry, now_ms: int
) -> InboxItem:
    if not index_entry.covered_ids:
        return _build_recorded_item(
            calendar.view.incidents[index_entry.id], calendar, dismissed=not index_entry.is_open
        )
    return InboxItem(
        id=index_entry.id,
        kind=NoticeKind.CHANGE,
        at_ms=min(index_entry.at_ms, now_ms),
        calendar=calendar,
        covered_ids=index_entry.covered_ids,
        is_open=index_entry.is_open,
        build_notice=partial(
            change_notices.build_change_notice, calendar, index_entry.covered_ids, now_ms
        ),
    )


def _build_recorded_item(
    notice: Notice, calendar: SessionCalendar | None, *, dismissed: bool
) -> InboxItem:
    return InboxItem(
        id=notice.id,
        kind=notice.kind,
        at_ms=notice.at_ms,
        calendar=calendar,
        covered_ids=(notice.id,),
        is_open=not dismissed,
        build_notice=partial(
            formatting.sanitize_notice, notice, calendar.name if calendar else notice.session
        ),
    )
