"""The context of an authenticated request, its response helpers, and route construction."""

import asyncio
import hashlib
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import grpc
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from rota import errors
from rota.host.clock import get_local_zone, get_now_ms
from rota.recurrence import get_zone
from rota.rpc import status
from rota.rpc.server import to_rota_error
from rota.telemetry import api
from rota.v1.fleet_pb2_grpc import FleetStub
from rota.v1.owner_pb2 import GetInboxRequest
from rota.v1.owner_pb2_grpc import OwnerStub
from rota.v1.schedule_pb2 import ApplyResponse, ListSessionsRequest
from rota.v1.schedule_pb2_grpc import ScheduleStub
from rota_console.auth.logins import LoginStore
from rota_console.view_models.session_list import SessionList
from rota_console.web.formatting import TimeFormatter
from rota_console.web.rendering import build_url, render_template

# Longer than sync's timeout for an unresponsive machine. POST has none: it may await an agent turn.
PAGE_TIMEOUT_S = 60
# The redirect target consumes a toast, so only toasts of lost responses accumulate.
MAX_PENDING_TOASTS = 50

_HTTP_STATUS_BY_ERROR: dict[type[errors.RotaError], int] = {
    errors.BadInputError: 400,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.RefusedError: 409,
    errors.LimitError: 429,
    errors.UnavailableError: 503,
}


@dataclass(frozen=True)
class Toast:
    """The result message of a write, displayed once on the next page."""

    text: str
    advice: Sequence[str] = ()
    undo_token: str = ""


class AppState:
    """The gRPC stubs, login store and pending toasts that all requests share."""

    def __init__(self, channel: grpc.aio.Channel, login_store: LoginStore) -> None:
        self.schedule = ScheduleStub(channel)
        self.owner = OwnerStub(channel)
        self.fleet = FleetStub(channel)
        self.login_store = login_store
        self.toasts: dict[str, Toast] = {}


class RequestContext:
    """One request's parameters, gRPC stubs, session list and response helpers."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._app_state: AppState = request.app.state.backend
        self.schedule = self._app_state.schedule
        self.owner = self._app_state.owner
        self.fleet = self._app_state.fleet
        self.login_store = self._app_state.login_store
        self.login_id: str = request.scope["login_id"]
        self.form: dict[str, str] = {}
        self.session_list = SessionList()
        self.formatter = TimeFormatter(get_now_ms(), get_zone("UTC"))

    async def load(self) -> None:
        async with self.request.form(max_files=0) as form:
            self.form = {name: str(value) for name, value in form.items()}
        self.session_list = SessionList(
            (await self.schedule.ListSessions(ListSessionsRequest())).sessions
        )
        self.formatter = TimeFormatter(
            get_now_ms(), get_zone(self.session_list.zone or get_local_zone())
        )

    def __getitem__(self, name: str) -> str:
        """Return a parameter from the path, the form or the query, or an empty string."""
        value = self.request.path_params.get(name) or self.form.get(name)
        return value or self.request.query_params.get(name, "")

    @property
    def request_id(self) -> str:
        """An idempotency key that is equal for identical submissions of one form."""
        submission = (self["once"] or secrets.token_hex(), self.request.url.path, self.form)
        return hashlib.sha256(ascii(submission).encode()).hexdigest()[:32]

    async def render_page(self, template: str, **values: Any) -> Response:
        if "notices" not in values:
            values["notices"] = (await self.owner.GetInbox(GetInboxRequest())).notices
        return HTMLResponse(self.render_fragment(template, **values))

    def render_fragment(self, template: str, **values: Any) -> str:
        return render_template(
            template,
            base_path=self.request.scope["base_path"],
            session_list=self.session_list,
            formatter=self.formatter,
            nonce=secrets.token_hex(8),
            toast=self._app_state.toasts.pop(self["toast"], None),
            **values,
        )

    def render_error(self, error: errors.RotaError) -> Response:
        html = self.render_fragment(
            "error.html", error=error, field=status.get_error_field(error), notices=()
        )
        return HTMLResponse(html, _HTTP_STATUS_BY_ERROR.get(type(error), 500))

    def redirect(self, toast: Toast | None = None, *, target: str | None = None) -> Response:
        """Redirect to `target` (default: the referring page), and display `toast` there."""
        base_path = self.request.scope["base_path"]
        if target is None:
            referrer = urlsplit(self.request.headers.get("referer", ""))
            target = f"{referrer.path.removeprefix(base_path).lstrip('/')}?{referrer.query}".rstrip(
                "?"
            )
        if toast:
            toasts, key = self._app_state.toasts, secrets.token_hex(8)
            toasts[key] = toast
            if len(toasts) > MAX_PENDING_TOASTS:
                del toasts[next(iter(toasts))]
            target += f"{'&' if '?' in target else '?'}toast={key}"
        return RedirectResponse(base_path + target, 303)

    def redirect_after_apply(
        self, response: ApplyResponse, text: str, *, target: str | None = None
    ) -> Response:
        """Redirect with an undoable toast, or to the approval request if the write created one."""
        if response.request:
            toast = Toast(
                "Nothing has changed yet: this needs approval.", [response.request_reason]
            )
            return self.redirect(toast, target=build_url("inbox", response.request))
        advice = [
            *(line for result in response.results for line in result.advice),
            *response.advice,
        ]
        undo_token = response.results[0].undo if len(response.results) == 1 else ""
        return self.redirect(Toast(text, advice, undo_token), target=target)


PageHandler = Callable[[RequestContext], Awaitable[Response]]


def build_get_route(path: str, handler: PageHandler) -> Route:
    return _build_route("GET", path, handler, PAGE_TIMEOUT_S)


def build_post_route(path: str, handler: PageHandler) -> Route:
    return _build_route("POST", path, handler, None)


def _build_route(method: str, path: str, handler: PageHandler, timeout_s: int | None) -> Route:
    span_name = f"{method} {path}"

    async def handle_request(request: Request) -> Response:
        context = RequestContext(request)
        try:
            with api.start_span(span_name, {"http.request.method": method, "http.route": path}):
                async with asyncio.timeout(timeout_s):
                    await context.load()
                    return await handler(context)
        except HTTPException:
            raise
        except TimeoutError:
            return context.render_error(errors.UnavailableError(status.NOT_RUNNING_MESSAGE))
        except Exception as error:
            return context.render_error(to_rota_error(error, operation=span_name))

    return Route(path, handle_request, methods=[method])
