"""The Loam transport. A node writes to outbound connections, and reads from inbound ones.

There is no handshake, so peers are restricted by IP address, and every frame is encrypted.
"""

import asyncio
import logging
import socket
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Self

from rota.concurrency.backoff import ExponentialBackoff
from rota.concurrency.events import wait_for_event
from rota.errors import BadInputError, RefusedError
from rota.text import format_count
from rota.v1.bridge_pb2 import LoamSettings, Overview
from rota_bridge.component_status import ComponentStatus
from rota_bridge.net.endpoints import Endpoint, accept_connections, write_bytes
from rota_bridge.settings import SettingsStore
from rota_bridge.sync_client import SyncClient
from rota_bridge.transports import loam_framing
from rota_bridge.transports.sync_stream import SyncFrameStream

log = logging.getLogger(__name__)

DEFAULT_PORT = 7392
# More devices than one owner has. Each peer can occupy a record buffer of 8 MiB.
MAX_PEERS = 32
INITIAL_RETRY_DELAY_S = 0.25
# Loam's own reconnection interval.
MAX_RETRY_DELAY_S = 60.0
# Timeout for connecting and for sending one batch. Catch-up recovers the frames that are lost.
PEER_TIMEOUT_S = 10.0
_READ_SIZE_BYTES = 256 * 1024

_LISTEN_HINT = (
    f"Loam needs a dedicated local address, and Rota's mesh also uses port {DEFAULT_PORT}. "
    "Give Loam its Shrooms address, and keep the mesh off that one with `rota up --mesh ADDR`."
)


@dataclass(frozen=True)
class LoamConfig:
    """Parsed and validated Loam settings."""

    endpoint: Endpoint
    peers: tuple[Endpoint, ...]
    networks: tuple[IPv4Network | IPv6Network, ...]

    @classmethod
    def from_settings(cls, settings: LoamSettings) -> Self:
        endpoint = Endpoint.parse(settings.listen, DEFAULT_PORT, field="listen")
        peers = tuple(
            dict.fromkeys(
                Endpoint.parse(address, DEFAULT_PORT, field="peer") for address in settings.peers
            )
        )
        config = cls(endpoint, peers, tuple(map(_parse_network, settings.networks)))
        if endpoint.ip.is_unspecified or not endpoint.port:
            raise BadInputError(f"{endpoint} is a wildcard address. {_LISTEN_HINT}", field="listen")
        if not peers and not config.networks:
            raise BadInputError("No peer is allowed. Give --peer ADDR or --network PREFIX.")
        if len(peers) > MAX_PEERS:
            raise BadInputError(
                f"{len(peers)} peers are given; the limit is {MAX_PEERS}.", field="peer"
            )
        for peer in peers:
            if peer == endpoint or peer.ip.is_unspecified or peer.ip.version != endpoint.ip.version:
                raise BadInputError(f"{peer} cannot be dialled from {endpoint}.", field="peer")
        return config

    def is_allowed(self, ip: IPv4Address | IPv6Address) -> bool:
        return any(ip == peer.ip for peer in self.peers) or any(
            ip in network for network in self.networks
        )

    def get_return_endpoint(self, ip: IPv4Address | IPv6Address) -> Endpoint | None:
        """Return the listener of an unconfigured peer. All nodes of a network use one port."""
        is_configured = ip == self.endpoint.ip or any(ip == peer.ip for peer in self.peers)
        return None if is_configured else Endpoint(ip, self.endpoint.port)


def validate_settings(requested: LoamSettings, overview: Overview) -> LoamSettings:
    with _open_listener(LoamConfig.from_settings(requested), overview):
        return requested


async def run_component(
    settings: SettingsStore, sync_client: SyncClient, status: ComponentStatus
) -> None:
    config = LoamConfig.from_settings(settings.current.loam)
    with _open_listener(config, await sync_client.get_overview()) as listener:
        async with asyncio.TaskGroup() as task_group:
            await _LoamTransport(
                config, SyncFrameStream(sync_client, status), status, task_group
            ).run(listener)


