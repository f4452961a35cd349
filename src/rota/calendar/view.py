"""The current state of a calendar: Scala's fold of the admitted entries, plus Rota's indexes.

The view depends only on the set of entries, not on arrival order. The cost of adding an entry is
independent of the number of routines.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rota.calendar.admission import takes_precedence
from rota.calendar.changes import ChangeIndex
from rota.calendar.entries import entry_types
from rota.calendar.entries.approval_requests import ApprovalRequestIndex
from rota.calendar.entries.approvals import ApprovalIndex
from rota.calendar.entries.incidents import parse_dismissal, parse_incident, parse_resolution
from rota.calendar.entries.origins import OriginIndex
from rota.calendar.entries.policies import PolicyIndex
from rota.calendar.entries.run_requests import RunRequestIndex
from rota.calendar.entries.run_summaries import parse_run_summary
from rota.calendar.entries.signer import ZERO_STAMP
from rota.calendar.membership import find_refusal_reason
from rota.calendar.merge.conflicts import Conflict
from rota.calendar.merge.policy_merge import PolicyMerge
from rota.calendar.routines import RoutineIndex
from rota.calendar.trust_anchors import TrustAnchors
from rota.model import Notice, Policy, RunRequest
from rota.model.policy import Pause
from rota.scala import CalendarSettings, Fold, FoldUpdate, VerifiedEntry


@dataclass(slots=True)
class ViewDelta:
    """The changes caused by one call of `CalendarView.add`."""

    # Ids of the routines whose state is new or may have changed.
    routines: set[str] = field(default_factory=set)
    # A late entry invalidated a routine or another entry: callers must reload all state.
    reset: bool = False
    # The policy, the pauses, the refusal reason or the run requests changed.
    session_changed: bool = False
    # Ids that are new in the view's `changes`, `requests` and `incidents`.
    changes: list[str] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)
    incidents: list[str] = field(default_factory=list)
    # The number of entries folded again because a new entry sorts before them.
    refolded_count: int = 0


class CalendarView:
    """Indexes admitted entries; does not check admission. Run summaries may be omitted."""

    def __init__(self, anchors: TrustAnchors, entries: Iterable[VerifiedEntry] = ()) -> None:
        self.anchors = anchors
        # Covers only the added entries. Before signing, also include the omitted run summaries.
        self.highest_stamp = ZERO_STAMP
        self._reset_indexes()
        self.add(entries)

    def _reset_indexes(self) -> None:
        self._fold = Fold(self.anchors.calendar_id)
        self._policies = PolicyIndex()
        self.policy_merge = PolicyMerge()
        self.origins = OriginIndex()
        self._run_requests = RunRequestIndex()
        self._incident_entries: dict[str, VerifiedEntry] = {}
        self.approvals = ApprovalIndex()
        self.routines = RoutineIndex(self._fold, self.anchors, self._policies, self.approvals)
        self.changes = ChangeIndex(self._fold, self.anchors, self.routines)
        self.requests = ApprovalRequestIndex(self.routines)
        self.incidents: dict[str, Notice] = {}
        self.dismissed_ids: set[str] = set()
        # The session writes resolutions, so these ids apply only to incidents.
        self.resolved_incident_ids: set[str] = set()
        # Why runs are blocked, with the remediation; empty if they are not.
        self.refusal_reason = find_refusal_reason(self.settings, self.anchors)

    @property
    def settings(self) -> CalendarSettings:
        return self._fold.settings

    @property
    def policy(self) -> Policy:
        return self._policies.current

    def list_pauses(self) -> list[Pause]:
        return self._policies.list_pauses()

    def list_run_requests(self, now_ms: int) -> list[RunRequest]:
        """Return the run requests that have not expired at `now_ms`, oldest first."""
        return self._run_requests.list_unexpired(now_ms)

    def list_conflicts(self) -> list[Conflict]:
        """Return every conflict between concurrent writes, dismissed ones included."""
        merges = map(self.routines.get_merge, self.routines.list_merged_ids())
        routine_conflicts = [conflict for merge in merges for conflict in merge.list_conflicts()]
        return self.policy_merge.list_conflicts() + routine_conflicts

    def add(self, entries: Iterable[VerifiedEntry]) -> ViewDelta:
        """Add `entries` in any order and return the delta. Duplicates have no effect."""
        existing_entries = self._fold.entries
        new_entries: dict[str, VerifiedEntry] = {}
        for entry in entries:
            self.highest_stamp = max(self.highest_stamp, entry.stamp)
            same_id_entry = new_entries.get(entry.id) or existing_entries.get(entry.id)
            if (
                not same_id_entry or takes_precedence(entry, same_id_entry)
            ) and not parse_run_summary(entry, self.anchors):
                new_entries[entry.id] = entry
        if not any(entry_id in existing_entries for entry_id in new_entries):
            return self._apply_entries(list(new_entries.values()))
        return self._rebuild(existing_entries | new_entries)

    def _rebuild(self, entries: dict[str, VerifiedEntry]) -> ViewDelta:
        """Rebuild all indexes after an id collision, which only the owner's key can cause."""
        changes, requests, incidents = self.changes, self.requests, self.incidents
        self._reset_indexes()
        delta = self._apply_entries(list(entries.values()))
        return ViewDelta(
            routines=delta.routines,
            reset=True,
            session_changed=True,
            changes=[item_id for item_id in delta.changes if item_id not in changes],
            requests=[item_id for item_id in delta.requests if not requests.get(item_id)],
            incidents=[item_id for item_id in delta.incidents if item_id not in incidents],
        )

    def _apply_entries(self, entries: list[VerifiedEntry]) -> ViewDelta:
        delta = ViewDelta()
        policy, refusal_reason = self.policy, self.refusal_reason
        update = self._fold.add(entries)
        delta.refolded_count = update.refolded_count
        self._refresh_routines(update, delta)
        delta.changes = self.changes.refresh(entries, update)
        for entry in entries:
            if entry_types.AUTHORIZED_AUTHOR.get(entry.type) is self.anchors.get_author_role(entry):
                self._apply_rota_entry(entry, delta)
        if update.settings:
            self.refusal_reason = find_refusal_reason(self.settings, self.anchors)
        if self.policy.zone != policy.zone:
            # Events created in a Scala app have no zone and use the policy's.
            self._invalidate_routines(self.routines, delta)
        delta.session_changed |= (policy, refusal_reason) != (self.policy, self.refusal_reason)
        return delta

    def _refresh_routines(self, update: FoldUpdate, delta: ViewDelta) -> None:
        for routine_id, start in update.events.items():
            existed = routine_id in self.routines
            self.routines.refresh(routine_id, start)
            if routine_id in self.routines:
                delta.routines.add(routine_id)
            elif existed:
                delta.reset = True

    def _invalidate_routines(self, routine_ids: Iterable[str], delta: ViewDelta) -> None:
        for routine_id in routine_ids:
            if routine_id in self.routines:
                self.routines.invalidate(routine_id)
                delta.routines.add(routine_id)

    def _apply_rota_entry(self, entry: VerifiedEntry, delta: ViewDelta) -> None:
        match entry.type:
            case entry_types.POLICY:
                self._policies.add(entry)
                delta.session_changed |= "paused" in entry.payload
                self.policy_merge.add(entry)
                if "writes" in entry.payload:
                    # The write policy determines whether later session writes are valid.
                    self._invalidate_routines(
                        self._fold.list_events_written_since(entry.sort_key), delta
                    )
            case entry_types.APPROVAL:
                self.approvals.add(entry)
                self._invalidate_routines([entry.get_text("routine")], delta)
            case entry_types.ORIGIN:
                self.origins.add(entry)
            case entry_types.RUN_REQUEST:
                self._run_requests.add(entry)
                delta.session_changed = True
            case entry_types.REQUEST | entry_types.OWNER_REQUEST:
                self.requests.add(entry)
                if self.requests.get(entry.id):
                    delta.requests.append(entry.id)
            case entry_types.DECISION:
                self.requests.add_decision(entry)
            case entry_types.DISMISSAL:
                self.dismissed_ids |= parse_dismissal(entry)
            case entry_types.INCIDENT:
                self.resolved_incident_ids |= parse_resolution(entry)
                self._apply_incident(entry, delta)

    def _apply_incident(self, entry: VerifiedEntry, delta: ViewDelta) -> None:
        """Index an incident. Of entries with one notice id, the first in log order applies."""
        if notice := parse_incident(entry):
            first_entry = self._incident_entries.get(notice.id)
            if first_entry is None:
                delta.incidents.append(notice.id)
            if first_entry is None or entry.sort_key < first_entry.sort_key:
                self._incident_entries[notice.id], self.incidents[notice.id] = entry, notice
