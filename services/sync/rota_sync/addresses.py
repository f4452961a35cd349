"""Mesh addresses: an IPv4 address, IPv6 address or host name, and a port."""

import ipaddress
import re
import socket
from typing import NamedTuple, Self

from rota.errors import BadInputError

DEFAULT_PORT = 7392
# Per machine. Every peer dials them sequentially.
MAX_ADDRESSES = 6

_HOST_PORT_PATTERN = re.compile(
    r"(?:\[(?P<v6>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9_][A-Za-z0-9_.-]{0,252})?)"
    r"(?::(?P<port>[0-9]{1,5}))?"
)
_WILDCARD_HOST = "::"


class NetworkAddress(NamedTuple):
    """A host and a TCP port."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `text` as host[:port]. A bare port such as `:7392` selects the wildcard host."""
        if _parse_ip(text) and "%" not in text:
            return cls(text, DEFAULT_PORT)
        match = _HOST_PORT_PATTERN.fullmatch(text)
        if text and match and not text.isdigit() and (not match["v6"] or _parse_ip(match["v6"])):
            port = int(match["port"] or DEFAULT_PORT)
            if 0 < port < 65536:
                return cls(match["v6"] or match["host"] or _WILDCARD_HOST, port)
        raise BadInputError(
            f"{text[:80]!r} is not an address. Write it as host, host:{DEFAULT_PORT} or "
            f"[fd00::1]:{DEFAULT_PORT}.",
            field="address",
        )

    @classmethod
    def parse_reachable(cls, text: str) -> Self:
        """Parse `text` like `parse`, but reject wildcard addresses, which cannot be dialed."""
        address = cls.parse(text)
        if address.is_wildcard:
            raise BadInputError(
                f"The wildcard address {text} cannot be dialed. Specify the machine's IP address "
                "or host name.",
                field="address",
            )
        return address

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_wildcard(self) -> bool:
        ip = _parse_ip(self.host)
        return ip is not None and ip.is_unspecified


def select_listen_address(public_address: NetworkAddress, local_ips: list[str]) -> NetworkAddress:
    """Return the address to bind so that peers can connect to `public_address`.

    A host name or NAT address does not identify a local interface, so it binds the wildcard host.
    """
    ip = _parse_ip(public_address.host)
    if public_address.host == "localhost" or (
        ip and (ip.is_loopback or ip in map(_parse_ip, local_ips))
    ):
        return public_address
    return NetworkAddress(_WILDCARD_HOST, public_address.port)


def list_advertised_addresses(
    listen_address: NetworkAddress, host_name: str, local_ips: list[str]
) -> list[str]:
    """Return the addresses that peers can dial to reach `listen_address`."""
    if not listen_address.is_wildcard:
        return [str(listen_address)]
    ips = [
        ip for ip in map(_parse_ip, local_ips) if ip and not ip.is_loopback and not ip.is_link_local
    ]
    hosts = [str(ip) for ip in sorted(ips, key=lambda ip: ip.version)][: MAX_ADDRESSES - 1]
    if _HOST_PORT_PATTERN.fullmatch(host_name):
        hosts.append(host_name)
    return [str(NetworkAddress(host, listen_address.port)) for host in hosts]


def list_local_ips() -> list[str]:
    import psutil

    return [
        address.address
        for interface in psutil.net_if_addrs().values()
        for address in interface
        if address.family in (socket.AF_INET, socket.AF_INET6)
    ]


def _parse_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
