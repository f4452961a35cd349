"""Canonical JSON encoding, the input of signatures.

Scala's two engines serialize some numbers differently. This module matches the phone engine,
which uses JavaScript's rules; `is_portable` checks that a value is unaffected by the difference.
"""

import re
from decimal import Decimal
from typing import Any

import orjson

from rota.errors import BadInputError

MAX_SAFE_INTEGER = 2**53 - 1

# Where orjson may differ from JavaScript: a number with ".0", an exponent, many digits or many
# leading zeros. A match inside a string only costs the slower path; a key ends in a quote.
_UNUSUAL_NUMBER = re.compile(rb"[:,\[](?<!\w:)-?(?:\d{16}|[\d.]+e|\d+\.0[,\]}]|0\.0000)")
# JavaScript sorts keys by UTF-16 units, which differs from UTF-8 only beyond U+FFFF.
_ASTRAL_CHARACTER = re.compile(rb"[\xf0-\xf4]")


class BadEntryError(BadInputError):
    """An entry is malformed, too large or has an invalid signature. Retrying cannot help."""


def encode_canonical(value: dict[str, Any] | list[Any]) -> bytes:
    """Return the canonical UTF-8 text of a payload."""
    return normalize_payload(value)[1]


def normalize_payload(value: dict[str, Any] | list[Any]) -> tuple[Any, bytes]:
    """Return `value` with numbers normalized (1.0 becomes 1), and its canonical encoding."""
    try:
        text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError as error:
        raise BadEntryError(f"An entry must hold only JSON and valid Unicode: {error}.") from error
    if _UNUSUAL_NUMBER.search(text) or (not text.isascii() and _ASTRAL_CHARACTER.search(text)):
        text = _encode_as_javascript(value)
        return orjson.loads(text), text
    return value, text


def is_portable(value: object) -> bool:
    """Return whether both Scala engines are known to serialize `value` identically."""
    if isinstance(value, dict):
        return all(key.isascii() and is_portable(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_portable, value))
    if isinstance(value, float):
        return abs(value) < 1e15 and round_portably(value) == value
    return not isinstance(value, int) or abs(value) <= MAX_SAFE_INTEGER


def round_portably(number: float) -> float:
    """Round `number` to the precision that both Scala engines serialize identically."""
    magnitude = abs(number)
    rounded = round(
        number, 4 if magnitude < 100 else 3 if magnitude < 1000 else 2 if magnitude < 10_000 else 0
    )
    return rounded if rounded % 1 else int(rounded)


def _encode_as_javascript(value: object) -> bytes:
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: key.encode("utf-16-be"))
        pairs = (orjson.dumps(key) + b":" + _encode_as_javascript(value[key]) for key in keys)
        return b"{" + b",".join(pairs) + b"}"
    if isinstance(value, list | tuple):
        return b"[" + b",".join(map(_encode_as_javascript, value)) + b"]"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _format_javascript_number(float(value)).encode()
    return orjson.dumps(value)


def _format_javascript_number(number: float) -> str:
    """Implement ECMAScript's Number::toString. Python's repr yields the same shortest digits."""
    if number == 0:
        return "0"
    shortest = Decimal(repr(number)).normalize()
    return format(shortest, "f" if 1e-6 <= abs(number) < 1e21 else "e")
