"""Authenticates every request. Page handlers do not check again.

1. The Host header must match the console's address, which prevents DNS rebinding.
2. Static files, the login page and login links are public, and contain no owner data.
3. Every other page requires a login cookie and, from a browser, the path secret (see `logins`).
4. A write must have the console's own Origin. Another port of this host is another origin.
5. Response headers forbid framing, caching, and any script other than the static files.
"""

import logging
import re

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rota.host.clock import get_now_ms
from rota_console.auth.logins import LOGIN_LIFETIME_MS, LoginCredentials, LoginStore
from rota_console.web.address import SiteAddress
from rota_console.web.formatting import describe_user_agent
from rota_console.web.rendering import render_template

log = logging.getLogger(__name__)

COOKIE_NAME = "rota"
_PAGE_PATH_PATTERN = re.compile(r"(?:/in/(?P<secret>[\w-]+))?/(?P<page>.*)", re.ASCII | re.DOTALL)
_SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_UNKNOWN_HOST_MESSAGE = (
    "The console does not accept this Host header. "
    "To reach it here, set ROTA_CONSOLE_URL to this address and restart Rota."
)


class AuthMiddleware:
    """ASGI middleware that enforces the rules in the module docstring."""

    def __init__(self, app: ASGIApp, address: SiteAddress, login_store: LoginStore) -> None:
        self._app = app
        self._address = address
        self._login_store = login_store
        self._static_app = Starlette(
            routes=[Mount("/static", StaticFiles(packages=[("rota_console", "static")]))]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._select_handler(Request(scope))

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                cache_control = "no-cache" if handler is self._static_app else "no-store"
                MutableHeaders(scope=message).update(
                    {**_SECURITY_HEADERS, "cache-control": cache_control}
                )
            await send(message)

        await handler(scope, receive, send_with_headers)

    def _select_handler(self, request: Request) -> ASGIApp:
        path: str = request.scope["path"]
        if not self._address.accepts_host(request.headers.get("host", "")):
            return PlainTextResponse(_UNKNOWN_HOST_MESSAGE, 421)
        if request.method == "GET" and path.startswith("/static/"):
            return self._static_app
        if request.method == "GET" and path.startswith("/login/"):
            return self._redeem_login_link(request, path.removeprefix("/login/"))
        if not (match := _PAGE_PATH_PATTERN.fullmatch(path)):
            return _render_login_page()
        credentials = LoginCredentials(match["secret"] or "", request.cookies.get(COOKIE_NAME, ""))
        login_id = credentials.login_id
        if not self._login_store.is_active(login_id, now_ms=get_now_ms()):
            return _render_login_page()
        if request.method != "GET" and request.headers.get("origin") not in self._address.origins:
            return PlainTextResponse("The Origin of a write must be the console's own.", 403)
        request.scope.update(
            path=f"/{match['page']}", base_path=credentials.base_path, login_id=login_id
        )
        return self._app

    def _redeem_login_link(self, request: Request, token: str) -> Response:
        browser = describe_user_agent(request.headers.get("user-agent", ""))
        # A browser navigation always lists text/html in its Accept header.
        is_script = "text/html" not in request.headers.get("accept", "")
        credentials = self._login_store.redeem_token(
            token, browser=browser, now_ms=get_now_ms(), is_script=is_script
        )
        if not credentials:
            return _render_login_page(is_link_invalid=True)
        log.info("console.logged_in", extra={"browser": browser})
        response = RedirectResponse(credentials.base_path, 303)
        response.set_cookie(
            COOKIE_NAME,
            credentials.cookie_secret,
            max_age=LOGIN_LIFETIME_MS // 1000,
            path=credentials.base_path,
            secure=self._address.is_secure,
            httponly=True,
            # "Strict" would omit the cookie from this redirect if another app opened the link.
            samesite="lax",
        )
        return response


def _render_login_page(*, is_link_invalid: bool = False) -> Response:
    """Return the 401 page. Its script redirects a logged-in browser to the requested page."""
    return HTMLResponse(render_template("login.html", is_link_invalid=is_link_invalid), 401)
