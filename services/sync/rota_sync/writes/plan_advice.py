"""Selects the advice for the edits of a write plan. No I/O."""

from rota.model import RoutineState
from rota.text import shorten_id
from rota.v1.advice_pb2 import Advice
from rota_sync.advice_messages import build_advice
from rota_sync.routines import advice
from rota_sync.routines.index import DailyLoad
from rota_sync.routines.resolver import SessionCalendar
from rota_sync.writes.plan import RoutineEdit


def build_request_advice(request_id: str) -> Advice:
    short_id = shorten_id(request_id)
    text = (
        "Nothing has changed yet. The owner decides, with "
        f"`rota approve {short_id}` or `rota deny {short_id}`."
    )
    return build_advice(Advice.APPROVAL_REQUIRED, text, request=request_id)


def list_edit_advice(edit: RoutineEdit, routine_state: RoutineState, now_ms: int) -> list[Advice]:
    """Return the advice about one routine. `routine_state` is its state after `edit`."""
    calendar, messages = edit.calendar, list(edit.advice)
    if edit.has_changes:
        cost_note = calendar.session.announcement.cost_note
        messages += advice.list_routine_advice(
            edit.after, calendar.view.policy, cost_note=cost_note, now_ms=now_ms
        )
        messages += advice.list_brief_advice(edit.after, calendar.session.machine)
    if not calendar.is_caged:
        messages += advice.list_approval_advice(calendar.log.id, routine_state)
    return messages


def list_calendar_advice(edits: list[RoutineEdit], now_ms: int) -> list[Advice]:
    """Return the advice about the calendar that all of `edits` change."""
    calendar, messages = edits[0].calendar, []
    if refusal := calendar.refusal:
        messages.append(build_advice(Advice.CALENDAR_REFUSED, refusal, session=calendar.name))
    messages += advice.list_pause_advice(calendar.view.policy, calendar.session)
    return messages + _list_load_advice(calendar, edits, now_ms)


def _list_load_advice(
    calendar: SessionCalendar, edits: list[RoutineEdit], now_ms: int
) -> list[Advice]:
    edited_load = DailyLoad()
    for edit in edits:
        edited_load = edited_load.add(DailyLoad.from_routine(edit.after, now_ms))
    if not edited_load.wakes:
        return []
    other_load = calendar.index.get_total_load(now_ms)
    for edit in edits:
        other_load = other_load.add(
            calendar.index.get_routine_load(edit.after.id, now_ms), factor=-1
        )
    # A single routine's cost forecast already names the cap that limits it.
    is_only_routine = len(edits) == 1 and not other_load.wakes
    if is_only_routine:
        return []
    load = edited_load.add(other_load)
    return advice.list_load_advice(
        load, calendar.view.policy, cost_limits_hold=calendar.enforces_cost_limits
    )
