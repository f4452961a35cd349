"""The routine list, the routine page, and the calendar's occurrence card."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from starlette.responses import Response

from rota.errors import NotFoundError, UnavailableError
from rota.rpc.status import translate_rpc_errors
from rota.v1.run_pb2 import RunDetail
from rota.v1.schedule_pb2 import (
    GetAgendaRequest,
    ListRoutinesRequest,
    ListRunsRequest,
    RoutineName,
)
from rota_console.pages.request_context import RequestContext, build_get_route, build_post_route
from rota_console.pages.runs import DEFAULT_RUN_LIMIT
from rota_console.view_models import calendar_layout
from rota_console.view_models.routine_form import get_routine_kind

# Bounds the rendering time. The search field finds the remaining routines.
MAX_LISTED_ROUTINES = 200
MAX_LISTED_RUNS = 14
MAX_LISTED_VERSIONS = 20


def get_routine_name(context: RequestContext) -> RoutineName:
    return RoutineName(session=context["session"], routine=context["routine"])


async def list_routines(context: RequestContext) -> Response:
    request = ListRoutinesRequest(session=context["session"], all=bool(context["all"]))
    search_text = context["q"].casefold()
    matches = [
        listing
        for listing in (await context.schedule.ListRoutines(request)).routines
        if search_text in listing.standing.newest.routine.title.casefold()
    ]
    return await context.render_page(
        "routines.html",
        listings=matches[:MAX_LISTED_ROUTINES],
        total_count=len(matches),
        selected_session=context["session"],
        search_text=context["q"],
        include_inactive=request.all,
    )


async def show_routine(context: RequestContext) -> Response:
    listing = await context.schedule.GetRoutine(get_routine_name(context))
    routine = listing.standing.newest.routine
    history, runs_response = await asyncio.gather(
        context.schedule.GetHistory(RoutineName(session=listing.session, routine=routine.id)),
        context.schedule.ListRuns(
            ListRunsRequest(session=listing.session, routine=routine.id, limit=DEFAULT_RUN_LIMIT)
        ),
    )
    runs = calendar_layout.collapse_unchanged_runs(runs_response.runs)[:MAX_LISTED_RUNS]
    expanded_run = await _fetch_run_detail(
        context,
        listing.session,
        context["run"] or _select_run_id(runs_response.runs[::-1], context["due"]),
    )
    if expanded_run and all(detail.run.id != expanded_run.run.id for detail in runs):
        runs = sorted([*runs, expanded_run], key=lambda detail: -detail.run.due_ms)
    revisions = list(reversed(history.revisions))
    return await context.render_page(
        "routine.html",
        listing=listing,
        routine=routine,
        kind=get_routine_kind(routine),
        runs=runs,
        expanded_run=expanded_run,
        as_of_ms=runs_response.as_of_ms,
        revisions=revisions if context["history"] else revisions[:MAX_LISTED_VERSIONS],
        version_count=len(revisions),
    )


async def show_occurrence(context: RequestContext) -> Response:
    listing = await context.schedule.GetRoutine(get_routine_name(context))
    routine = listing.standing.newest.routine
    agenda = await context.schedule.GetAgenda(
        GetAgendaRequest(
            session=listing.session, from_day=context["day"], zone=context.formatter.zone.key
        )
    )
    item = next(
        (
            item
            for item in agenda.items
            if item.routine == routine.id
            and (item.count > 1 or str(item.start_ms) == context["at"])
        ),
        None,
    )
    return await context.render_page(
        "occurrence.html",
        listing=listing,
        routine=routine,
        kind=get_routine_kind(routine),
        item=item,
    )


async def try_checks(context: RequestContext) -> Response:
    return await context.render_page(
        "check_results.html", check_result=await context.owner.TryChecks(get_routine_name(context))
    )


def _select_run_id(runs: Sequence[RunDetail], due_ms_text: str) -> str:
    """Return the id of the run due at `due_ms_text`, else of the first with a wake or a result."""
    if due_ms_text:
        return next((detail.run.id for detail in runs if str(detail.run.due_ms) == due_ms_text), "")
    return next((detail.run.id for detail in runs if detail.run.woke or detail.run.result), "")


async def _fetch_run_detail(context: RequestContext, session: str, run_id: str) -> RunDetail | None:
    """Return the run with its diff and reply, or None if it is pruned or its machine is offline."""
    if run_id:
        with suppress(NotFoundError, UnavailableError), translate_rpc_errors():
            runs_response = await context.schedule.ListRuns(
                ListRunsRequest(session=session, run=run_id)
            )
            return next(iter(runs_response.runs), None)
    return None


ROUTES = [
    build_get_route("/routines", list_routines),
    build_get_route("/routines/{routine:path}", show_routine),
    build_get_route("/occurrence/{routine:path}", show_occurrence),
    build_post_route("/try", try_checks),
]
