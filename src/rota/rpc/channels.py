"""Channels to the services on this machine."""

import os
import re
from pathlib import Path

import grpc

from rota.rpc.address import get_grpc_address
from rota.telemetry import api

# Fits an import of ten thousand long routines. A cage's socket has a much lower limit.
MAX_MESSAGE_BYTES = 256 * 1024 * 1024
# The metadata key in which the toolgate passes the calling session's name to sync.
SESSION_HEADER = "rota-session"

_TRACEPARENT_PATTERN = re.compile(r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # A local service restarts quickly, and gRPC's default backoff grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.default_authority", "localhost"),
)


def open_blocking_channel(socket_path: Path) -> grpc.Channel:
    """Return a blocking channel to `socket_path`, for short-lived commands.

    Unary calls join the trace in TRACEPARENT, such as that of the run that started the command.
    """
    channel = grpc.insecure_channel(get_grpc_address(socket_path), _CHANNEL_OPTIONS)
    traceparent = os.environ.get(api.TRACE_VARIABLE, "")
    if _TRACEPARENT_PATTERN.fullmatch(traceparent):
        return grpc.intercept_channel(channel, _FixedTraceInterceptor(traceparent))
    return channel


def open_async_channel(socket_path: Path) -> grpc.aio.Channel:
    """Return an asyncio channel to `socket_path` whose unary calls propagate the current trace."""
    interceptors = [_CurrentTraceInterceptor()] if api.is_enabled() else None
    return grpc.aio.insecure_channel(
        get_grpc_address(socket_path), _CHANNEL_OPTIONS, interceptors=interceptors
    )


class _FixedTraceInterceptor(grpc.UnaryUnaryClientInterceptor):
    def __init__(self, traceparent: str) -> None:
        self._header = api.TRACE_HEADER, traceparent

    def intercept_unary_unary(self, continuation, client_call_details, request):  # type: ignore[no-untyped-def]
        metadata = (*(client_call_details.metadata or ()), self._header)
        return continuation(client_call_details._replace(metadata=metadata), request)


class _CurrentTraceInterceptor(grpc.aio.UnaryUnaryClientInterceptor):
    async def intercept_unary_unary(self, continuation, client_call_details, request):  # type: ignore[no-untyped-def]
        if traceparent := api.get_traceparent():
            metadata = grpc.aio.Metadata(*client_call_details.metadata or ())
            metadata.add(api.TRACE_HEADER, traceparent)
            client_call_details = client_call_details._replace(metadata=metadata)
        return await continuation(client_call_details, request)