class _LoamTransport:
    def __init__(
        self,
        config: LoamConfig,
        stream: SyncFrameStream,
        status: ComponentStatus,
        task_group: asyncio.TaskGroup,
    ) -> None:
        self._config, self._stream, self._status, self._task_group = (
            config,
            stream,
            status,
            task_group,
        )
        self._writers: set[asyncio.StreamWriter] = set()
        self._connected = asyncio.Event()
        # For each peer with a dial loop, the event that skips its retry delay.
        self._retry_events: dict[Endpoint, asyncio.Event] = {}

    async def run(self, listener: socket.socket) -> None:
        self._task_group.create_task(self._stream.run())
        await self._stream.ready.wait()
        self._task_group.create_task(
            accept_connections(listener, self._receive_frames, max_connections=MAX_PEERS)
        )
        for peer in self._config.peers:
            self._start_dialer(peer)
        self._update_peer_status()
        self._status.mark_working()
        await self._run_send_loop()

    async def _receive_frames(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        peer_address = writer.get_extra_info("peername")
        if not peer_address or not self._config.is_allowed(peer_ip := ip_address(peer_address[0])):
            log.debug("loam.caller_refused", extra={"caller": peer_address})
            return
        for peer, retry_event in self._retry_events.items():
            if peer.ip == peer_ip:
                retry_event.set()
        return_endpoint = self._config.get_return_endpoint(peer_ip)
        if (
            return_endpoint
            and return_endpoint not in self._retry_events
            and len(self._retry_events) < 2 * MAX_PEERS
        ):
            self._start_dialer(return_endpoint)
        decoder = loam_framing.RecordDecoder()
        while not decoder.is_corrupt and (chunk := await reader.read(_READ_SIZE_BYTES)):
            await self._stream.write_incoming(decoder.feed(chunk))

    async def _run_send_loop(self) -> None:
        while True:
            await self._connected.wait()
            frames = await self._stream.read_outgoing()
            await self._connected.wait()
            data = b"".join(map(loam_framing.encode_record, frames))
            await asyncio.gather(*(_send_bytes(writer, data) for writer in self._writers))
            self._status.record_sent(len(frames))

    def _start_dialer(self, peer: Endpoint) -> None:
        self._retry_events[peer] = asyncio.Event()
        self._task_group.create_task(self._run_dial_loop(peer))

    async def _run_dial_loop(self, peer: Endpoint) -> None:
        """Reconnect with backoff. An unconfigured peer is dropped at `MAX_RETRY_DELAY_S`."""
        retry_event, loop = self._retry_events[peer], asyncio.get_running_loop()
        backoff = ExponentialBackoff(INITIAL_RETRY_DELAY_S, MAX_RETRY_DELAY_S)
        while peer in self._config.peers or backoff.delay < MAX_RETRY_DELAY_S:
            retry_event.clear()
            started_s = loop.time()
            with suppress(OSError):
                await self._maintain_connection(peer)
            if loop.time() - started_s > MAX_RETRY_DELAY_S:
                backoff.reset()
            await asyncio.sleep(INITIAL_RETRY_DELAY_S)
            await wait_for_event(retry_event, backoff.advance() - INITIAL_RETRY_DELAY_S)
            if retry_event.is_set():
                backoff.reset()
        del self._retry_events[peer]

    async def _maintain_connection(self, peer: Endpoint) -> None:
        # Bind the source address, since the peer also filters connections by IP address.
        local_address = (str(self._config.endpoint.ip), 0)
        async with asyncio.timeout(PEER_TIMEOUT_S):
            reader, writer = await asyncio.open_connection(
                str(peer.ip), peer.port, local_addr=local_address
            )
        self._writers.add(writer)
        self._update_peer_status()
        try:
            # Loam never writes to an inbound connection, so any data means another protocol.
            await reader.read(1)
        finally:
            writer.transport.abort()
            self._writers.remove(writer)
            self._update_peer_status()

    def _update_peer_status(self) -> None:
        (self._connected.set if self._writers else self._connected.clear)()
        self._status.detail = f"{self._config.endpoint}, {format_count(len(self._writers), 'peer')}"


async def _send_bytes(writer: asyncio.StreamWriter, data: bytes) -> None:
    try:
        write_bytes(writer, data)
        async with asyncio.timeout(PEER_TIMEOUT_S):
            await writer.drain()
    except OSError:
        writer.transport.abort()


def _open_listener(config: LoamConfig, overview: Overview) -> socket.socket:
    # Some systems allow binding this address while the mesh listens on the wildcard address.
    if str(config.endpoint) in overview.mesh_addresses:
        raise RefusedError(
            f"{config.endpoint} is the address of this machine's mesh. {_LISTEN_HINT}"
        )
    return config.endpoint.listen(hint=_LISTEN_HINT)


def _parse_network(text: str) -> IPv4Network | IPv6Network:
    with suppress(ValueError):
        if (network := ip_network(text, strict=False)).prefixlen:
            return network
    raise BadInputError(
        f"{text[:80]!r} is not a network with a prefix length above 0. Write it as fd00:1::/64.",
        field="network",
    )
