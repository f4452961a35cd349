"""Redacted calendar views for the bridge: enabled routines and their latest runs."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from rota.model import Routine, Run
from rota.rpc.convert import to_message
from rota.text import to_single_line
from rota.v1 import routine_pb2, run_pb2
from rota.v1.bridge_pb2 import GetViewsRequest, PlannedRoutine, ViewPage
from rota_sync.fleet.fleet import Fleet
from rota_sync.storage.logs import CalendarLog

REDACTED_TEXT = "(withheld)"
# Building one page blocks the event loop for a few milliseconds.
_ROUTINES_PER_PAGE = 200
# Results are truncated, so a quoted action is detected by a prefix of this length.
_QUOTE_PREFIX_CHARS = 40


async def stream_view_pages(fleet: Fleet, request: GetViewsRequest) -> AsyncIterator[ViewPage]:
    """Yield each calendar in pages; only a header if `request.known_revisions` has its revision."""
    for session in fleet.sessions:
        calendar = fleet.find_calendar(session)
        if calendar is None or request.session not in ("", session.full_name):
            continue
        page_header = ViewPage(
            session=session.full_name,
            machine_id=session.machine.id,
            calendar_id=calendar.id,
            revision=sum(usage.byte_count for usage in calendar.usage.values()),
            zone=calendar.view.policy.zone,
            quiet=calendar.view.policy.quiet,
        )
        is_cached = request.known_revisions.get(calendar.id) == page_header.revision
        routine_ids = [] if is_cached else list(calendar.view.routines)
        for start in range(0, len(routine_ids) or 1, _ROUTINES_PER_PAGE):
            page_ids = routine_ids[start : start + _ROUTINES_PER_PAGE]
            page = ViewPage(
                routines=_list_planned_routines(calendar, page_ids, include_actions=request.actions)
            )
            page.MergeFrom(page_header)
            yield page
            await asyncio.sleep(0)


def _list_planned_routines(
    calendar: CalendarLog, routine_ids: Sequence[str], *, include_actions: bool
) -> list[PlannedRoutine]:
    view, last_runs = calendar.view, calendar.get_last_runs(routine_ids)
    is_stopped = view.refusal_reason or view.policy.paused
    planned_routines = []
    for routine_state in filter(None, map(view.routines.get, routine_ids)):
        routine, run = routine_state.routine, last_runs.get(routine_state.routine.id)
        if not routine_state.enabled or (is_stopped and routine.action):
            continue
        if not include_actions:
            routine, run = _redact_actions(routine), run and _redact_run(run, routine)
        planned_routines.append(
            PlannedRoutine(
                routine=to_message(routine, routine_pb2.Routine),
                written_ms=routine_state.newest.written_ms,
                last_run=to_message(run, run_pb2.Run) if run else None,
                keeps_quiet_hours=bool(
                    routine.action and routine_state.observes_quiet_hours(routine.action)
                ),
            )
        )
    return planned_routines


def _redact_actions(routine: Routine) -> Routine:
    return replace(
        routine,
        prompt=routine.prompt and REDACTED_TEXT,
        run=routine.run and REDACTED_TEXT,
        notify=routine.notify and REDACTED_TEXT,
        checks=(),
    )


def _redact_run(run: Run, routine: Routine) -> Run:
    """Clear the reason, which names the failed command, and a result that quotes the action."""
    texts = filter(None, (routine.prompt, routine.run, routine.notify, *routine.checks))
    quotes_action = any(to_single_line(text)[:_QUOTE_PREFIX_CHARS] in run.result for text in texts)
    return replace(run, reason="", result="" if quotes_action else run.result)
