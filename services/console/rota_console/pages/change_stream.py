"""Server-sent events that make open pages refresh."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import grpc
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from rota.host.clock import get_now_ms
from rota.v1.owner_pb2 import WatchChangesRequest
from rota_console.pages.request_context import RequestContext

# Proxies close a stream after 60 idle seconds. Each event also updates the current-time marker.
KEEPALIVE_INTERVAL_S = 45


async def stream_changes(request: Request) -> Response:
    return StreamingResponse(
        _generate_events(RequestContext(request)),
        media_type="text/event-stream",
        headers={"x-accel-buffering": "no"},
    )


async def _generate_events(context: RequestContext) -> AsyncIterator[str]:
    call = context.owner.WatchChanges(WatchChangesRequest())
    # A timeout around the read itself would cancel the whole call.
    read_task = asyncio.ensure_future(call.read())
    try:
        yield "retry: 1000\n\n"
        # If sync disconnects, the stream ends and the browser reconnects.
        with suppress(grpc.RpcError):
            while context.login_store.is_active(context.login_id, now_ms=get_now_ms()):
                await asyncio.wait([read_task], timeout=KEEPALIVE_INTERVAL_S)
                if read_task.done():
                    if read_task.result() is grpc.aio.EOF:
                        return
                    read_task = asyncio.ensure_future(call.read())
                yield "data: changed\n\n"
    finally:
        read_task.cancel()
        call.cancel()


ROUTES = [Route("/changes", stream_changes)]
