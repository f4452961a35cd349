"""Waku payload formats. The bridge sends plain relay, and decodes all three:

- plain relay: the frame in base64;
- a reliable channel: an SDS message whose content is that text;
- the same, with the content wrapped once more as the only segment of a message.
"""

import base64
from contextlib import suppress

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from rota_bridge.transports.sync_stream import TopicFrame

_SDS_TOPIC, _SDS_CONTENT = 4, 5
_SEGMENT_COUNT, _SEGMENT_IS_PARITY, _SEGMENT_CONTENT = 4, 6, 7
# A segment starts with the tag of field 1, which is not a base64 character.
_SEGMENT_START = b"\x0a"


def encode_payload(ciphertext: bytes) -> bytes:
    return base64.b64encode(ciphertext)


def decode_payload(topic: str, payload: bytes) -> TopicFrame | None:
    """Return the frame in `payload`, or None. As in Loam, segments are not reassembled."""
    if ciphertext := _decode_base64(payload):
        return TopicFrame(topic, ciphertext)
    message = _parse_protobuf_fields(payload)
    content, channel = message.get(_SDS_CONTENT), message.get(_SDS_TOPIC)
    if isinstance(content, bytes) and content.startswith(_SEGMENT_START):
        segment = _parse_protobuf_fields(content)
        is_complete = segment.get(_SEGMENT_COUNT, 1) == 1 and not segment.get(_SEGMENT_IS_PARITY)
        content = segment.get(_SEGMENT_CONTENT) if is_complete else None
    if isinstance(content, bytes) and (ciphertext := _decode_base64(content)):
        channel_topic = channel.decode(errors="replace") if isinstance(channel, bytes) else ""
        return TopicFrame(channel_topic or topic, ciphertext)
    return None


def _decode_base64(text: bytes) -> bytes:
    with suppress(ValueError):
        return base64.b64decode(text, validate=True)
    return b""


def _parse_protobuf_fields(message: bytes) -> dict[int, object]:
    """Parse `message` without a schema, as the unknown fields of `Empty`."""
    with suppress(DecodeError):
        fields = UnknownFieldSet(Empty.FromString(message))
        return {fields[index].field_number: fields[index].data for index in range(len(fields))}
    return {}
