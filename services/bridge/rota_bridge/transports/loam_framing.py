"""Loam's record format: `remaining length | 0x01 | topic length | topic | frame`."""

import struct

from rota_bridge.transports.sync_stream import TopicFrame

# Loam's own limits.
MAX_RECORD_BYTES = 8 * 1024 * 1024
MAX_TOPIC_BYTES = 1024

_VERSION = 1
_HEADER = struct.Struct(">IBH")
_LENGTH_BYTES = 4


def encode_record(frame: TopicFrame) -> bytes:
    topic = frame.topic.encode()
    length = _HEADER.size - _LENGTH_BYTES + len(topic) + len(frame.ciphertext)
    return _HEADER.pack(length, _VERSION, len(topic)) + topic + frame.ciphertext


class RecordDecoder:
    """Decodes frames incrementally from chunks with arbitrary boundaries."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        # Set by an invalid header, after which record boundaries are unknown.
        self.is_corrupt = False

    def feed(self, chunk: bytes) -> list[TopicFrame]:
        buffer, frames = self._buffer, []
        buffer += chunk
        while len(buffer) >= _HEADER.size:
            length, version, topic_length = _HEADER.unpack_from(buffer)
            topic_end, record_end = _HEADER.size + topic_length, _LENGTH_BYTES + length
            self.is_corrupt = not (
                version == _VERSION
                and 0 < topic_length <= MAX_TOPIC_BYTES
                and length <= MAX_RECORD_BYTES
                and topic_end <= record_end
            )
            if self.is_corrupt or len(buffer) < record_end:
                break
            topic = buffer[_HEADER.size : topic_end].decode(errors="replace")
            frames.append(TopicFrame(topic, bytes(buffer[topic_end:record_end])))
            del buffer[:record_end]
        return frames
