"""The run log, as a page and as JSON."""

from starlette.responses import JSONResponse, Response

from rota.errors import BadInputError
from rota.rpc.costs import get_cost_fields
from rota.v1.run_pb2 import RunDetail
from rota.v1.schedule_pb2 import ListRunsRequest, ListRunsResponse
from rota_console.pages.request_context import RequestContext, build_get_route
from rota_console.view_models import calendar_layout
from rota_console.web.formatting import TimeFormatter

# Over a day of a five-minute routine, whose unchanged runs collapse into one row.
DEFAULT_RUN_LIMIT = 300
MAX_RUN_LIMIT = 1_000


async def show_runs(context: RequestContext) -> Response:
    runs_response = await _fetch_runs(context)
    return await context.render_page(
        "runs.html",
        runs=calendar_layout.collapse_unchanged_runs(runs_response.runs),
        is_truncated=len(runs_response.runs) >= _parse_limit(context),
        as_of_ms=runs_response.as_of_ms,
        selected_session=context["session"],
        routine=context["routine"],
        limit=_parse_limit(context),
        max_runs=MAX_RUN_LIMIT,
    )


async def export_runs_json(context: RequestContext) -> Response:
    return JSONResponse(
        [_serialize_run(detail, context.formatter) for detail in (await _fetch_runs(context)).runs]
    )


async def _fetch_runs(context: RequestContext) -> ListRunsResponse:
    runs_response: ListRunsResponse = await context.schedule.ListRuns(
        ListRunsRequest(
            session=context["session"], routine=context["routine"], limit=_parse_limit(context)
        )
    )
    return runs_response


def _parse_limit(context: RequestContext) -> int:
    text = context["limit"] or str(DEFAULT_RUN_LIMIT)
    if not (text.isdecimal() and len(text) < 10 and 0 < int(text) <= MAX_RUN_LIMIT):
        raise BadInputError(
            f"The limit must be from 1 to {MAX_RUN_LIMIT:,}, not {text[:50]!r}.", field="limit"
        )
    return int(text)


def _serialize_run(detail: RunDetail, formatter: TimeFormatter) -> dict[str, object]:
    run = detail.run
    return {
        "id": run.id,
        "session": detail.session,
        "routine": run.routine,
        "title": detail.title,
        "due": formatter.to_local(run.due_ms).isoformat(timespec="seconds"),
        "outcome": run.outcome,
        "reason": run.reason,
        "changed": run.changed,
        "woke": run.woke,
        "late": run.late,
        "count": run.count,
        **get_cost_fields(run),
        "result": run.result,
    }


ROUTES = [build_get_route("/runs", show_runs), build_get_route("/runs.json", export_runs_json)]
