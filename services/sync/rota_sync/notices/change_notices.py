"""Builds the notice of a session's changes, and the note of their revert."""

from collections.abc import Sequence
from dataclasses import replace

from rota.calendar.changes import SessionChange
from rota.model import (
    Action,
    Difference,
    Notice,
    NoticeKind,
    Routine,
    Version,
)
from rota.model.cost import compute_max_daily_cost_usd, describe_cost, forecast_cost
from rota.recurrence import format_iso, to_local_time
from rota.recurrence.formatting.description import format_date_time
from rota.text import (
    format_count,
    format_usd,
    quote_name,
    shorten_id,
)
from rota.units import DAY_MS
from rota_sync.notices.formatting import (
    MAX_CHANGES_SHOWN,
    flatten_differences,
    format_differences,
    join_summary_lines,
    truncate_details,
)
from rota_sync.routines import advice
from rota_sync.routines.resolver import SessionCalendar

_DELAYED_START_THRESHOLD_MS = DAY_MS


def build_change_notice(calendar: SessionCalendar, entry_ids: Sequence[str], now_ms: int) -> Notice:
    """Build the notice for the burst `entry_ids`: author, differences, cost and undo command."""
    view = calendar.view
    entries = [view.changes.get_entry(entry_id) for entry_id in entry_ids]
    # A change to anything but a routine indicates a leaked key, so list those first.
    prioritized = sorted(entries, key=lambda entry: entry.type == "event.put")[:MAX_CHANGES_SHOWN]
    listed_changes = [
        _attach_original_result(calendar, view.changes[entry.id]) for entry in prioritized
    ]
    routine_ids = list(
        dict.fromkeys(entry.get_text("id") for entry in entries if entry.type == "event.put")
    )
    title, lines = _format_burst(calendar, listed_changes, len(entries))
    lines += _describe_change_cost(calendar, routine_ids, now_ms)
    lines += _describe_unapproved_commands(calendar, routine_ids)
    undo_subject = "it" if len(entries) == 1 else "all of it"
    undo_hint = f"To undo {undo_subject}: `rota restore {shorten_id(entry_ids[0])}`"
    return Notice(
        id=entry_ids[0],
        kind=NoticeKind.CHANGE,
        session=calendar.name,
        routine=routine_ids[0] if len(routine_ids) == 1 else "",
        at_ms=min(view.changes[entry_ids[-1]].at_ms, now_ms),
        title=title,
        text="\n".join(filter(None, [f"{title}.", *lines, undo_hint])),
        text_has_title=True,
        gist=join_summary_lines(lines),
        differences=flatten_differences(
            (_get_routine_title(change) if len(routine_ids) > 1 else "", change.differences)
            for change in listed_changes
        ),
        versions=tuple(entry_ids),
    )


def format_revert_note(versions: Sequence[Version]) -> str:
    """Format the note that informs the session that the owner reverted its changes."""
    descriptions = [
        f"{quote_name(routine.title)}, which is "
        + ("now removed" if routine.removed else "as it was before")
        for routine in (version.routine for version in versions[:MAX_CHANGES_SHOWN])
    ]
    if omitted_count := len(versions) - len(descriptions):
        descriptions.append(f"and {omitted_count:,} more")
    return f"The owner took back what you did to {'; '.join(descriptions)}."


def _format_burst(
    calendar: SessionCalendar, changes: Sequence[SessionChange], total_count: int
) -> tuple[str, list[str]]:
    """Return the title and detail lines for `changes`, the listed ones of `total_count`."""
    actor = f"Session {calendar.name}"
    if total_count == 1:
        [change] = changes
        details = truncate_details(format_differences(change.differences))
        return change.title.replace("The session", actor, 1), [change.text, *details]
    lines = truncate_details([line for change in changes for line in _format_change(change)])
    if omitted_count := total_count - len(changes):
        lines.append(f"And {omitted_count:,} more: see `rota list --session {calendar.name}`.")
    return f"{actor} made {format_count(total_count, 'change')} to its schedule", lines


def _attach_original_result(calendar: SessionCalendar, change: SessionChange) -> SessionChange:
    """Add the original result to a `change` that modified a run. It is read from the store."""
    if (due_ms := change.run_due_ms) is None:
        return change
    runs = calendar.log.list_runs(change.routine, from_ms=due_ms, before_ms=due_ms + 1, limit=1)
    before = "".join(f"{run.outcome}. {run.result or run.reason}".strip() for run in runs)
    routine_state = calendar.view.routines.get(change.routine)
    label = f"result of the run due {format_iso(due_ms, calendar.view.policy.zone)}"
    return replace(
        change,
        title=f"{change.title} of {quote_name(routine_state.routine.title)}"
        if routine_state
        else change.title,
        differences=(Difference(label, before, change.differences[0].after),),
    )


def _describe_change_cost(
    calendar: SessionCalendar, routine_ids: Sequence[str], now_ms: int
) -> list[str]:
    policy = calendar.view.policy
    routine_states = (calendar.view.routines[routine_id] for routine_id in routine_ids)
    active = [
        routine_state.routine
        for routine_state in routine_states
        if routine_state.enabled and routine_state.routine.action is not Action.NONE
    ]
    if len(active) == 1 and active[0].schedule.find_next_occurrence(now_ms) is not None:
        forecast = forecast_cost(
            active[0], policy, now_ms=now_ms, cost_limits_hold=calendar.enforces_cost_limits
        )
        cost = describe_cost(active[0], policy, forecast)
        return [*_describe_delayed_start(active[0], now_ms), cost]
    if max_cost_usd := compute_max_daily_cost_usd(active, now_ms=now_ms):
        if not calendar.enforces_cost_limits:
            return [f"The daily cap of {format_count(policy.max_wakes, 'wake')} bounds their cost."]
        return [
            f"Together they could cost up to {format_usd(max_cost_usd)} a day. The daily caps of "
            f"{format_count(policy.max_wakes, 'wake')} and {format_usd(policy.max_cost_usd)} "
            "still hold."
        ]
    return []


def _describe_delayed_start(routine: Routine, now_ms: int) -> list[str]:
    """Return the first due time if the start is delayed, which the rule's description omits."""
    schedule = routine.schedule
    first_ms = schedule.find_next_occurrence(now_ms)
    if not (
        first_ms and schedule.rules and schedule.start_ms > now_ms + _DELAYED_START_THRESHOLD_MS
    ):
        return []
    return [f"It is first due on {format_date_time(to_local_time(first_ms, schedule.zone))}."]


def _describe_unapproved_commands(
    calendar: SessionCalendar, routine_ids: Sequence[str]
) -> list[str]:
    routine_states = (
        []
        if calendar.is_caged
        else [calendar.view.routines[routine_id] for routine_id in routine_ids]
    )
    unapproved = [
        routine_state for routine_state in routine_states if advice.lacks_approval(routine_state)
    ]
    if len(routine_ids) == len(unapproved) == 1:
        return [advice.describe_unapproved_commands(calendar.log.id, unapproved[0])]
    message = (
        f"The session has no cage, so the commands of {format_count(len(unapproved), 'routine')} "
        "wait for your approval. `rota health` says how to give it."
    )
    return [message] if unapproved else []


def _get_routine_title(change: SessionChange) -> str:
    return change.after.routine.title if change.after else ""


def _format_change(change: SessionChange) -> list[str]:
    action = change.title.removeprefix("The session ")
    return [f"- {action}. {change.text}".rstrip(" ."), *format_differences(change.differences)]
