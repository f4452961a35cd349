"""Parses configured addresses, and accepts connections on them."""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple, Self
from urllib.parse import SplitResult, urlsplit

from rota.errors import BadInputError, RefusedError

# Closes connections that occupy a file descriptor without completing the handshake.
_TLS_HANDSHAKE_TIMEOUT_S = 10.0

ConnectionHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Endpoint(NamedTuple):
    """An IP address and a TCP port."""

    ip: IPv4Address | IPv6Address
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int, *, field: str) -> Self:
        with suppress(ValueError):
            return cls(ip_address(text), default_port)
        with suppress(ValueError):
            url_parts = urlsplit(f"//{text}")
            host = "127.0.0.1" if url_parts.hostname == "localhost" else url_parts.hostname
            if host and url_parts.netloc == text and "@" not in text:
                return cls(
                    ip_address(host), default_port if url_parts.port is None else url_parts.port
                )
        raise BadInputError(
            f"{text[:80]!r} is not an IP address, with or without a port. "
            f"Write it as 10.0.0.1:{default_port} or [fd00::1]:{default_port}.",
            field=field,
        )

    def __str__(self) -> str:
        return f"[{self.ip}]:{self.port}" if self.ip.version == 6 else f"{self.ip}:{self.port}"

    def listen(self, *, hint: str) -> socket.socket:
        family = socket.AF_INET6 if self.ip.version == 6 else socket.AF_INET
        is_dual_stack = self.ip.version == 6 and self.ip.is_unspecified
        try:
            return socket.create_server(
                (str(self.ip), self.port), family=family, dualstack_ipv6=is_dual_stack
            )
        except OSError as error:
            raise RefusedError(
                f"Cannot listen on {self}: {describe_os_error(error)}. {hint}"
            ) from None

    def probe_bind(self, *, hint: str) -> Self:
        """Bind temporarily, and return the endpoint with port 0 resolved to a free port."""
        with self.listen(hint=hint) as listener:
            return self._replace(port=listener.getsockname()[1])


def parse_http_url(text: str, *, example: str) -> SplitResult:
    with suppress(ValueError):
        url_parts = urlsplit(text.rstrip("/"))
        is_plain_url = text.isascii() and text.isprintable() and not set(text) & set(" @?#")
        if (
            is_plain_url
            and url_parts.scheme in ("http", "https")
            and url_parts.hostname
            and url_parts.port != 0
        ):
            return url_parts
    raise BadInputError(
        f"The URL must be http or https, without credentials or a query. Write it as {example}.",
        field="url",
    )


def describe_os_error(error: OSError) -> str:
    if isinstance(error, ssl.SSLError | socket.gaierror) or not error.errno:
        return error.strerror or "none of its addresses responds"
    return os.strerror(error.errno)


def write_bytes(writer: asyncio.StreamWriter, data: bytes) -> None:
    """Write `data`. Raise OSError on a closed connection, where uvloop raises RuntimeError."""
    if writer.is_closing():
        raise ConnectionResetError(errno.ECONNRESET, "The connection is closed.")
    writer.write(data)


async def accept_connections(
    listener: socket.socket,
    handler: ConnectionHandler,
    *,
    max_connections: int,
    tls_context: ssl.SSLContext | None = None,
) -> None:
    """Serve connections until cancelled. Above `max_connections`, close the oldest one.

    `asyncio.start_server` cannot count connections that are still in the TLS handshake.
    """
    loop = asyncio.get_running_loop()
    connection_tasks: dict[asyncio.Task[None], None] = {}
    listener.setblocking(False)
    try:
        while True:
            with suppress(ConnectionError):
                connection, _ = await loop.sock_accept(listener)
                task = asyncio.create_task(_serve_connection(connection, handler, tls_context))
                connection_tasks[task] = None
                task.add_done_callback(
                    lambda finished_task: connection_tasks.pop(finished_task, None)
                )
            await asyncio.sleep(0)
            if len(connection_tasks) > max_connections:
                oldest_task = next(iter(connection_tasks))
                del connection_tasks[oldest_task]
                oldest_task.cancel()
    finally:
        for task in connection_tasks:
            task.cancel()


async def _serve_connection(
    connection: socket.socket, handler: ConnectionHandler, tls_context: ssl.SSLContext | None
) -> None:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    with suppress(OSError):
        transport, protocol = await loop.connect_accepted_socket(
            lambda: asyncio.StreamReaderProtocol(reader),
            connection,
            ssl=tls_context,
            ssl_handshake_timeout=_TLS_HANDSHAKE_TIMEOUT_S if tls_context else None,
        )
        try:
            await handler(reader, asyncio.StreamWriter(transport, protocol, reader, loop))
        finally:
            transport.abort()
