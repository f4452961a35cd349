"""Builds the ASGI application: all routes, wrapped in `AuthMiddleware`."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from rota.errors import NotFoundError
from rota_console.auth.middleware import AuthMiddleware
from rota_console.pages import (
    actions,
    calendar,
    change_stream,
    editor,
    inbox,
    machines,
    routines,
    runs,
    sessions,
)
from rota_console.pages.request_context import AppState, RequestContext
from rota_console.web.address import SiteAddress

# The largest routine form, percent-encoded and with its initial values, is about half of this.
MAX_BODY_BYTES = 1024 * 1024

_PAGE_MODULES = (
    calendar,
    routines,
    editor,
    actions,
    runs,
    inbox,
    sessions,
    machines,
    change_stream,
)


def create_app(backend: AppState, address: SiteAddress) -> ASGIApp:
    app = Starlette(
        routes=[route for module in _PAGE_MODULES for route in module.ROUTES],
        exception_handlers={404: _handle_not_found},
        max_body_size=MAX_BODY_BYTES,
    )
    app.router.redirect_slashes = False
    app.state.backend = backend
    return AuthMiddleware(app, address, backend.login_store)


async def _handle_not_found(request: Request, error: Exception) -> Response:
    return RequestContext(request).render_error(NotFoundError("There is no such page."))
