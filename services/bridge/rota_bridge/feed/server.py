"""The feed's HTTP server: one request per connection. Paths are secret and never logged."""

import asyncio
import gzip
import ssl
from contextlib import suppress
from email.utils import formatdate
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import h11

from rota.errors import BadInputError, RefusedError
from rota.rpc.server import to_rota_error
from rota.v1.bridge_pb2 import FeedSettings, Overview
from rota_bridge.component_status import ComponentStatus
from rota_bridge.feed import links
from rota_bridge.feed.documents import FeedDocumentCache
from rota_bridge.feed.tls import create_reloading_context
from rota_bridge.net import http
from rota_bridge.net.endpoints import Endpoint, accept_connections, parse_http_url, write_bytes
from rota_bridge.settings import SettingsStore
from rota_bridge.sync_client import SyncClient
from rota_bridge.view_cache import ViewCache

# One owner's clients need only a few. The limit prevents file descriptor exhaustion.
MAX_CONNECTIONS = 200
MAX_REQUEST_BYTES = 16 * 1024
REQUEST_TIMEOUT_S = 10.0
# Enough for ten thousand routines over a slow mobile link.
RESPONSE_TIMEOUT_S = 120.0

_LISTEN_HINT = "Choose another address with `rota feed enable --listen HOST:PORT`."
_COMMON_HEADERS = {
    "Connection": "close",
    "Cache-Control": "private, no-cache",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}


class _HttpResponse(NamedTuple):
    status: HTTPStatus
    headers: dict[str, str]
    body: bytes = b""


def validate_settings(requested: FeedSettings, overview: Overview) -> FeedSettings:
    validated = FeedSettings()
    validated.CopyFrom(requested)
    validated.listen = requested.listen or "127.0.0.1"
    endpoint, _ = _parse_listener_settings(validated)
    try:
        validated.listen = str(endpoint.probe_bind(hint=_LISTEN_HINT))
    except RefusedError:
        if requested.listen:
            raise
        validated.listen = str(endpoint._replace(port=0).probe_bind(hint=_LISTEN_HINT))
    return validated


async def run_component(
    settings: SettingsStore, sync_client: SyncClient, status: ComponentStatus
) -> None:
    feed_settings = settings.current.feed
    endpoint, tls_context = _parse_listener_settings(feed_settings)
    document_cache = FeedDocumentCache(
        ViewCache(sync_client, include_actions=feed_settings.actions),
        include_actions=feed_settings.actions,
    )
    handler = partial(_handle_connection, settings, document_cache, status)
    with endpoint.listen(hint=_LISTEN_HINT) as listener:
        status.detail = links.get_base_url(feed_settings)
        status.mark_working()
        await accept_connections(
            listener, handler, max_connections=MAX_CONNECTIONS, tls_context=tls_context
        )


def _parse_listener_settings(feed_settings: FeedSettings) -> tuple[Endpoint, ssl.SSLContext | None]:
    endpoint = Endpoint.parse(feed_settings.listen, links.DEFAULT_PORT, field="listen")
    if feed_settings.url:
        parse_http_url(feed_settings.url, example="https://rota.example.org")
    if feed_settings.certificate:
        if endpoint.ip.is_unspecified and not feed_settings.url:
            raise BadInputError("Give the name on the certificate, as --url https://NAME:PORT.")
        certificate_path = Path(feed_settings.certificate)
        return endpoint, create_reloading_context(
            certificate_path, Path(feed_settings.key or certificate_path)
        )
    if feed_settings.key:
        raise BadInputError("--key requires a certificate. Give --cert too.")
    if not endpoint.ip.is_loopback and not feed_settings.behind_proxy:
        raise BadInputError(
            f"On {endpoint} the feed's secret links would be sent unencrypted. Give --cert "
            "and --key, or listen on 127.0.0.1 behind a proxy that terminates TLS.",
            field="listen",
        )
    return endpoint, None


async def _handle_connection(
    settings: SettingsStore,
    document_cache: FeedDocumentCache,
    component_status: ComponentStatus,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    connection = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_REQUEST_BYTES)
    request = None
    with suppress(h11.RemoteProtocolError):
        async with asyncio.timeout(REQUEST_TIMEOUT_S):
            request = await http.read_event(connection, reader)
    if not isinstance(request, h11.Request):
        return
    component_status.record_received()
    status, headers, body = await _build_response(request, settings.feed_secret, document_cache)
    if status is not HTTPStatus.NOT_MODIFIED:
        headers["Content-Length"] = str(len(body))
    headers |= {**_COMMON_HEADERS, "Date": formatdate(usegmt=True)}
    response_head = h11.Response(
        status_code=status, reason=status.phrase, headers=list(headers.items())
    )
    write_bytes(
        writer,
        http.encode_message(connection, response_head, b"" if request.method == b"HEAD" else body),
    )
    writer.close()
    if status < HTTPStatus.BAD_REQUEST:
        component_status.record_sent()
    async with asyncio.timeout(RESPONSE_TIMEOUT_S):
        await writer.wait_closed()


async def _build_response(
    request: h11.Request, secret: str, document_cache: FeedDocumentCache
) -> _HttpResponse:
    if request.method not in (b"GET", b"HEAD"):
        return _HttpResponse(HTTPStatus.METHOD_NOT_ALLOWED, {"Allow": "GET, HEAD"})
    name = links.authorize_request(request.target, secret)
    try:
        document = await document_cache.get(name) if name else None
    except Exception as error:
        # A client deletes its events on an empty calendar, but keeps them on an HTTP error.
        reason = str(to_rota_error(error, operation="the feed")).encode()
        headers = {"Retry-After": "60", "Content-Type": "text/plain; charset=utf-8"}
        return _HttpResponse(HTTPStatus.SERVICE_UNAVAILABLE, headers, reason)
    if document is None:
        return _HttpResponse(HTTPStatus.NOT_FOUND, {})
    request_headers = dict(request.headers)
    headers = {"ETag": document.etag, "Vary": "Accept-Encoding"}
    if document.etag.encode() in request_headers.get(b"if-none-match", b""):
        return _HttpResponse(HTTPStatus.NOT_MODIFIED, headers)
    headers["Content-Type"] = "text/calendar; charset=utf-8"
    if b"gzip" in request_headers.get(b"accept-encoding", b""):
        return _HttpResponse(
            HTTPStatus.OK, headers | {"Content-Encoding": "gzip"}, document.gzipped_body
        )
    return _HttpResponse(HTTPStatus.OK, headers, gzip.decompress(document.gzipped_body))
