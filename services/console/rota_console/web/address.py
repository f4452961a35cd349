"""The console's listening socket, base URL and accepted origins."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Self
from urllib.parse import urlsplit

from rota.errors import BadInputError, RefusedError

DEFAULT_PORT = 7393
_LOOPBACK_HOST = "127.0.0.1"
_DEFAULT_PORT_BY_SCHEME = {"http": 80, "https": 443}


@dataclass(frozen=True)
class SiteAddress:
    """The console's public URL and the origins that it accepts."""

    # The base URL of generated links.
    url: str
    # The origins that are accepted in the Host and Origin headers.
    origins: frozenset[str]

    @classmethod
    def from_listener(cls, host: str, port: int, *, external_url: str = "") -> Self:
        """Return the address of a listener on IP `host`, optionally exposed at `external_url`."""
        bound_ip = ip_address(host)
        if bound_ip.is_unspecified:
            host = _LOOPBACK_HOST
        host_names = (
            [host, "localhost"] if bound_ip.is_loopback or bound_ip.is_unspecified else [host]
        )
        direct_origins = [_format_origin("http", name, port) for name in host_names]
        url = _parse_external_origin(external_url) if external_url else direct_origins[0]
        return cls(url, frozenset({url, *direct_origins}))

    @property
    def is_secure(self) -> bool:
        return self.url.startswith("https:")

    @property
    def is_loopback(self) -> bool:
        return urlsplit(self.url).hostname in (_LOOPBACK_HOST, "::1", "localhost")

    def accepts_host(self, host_header: str) -> bool:
        return any(
            f"{scheme}://{host_header.lower()}" in self.origins
            for scheme in _DEFAULT_PORT_BY_SCHEME
        )


def open_listener(listen_address: str, *, last_port: int = 0) -> socket.socket:
    """Listen on `listen_address` ("host:port") or, if it is empty, on a free loopback port."""
    if not listen_address:
        for port in (DEFAULT_PORT, last_port):
            with suppress(OSError):
                return socket.create_server((_LOOPBACK_HOST, port))
    host, port = _parse_host_port(listen_address or "0")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such host"
        raise RefusedError(
            f"The console cannot listen on {listen_address}: {reason}. "
            "Choose another address with `rota up --console HOST:PORT`."
        ) from None


def _parse_host_port(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise BadInputError(
            f"The console's address {text!r} has no port. "
            f"Write it as {_LOOPBACK_HOST}:{DEFAULT_PORT}.",
            field="console",
        )
    return host.strip("[]") or _LOOPBACK_HOST, int(port)


def _parse_external_origin(url: str) -> str:
    with suppress(ValueError):
        url_parts = urlsplit(url)
        if (
            url_parts.scheme in _DEFAULT_PORT_BY_SCHEME
            and url_parts.hostname
            and url_parts.path in ("", "/")
        ):
            return _format_origin(
                url_parts.scheme,
                url_parts.hostname,
                url_parts.port or _DEFAULT_PORT_BY_SCHEME[url_parts.scheme],
            )
    raise BadInputError(
        "ROTA_CONSOLE_URL must be an http or https URL without a path. "
        "Write it as https://rota.example.org or http://100.64.0.1:7393.",
        field="console",
    )


def _format_origin(scheme: str, host: str, port: int) -> str:
    host = f"[{host}]" if ":" in host else host
    return (
        f"{scheme}://{host}"
        if port == _DEFAULT_PORT_BY_SCHEME[scheme]
        else f"{scheme}://{host}:{port}"
    )
