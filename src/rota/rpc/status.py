"""Translates between RotaError types and gRPC status codes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from rota import errors

FIELD_TRAILER = "rota-field"
# Distinguishes an error that a Rota service raised from a connection failure.
ROTA_ERROR_TRAILER = "rota-error"

_CODE_BY_ERROR_TYPE: dict[type[errors.RotaError], grpc.StatusCode] = {
    errors.BadInputError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.ConflictError: grpc.StatusCode.ABORTED,
    errors.RefusedError: grpc.StatusCode.FAILED_PRECONDITION,
    errors.LimitError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.UnavailableError: grpc.StatusCode.UNAVAILABLE,
    errors.StorageError: grpc.StatusCode.DATA_LOSS,
    errors.RotaError: grpc.StatusCode.INTERNAL,
}
_ERROR_TYPE_BY_CODE_NAME = {
    code.name: error_type for error_type, code in _CODE_BY_ERROR_TYPE.items()
}
_CONNECTION_FAILURE_CODES = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
}
NOT_RUNNING_MESSAGE = "Rota is not running, or did not answer. Start it with `rota up`."


def get_status_code(error: errors.RotaError) -> grpc.StatusCode:
    return next(
        code for error_type, code in _CODE_BY_ERROR_TYPE.items() if isinstance(error, error_type)
    )


def get_error_field(error: errors.RotaError) -> str:
    return error.field if isinstance(error, errors.BadInputError) else ""


def build_error(code: str, message: str, field: str = "") -> errors.RotaError:
    """Return the RotaError for the gRPC status code named `code`."""
    error_type = _ERROR_TYPE_BY_CODE_NAME.get(code, errors.RotaError)
    return (
        errors.BadInputError(message, field=field)
        if error_type is errors.BadInputError
        else error_type(message)
    )


def from_rpc_error(
    rpc_error: grpc.RpcError, *, unavailable_message: str = NOT_RUNNING_MESSAGE
) -> errors.RotaError:
    metadata: Any = rpc_error.trailing_metadata() or ()
    trailers = dict(list(metadata))
    if rpc_error.code() in _CONNECTION_FAILURE_CODES and ROTA_ERROR_TRAILER not in trailers:
        return errors.UnavailableError(unavailable_message)
    return build_error(
        rpc_error.code().name, rpc_error.details() or "", str(trailers.get(FIELD_TRAILER, ""))
    )


@contextmanager
def translate_rpc_errors(*, unavailable_message: str = NOT_RUNNING_MESSAGE) -> Iterator[None]:
    """Convert a `grpc.RpcError` raised in the block, by a sync or async call, to a RotaError."""
    try:
        yield
    except grpc.RpcError as rpc_error:
        raise from_rpc_error(rpc_error, unavailable_message=unavailable_message) from rpc_error
