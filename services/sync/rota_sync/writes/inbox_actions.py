"""The owner's actions on inbox items."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rota.calendar.entries import builders
from rota.calendar.entries.approval_requests import RequestState
from rota.calendar.entries.signer import EntryDraft
from rota.calendar.rejections import extract_adoptable_routine
from rota.errors import ConflictError, NotFoundError, RefusedError
from rota.model import (
    ApprovalRequest,
    Author,
    Difference,
    Notice,
    NoticeKind,
    RequestKind,
    RoutineState,
)
from rota.rpc.convert import to_fields
from rota.text import quote_name, shorten_id
from rota.v1.advice_pb2 import Advice
from rota.v1.owner_pb2 import DismissRequest, NoticeActionRequest
from rota.v1.schedule_pb2 import ApplyResponse
from rota_sync.advice_messages import add_advice, build_advice
from rota_sync.fleet.writer import FleetWriter
from rota_sync.notices import request_notices
from rota_sync.notices.inbox import InboxItem, InboxReader
from rota_sync.routines.advice import compute_commands_id
from rota_sync.routines.id_matching import match_ids
from rota_sync.routines.resolver import OWNER, CalendarResolver, ResolvedRoutine, SessionCalendar
from rota_sync.storage.logs import CalendarLog
from rota_sync.storage.store import SyncStore
from rota_sync.writes.cooperative import run_to_completion
from rota_sync.writes.idempotency import IdempotencyKey
from rota_sync.writes.plan import WritePlan
from rota_sync.writes.reverts import plan_change_revert, plan_conflict_revert
from rota_sync.writes.writer import CalendarWriter

CalendarDrafts = list[tuple[CalendarLog, EntryDraft]]

_CLOSED_REQUEST_ERRORS = {
    RequestState.APPROVED: "This request has been approved already.",
    RequestState.DENIED: "This request was denied. The change can be requested again.",
    RequestState.EXPIRED: "This request has expired. The change can be requested again.",
}


class _PendingApproval(NamedTuple):
    """Everything that one approval signs: a plan, and the entries that close its inbox item."""

    id: str
    description: str
    plan: WritePlan
    extra_entries: CalendarDrafts
    command_fields: tuple[Difference, ...] = ()


class InboxActions:
    """Approves, denies, reverts and dismisses inbox items, signing as the owner."""

    def __init__(
        self,
        resolver: CalendarResolver,
        inbox: InboxReader,
        writer: CalendarWriter,
        fleet_writer: FleetWriter,
        store: SyncStore,
        clock: Callable[[], int],
    ) -> None:
        self._resolver = resolver
        self._inbox = inbox
        self._writer = writer
        self._fleet_writer = fleet_writer
        self._store = store
        self._clock = clock

    def approve(self, action: NoticeActionRequest) -> ApplyResponse:
        idempotency_key = IdempotencyKey.from_request(OWNER, "approve", action)
        if response := idempotency_key.find_stored_response(self._store):
            return response
        approval = self._prepare_approval(action.notice)
        # The preview and the write share one plan, so the preview matches what is signed.
        response = run_to_completion(
            self._writer.execute_plan(
                approval.plan,
                idempotency_key,
                confirmed=True,
                dry_run=not action.confirmed,
                extra_entries=approval.extra_entries,
            )
        )
        if not action.confirmed:
            response.request, response.request_reason = approval.id, approval.description
            for difference in approval.command_fields:
                response.results[0].differences.add(**to_fields(difference))
        return response

    def deny(self, action: NoticeActionRequest) -> Notice:
        item = self._inbox.find_item(action.notice)
        calendar = item.calendar
        request = calendar.view.requests.get(item.id) if calendar else None
        if calendar is None or request is None:
            raise _build_not_a_request_error(item)
        now_ms = self._clock()
        state = calendar.view.requests.get_state(request, now_ms)
        if state is RequestState.APPROVED:
            raise RefusedError(
                f"{_CLOSED_REQUEST_ERRORS[state]} `rota restore` takes a change back."
            )
        if state is not RequestState.DENIED:
            denial = builders.build_decision(request.id, approved=False)
            self._writer.append_entries([(calendar.log, denial)], Author.OWNER)
        return request_notices.build_request_notice(calendar, request, now_ms)

    def revert(self, action: NoticeActionRequest) -> ApplyResponse:
        idempotency_key = IdempotencyKey.from_request(OWNER, "revert", action)
        if response := idempotency_key.find_stored_response(self._store):
            return response
        item = self._inbox.find_item(action.notice)
        if item.calendar is None or item.kind not in (NoticeKind.CHANGE, NoticeKind.CONFLICT):
            raise RefusedError(
                "This notice is not a change or a conflict, so it cannot be reverted. "
                "Deny or dismiss it instead."
            )
        calendar, view, plan = item.calendar, item.calendar.view, self._create_plan()
        changes = [] if item.conflict else [view.changes[entry_id] for entry_id in item.covered_ids]
        covered_ids = set(item.covered_ids)
        if item.conflict:
            plan_conflict_revert(plan, calendar, item.conflict)
        plan_change_revert(plan, calendar, changes)
        drafts = builders.build_dismissals(covered_ids - view.dismissed_ids)
        if any(change.after is None for change in changes):
            drafts += _draft_settings_revert(calendar, item.covered_ids)
        entries = [(calendar.log, draft) for draft in drafts]
        response = run_to_completion(
            self._writer.execute_plan(
                plan, idempotency_key, confirmed=action.confirmed, extra_entries=entries
            )
        )
        if any(view.changes.get_entry(change.id).type.startswith("ext") for change in changes):
            text = "A result or comment that was touched stays so in the Scala apps."
            add_advice(response, [build_advice(Advice.EXTENSION_NOT_REVERTED, text)])
        return response

    def dismiss(self, request: DismissRequest) -> int:
        if request.all:
            items = [
                item
                for item in self._inbox.list_items("")
                if item.is_open and item.kind is not NoticeKind.REQUEST
            ]
        else:
            items = [self._inbox.find_item(id_prefix) for id_prefix in request.notices]
        ids_by_calendar: defaultdict[CalendarLog | None, set[str]] = defaultdict(set)
        for item in items:
            if item.is_open and item.kind is NoticeKind.REQUEST:
                request_id = shorten_id(item.id)
                raise RefusedError(
                    f"A request needs an answer: `rota approve {request_id}` or "
                    f"`rota deny {request_id}`."
                )
            if item.is_open:
                ids_by_calendar[item.calendar.log if item.calendar else None].update(
                    item.covered_ids
                )
        self._writer.append_entries(
            [
                (log, draft)
                for log, ids in ids_by_calendar.items()
                if log
                for draft in builders.build_dismissals(ids)
            ],
            Author.OWNER,
        )
        self._fleet_writer.dismiss_notices(ids_by_calendar[None])
        return len({item.id for item in items if item.is_open})

    def _create_plan(self) -> WritePlan:
        return WritePlan(Author.OWNER, self._clock())

    def _prepare_approval(self, id_prefix: str) -> _PendingApproval:
        try:
            item = self._inbox.find_item(id_prefix)
        except NotFoundError:
            if approval := self._find_command_approval(id_prefix):
                return approval
            raise
        if item.calendar and item.kind is NoticeKind.REFUSED_ENTRY:
            return self._prepare_adoption(item.calendar, item)
        calendar, request = self._require_open_request(item)
        closing_entries = [(calendar.log, builders.build_decision(request.id, approved=True))]
        if request.kind is RequestKind.COMMANDS:
            routine_state = calendar.view.routines[request.proposals[0].routine.id]
            return self._prepare_command_approval(
                request.id, ResolvedRoutine(calendar, routine_state), closing_entries
            )
        plan = self._create_plan()
        for proposal in request.proposals:
            plan.put_routine(calendar, proposal.routine)
        return _PendingApproval(
            request.id, request_notices.describe_request(calendar, request), plan, closing_entries
        )

    def _require_open_request(self, item: InboxItem) -> tuple[SessionCalendar, ApprovalRequest]:
        request = item.calendar.view.requests.get(item.id) if item.calendar else None
        if item.calendar is None or request is None:
            raise _build_not_a_request_error(item)
        state = item.calendar.view.requests.get_state(request, self._clock())
        if state is RequestState.LAPSED:
            raise ConflictError(
                "This request has lapsed: the routine has changed since it was made. "
                "Nothing was signed. The change can be requested again."
            )
        if state is not RequestState.OPEN:
            raise RefusedError(_CLOSED_REQUEST_ERRORS[state])
        return item.calendar, request

    def _prepare_adoption(self, calendar: SessionCalendar, item: InboxItem) -> _PendingApproval:
        if not item.is_open:
            raise RefusedError("This event has been adopted or dismissed already.")
        entry = next(
            rejection.entry
            for rejection in calendar.log.rejected_entries
            if rejection.id == item.id
        )
        plan = self._create_plan()
        plan.put_routine(
            calendar,
            extract_adoptable_routine(entry, calendar.view.anchors, calendar.view.policy.zone),
        )
        closing_entries = [(calendar.log, draft) for draft in builders.build_dismissals([item.id])]
        description = f"This adopts an event of yours into the schedule of {calendar.name}."
        return _PendingApproval(item.id, description, plan, closing_entries)

    def _prepare_command_approval(
        self, approval_id: str, resolved: ResolvedRoutine, extra_entries: CalendarDrafts
    ) -> _PendingApproval:
        routine, plan = resolved.routine_state.routine, self._create_plan()
        plan.include_routine(*resolved).entered_commands = {routine.run, *routine.checks}
        description = request_notices.describe_command_approval(resolved.calendar, routine)
        return _PendingApproval(
            approval_id,
            description,
            plan,
            extra_entries,
            request_notices.list_command_fields(routine),
        )

    def _find_command_approval(self, id_prefix: str) -> _PendingApproval | None:
        routines_by_commands_id = {
            compute_commands_id(calendar.log.id, routine_state.routine): ResolvedRoutine(
                calendar, routine_state
            )
            for calendar in self._resolver.list_calendars(OWNER)
            for routine_state in calendar.view.routines.values()
            if _could_run_commands(routine_state)
        }
        matches = match_ids(id_prefix, routines_by_commands_id)
        return (
            self._prepare_command_approval(matches[0], routines_by_commands_id[matches[0]], [])
            if len(matches) == 1
            else None
        )


def _could_run_commands(routine_state: RoutineState) -> bool:
    routine = routine_state.routine
    return routine.has_commands and not (routine.removed or routine_state.newest.invalid)


def _build_not_a_request_error(item: InboxItem) -> RefusedError:
    notice_id = shorten_id(item.id)
    hint = f"`rota restore {notice_id}` takes it back, and " * (item.kind is NoticeKind.CHANGE)
    return RefusedError(
        f"{quote_name(notice_id)} is no request. {hint}`rota dismiss {notice_id}` clears it."
    )


def _draft_settings_revert(calendar: SessionCalendar, entry_ids: Iterable[str]) -> list[EntryDraft]:
    view = calendar.view
    first_order = min(view.changes.get_entry(entry_id).sort_key for entry_id in entry_ids)
    display_settings = {
        setting: previous_value
        for setting in ("name", "color", "description")
        if (previous_value := view.settings.get(setting, before=first_order))
        != view.settings.get(setting)
    }
    return builders.build_repairs(view.settings, view.anchors) + (
        [EntryDraft("cal.meta", display_settings)] if display_settings else []
    )
