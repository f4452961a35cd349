"""Forwards OTLP from a Unix socket to the collector, for a service without network access.

`python -m rota.rpc.otlp_relay DIRECTORY`. Only this process has the collector's credentials.
"""

import asyncio
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.util.re import parse_env_headers

from rota.errors import UnavailableError
from rota.host.paths import SOCKET_NAME
from rota.rpc.server import RpcContext, serve_on_socket
from rota.rpc.service_main import wait_forever
from rota.rpc.servicers import RawBytesServicer
from rota.telemetry import json_logging

log = logging.getLogger(__name__)

# Below the exporter's timeout of ten seconds, so that it receives the error and retries.
_TIMEOUT_S = 8
_SERVICE_BY_SIGNAL: dict[str, ServiceDescriptor] = {
    "traces": trace_service_pb2.DESCRIPTOR.services_by_name["TraceService"],
    "metrics": metrics_service_pb2.DESCRIPTOR.services_by_name["MetricsService"],
}

ExportFunction = Callable[[bytes], Awaitable[bytes]]


class _RelayService(RawBytesServicer):
    def __init__(self, signal: str) -> None:
        super().__init__(_SERVICE_BY_SIGNAL[signal])
        self._send = _build_sender(signal)

    async def Export(self, request: bytes, _: RpcContext) -> bytes:
        try:
            return await self._send(request)
        except (grpc.RpcError, OSError) as error:
            log.warning("export.failed", extra={"error": type(error).__name__})
            raise UnavailableError("The OTLP collector did not accept the export.") from None


def _build_sender(signal: str) -> ExportFunction:
    """Return the export function for `signal`. OTLP bodies are identical over gRPC and HTTP."""
    endpoint = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]
    headers = parse_env_headers(os.environ.get("OTEL_EXPORTER_OTLP_HEADERS", ""), liberal=True)
    if (os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL") or "grpc") != "grpc":
        url = f"{endpoint.rstrip('/')}/v1/{signal}"
        return lambda body: asyncio.to_thread(_post_protobuf, url, dict(headers), body)
    url_parts = urlsplit(endpoint)
    if url_parts.scheme == "http":
        channel = grpc.aio.insecure_channel(url_parts.netloc)
    else:
        channel = grpc.aio.secure_channel(
            url_parts.netloc or endpoint, grpc.ssl_channel_credentials()
        )
    export: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
    export = channel.unary_unary(f"/{_SERVICE_BY_SIGNAL[signal].full_name}/Export")
    return partial(export, metadata=tuple(headers.items()), timeout=_TIMEOUT_S)


def _post_protobuf(url: str, headers: dict[str, str], body: bytes) -> bytes:
    request = Request(url, body, {**headers, "content-type": "application/x-protobuf"})
    with urlopen(request, timeout=_TIMEOUT_S):
        return b""


async def main(directory: str) -> None:
    servicers = [_RelayService(signal) for signal in _SERVICE_BY_SIGNAL]
    async with serve_on_socket(Path(directory) / SOCKET_NAME, servicers):
        await wait_forever()


if __name__ == "__main__":
    json_logging.configure_logging("otlp")
    asyncio.run(main(*sys.argv[1:]))
