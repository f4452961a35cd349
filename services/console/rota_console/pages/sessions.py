"""A session's page: its conversation, spend, health and limits."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.responses import Response

from rota.errors import RotaError
from rota.rpc.status import translate_rpc_errors
from rota.v1.fleet_pb2 import GrantRequest
from rota.v1.live_pb2 import ConversationRequest, SayRequest, StatusRequest
from rota.v1.owner_pb2 import DismissRequest, GetHealthRequest, SetPolicyRequest
from rota_console.pages.request_context import (
    RequestContext,
    Toast,
    build_get_route,
    build_post_route,
)
from rota_console.view_models import charts
from rota_console.web import forms

T = TypeVar("T")

SPEND_DAYS = 14

_POLICY_FIELDS = {
    "max_wakes": forms.build_integer_field("max_wakes"),
    "max_runs": forms.build_integer_field("max_runs"),
    "max_cost": forms.build_cost_field("max_cost_usd"),
    "quiet": forms.build_line_field("quiet"),
    "zone": forms.build_line_field("zone"),
    "writes": forms.build_line_field("writes"),
    "responsibilities": forms.build_text_field("responsibilities"),
}


async def show_session(context: RequestContext) -> Response:
    session = context.session_list.find(context["session"])
    if not session.calendar_id:
        return await context.render_page("unscheduled.html", session=session)
    name = session.full_name
    health, conversation, status = await asyncio.gather(
        context.owner.GetHealth(GetHealthRequest(session=name)),
        _await_or_none(context.owner.GetConversation(ConversationRequest(session=name))),
        _await_or_none(context.owner.GetStatus(StatusRequest(session=name, days=SPEND_DAYS))),
    )
    spend = list(status.sessions[0].spend) if status and status.sessions else []
    return await context.render_page(
        "session.html",
        session=session,
        health=health,
        conversation=conversation,
        spend=spend,
        cost_chart=charts.build_cost_chart(spend, session.policy.max_cost_usd),
        wakes_chart=charts.build_wakes_chart(spend, session.policy.max_wakes),
        values=forms.format_values(_POLICY_FIELDS, session.policy),
    )


async def send_message(context: RequestContext) -> Response:
    text = context["text"].replace("\r\n", "\n")
    await context.owner.Say(SayRequest(session=context["session"], text=text))
    return context.redirect()


async def set_policy(context: RequestContext) -> Response:
    request = SetPolicyRequest(
        session=context["session"], **forms.parse_changed_values(_POLICY_FIELDS, context.form)
    )
    return context.redirect(Toast("Limits saved.", (await context.owner.SetPolicy(request)).advice))


async def set_paused(context: RequestContext) -> Response:
    request = SetPolicyRequest(session=context["session"], paused=bool(context["paused"]))
    text = "Session paused: nothing of it runs." if request.paused else "Session resumed."
    return context.redirect(Toast(text, (await context.owner.SetPolicy(request)).advice))


async def grant_schedule(context: RequestContext) -> Response:
    session = await context.fleet.Grant(GrantRequest(session=context["session"]))
    if context["notice"]:
        await context.owner.Dismiss(DismissRequest(notices=[context["notice"]]))
    return context.redirect(
        Toast(f"{context.session_list.get_display_name(session.full_name)} has its schedule.")
    )


async def _await_or_none(live_call: Awaitable[T]) -> T | None:
    """Return None if `live_call` fails, so that the page renders while the machine is offline."""
    try:
        with translate_rpc_errors():
            return await live_call
    except RotaError:
        return None


ROUTES = [
    build_get_route("/sessions/{session:path}", show_session),
    build_post_route("/say", send_message),
    build_post_route("/policy", set_policy),
    build_post_route("/pause-session", set_paused),
    build_post_route("/grant", grant_schedule),
]
