"""The inbox pages: notices and approval requests."""

from starlette.responses import Response

from rota.errors import NotFoundError, RotaError
from rota.rpc.status import translate_rpc_errors
from rota.v1.notice_pb2 import Notice
from rota.v1.owner_pb2 import DismissRequest, GetInboxRequest, NoticeActionRequest
from rota_console.pages.request_context import (
    RequestContext,
    Toast,
    build_get_route,
    build_post_route,
)

# Requests are sorted first, so that other notices cannot displace them.
MAX_LISTED_NOTICES = 100
# Each preview costs one RPC. The remaining requests are approved on their own pages.
MAX_APPROVAL_PREVIEWS = 10


async def list_notices(context: RequestContext) -> Response:
    open_notices = await _fetch_notices(context)
    if context["all"]:
        return await _render_inbox(
            context, await _fetch_notices(context, include_closed=True), open_notices, mode="all"
        )
    listed_notices = sorted(open_notices, key=lambda notice: notice.kind != "request")
    return await _render_inbox(context, listed_notices, open_notices, mode="open")


async def show_notice(context: RequestContext) -> Response:
    """Render one notice. Push notifications link to this page."""
    notice_id = context["notice"]
    for notice in await _fetch_notices(context, include_closed=True):
        # A change notice may have been merged into a burst since its notification was sent.
        if notice.id == notice_id or notice_id in notice.versions:
            return await _render_inbox(context, [notice], await _fetch_notices(context), mode="one")
    raise NotFoundError("The inbox has no such item. It may not have reached this machine yet.")


async def approve_request(context: RequestContext) -> Response:
    return context.redirect_after_apply(
        await context.owner.Approve(_build_decision(context, confirmed=True)), "Approved."
    )


async def deny_request(context: RequestContext) -> Response:
    await context.owner.Deny(_build_decision(context))
    return context.redirect(Toast("Denied."))


async def revert_change(context: RequestContext) -> Response:
    return context.redirect_after_apply(
        await context.owner.Revert(_build_decision(context)), "Undone."
    )


async def dismiss_notices(context: RequestContext) -> Response:
    # Dismiss by id, so that a notice that arrived after the page was rendered stays open.
    await context.owner.Dismiss(DismissRequest(notices=context["notices"].split()))
    return context.redirect()


async def _fetch_notices(context: RequestContext, *, include_closed: bool = False) -> list[Notice]:
    return list((await context.owner.GetInbox(GetInboxRequest(all=include_closed))).notices)


async def _render_inbox(
    context: RequestContext, listed_notices: list[Notice], open_notices: list[Notice], *, mode: str
) -> Response:
    """Render the inbox. Notices truncate long values, so approval requires a full preview."""
    total_count, listed_notices = len(listed_notices), listed_notices[:MAX_LISTED_NOTICES]
    approvable_ids = {
        notice.id for notice in open_notices if notice.kind in ("request", "refused_entry")
    }
    previews, preview_errors = {}, {}
    for notice in [candidate for candidate in listed_notices if candidate.id in approvable_ids][
        :MAX_APPROVAL_PREVIEWS
    ]:
        try:
            with translate_rpc_errors():
                previews[notice.id] = await context.owner.Approve(
                    NoticeActionRequest(notice=notice.id)
                )
        except RotaError as error:
            preview_errors[notice.id] = str(error)
    return await context.render_page(
        "inbox.html",
        notices=open_notices,
        listed_notices=listed_notices,
        total_count=total_count,
        previews=previews,
        preview_errors=preview_errors,
        mode=mode,
    )


def _build_decision(context: RequestContext, *, confirmed: bool = False) -> NoticeActionRequest:
    return NoticeActionRequest(
        request_id=context.request_id, notice=context["notice"], confirmed=confirmed
    )


ROUTES = [
    build_get_route("/inbox", list_notices),
    build_get_route("/inbox/{notice:path}", show_notice),
    build_post_route("/approve", approve_request),
    build_post_route("/deny", deny_request),
    build_post_route("/revert", revert_change),
    build_post_route("/dismiss", dismiss_notices),
]
