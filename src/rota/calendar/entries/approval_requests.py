"""Requests for the owner's approval, and their decisions."""

from collections.abc import Iterable, Mapping
from enum import StrEnum

from rota.calendar.entries import entry_types
from rota.calendar.entries.approvals import extract_commands
from rota.calendar.entries.ids import MAX_TIME_MS, get_written_ms
from rota.calendar.entries.payload_reader import PayloadReader
from rota.calendar.entries.routine_codec import from_event, to_event
from rota.calendar.entries.signer import EntryDraft
from rota.model import ApprovalRequest, Proposal, RequestKind, RoutineState
from rota.scala import Entry
from rota.units import DAY_MS

# Allows for an owner who is offline for several days.
REQUEST_TTL_MS = 7 * DAY_MS
# One or two sentences, displayed with the proposed change.
MAX_REASON_CHARS = 1_000


class RequestState(StrEnum):
    OPEN = "open"
    APPROVED = "approved"
    DENIED = "denied"
    EXPIRED = "expired"
    # The target routine or its commands changed after the request was written.
    LAPSED = "lapsed"


def build_request(
    kind: RequestKind, reason: str, proposals: Iterable[Proposal], *, by_owner: bool = False
) -> EntryDraft:
    """Request approval of changes or, for `COMMANDS`, of running a routine's commands uncaged."""
    encoded_proposals = [
        {"event": to_event(proposal.routine, ""), "replaces": proposal.replaces}
        for proposal in proposals
    ]
    payload = {"kind": kind.value, "reason": reason, "proposals": encoded_proposals}
    return EntryDraft(entry_types.OWNER_REQUEST if by_owner else entry_types.REQUEST, payload)


def build_decision(request_id: str, *, approved: bool) -> EntryDraft:
    """Close `request_id`. Grants nothing: the owner signs the change or approval separately."""
    return EntryDraft(entry_types.DECISION, {"request": request_id, "approved": approved})


class ApprovalRequestIndex:
    """Indexes approval requests and decisions, and computes each request's state."""

    def __init__(self, routines: Mapping[str, RoutineState]) -> None:
        self._routines = routines
        self._requests_by_id: dict[str, ApprovalRequest] = {}
        self._command_requests_by_routine: dict[str, list[ApprovalRequest]] = {}
        self._decisions: dict[str, bool] = {}

    def get(self, request_id: str) -> ApprovalRequest | None:
        return self._requests_by_id.get(request_id)

    def list_all(self) -> list[ApprovalRequest]:
        """Return all requests in any state, oldest first."""
        return sorted(self._requests_by_id.values(), key=lambda request: request.id)

    def list_open(self, now_ms: int) -> list[ApprovalRequest]:
        open_requests = (
            request
            for request in self._requests_by_id.values()
            if self.get_state(request, now_ms) is RequestState.OPEN
        )
        return sorted(open_requests, key=lambda request: request.id)

    def get_state(self, request: ApprovalRequest, now_ms: int) -> RequestState:
        if request.id in self._decisions:
            return RequestState.APPROVED if self._decisions[request.id] else RequestState.DENIED
        if now_ms >= request.expires_ms:
            return RequestState.EXPIRED
        is_pending = (
            self._is_applicable if request.kind is RequestKind.CHANGE else self._needs_approval
        )
        return RequestState.OPEN if all(map(is_pending, request.proposals)) else RequestState.LAPSED

    def needs_request(self, routine_id: str, now_ms: int) -> bool:
        """Return whether the routine has unapproved commands and no open or denied request."""
        routine_state = self._routines.get(routine_id)
        if routine_state is None or not self._needs_approval(
            Proposal(routine=routine_state.routine)
        ):
            return False
        return not any(
            self._needs_approval(request.proposals[0])
            and self.get_state(request, now_ms) in (RequestState.OPEN, RequestState.DENIED)
            for request in self._command_requests_by_routine.get(routine_id, ())
        )

    def add(self, entry: Entry) -> None:
        if request := _parse_request(entry):
            self._requests_by_id[request.id] = request
            if request.kind is RequestKind.COMMANDS:
                self._command_requests_by_routine.setdefault(
                    request.proposals[0].routine.id, []
                ).append(request)

    def add_decision(self, entry: Entry) -> None:
        request_id, approved = entry.get_text("request"), entry.payload.get("approved") is True
        # If two devices disagree, approval prevails: the approved change is already signed.
        self._decisions[request_id] = approved or self._decisions.get(request_id, False)

    def _is_applicable(self, proposal: Proposal) -> bool:
        routine_state = self._routines.get(proposal.routine.id)
        return proposal.replaces == (routine_state.newest.id if routine_state else "")

    def _needs_approval(self, proposal: Proposal) -> bool:
        routine_state = self._routines.get(proposal.routine.id)
        return (
            routine_state is not None
            and routine_state.routine.has_commands
            and not (routine_state.commands_approved or routine_state.routine.removed)
            and not routine_state.newest.invalid
            and extract_commands(routine_state.routine) == extract_commands(proposal.routine)
        )


def _compute_expiry_ms(entry: Entry) -> int:
    """Return the request's expiry, or `MAX_TIME_MS` if its id is over a day older than its stamp.

    In that case one clock is wrong, and the request could expire before the owner receives it.
    """
    written_ms = get_written_ms(entry)
    return MAX_TIME_MS if written_ms < entry.wall - DAY_MS else written_ms + REQUEST_TTL_MS


def _parse_request(entry: Entry) -> ApprovalRequest | None:
    """Return the request in `entry`, or None if any field is invalid or it has no proposal."""
    reader = PayloadReader(entry.payload)
    kind = reader.read_enum("kind", RequestKind.CHANGE)
    proposals = []
    for item in reader.read_list("proposals"):
        if not isinstance(item, dict) or not isinstance(item.get("event"), dict):
            return None
        routine, invalid = from_event(item["event"], "UTC")
        if invalid or not routine.id:
            return None
        proposals.append(
            Proposal(routine=routine, replaces=PayloadReader(item).read_text("replaces"))
        )
    request = ApprovalRequest(
        id=entry.id,
        kind=kind,
        author=entry_types.AUTHORIZED_AUTHOR[entry.type],
        reason=reader.read_text("reason")[:MAX_REASON_CHARS],
        proposals=tuple(proposals),
        at_ms=get_written_ms(entry),
        expires_ms=_compute_expiry_ms(entry),
    )
    return request if proposals and not reader.error else None
