"""A bounded buffer for one output stream of a process."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable

from rota.redaction import RedactingStream

CHUNK_BYTES = 64 * 1024
# Above this much unread output the source is paused, as with a full pipe.
MAX_UNREAD_BYTES = 256 * 1024
# Output beyond the limit is drained at about 6 MB/s: a verbose build still finishes, and `yes`
# cannot saturate a core.
OVERFLOW_PAUSE_S = 0.01


class OutputBuffer:
    """Supports streaming with `read` or `read_lines`, or capturing with `start_capture`."""

    def __init__(self, resume_source: Callable[[], None]) -> None:
        """`resume_source` is called when the source may continue after `feed` returned False."""
        self.dropped_bytes = 0
        self.redaction: RedactingStream | None = None
        """Applied to captured output before it is truncated. `read` is not affected."""
        self._resume_source = resume_source
        self._data = bytearray()
        self._ended = False
        self._paused = False
        self._limit: int | None = None
        self._keep_tail = False
        self._overflow_hash: hashlib._Hash | None = None
        self._data_waiter: asyncio.Future[None] | None = None

    def feed(self, chunk: bytes) -> bool:
        """Append `chunk`, and return False if the source must pause."""
        self._data += self._redact(chunk)
        if self._limit is None:
            self._wake_reader()
            self._paused = len(self._data) > MAX_UNREAD_BYTES
        elif self._trim(self._limit):
            self._paused = True
            asyncio.get_running_loop().call_later(OVERFLOW_PAUSE_S, self._unpause)
        return not self._paused

    def feed_eof(self) -> None:
        self._ended = True
        self._flush_redaction()
        self._wake_reader()

    def start_capture(self, max_bytes: int, *, keep_tail: bool = False) -> None:
        """Capture the first `max_bytes` bytes of the stream, or the last if `keep_tail` is set."""
        self._limit, self._keep_tail = max_bytes, keep_tail
        self._data[:] = self._redact(bytes(self._data))
        if self._ended:
            self._flush_redaction()
        self._trim(max_bytes)
        self._unpause()

    @property
    def captured_bytes(self) -> bytes:
        return bytes(self._data)

    def take_collected(self) -> bytes:
        """Return the collected bytes and free the buffer, which a reference cycle would retain."""
        data, self._data = bytes(self._data), bytearray()
        return data

    @property
    def dropped_digest(self) -> str:
        """Hex SHA-256 of the dropped bytes; empty if none were dropped."""
        return self._overflow_hash.hexdigest() if self._overflow_hash else ""

    async def read(self) -> bytes:
        """Return the next chunk, or empty bytes at the end of the stream."""
        while not self._data and not self._ended:
            self._data_waiter = asyncio.get_running_loop().create_future()
            await self._data_waiter
        chunk = bytes(self._data[:CHUNK_BYTES])
        del self._data[:CHUNK_BYTES]
        if not self._data:
            self._unpause()
        return chunk

    async def read_lines(self, max_bytes: int) -> AsyncIterator[bytes]:
        """Yield each line without its newline. Lines longer than `max_bytes` are skipped."""
        line = bytearray()
        while chunk := await self.read():
            *line_tails, remainder = chunk.split(b"\n")
            for line_tail in line_tails:
                line += line_tail
                if len(line) <= max_bytes:
                    yield bytes(line)
                line.clear()
            if len(line) <= max_bytes:
                line += remainder
            else:
                await asyncio.sleep(OVERFLOW_PAUSE_S)
        if 0 < len(line) <= max_bytes:
            yield bytes(line)

    def _redact(self, chunk: bytes) -> bytes:
        return self.redaction.feed(chunk) if self.redaction and self._limit is not None else chunk

    def _flush_redaction(self) -> None:
        if self.redaction and self._limit is not None:
            self._data += self.redaction.flush()
            self._trim(self._limit)

    def _trim(self, limit: int) -> bool:
        excess_bytes = len(self._data) - limit
        if excess_bytes <= 0:
            return False
        dropped = slice(excess_bytes) if self._keep_tail else slice(limit, None)
        self._overflow_hash = self._overflow_hash or hashlib.sha256()
        self._overflow_hash.update(self._data[dropped])
        self.dropped_bytes += excess_bytes
        del self._data[dropped]
        return True

    def _unpause(self) -> None:
        if self._paused:
            self._paused = False
            self._resume_source()

    def _wake_reader(self) -> None:
        if self._data_waiter and not self._data_waiter.done():
            self._data_waiter.set_result(None)
