"""Builds the notice of an approval request, and the note of the owner's decision."""

from collections.abc import Sequence
from dataclasses import replace

from rota.calendar.entries.approval_requests import RequestState
from rota.model import (
    ApprovalRequest,
    Author,
    Difference,
    Notice,
    NoticeKind,
    Proposal,
    RequestKind,
    Routine,
    diff_routines,
)
from rota.model.cost import compute_max_daily_cost_usd
from rota.model.permissions import get_approval_reason
from rota.text import (
    format_count,
    format_usd,
    quote_name,
    shorten_id,
)
from rota_sync.notices.formatting import (
    MAX_CHANGES_SHOWN,
    flatten_differences,
    format_differences,
    join_summary_lines,
)
from rota_sync.routines import permissions
from rota_sync.routines.resolver import SessionCalendar

_CLOSED_REQUEST_TEXTS = {
    RequestState.APPROVED: "You approved this.",
    RequestState.DENIED: "You denied this.",
    RequestState.EXPIRED: "This expired without an answer.",
    RequestState.LAPSED: "This has lapsed: the routine has changed since.",
}


def build_request_notice(
    calendar: SessionCalendar, request: ApprovalRequest, now_ms: int
) -> Notice:
    routines = [proposal.routine for proposal in request.proposals]
    if request.kind is RequestKind.COMMANDS:
        title = (
            f"May {quote_name(routines[0].title)} of {calendar.name} run commands without a cage?"
        )
        difference_groups = [("", list_command_fields(routines[0]))]
        lines = [
            describe_command_approval(calendar, routines[0]),
            *format_differences(difference_groups[0][1]),
        ]
    else:
        title = _format_request_title(calendar, request)
        proposal_lines, difference_groups = _format_proposals(calendar, request.proposals, now_ms)
        lines = [describe_request(calendar, request), *proposal_lines]
    request_id = shorten_id(request.id)
    choices = (
        f"`rota approve {request_id}` shows exactly what you would sign; "
        f"`rota deny {request_id}` refuses."
    )
    closed_text = _CLOSED_REQUEST_TEXTS.get(calendar.view.requests.get_state(request, now_ms), "")
    return Notice(
        id=request.id,
        kind=NoticeKind.REQUEST,
        session=calendar.name,
        routine=routines[0].id if len(routines) == 1 else "",
        at_ms=min(request.at_ms, now_ms),
        title=title,
        text="\n".join([*lines, closed_text or choices]),
        text_has_title=request.kind is not RequestKind.COMMANDS,
        gist=join_summary_lines(
            [lines[0].removeprefix(f"{title}.").strip(), *lines[1:], closed_text]
        ),
        differences=flatten_differences(difference_groups),
    )


def format_decision_note(
    calendar: SessionCalendar, request: ApprovalRequest, *, approved: bool
) -> str:
    """Format the note that informs the session of the owner's decision on `request`."""
    if request.kind is RequestKind.COMMANDS:
        action = (
            f"run the commands of {quote_name(request.proposals[0].routine.title)} without a cage"
        )
        outcome = "They will run from now on." if approved else "They will be skipped."
    else:
        action = _describe_proposals(calendar, request)
        outcome = "It is done." if approved else "Nothing changed."
    decision_text = "approved" if approved else "denied"
    return f"The owner {decision_text} request {shorten_id(request.id)}, to {action}. {outcome}"


def describe_request(calendar: SessionCalendar, request: ApprovalRequest) -> str:
    """Describe `request` with a recomputed reason, because its stored reason is untrusted."""
    view = calendar.view
    reasons = (
        get_approval_reason(
            request.author, view.policy, view.routines.get(proposal.routine.id), proposal.routine
        )
        for proposal in request.proposals
    )
    return " ".join(
        [f"{_format_request_title(calendar, request)}.", *dict.fromkeys(filter(None, reasons))]
    )


def describe_command_approval(calendar: SessionCalendar, routine: Routine) -> str:
    cage_clause = "if it ever has no cage" if calendar.is_caged else "which has no cage"
    return (
        f"{quote_name(routine.title)} has commands for {calendar.name}, {cage_clause}. Once "
        "approved, they run as your own user, and so does any file that they use, which the "
        "agent can edit."
    )


def list_command_fields(routine: Routine) -> tuple[Difference, ...]:
    """Return the fields of `routine` that a command approval covers."""
    covered_fields = ("run", "checks", "when") if routine.run else ("checks",)
    return tuple(
        difference
        for difference in diff_routines(None, routine)
        if difference.field in covered_fields
    )


def _format_proposals(
    calendar: SessionCalendar, proposals: Sequence[Proposal], now_ms: int
) -> tuple[list[str], list[tuple[str, tuple[Difference, ...]]]]:
    """Return the notice lines for `proposals`, and their (title, differences) pairs."""
    lines, difference_groups, has_several = [], [], len(proposals) > 1
    for proposal in proposals[:MAX_CHANGES_SHOWN]:
        routine = proposal.routine
        differences = diff_routines(_get_replaced_routine(calendar, proposal), routine)
        difference_groups.append((routine.title if has_several else "", differences))
        if has_several:
            lines.append(f"- {_get_proposal_verb(calendar, proposal)} {quote_name(routine.title)}")
        lines += format_differences(differences)
    routines = (proposal.routine for proposal in proposals)
    if calendar.enforces_cost_limits and (
        max_cost_usd := compute_max_daily_cost_usd(routines, now_ms=now_ms)
    ):
        lines.append(f"It could cost up to {format_usd(max_cost_usd)} a day, within the caps.")
    return lines, difference_groups


def _format_request_title(calendar: SessionCalendar, request: ApprovalRequest) -> str:
    by_owner = request.author is Author.OWNER
    actor = f"In {calendar.name}, you asked" if by_owner else f"Session {calendar.name} asks"
    return f"{actor} to {_describe_proposals(calendar, request)}"


def _describe_proposals(calendar: SessionCalendar, request: ApprovalRequest) -> str:
    if len(request.proposals) > 1:
        return f"make {format_count(len(request.proposals), 'change')}"
    proposal = request.proposals[0]
    return f"{_get_proposal_verb(calendar, proposal)} {quote_name(proposal.routine.title)}"


def _get_replaced_routine(calendar: SessionCalendar, proposal: Proposal) -> Routine | None:
    version = calendar.view.routines.get_version(proposal.replaces)
    routine_state = calendar.view.routines.get(proposal.routine.id)
    if routine_state and routine_state.newest.id == proposal.replaces:
        return permissions.get_effective_routine(routine_state)
    return version.routine if version else None


def _get_proposal_verb(calendar: SessionCalendar, proposal: Proposal) -> str:
    before, after = _get_replaced_routine(calendar, proposal), proposal.routine
    if after.removed:
        return "remove"
    if before is None:
        return "add"
    if before.removed:
        return "restore"
    if before.enabled != after.enabled and replace(before, enabled=after.enabled) == after:
        return "resume" if after.enabled else "pause"
    return "change"
