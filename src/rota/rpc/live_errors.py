"""Encodes errors in `LiveReply` messages, which share one stream and have no gRPC status each."""

from rota.errors import RotaError
from rota.rpc import status
from rota.v1.live_pb2 import CallError, LiveReply


def build_error_reply(error: RotaError) -> LiveReply:
    code = status.get_status_code(error).name
    return LiveReply(
        failure=CallError(code=code, message=str(error), field=status.get_error_field(error))
    )


def require_success(reply: LiveReply) -> LiveReply:
    """Return `reply`, or raise the RotaError that its `failure` field encodes."""
    if reply.HasField("failure"):
        raise status.build_error(reply.failure.code, reply.failure.message, reply.failure.field)
    return reply
