"""The machines page: machines and sessions, notification targets, and active logins."""

import asyncio

from starlette.responses import Response

from rota.v1.fleet_pb2 import ListMachinesRequest, ListTargetsRequest
from rota_console.pages.request_context import (
    RequestContext,
    Toast,
    build_get_route,
    build_post_route,
)


async def show_machines(context: RequestContext) -> Response:
    machines, targets = await asyncio.gather(
        context.fleet.ListMachines(ListMachinesRequest()),
        context.fleet.ListTargets(ListTargetsRequest()),
    )
    return await context.render_page(
        "machines.html",
        machines=machines.machines,
        targets=targets.targets,
        logins=context.login_store.list_active(now_ms=context.formatter.now_ms),
        login_id=context.login_id,
    )


async def log_out(context: RequestContext) -> Response:
    context.login_store.revoke(context["login"] or context.login_id)
    return context.redirect(Toast("That browser is logged out."))


ROUTES = [build_get_route("/machines", show_machines), build_post_route("/logout", log_out)]
