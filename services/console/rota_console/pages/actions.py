"""POST handlers for the action buttons of a routine."""

from typing import Any

from starlette.responses import Response

from rota.v1.owner_pb2 import RunNowRequest
from rota.v1.schedule_pb2 import ApplyRequest, Change, Draft, Skip, UndoRequest
from rota_console.pages.request_context import RequestContext, Toast, build_post_route
from rota_console.pages.routines import get_routine_name


async def pause_routine(context: RequestContext) -> Response:
    # No version check: pausing is safe even if the routine has changed since the page was rendered.
    return await _apply_change(context, "Paused.", put=Draft(enabled=False))


async def resume_routine(context: RequestContext) -> Response:
    return await _apply_versioned_change(context, "Resumed.", put=Draft(enabled=True))


async def skip_occurrence(context: RequestContext) -> Response:
    return await _apply_versioned_change(
        context, "Skipped once.", skip=Skip(occurrence=context["occurrence"])
    )


async def move_occurrence(context: RequestContext) -> Response:
    skip = Skip(occurrence=context["occurrence"], move_to=context["move_to"])
    return await _apply_versioned_change(context, "Moved once.", skip=skip)


async def delete_routine(context: RequestContext) -> Response:
    return await _apply_versioned_change(context, "Deleted.", remove=True)


async def restore_version(context: RequestContext) -> Response:
    return await _apply_versioned_change(context, "Restored.", restore=context["to"])


async def undo_change(context: RequestContext) -> Response:
    response = await context.schedule.Undo(
        UndoRequest(request_id=context.request_id, token=context["token"])
    )
    return context.redirect_after_apply(response, "Undone.")


async def run_now(context: RequestContext) -> Response:
    response = await context.owner.RunNow(
        RunNowRequest(routine=get_routine_name(context), force=bool(context["force"]))
    )
    return context.redirect(Toast("Asked to run now.", response.advice))


async def _apply_versioned_change(
    context: RequestContext, toast_text: str, **action: Any
) -> Response:
    return await _apply_change(context, toast_text, expected_version=context["version"], **action)


async def _apply_change(context: RequestContext, toast_text: str, **action: Any) -> Response:
    change = Change(session=context["session"], routine=context["routine"], **action)
    response = await context.schedule.Apply(
        ApplyRequest(request_id=context.request_id, changes=[change])
    )
    return context.redirect_after_apply(response, toast_text)


ROUTES = [
    build_post_route("/pause", pause_routine),
    build_post_route("/resume", resume_routine),
    build_post_route("/skip", skip_occurrence),
    build_post_route("/move", move_occurrence),
    build_post_route("/delete", delete_routine),
    build_post_route("/restore", restore_version),
    build_post_route("/undo", undo_change),
    build_post_route("/run", run_now),
]
