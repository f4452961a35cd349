"""gRPC servers with health checks, reflection, tracing and error translation."""

import logging
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, aclosing, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rota.errors import BadInputError, RotaError
from rota.host.paths import ensure_private_directory
from rota.host.sqlite import to_storage_error
from rota.rpc import status
from rota.rpc.address import get_grpc_address
from rota.rpc.channels import MAX_MESSAGE_BYTES
from rota.rpc.servicers import RawBytesServicer, Servicer, get_service_descriptor
from rota.telemetry import api
from rota.text import truncate_to_bytes

log = logging.getLogger(__name__)

RpcContext = grpc.aio.ServicerContext[Any, Any]

# A status message is percent-encoded in a header, and gRPC drops headers over 8 KiB.
_MAX_ERROR_BYTES = 2_000
_STOP_GRACE_S = 0.5


def create_server(
    servicers: Sequence[Servicer], *, options: Sequence[tuple[str, Any]] = ()
) -> grpc.aio.Server:
    """Return a server for `servicers` that is not yet bound to a port."""
    server_options = {"grpc.max_receive_message_length": MAX_MESSAGE_BYTES, **dict(options)}
    server = grpc.aio.server(options=list(server_options.items()))
    service_names = []
    for servicer in servicers:
        descriptor = get_service_descriptor(servicer)
        service_names.append(descriptor.full_name)
        handlers = {
            method.name: _build_method_handler(method, servicer) for method in descriptor.methods
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(descriptor.full_name, handlers)]
        )
    if health.SERVICE_NAME not in service_names:
        health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
        service_names.append(health.SERVICE_NAME)
    reflection.enable_server_reflection([*service_names, reflection.SERVICE_NAME], server)
    return server


@asynccontextmanager
async def serve_on_socket(
    socket_path: Path, servicers: Sequence[Servicer], *, options: Sequence[tuple[str, Any]] = ()
) -> AsyncIterator[None]:
    """Serve `servicers` on `socket_path`. The parent directory's permissions control access."""
    ensure_private_directory(socket_path.parent)
    server = create_server(servicers, options=options)
    server.add_insecure_port(get_grpc_address(socket_path))
    await server.start()
    try:
        yield
    finally:
        await server.stop(_STOP_GRACE_S)


def get_metadata_value(context: RpcContext, name: str) -> str:
    """Return the value of metadata key `name`, or an empty string."""
    return next(
        (str(value) for key, value in context.invocation_metadata() or () if key == name), ""
    )


def unwrap_exception_group(error: Exception) -> Exception:
    """Return the first leaf exception of `error`, which may be a nested ExceptionGroup."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error


def to_rota_error(error: Exception, *, operation: str) -> RotaError:
    """Convert `error` to a RotaError that is safe to return. Unexpected errors are logged."""
    if isinstance(error, RotaError):
        return error
    if isinstance(error, grpc.RpcError):
        return status.from_rpc_error(error)
    if isinstance(error, sqlite3.Error) and (converted_error := to_storage_error(error)):
        return converted_error
    log.error("call.crashed", exc_info=error, extra={"call": operation})
    return RotaError(f"Rota had an internal error in {operation}. Its log has the details.")


def _build_method_handler(
    method: MethodDescriptor, servicer: Servicer
) -> "grpc.RpcMethodHandler[Any, Any]":
    implementation = getattr(servicer, method.name)
    name = f"{method.containing_service.full_name}/{method.name}"
    is_raw = isinstance(servicer, RawBytesServicer)
    decode = _skip_decoding if is_raw else _build_decoder(method)
    encode = None if is_raw else GetMessageClass(method.output_type).SerializeToString

    def decode_request(request: Any) -> Any:
        return (
            (decode(message) async for message in request)
            if method.client_streaming
            else decode(request)
        )

    async def handle_unary(request: Any, context: RpcContext) -> Any:
        try:
            with _start_server_span(name, context):
                return await implementation(decode_request(request), context)
        except grpc.aio.AbortError:
            raise
        except Exception as error:
            await _abort_call(context, to_rota_error(error, operation=name))

    async def handle_streaming(request: Any, context: RpcContext) -> AsyncIterator[Any]:
        try:
            async with aclosing(implementation(decode_request(request), context)) as responses:
                async for response in responses:
                    yield response
        except grpc.aio.AbortError:
            raise
        except Exception as error:
            await _abort_call(context, to_rota_error(error, operation=name))

    create_handler = {
        (False, False): grpc.unary_unary_rpc_method_handler,
        (False, True): grpc.unary_stream_rpc_method_handler,
        (True, False): grpc.stream_unary_rpc_method_handler,
        (True, True): grpc.stream_stream_rpc_method_handler,
    }[method.client_streaming, method.server_streaming]
    return create_handler(
        handle_streaming if method.server_streaming else handle_unary, None, encode
    )


def _skip_decoding(encoded_request: bytes) -> bytes:
    return encoded_request


def _build_decoder(method: MethodDescriptor) -> Callable[[bytes], Any]:
    request_type = GetMessageClass(method.input_type)

    def decode_request(encoded_request: bytes) -> Any:
        try:
            return request_type.FromString(encoded_request)
        except DecodeError:
            raise BadInputError(
                f"The request is not a {method.input_type.full_name}. "
                "This socket's reflection service describes it.",
                field="request",
            ) from None

    return decode_request


def _start_server_span(name: str, context: RpcContext) -> AbstractContextManager[object]:
    if not api.is_enabled():
        return nullcontext()
    service, _, method = name.partition("/")
    attributes = {"rpc.system": "grpc", "rpc.service": service, "rpc.method": method}
    traceparent = get_metadata_value(context, api.TRACE_HEADER)
    return api.start_span(name, attributes, parent=traceparent, is_server=True)


async def _abort_call(context: RpcContext, error: RotaError) -> NoReturn:
    message = truncate_to_bytes(str(error), _MAX_ERROR_BYTES)
    trailers = (
        (status.ROTA_ERROR_TRAILER, "1"),
        (status.FIELD_TRAILER, status.get_error_field(error)),
    )
    await context.abort(status.get_status_code(error), message, trailers)
