"""The mesh's gRPC server and dial loop, both over mutual TLS."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import grpc

from rota.concurrency.backoff import ExponentialBackoff
from rota.errors import RefusedError
from rota.rpc.server import RpcContext, to_rota_error
from rota.v1 import mesh_pb2_grpc
from rota.v1.mesh_pb2 import (
    IdentifyRequest,
    IdentifyResponse,
    Membership,
    Packet,
    RemovalNotice,
    RemovalNoticeResponse,
)
from rota_sync.addresses import NetworkAddress
from rota_sync.crypto.certificates import (
    ANY_MACHINE_TLS_NAME,
    derive_private_key_pem,
    format_tls_name,
    parse_machine_id,
)
from rota_sync.mesh.network import MeshNetwork
from rota_sync.mesh.replicator import BATCH_BYTES
from rota_sync.mesh.sealed_calls import MAX_RESPONSE_BYTES

logger = logging.getLogger(__name__)

# Fits a batch of frames, a batch of calls, and the largest response.
MAX_PACKET_BYTES = MAX_RESPONSE_BYTES + 4 * BATCH_BYTES
CONNECT_TIMEOUT_S = 10.0
INITIAL_RETRY_DELAY_S = 0.2
# A resuming machine dials out itself, so this delays only machines that cannot dial.
MAX_RETRY_DELAY_S = 20.0

_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_PACKET_BYTES),
    # Pings detect a suspended peer and keep NAT mappings alive.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
)
_SERVER_OPTIONS = (
    *_OPTIONS,
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    # Otherwise a second Rota process could bind the same port and receive half the connections.
    ("grpc.so_reuseport", 0),
    ("grpc.max_concurrent_streams", 4),
    ("grpc.server_handshake_timeout_ms", int(CONNECT_TIMEOUT_S * 1000)),
)
_CLIENT_OPTIONS = (
    *_OPTIONS,
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
)
_REMOVED_MESSAGE = "It refuses this machine, which was removed from the fleet."
_REMOVAL_TRAILER = "rota-removal-bin"


class MeshCredentials:
    """The TLS server and client credentials of `membership`."""

    def __init__(self, membership: Membership) -> None:
        authority = ssl.DER_cert_to_PEM_cert(membership.authority).encode()
        certificate = ssl.DER_cert_to_PEM_cert(membership.certificate).encode()
        key = derive_private_key_pem(membership.tls_secret)
        self.server = grpc.ssl_server_credentials(
            [(key, certificate)], authority, require_client_auth=True
        )
        self._client = grpc.ssl_channel_credentials(authority, key, certificate)

    def open_channel(self, address: str, machine_id: str) -> grpc.aio.Channel:
        """Open a channel to `address` that authenticates `machine_id` or, if empty, any member."""
        name = format_tls_name(machine_id) if machine_id else ANY_MACHINE_TLS_NAME
        options = (*_CLIENT_OPTIONS, ("grpc.ssl_target_name_override", name))
        return grpc.aio.secure_channel(f"dns:///{address}", self._client, options)


class _MeshService(mesh_pb2_grpc.MeshServicer):
    def __init__(self, network: MeshNetwork, machine_id: str) -> None:
        self._network = network
        self._machine_id = machine_id

    async def Identify(self, request: IdentifyRequest, context: RpcContext) -> IdentifyResponse:
        await self._authorize_caller(context)
        return IdentifyResponse(machine_id=self._machine_id)

    # The generated signature allows only a generator, and this sends with `context.write`.
    async def Connect(self, packets: AsyncIterator[Packet], context: RpcContext) -> None:  # type: ignore[override]
        caller_id = await self._authorize_caller(context)
        await context.write(Packet())
        try:
            await self._network.run_connection(caller_id, packets, context.write, is_outbound=False)
        except (grpc.RpcError, grpc.aio.BaseError):
            return
        except Exception as error:
            reason = str(to_rota_error(error, operation="the mesh"))
            logger.error("mesh.failed", extra={"machine": caller_id, "reason": reason})
        # Abort with the removal entry if the caller's removal closed the stream.
        await self._authorize_caller(context)

    async def Farewell(self, request: RemovalNotice, context: RpcContext) -> RemovalNoticeResponse:
        await self._authorize_caller(context)
        self._network.receive_removal_entry(request.entry)
        return RemovalNoticeResponse()

    async def _authorize_caller(self, context: RpcContext) -> str:
        (common_name,) = context.auth_context()["x509_common_name"]
        machine_id = parse_machine_id(common_name.decode())
        if not self._network.can_connect(machine_id):
            trailers = ((_REMOVAL_TRAILER, self._network.get_removal_entry(machine_id)),)
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, _REMOVED_MESSAGE, trailers)
        return machine_id


@asynccontextmanager
async def serve_mesh(
    network: MeshNetwork, membership: Membership, address: NetworkAddress
) -> AsyncIterator[None]:
    """Serve the mesh on `address` until the context exits."""
    server = grpc.aio.server(options=_SERVER_OPTIONS)
    servicer = _MeshService(network, membership.machine_id)
    mesh_pb2_grpc.add_MeshServicer_to_server(servicer, server)
    try:
        server.add_secure_port(str(address), MeshCredentials(membership).server)
    except RuntimeError:
        raise RefusedError(
            f"The mesh cannot listen on {address}: another program does, or that is not an "
            "address of this machine. Choose another with `rota up --mesh ADDR`."
        ) from None
    await server.start()
    logger.info("mesh.listening", extra={"address": str(address)})
    try:
        yield
    finally:
        await server.stop(None)


async def run_dial_loop(
    network: MeshNetwork,
    membership: Membership,
    machine_id: str,
    get_addresses: Callable[[], list[str]],
) -> None:
    """Dial `machine_id` whenever it is disconnected, until `get_addresses` returns no address.

    If `machine_id` is empty, accept any fleet member at those addresses.
    """
    credentials = MeshCredentials(membership)
    loop = asyncio.get_running_loop()
    backoff = create_dial_backoff()
    while get_addresses():
        await network.wait_until_disconnected(machine_id)
        for address in get_addresses():
            started_s = loop.time()
            try:
                machine_id = machine_id or await _fetch_machine_id(credentials, address)
                if network.can_connect(machine_id) and not network.is_connected(machine_id):
                    await _run_outbound_connection(network, credentials, machine_id, address)
            except (grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError, OSError) as error:
                _record_dial_error(network, machine_id, _describe_dial_error(error, address))
                network.receive_removal_entry(_extract_removal_entry(error))
            except Exception as error:
                _record_dial_error(
                    network, machine_id, str(to_rota_error(error, operation="the mesh"))
                )
            # Reset the backoff only after a long-lived stream, so immediate failures back off.
            if loop.time() - started_s > 2 * CONNECT_TIMEOUT_S:
                backoff.reset()
        await asyncio.sleep(backoff.advance())


def create_dial_backoff() -> ExponentialBackoff:
    """Return the backoff, in seconds, between failed dial attempts."""
    return ExponentialBackoff(INITIAL_RETRY_DELAY_S, MAX_RETRY_DELAY_S, factor=1.5, jitter=0.3)


async def _fetch_machine_id(credentials: MeshCredentials, address: str) -> str:
    async with credentials.open_channel(address, "") as channel:
        stub = mesh_pb2_grpc.MeshStub(channel)
        return (await stub.Identify(IdentifyRequest(), timeout=CONNECT_TIMEOUT_S)).machine_id


async def _run_outbound_connection(
    network: MeshNetwork, credentials: MeshCredentials, machine_id: str, address: str
) -> None:
    async with credentials.open_channel(address, machine_id) as channel:
        stream = mesh_pb2_grpc.MeshStub(channel).Connect()
        packets = aiter(stream)
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            first_packet = await anext(packets, None)
        if first_packet is not None:
            await network.run_connection(machine_id, packets, stream.write, is_outbound=True)


def _describe_dial_error(error: Exception, address: str) -> str:
    if isinstance(error, grpc.aio.AioRpcError):
        if error.code() is grpc.StatusCode.PERMISSION_DENIED:
            return _REMOVED_MESSAGE
        if any(
            keyword in (error.details() or "").lower() for keyword in ("ssl", "tls", "certificate")
        ):
            return f"The server at {address} is not that machine, or belongs to another owner."
    return f"It does not answer at {address}."


def _extract_removal_entry(error: Exception) -> bytes:
    trailers = error.trailing_metadata() if isinstance(error, grpc.aio.AioRpcError) else None
    encoded_entry = trailers.get(_REMOVAL_TRAILER) if trailers else None
    return encoded_entry if isinstance(encoded_entry, bytes) else b""


def _record_dial_error(network: MeshNetwork, machine_id: str, reason: str) -> None:
    if not network.is_connected(machine_id) and network.dial_errors.get(machine_id) != reason:
        network.dial_errors[machine_id] = reason
        logger.info("mesh.unreachable", extra={"machine": machine_id, "reason": reason})
