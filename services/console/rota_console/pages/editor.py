"""The routine editor. A preview is a dry run of the same Apply request."""

from collections.abc import Mapping

from starlette.responses import HTMLResponse, Response

from rota.errors import RotaError
from rota.model.routine import DEFAULT_MAX_COST_USD, DEFAULT_TIMEOUT_MS
from rota.rpc.status import translate_rpc_errors
from rota.text import format_duration
from rota.v1.schedule_pb2 import ApplyRequest, Change
from rota_console.pages.request_context import (
    RequestContext,
    Toast,
    build_get_route,
    build_post_route,
)
from rota_console.pages.routines import get_routine_name
from rota_console.view_models import routine_form
from rota_console.web.rendering import build_url

_DEFAULT_LIMITS = {
    "max_cost": f"{DEFAULT_MAX_COST_USD:g}",
    "timeout": format_duration(DEFAULT_TIMEOUT_MS),
}


async def show_create_form(context: RequestContext) -> Response:
    if not context.session_list.scheduled:
        return await context.render_page("welcome.html")
    blank_values = routine_form.get_blank_values()
    # Only `when` may be prefilled, or a crafted link could make the owner approve a command.
    values = blank_values | {"when": context["when"]}
    return await context.render_page(
        "editor.html",
        listing=None,
        session=context["session"],
        kind="prompt",
        initial_values=blank_values,
        values=values,
        defaults=_DEFAULT_LIMITS,
    )


async def show_edit_form(context: RequestContext) -> Response:
    listing = await context.schedule.GetRoutine(get_routine_name(context))
    values = routine_form.get_form_values(listing)
    return await context.render_page(
        "editor.html",
        listing=listing,
        session=listing.session,
        kind=routine_form.get_routine_kind(listing.standing.newest.routine),
        initial_values=values,
        values=values,
        defaults=_DEFAULT_LIMITS,
    )


async def preview_routine(context: RequestContext) -> Response:
    # Placeholders allow a preview of the schedule before the required fields are filled in.
    placeholders = {name: "…" for name in ("title", context["kind"]) if not context[name].strip()}
    response, preview_error = None, None
    if context["when"].strip():
        try:
            with translate_rpc_errors():
                change = _build_change(context.form | placeholders)
                response = await context.schedule.Apply(
                    ApplyRequest(
                        request_id=context.request_id,
                        changes=[change],
                        dry_run=True,
                        confirmed=True,
                    )
                )
        except RotaError as error:
            preview_error = error
    return HTMLResponse(
        context.render_fragment(
            "preview.html",
            response=response,
            preview_error=preview_error,
            edited_routine=context["routine"],
        )
    )


async def save_routine(context: RequestContext) -> Response:
    change = _build_change(context.form)
    if change.routine and not change.put.ListFields():
        routine_url = build_url("routines", change.routine, session=change.session)
        return context.redirect(Toast("Nothing was changed."), target=routine_url)
    response = await context.schedule.Apply(
        ApplyRequest(request_id=context.request_id, changes=[change])
    )
    if response.request:
        return context.redirect_after_apply(response, "")
    listing = response.results[0].listing
    saved_url = build_url("routines", listing.standing.newest.routine.id, session=listing.session)
    return context.redirect_after_apply(
        response, "Saved." if change.routine else "Added.", target=saved_url
    )


def _build_change(form: Mapping[str, str]) -> Change:
    return Change(
        session=form.get("session", ""),
        routine=form.get("routine", ""),
        expected_version=form.get("version", ""),
        put=routine_form.parse_draft(form),
    )


ROUTES = [
    build_get_route("/new", show_create_form),
    build_get_route("/edit/{routine:path}", show_edit_form),
    build_post_route("/preview", preview_routine),
    build_post_route("/save", save_routine),
]
