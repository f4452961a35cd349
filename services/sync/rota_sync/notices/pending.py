"""Debounces and rate-limits the notices that a runner must push. No function here blocks.

Only store positions are kept. Notices are derived from the entries after those positions, so none
is lost if sync or the runner crashes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from rota.calendar.entries import entry_types
from rota.calendar.entries.approval_requests import RequestState
from rota.calendar.merge.conflicts import Conflict
from rota.calendar.merge.policy_merge import PolicyMerge
from rota.calendar.merge.routine_merge import RoutineMerge
from rota.concurrency.token_bucket import TokenBucket
from rota.model import Author, Notice
from rota.scala import SortKey, VerifiedEntry
from rota.v1.runner_pb2 import SessionNote
from rota_sync.fleet.fleet import Fleet
from rota_sync.notices import change_notices, entry_notices, request_notices
from rota_sync.notices.bursts import group_into_bursts
from rota_sync.routines.resolver import CalendarResolver, SessionCalendar
from rota_sync.storage.logs import CalendarLog
from rota_sync.storage.replica import LogChangeEvent
from rota_sync.storage.store import SyncStore

# The tool calls of one agent turn are seconds apart, and should cause one notification.
DEBOUNCE_MS = 4_000
MAX_DELAY_MS = 30_000
# After this many pushes, a session that keeps making changes causes four pushes an hour.
PUSH_BURST = 20
PUSHES_PER_SECOND = 4 / 3600
# Further notices that are due at the same time are summarized in one extra notice.
MAX_NOTICES_PER_PUSH = 5


@dataclass
class _PendingBatch:
    after_seq: int
    since_ms: int
    due_ms: int


class PendingNotices:
    """The notices after the store sequence number `position` that the runner has not received."""

    def __init__(
        self,
        resolver: CalendarResolver,
        fleet: Fleet,
        store: SyncStore,
        clock: Callable[[], int],
        position: int,
    ) -> None:
        self._resolver = resolver
        self._fleet = fleet
        self._store = store
        self._clock = clock
        # `position` exceeds `last_seq` only after a backup was restored.
        self._fleet_seq = self._position = min(position, self._store.last_seq)
        self._fleet_changed = True
        logs = [
            log for session in self._fleet.sessions if (log := self._fleet.find_calendar(session))
        ]
        self._batches = {log: _PendingBatch(self._position, 0, 0) for log in logs if log.is_local}
        self._rejection_counts = {log: len(log.rejected_entries) for log in self._batches}
        self._token_buckets: defaultdict[CalendarLog, TokenBucket] = defaultdict(
            partial(TokenBucket, rate_per_s=PUSHES_PER_SECOND, burst=PUSH_BURST)
        )

    def get_position(self) -> int:
        """Return the sequence number up to which all notices have been drained."""
        return self._position

    def get_next_due_ms(self) -> int | None:
        return min((batch.due_ms for batch in self._batches.values()), default=None)

    def handle_log_change(self, event: LogChangeEvent) -> bool:
        """Schedule the notices that `event` causes, and return whether it causes any."""
        log, delta = event.log, event.changes
        if not isinstance(log, CalendarLog):
            self._fleet_changed = True
            return True
        rejections = log.rejected_entries[self._rejection_counts.get(log, 0) :]
        self._rejection_counts[log] = len(log.rejected_entries)
        new_seqs = [rejection.seq for rejection in rejections[:1]]
        has_decision = any(
            entry.type == entry_types.DECISION or _is_owner_revert(log, entry)
            for _, entry, _ in event.entries
        )
        has_conflict = any(_list_conflicts(log, [stored.entry for stored in event.entries]))
        if delta and (delta.changes or delta.requests or has_decision or has_conflict):
            new_seqs.append(event.entries[0].seq)
        if not new_seqs:
            return False
        now_ms = self._clock()
        batch = self._batches.setdefault(log, _PendingBatch(min(new_seqs) - 1, now_ms, now_ms))
        batch.after_seq = min(batch.after_seq, min(new_seqs) - 1)
        debounce_ms = 0 if delta and not delta.changes else DEBOUNCE_MS
        wait_ms = round(self._token_buckets[log].get_delay_s(now_s=now_ms / 1000) * 1000)
        batch.due_ms = max(
            min(now_ms + debounce_ms, batch.since_ms + MAX_DELAY_MS), now_ms + wait_ms
        )
        return True

    def drain(self) -> tuple[list[Notice], list[SessionNote]]:
        """Return the due notices for the owner, and the due notes for the sessions."""
        now_ms = self._clock()
        notices, notes = self._drain_machine_notices(), list[SessionNote]()
        for log in [log for log, batch in self._batches.items() if _is_batch_due(batch, now_ms)]:
            after_seq = self._batches.pop(log).after_seq
            session = self._fleet.log.sessions_by_calendar_id.get(log.id)
            if session and (calendar := self._resolver.get_session_calendar(session)):
                entries = [stored.entry for stored in log.read_entries(after_seq=after_seq)]
                calendar_notices = _limit_notices(
                    calendar, list(_derive_notices(calendar, entries, after_seq, now_ms))
                )
                self._token_buckets[log].consume(len(calendar_notices), now_s=now_ms / 1000)
                notices += calendar_notices
                notes += _derive_session_notes(calendar, entries)
        pending_seqs = (batch.after_seq for batch in self._batches.values())
        self._position = min(pending_seqs, default=self._store.last_seq)
        return notices, notes

    def _drain_machine_notices(self) -> list[Notice]:
        if not self._fleet_changed:
            return []
        after_seq, self._fleet_seq = self._fleet_seq, self._store.last_seq
        self._fleet_changed = False
        return [
            notice
            for seq, machine_id, notice in self._fleet.list_notices()
            if seq > after_seq
            and machine_id == self._fleet.local_machine.id
            and not self._fleet.is_dismissed(notice.id)
        ]


def _is_batch_due(batch: _PendingBatch, now_ms: int) -> bool:
    """Return True at `batch.due_ms`, or if the clock was set back before `batch.since_ms`."""
    return not batch.since_ms <= now_ms < batch.due_ms


def _derive_notices(
    calendar: SessionCalendar, entries: list[VerifiedEntry], after_seq: int, now_ms: int
) -> Iterator[Notice]:
    view = calendar.view
    changes = sorted(
        (entry for entry in entries if entry.id in view.changes), key=lambda entry: entry.sort_key
    )
    for burst in group_into_bursts(
        entry for entry in changes if entry.id not in view.dismissed_ids
    ):
        yield change_notices.build_change_notice(calendar, [entry.id for entry in burst], now_ms)
    for request in filter(None, (view.requests.get(entry.id) for entry in entries)):
        is_open = view.requests.get_state(request, now_ms) is RequestState.OPEN
        if is_open and request.author is Author.SESSION:
            yield request_notices.build_request_notice(calendar, request, now_ms)
    for conflict in _list_conflicts(calendar.log, entries):
        yield entry_notices.build_conflict_notice(calendar, conflict, now_ms)
    for rejection in calendar.log.rejected_entries:
        if rejection.seq > after_seq and rejection.id not in view.dismissed_ids:
            yield entry_notices.build_rejection_notice(calendar, rejection)


def _list_conflicts(log: CalendarLog, entries: list[VerifiedEntry]) -> Iterator[Conflict]:
    """Yield the open conflicts that `entries` can have caused: those at or after one of them."""
    view = log.view
    first_orders: dict[PolicyMerge | RoutineMerge, SortKey] = {}
    for entry in sorted(entries, key=lambda entry: entry.sort_key):
        if entry.type == entry_types.POLICY:
            first_orders.setdefault(view.policy_merge, entry.sort_key)
        elif entry.type == "event.put" and entry.get_text("id") in view.routines:
            first_orders.setdefault(view.routines.get_merge(entry.get_text("id")), entry.sort_key)
    for merge, first_order in first_orders.items():
        for conflict in merge.list_conflicts():
            if conflict.sort_key >= first_order and conflict.id not in view.dismissed_ids:
                yield conflict


def _is_owner_revert(log: CalendarLog, entry: VerifiedEntry) -> bool:
    return entry.author == log.owner_address and log.view.routines.is_revert(entry.id)


def _derive_session_notes(
    calendar: SessionCalendar, entries: list[VerifiedEntry]
) -> Iterator[SessionNote]:
    """Yield notes on the owner's decisions and reverts among `entries`."""
    reverted_entry_ids = {
        entry.get_text("id"): entry.id for entry in entries if _is_owner_revert(calendar.log, entry)
    }
    for entry in entries:
        if entry.type == entry_types.DECISION and entry.author == calendar.log.owner_address:
            request = calendar.view.requests.get(entry.get_text("request"))
            if request and request.author is Author.SESSION:
                approved = entry.payload.get("approved") is True
                text = request_notices.format_decision_note(calendar, request, approved=approved)
                yield SessionNote(session=calendar.session.name, text=text)
                for proposal in request.proposals if approved else ():
                    reverted_entry_ids.pop(proposal.routine.id, None)
    if versions := list(
        filter(None, map(calendar.view.routines.get_version, reverted_entry_ids.values()))
    ):
        yield SessionNote(
            session=calendar.session.name, text=change_notices.format_revert_note(versions)
        )


def _limit_notices(calendar: SessionCalendar, notices: list[Notice]) -> list[Notice]:
    kept, overflow = notices[:MAX_NOTICES_PER_PUSH], notices[MAX_NOTICES_PER_PUSH:]
    if len(overflow) < 2:
        return notices
    title = f"There are {len(overflow):,} more notices of {calendar.name}"
    summary = Notice(
        id=overflow[-1].id,
        kind=overflow[-1].kind,
        session=calendar.name,
        at_ms=overflow[-1].at_ms,
        title=title,
        text=f"{title}. `rota inbox` shows them.",
        text_has_title=True,
        versions=overflow[-1].versions[-1:],
    )
    return [*kept, summary]
