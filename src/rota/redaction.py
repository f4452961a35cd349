"""Replaces a session's secrets, and tokens of well-known formats, with placeholders.

A secret's placeholder holds only its name, so rotating the secret changes no output. A token's
placeholder holds a fingerprint, so a different token is still a visible change.
"""

import hashlib
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from rota.secret_patterns import (
    MAX_TOKEN_BYTES,
    MIN_CREDENTIAL_CHARS,
    TOKEN_PATTERNS,
    SecretPattern,
    list_patterns,
)

_BLOCK_BYTES = 64 * 1024
_LINE_BREAK = re.compile(rb"[\r\n]")
_BASE64_CHARACTER = re.compile(rb"[A-Za-z0-9+/_-]")
_BASE64_TAIL = re.compile(rb"[A-Za-z0-9+/_-]?={0,2}")
_PLACEHOLDER = re.compile(rb"\[redacted [\w ]{1,200}\]")


class _Match(NamedTuple):
    start: int
    end: int
    label: str


class Redactor:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets

    @cached_property
    def _patterns(self) -> list[SecretPattern]:
        return [
            pattern for item in sorted(self._secrets.items()) for pattern in list_patterns(*item)
        ]

    @cached_property
    def max_match_bytes(self) -> int:
        # Doubled, for the line breaks that a wrapped encoding may contain.
        return max([MAX_TOKEN_BYTES, *(2 * len(pattern.value) for pattern in self._patterns)])

    def redact_text(self, text: str) -> str:
        data = text.encode(errors="surrogatepass")
        return self.redact_prefix(data, len(data))[0].decode(errors="replace")

    def redact_truncated_text(self, text: str) -> str:
        """Also remove the start of a secret from the end of `text`."""
        data = self.redact_text(text).encode()
        partial_bytes = max(
            (_count_overlap(data, pattern.value) for pattern in self._patterns), default=0
        )
        return data[: len(data) - partial_bytes].decode(errors="ignore")

    def redact_prefix(self, data: bytes, length: int) -> tuple[bytes, int]:
        """Redact `data[:length]`, extended to the end of a match that crosses `length`.

        Returns the result and the number of bytes of `data` that it covers.
        """
        if not data:
            return b"", 0
        matches = [*self._find_secrets(data), *_find_tokens(data)]
        # The sort is stable, so a secret that is also a well-known token gets its name.
        matches.sort(key=lambda match: match.start)
        parts: list[bytes] = []
        offset = 0
        for start, end, label in matches:
            if start >= max(offset, length):
                break
            if start >= offset:
                parts += data[offset:start], f"[redacted {label}]".encode()
            offset = max(offset, end)
        return b"".join([*parts, data[offset:length]]), max(offset, length)

    def find_secret_name(self, text: str) -> str:
        """Return the name of a secret that `text` contains, or an empty string."""
        return next((match.label for match in self._find_secrets(text.encode())), "")

    def _find_secrets(self, data: bytes) -> Iterator[_Match]:
        if not self._patterns:
            return
        unwrapped = data.translate(None, b"\r\n")
        break_offsets: list[int] = []
        placeholders = {match.start(): match.end() for match in _PLACEHOLDER.finditer(data)}
        for pattern in self._patterns:
            haystack = unwrapped if pattern.may_wrap else data
            for start in _find_offsets(haystack, pattern.value):
                end = start + len(pattern.value)
                if pattern.is_base64:
                    start, end = _extend_base64(haystack, start, end, pattern)
                if pattern.may_wrap and len(unwrapped) < len(data):
                    break_offsets = break_offsets or _list_break_offsets(data)
                    start += bisect_right(break_offsets, start)
                    end += bisect_right(break_offsets, end - 1)
                # Redacting twice must change nothing, even if a value occurs in a placeholder.
                if placeholders.get(data.rfind(b"[", max(0, start - 210), start), 0) < end:
                    yield _Match(start, end, pattern.name)


class RedactingStream:
    """Redacts a byte stream. The result does not depend on how it was split into chunks."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """Return the redacted bytes that no later chunk can change."""
        self._pending += chunk
        window_bytes, parts = _BLOCK_BYTES + self._redactor.max_match_bytes, []
        while len(self._pending) >= window_bytes:
            parts.append(self._consume(window_bytes, _BLOCK_BYTES))
        return b"".join(parts)

    def flush(self) -> bytes:
        return self._consume(len(self._pending), len(self._pending))

    def _consume(self, window_bytes: int, length: int) -> bytes:
        window = bytes(self._pending[:window_bytes])
        redacted, consumed_bytes = self._redactor.redact_prefix(window, length)
        del self._pending[:consumed_bytes]
        return redacted


def _find_tokens(data: bytes) -> Iterator[_Match]:
    for kind, pattern in TOKEN_PATTERNS:
        for match in pattern.finditer(data):
            fingerprint = hashlib.sha256(match[0]).hexdigest()[:8]
            yield _Match(match.start(), match.end(), f"{kind} {fingerprint}")


def _find_offsets(data: bytes, value: bytes) -> Iterator[int]:
    offset = data.find(value)
    while offset >= 0:
        yield offset
        offset = data.find(value, offset + len(value))


def _extend_base64(data: bytes, start: int, end: int, pattern: SecretPattern) -> tuple[int, int]:
    """Include the characters that encode bits of both the secret and its neighbours."""
    if pattern.is_unaligned and start and _BASE64_CHARACTER.match(data, start - 1):
        start -= 1
    tail = _BASE64_TAIL.match(data, end) if pattern.has_partial_tail else None
    return start, tail.end() if tail else end


def _list_break_offsets(data: bytes) -> list[int]:
    """Return the offset of each line break in `data` once all line breaks are removed."""
    return [match.start() - index for index, match in enumerate(_LINE_BREAK.finditer(data))]


def _count_overlap(data: bytes, value: bytes) -> int:
    """Return the length of the longest prefix of `value` that ends `data`, if not trivial."""
    tail = data[-len(value) :]
    starts = _find_offsets(tail, value[:MIN_CREDENTIAL_CHARS])
    return next((len(tail) - start for start in starts if value.startswith(tail[start:])), 0)
