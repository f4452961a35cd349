"""Builds the `Listing` and `History` messages of routines."""

from collections.abc import Sequence
from typing import Any

from rota.model import Action, Outcome, RoutineState, Run, diff_routines
from rota.model.cost import describe_cost, forecast_cost
from rota.recurrence import format_iso
from rota.recurrence.formatting.description import describe_schedule
from rota.recurrence.formatting.editable_text import format_editable_text
from rota.rpc.convert import to_fields
from rota.v1.schedule_pb2 import History, Listing
from rota_sync.routines import advice
from rota_sync.routines.index import RECENT_WINDOW_MS, is_finished
from rota_sync.routines.resolver import SessionCalendar

# The time allowed for a short run's summary to reach the calendar before it counts as pending.
_PUBLISH_DELAY_MS = 5_000


def build_listing(
    calendar: SessionCalendar,
    routine_state: RoutineState,
    now_ms: int,
    *,
    last_run: Run | None = None,
    undelivered: bool = False,
) -> Listing:
    routine, schedule = routine_state.routine, routine_state.routine.schedule
    fields: dict[str, Any] = {
        "session": calendar.name,
        "standing": to_fields(routine_state),
        "enabled": routine_state.enabled,
        "zone": schedule.zone,
        "last_run": to_fields(last_run) if last_run else None,
        "undelivered": undelivered,
    }
    if routine.removed:
        fields |= {"finished": True}
    elif not routine_state.newest.invalid:
        policy = calendar.view.policy
        forecast = forecast_cost(
            routine, policy, now_ms=now_ms, cost_limits_hold=calendar.enforces_cost_limits
        )
        fields |= {
            "when": describe_schedule(schedule, now_ms),
            "next": [
                format_iso(due_ms, schedule.zone)
                for due_ms in schedule.list_next_occurrences(now_ms)
            ],
            "most_runs_per_day": forecast.max_runs or schedule.get_max_per_day(now_ms),
            "cost": describe_cost(routine, policy, forecast),
            "cost_forecast": forecast._asdict(),
            "finished": is_finished(routine_state, now_ms)
            and not _has_pending_run(routine_state, last_run, now_ms),
        }
    listing = Listing(**fields)
    listing.state = _compute_state(routine_state, listing)
    return listing


def _compute_state(routine_state: RoutineState, listing: Listing) -> Listing.State.ValueType:
    if routine_state.routine.removed:
        return Listing.STATE_REMOVED
    if routine_state.newest.invalid:
        return Listing.STATE_INVALID
    if listing.finished:
        return Listing.STATE_FINISHED
    if not listing.enabled:
        return Listing.STATE_PAUSED
    if not listing.next and routine_state.routine.action is not Action.NONE:
        return Listing.STATE_WAITING
    return Listing.STATE_ACTIVE


def _has_pending_run(routine_state: RoutineState, last_run: Run | None, now_ms: int) -> bool:
    """Return whether a past one-time routine has yet to run, as after quota or quiet hours."""
    routine = routine_state.routine
    if routine.schedule.repeats or routine.action is Action.NONE or not routine_state.enabled:
        return False
    due_ms = routine.schedule.find_last_occurrence(now_ms)
    if due_ms is None or due_ms < max(routine_state.newest.written_ms, now_ms - RECENT_WINDOW_MS):
        return False
    if last_run and last_run.due_ms >= due_ms:
        return last_run.outcome is Outcome.DEFERRED
    return now_ms - due_ms > _PUBLISH_DELAY_MS


def build_listings(
    calendar: SessionCalendar, routine_states: Sequence[RoutineState], now_ms: int
) -> list[Listing]:
    last_runs = calendar.log.get_last_runs(
        [routine_state.routine.id for routine_state in routine_states]
    )
    undelivered = set(calendar.log.list_undelivered_ids())
    return [
        build_listing(
            calendar,
            routine_state,
            now_ms,
            last_run=last_runs.get(routine_state.routine.id),
            undelivered=routine_state.newest.id in undelivered,
        )
        for routine_state in routine_states
    ]


def build_detailed_listing(
    calendar: SessionCalendar, routine_state: RoutineState, now_ms: int
) -> Listing:
    """Build a listing with the fields that only `GetRoutine` returns."""
    [listing] = build_listings(calendar, [routine_state], now_ms)
    if listing.when:
        listing.when_text = format_editable_text(routine_state.routine.schedule)
        if advice.lacks_approval(routine_state):
            listing.unapproved_commands = advice.compute_commands_id(
                calendar.log.id, routine_state.routine
            )
    return listing


def list_routines(
    calendars: Sequence[SessionCalendar], now_ms: int, *, include_finished: bool
) -> list[Listing]:
    """List routines by due time. With `include_finished`, finished and removed ones follow."""
    keyed_listings = []
    for calendar in calendars:
        if include_finished:
            routine_states = list(calendar.view.routines.values())
        else:
            routine_states = _list_current_routines(calendar, now_ms)
        for routine_state, listing in zip(
            routine_states, build_listings(calendar, routine_states, now_ms), strict=True
        ):
            routine = routine_state.routine
            due_ms = routine.schedule.find_next_occurrence(now_ms)
            sort_key = (
                routine.removed,
                listing.finished,
                not listing.enabled,
                due_ms or 0,
                routine.title,
            )
            keyed_listings.append((sort_key, listing))
    return [listing for _, listing in sorted(keyed_listings, key=lambda pair: pair[0])]


def _list_current_routines(calendar: SessionCalendar, now_ms: int) -> list[RoutineState]:
    recent_states = calendar.index.list_recent(now_ms)
    finished_ids = {
        routine_state.routine.id
        for routine_state in recent_states
        if is_finished(routine_state, now_ms)
    }
    last_runs = calendar.log.get_last_runs(list(finished_ids))
    return [
        routine_state
        for routine_state in recent_states
        if routine_state.routine.id not in finished_ids
        or _has_pending_run(routine_state, last_runs.get(routine_state.routine.id), now_ms)
    ]


def build_history(calendar: SessionCalendar, routine_id: str) -> History:
    history, previous = History(session=calendar.name), None
    for version in calendar.view.routines.list_versions(routine_id):
        field_differences = map(to_fields, diff_routines(previous, version.routine))
        history.revisions.add(version=to_fields(version), differences=field_differences)
        previous = version.routine
    return history
