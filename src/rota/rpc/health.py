"""A container's health check: `python -m rota.rpc.health SOCKET` makes gRPC's health call.

Every container runs this periodically, and importing gRPC would make it ten times as expensive.
The request is constant, so its HTTP/2 frames (RFC 9113) are encoded directly.
"""

import socket
import sys
from enum import Enum

# A service responds from its event loop, so a longer delay means that the loop is blocked.
_TIMEOUT_S = 10

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _SETTINGS = 0, 1, 4
_END_STREAM, _END_HEADERS = 1, 4
_REQUEST_HEADERS = {
    b":method": b"POST",
    b":scheme": b"http",
    b":path": b"/grpc.health.v1.Health/Check",
    b":authority": b"localhost",
    b"content-type": b"application/grpc",
    b"te": b"trailers",
}
# Each is a gRPC message: a flag, a length, and the protobuf.
_EMPTY_REQUEST = bytes(5)
_SERVING_RESPONSE = b"\0\0\0\0\2\x08\1"


class HealthStatus(Enum):
    """The result of one health check."""

    SERVING = "serving"
    NOT_SERVING = "not serving"
    NOT_LISTENING = "not listening"
    NO_RESPONSE = "no response"


def check_health(socket_path: str, timeout_s: float) -> HealthStatus:
    try:
        return (
            HealthStatus.SERVING if is_serving(socket_path, timeout_s) else HealthStatus.NOT_SERVING
        )
    except (FileNotFoundError, ConnectionError):
        return HealthStatus.NOT_LISTENING
    except OSError:
        return HealthStatus.NO_RESPONSE


def is_serving(socket_path: str, timeout_s: float = _TIMEOUT_S) -> bool:
    header_block = b"".join(
        b"\0%c%s%c%s" % (len(name), name, len(value), value)
        for name, value in _REQUEST_HEADERS.items()
    )
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as reader:
        connection.settimeout(timeout_s)
        connection.connect(socket_path)
        connection.sendall(
            _PREFACE
            + _encode_frame(_SETTINGS, 0, 0, b"")
            + _encode_frame(_HEADERS, _END_HEADERS, 1, header_block)
            + _encode_frame(_DATA, _END_STREAM, 1, _EMPTY_REQUEST)
        )
        while frame_header := reader.read(9):
            payload = reader.read(int.from_bytes(frame_header[:3]))
            if frame_header[3:4] == bytes([_DATA]):
                return payload == _SERVING_RESPONSE
    return False


def _encode_frame(frame_type: int, flags: int, stream_id: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([frame_type, flags]) + stream_id.to_bytes(4) + payload


def main(socket_path: str) -> None:
    try:
        if not is_serving(socket_path, _TIMEOUT_S):
            sys.exit(f"{socket_path} is not serving.")
    except OSError as error:
        sys.exit(f"{socket_path} does not respond: {error}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
