"""Self-certifying entry ids: `r1-<write time>-<hash>`.

The hash covers the log id and all signed content. The id is also signed, so an entry cannot be
replayed into another log and its id cannot be preempted. The timestamp makes recent ids adjacent,
which speeds up catch-up; it is unverified, so use it only for display and expiry.
"""

import re
from hashlib import sha256
from typing import Any

from rota.scala import Entry, Payload, Stamp, encode_canonical

PREFIX = "r1-"
# The end of the year 9999, the latest time that `datetime` can format.
MAX_TIME_MS = 253_402_214_400_000

_ID_PATTERN = re.compile(r"r1-([0-9a-f]{12})-[0-9a-f]{32}")


def compute_digest(*parts: Any) -> str:
    """Return the first 128 bits, in hex, of the SHA-256 of the canonical JSON of `parts`."""
    return sha256(encode_canonical(list(parts))).hexdigest()[:32]


def compute_entry_id(
    log_id: str,
    now_ms: int,
    author: str,
    stamp: Stamp,
    entry_type: str,
    payload: Payload | list[Any],
) -> str:
    digest = compute_digest(log_id, now_ms, author, *stamp, entry_type, payload)
    return f"{PREFIX}{now_ms:012x}-{digest}"


def parse_timestamp_ms(entry_id: str) -> int | None:
    """Return the timestamp in a Rota `entry_id`, or None for any other id."""
    match = _ID_PATTERN.fullmatch(entry_id)
    if match and (timestamp_ms := int(match[1], 16)) <= MAX_TIME_MS:
        return timestamp_ms
    return None


def get_written_ms(entry: Entry) -> int:
    """Return the unverified write time of `entry`: from its id or, for an app's, its stamp."""
    timestamp_ms = parse_timestamp_ms(entry.id)
    return entry.wall if timestamp_ms is None else timestamp_ms


def has_valid_id(log_id: str, entry: Entry) -> bool:
    """Return whether `entry.id` is the Rota id computed from `entry` and `log_id`."""
    timestamp_ms = parse_timestamp_ms(entry.id)
    return timestamp_ms is not None and entry.id == compute_entry_id(
        log_id, timestamp_ms, entry.author, entry.stamp, entry.type, entry.body
    )
