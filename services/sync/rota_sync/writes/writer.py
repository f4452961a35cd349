"""Executes a plan: signs its edits or an approval request, and builds the response.

Every requested change to a routine passes through `CalendarWriter.execute_plan`.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from rota.calendar.edits import build_edit_draft
from rota.calendar.entries import builders
from rota.calendar.entries.signer import EntryDraft, EntrySigner
from rota.concurrency.token_bucket import TokenBucket
from rota.errors import BadInputError, LimitError, RefusedError
from rota.model import Action, Author, Proposal, RequestKind, RoutineState, Version, diff_routines
from rota.rpc.convert import to_fields
from rota.scala import BadEntryError, VerifiedEntry
from rota.telemetry import api
from rota.text import format_duration, quote_name, shorten_id
from rota.v1.advice_pb2 import Advice
from rota.v1.schedule_pb2 import Applied, ApplyResponse
from rota_sync.advice_messages import add_advice, build_advice
from rota_sync.fleet.keyring import Keyring
from rota_sync.fleet.targets import list_targets
from rota_sync.mesh.network import MeshNetwork
from rota_sync.routines import advice, permissions
from rota_sync.routines.index import normalize_title
from rota_sync.routines.listings import build_listing
from rota_sync.routines.resolver import SessionCalendar
from rota_sync.storage.logs import CalendarLog, ReplicatedLog
from rota_sync.storage.replica import Replica
from rota_sync.writes import plan_advice
from rota_sync.writes.cooperative import CooperativeTask
from rota_sync.writes.idempotency import IdempotencyKey
from rota_sync.writes.plan import RoutineEdit, WritePlan

logger = logging.getLogger(__name__)

# Each open request causes a notification and requires a decision from the owner.
MAX_OPEN_REQUESTS = 20
# A session can create its maximum of routines in one burst, then 1,800 changes an hour.
WRITE_BURST = 25_000
WRITES_PER_SECOND = 0.5
# Responses are stored too, so a large one is charged as several changes.
_RESPONSE_BYTES_PER_CHANGE = 4_096


class _SignedBatch:
    """The entries of one write, by calendar."""

    def __init__(self, keyring: Keyring, author: Author, now_ms: int) -> None:
        self._create_signer = (
            keyring.create_owner_signer if author is Author.OWNER else keyring.create_session_signer
        )
        self._now_ms = now_ms
        self._signers: dict[CalendarLog, EntrySigner] = {}
        self.entries: dict[ReplicatedLog, list[VerifiedEntry]] = {}

    def add(self, calendar: CalendarLog, draft: EntryDraft) -> str:
        if calendar not in self._signers:
            self._signers[calendar] = self._create_signer(calendar)
        entry = self._signers[calendar].sign(draft, self._now_ms)
        self.entries.setdefault(calendar, []).append(entry)
        return entry.id


class CalendarWriter:
    """Signs entries and appends them to calendars, rate-limiting each session's writes."""

    def __init__(self, keyring: Keyring, replica: Replica, network: MeshNetwork) -> None:
        self._keyring = keyring
        self._replica = replica
        self._network = network
        self._token_buckets: defaultdict[str, TokenBucket] = defaultdict(
            partial(TokenBucket, rate_per_s=WRITES_PER_SECOND, burst=WRITE_BURST)
        )

    def execute_plan(
        self,
        plan: WritePlan,
        idempotency_key: IdempotencyKey,
        *,
        confirmed: bool = False,
        dry_run: bool = False,
        extra_entries: Sequence[tuple[CalendarLog, EntryDraft]] = (),
    ) -> CooperativeTask[ApplyResponse]:
        """Store all edits of `plan` together with `extra_entries`, or none of them."""
        plan.validate()
        by_owner = plan.author is Author.OWNER
        reason = "" if by_owner and confirmed else plan.get_approval_reason()
        batch = _SignedBatch(self._keyring, plan.author, plan.now_ms)
        response = ApplyResponse(request_reason=reason)
        active_batch = None if reason or dry_run else batch
        results = {}
        for edit in plan.edits:
            results[edit] = self._apply_edit(edit, plan, active_batch)
            yield
        response.results.extend(results[edit] for edit in plan.steps)
        if reason and not dry_run:
            response.request = self._sign_approval_request(plan, reason, batch)
            add_advice(response, [plan_advice.build_request_advice(response.request)])
        add_advice(response, self._list_plan_advice(plan))
        for calendar, draft in extra_entries if active_batch else ():
            batch.add(calendar, draft)
        if batch.entries:
            if not by_owner:
                self._enforce_rate_limit(plan, response)
            self._replica.append_entries(batch.entries, idempotency_key.build_record(response))
            _record_telemetry(plan, response)
        return response

    def append_entries(
        self, entries: Sequence[tuple[CalendarLog, EntryDraft]], author: Author
    ) -> list[str]:
        """Store entries that change no routine, and return their ids."""
        batch = _SignedBatch(self._keyring, author, self._replica.clock())
        ids = [batch.add(calendar, draft) for calendar, draft in entries]
        self._replica.append_entries(batch.entries)
        return ids

    def list_delivery_advice(self, calendar: SessionCalendar) -> list[Advice]:
        machine = calendar.session.machine
        if self._network.is_reachable(machine):
            return []
        return [
            build_advice(
                Advice.MACHINE_UNREACHABLE,
                f"{machine.name} cannot be reached now. This is saved, and takes effect when it "
                "arrives there.",
                machine=machine.name,
            )
        ]

    def _apply_edit(
        self, edit: RoutineEdit, plan: WritePlan, batch: _SignedBatch | None
    ) -> Applied:
        calendar, before, after = edit.calendar, edit.before, edit.after
        view, token = calendar.view, ""
        if batch and edit.has_changes:
            repeats_stop = edit.is_forced and not after.enabled
            token = batch.add(
                calendar.log, build_edit_draft(after, view, repeats_stop=repeats_stop)
            )
        is_approved = view.approvals.is_approved(after)
        approves = (
            plan.author is Author.OWNER
            and not is_approved
            and permissions.approves_commands(
                before,
                after,
                entered_commands=edit.entered_commands,
                sets_schedule=edit.sets_schedule,
            )
        )
        if batch and approves:
            batch.add(calendar.log, builders.build_approval(after))
        routine_state = _predict_routine_state(edit, plan, token, approved=is_approved or approves)
        undelivered = bool(token and self.list_delivery_advice(calendar))
        previous = permissions.get_effective_routine(before) if before else None
        result = Applied(
            listing=build_listing(calendar, routine_state, plan.now_ms, undelivered=undelivered),
            undo=token,
            differences=map(to_fields, diff_routines(previous, after)),  # type: ignore[arg-type]
            approves_commands=approves,
            created=before is None,
            conflicts=map(to_fields, edit.conflicts),  # type: ignore[arg-type]
        )
        return add_advice(result, plan_advice.list_edit_advice(edit, routine_state, plan.now_ms))

    def _sign_approval_request(self, plan: WritePlan, reason: str, batch: _SignedBatch) -> str:
        edits = [edit for edit in plan.edits if edit.has_changes]
        calendar, by_owner = edits[0].calendar, plan.author is Author.OWNER
        too_large_error = RefusedError(
            f"{reason} The change is too large for one request, or spans several calendars: "
            + ("confirm it with --yes." if by_owner else "make it in smaller parts.")
        )
        if any(edit.calendar.log is not calendar.log for edit in edits):
            raise too_large_error
        if not by_owner:
            _check_request_limits(calendar, edits, plan.now_ms)
        proposals = [
            Proposal(routine=edit.after, replaces=edit.before.newest.id if edit.before else "")
            for edit in edits
        ]
        request = builders.build_request(RequestKind.CHANGE, reason, proposals, by_owner=by_owner)
        try:
            return batch.add(calendar.log, request)
        except BadEntryError:
            raise too_large_error from None

    def _list_plan_advice(self, plan: WritePlan) -> list[Advice]:
        edits_by_calendar: defaultdict[CalendarLog, list[RoutineEdit]] = defaultdict(list)
        for edit in plan.edits:
            if edit.has_changes:
                edits_by_calendar[edit.calendar.log].append(edit)
        messages: list[Advice] = []
        for edits in edits_by_calendar.values():
            messages += plan_advice.list_calendar_advice(edits, plan.now_ms)
            messages += self.list_delivery_advice(edits[0].calendar)
        if any(map(_sends_notifications, plan.edits)) and not list_targets(self._keyring):
            messages.append(advice.NO_TARGETS_ADVICE)
        return list({message.text: message for message in messages}.values())

    def _enforce_rate_limit(self, plan: WritePlan, response: ApplyResponse) -> None:
        token_bucket, now_s = self._token_buckets[plan.steps[0].calendar.log.id], plan.now_ms / 1000
        if wait_s := token_bucket.get_delay_s(now_s=now_s):
            raise LimitError(
                "This session has exceeded its write rate limit. "
                f"Try again in {format_duration(round(wait_s * 1000) + 1000)}."
            )
        token_count = max(len(plan.steps), response.ByteSize() / _RESPONSE_BYTES_PER_CHANGE)
        token_bucket.consume(token_count, now_s=now_s)


def _check_request_limits(calendar: SessionCalendar, edits: list[RoutineEdit], now_ms: int) -> None:
    requests = calendar.view.requests.list_open(now_ms)
    change_requests = [request for request in requests if request.kind is RequestKind.CHANGE]
    if len(change_requests) >= MAX_OPEN_REQUESTS:
        raise LimitError(
            f"{len(change_requests)} requests of this session already await the owner. "
            "Ask the owner to answer those first: `rota inbox` shows them."
        )
    titles = {normalize_title(edit.after.title) for edit in edits if edit.before is None}
    for request in change_requests:
        for proposal in request.proposals:
            if not proposal.replaces and normalize_title(proposal.routine.title) in titles:
                raise BadInputError(
                    f"{quote_name(proposal.routine.title)} already awaits the owner, as request "
                    f"{shorten_id(request.id)}. Wait for the answer, or use another title.",
                    field="title",
                )


def _predict_routine_state(
    edit: RoutineEdit, plan: WritePlan, token: str, *, approved: bool
) -> RoutineState:
    """Compute the state after `edit`, as the response is stored before the view is updated."""
    before = edit.before
    if before and not edit.has_changes:
        newest, paused = before.newest, before.paused_by_owner
    else:
        newest = Version(id=token, author=plan.author, written_ms=plan.now_ms, routine=edit.after)
        may_pause = plan.author is Author.OWNER or bool(before and before.paused_by_owner)
        paused = may_pause and not edit.after.enabled
    return RoutineState(newest=newest, paused_by_owner=paused, commands_approved=approved)


def _sends_notifications(edit: RoutineEdit) -> bool:
    routine = edit.after
    return routine.enabled and (routine.action is Action.NOTIFY or bool(routine.remind_min))


def _record_telemetry(plan: WritePlan, response: ApplyResponse) -> None:
    outcome = "requested" if response.request else "applied"
    attributes = {"author": plan.author.value, "outcome": outcome}
    api.set_span_attributes({f"rota.write.{name}": value for name, value in attributes.items()})
    api.increment_counter("rota.writes", len(plan.steps), attributes)
    logger.debug(
        f"write.{outcome}", extra={"author": plan.author.value, "changes": len(plan.steps)}
    )
