"""Scala's range-based set reconciliation, as pure functions from a message to a response.

An `fp` message has fingerprints of id ranges. A differing range is split until one side sends an
`ids` message for it. The other side sends the unlisted entries and a `need` for those it lacks.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any, TypeGuard

from rota_sync.storage.id_set import IdRange, IdSet

ReconcileMessage = dict[str, Any]

# Scala's values, which its test vectors depend on.
BRANCHING_FACTOR = 8
ID_LIST_THRESHOLD = 8
# Scala sends 8 ranges. Each costs a store query, so a message with more than this is ignored.
MAX_RANGES = 64
# Encrypted and base64-encoded twice, a list of this size stays under Logos Delivery's 100 KiB.
MAX_LIST_BYTES = 48_000
# About 2 MB per range. A larger range is split even with `skip_narrowing`.
MAX_IDS_LISTED = 40_000
# Bounds the work that one message can cause. Later rounds transfer the remainder.
MAX_IDS_SERVED = 50_000


@dataclass
class ReconcileResponse:
    """The messages and entries to send in response to one reconciliation message."""

    replies: list[ReconcileMessage] = field(default_factory=list)
    # Entry ids. In response to a `need`, some may not be stored locally.
    ids_to_send: list[str] = field(default_factory=list)


def build_initial_message(ids: IdSet, local_name: str) -> ReconcileMessage:
    return _build_fingerprint_message(ids, IdRange(), local_name)


def handle_message(
    ids: IdSet, local_name: str, message: object, *, skip_narrowing: bool = False
) -> ReconcileResponse:
    """Return the response to `message`. It is empty if `message` is malformed or self-sent.

    `skip_narrowing` lists the ids of a differing range immediately. Scala's phone app handles one
    `fp` per 10 s, including nested ones, so it never completes a narrowing.
    """
    if not isinstance(message, dict) or not isinstance(message.get("from"), str):
        return ReconcileResponse()
    id_range = IdRange(message.get("lo"), message.get("hi"))
    if message["from"] == local_name or not all(
        bound is None or isinstance(bound, str) for bound in id_range
    ):
        return ReconcileResponse()
    match message:
        case {"t": "fp", "bounds": bounds, "fps": fingerprints}:
            if is_string_list(bounds) and is_string_list(fingerprints):
                replies = _compare_fingerprints(
                    ids, local_name, id_range, bounds, fingerprints, skip_narrowing
                )
                return ReconcileResponse(replies=list(replies))
        case {"t": "ids", "ids": listed_ids} if is_string_list(listed_ids):
            return _diff_id_list(ids, local_name, id_range, listed_ids)
        case {"t": "need", "ids": requested_ids} if is_string_list(requested_ids):
            return ReconcileResponse(ids_to_send=requested_ids[:MAX_IDS_SERVED])
    return ReconcileResponse()


def _compare_fingerprints(
    ids: IdSet,
    local_name: str,
    parent_range: IdRange,
    bounds: list[str],
    fingerprints: list[str],
    skip_narrowing: bool,
) -> Iterator[ReconcileMessage]:
    # Overlapping ranges could cause the whole log to be listed repeatedly.
    if (
        len(fingerprints) != len(bounds) + 1
        or len(fingerprints) > MAX_RANGES
        or bounds != sorted(bounds)
    ):
        return
    for id_range, remote_fingerprint in zip(
        _split_range(parent_range, bounds), fingerprints, strict=True
    ):
        local_summary = ids.summarize_range(id_range)
        if local_summary.fingerprint == remote_fingerprint:
            continue
        if local_summary.size <= (MAX_IDS_LISTED if skip_narrowing else ID_LIST_THRESHOLD):
            yield from _build_id_messages(ids, id_range, local_name)
        else:
            yield _build_fingerprint_message(ids, id_range, local_name)


def _diff_id_list(
    ids: IdSet, local_name: str, id_range: IdRange, listed_ids: list[str]
) -> ReconcileResponse:
    remote_ids = set(listed_ids)
    limit = len(remote_ids) + MAX_IDS_SERVED
    local_ids = list(islice(ids.read_range(id_range), limit))
    compared_range = id_range if len(local_ids) < limit else IdRange(id_range.lower, local_ids[-1])
    missing_ids = sorted(filter(compared_range.contains, remote_ids.difference(local_ids)))
    return ReconcileResponse(
        replies=[
            _build_message("need", local_name, IdRange(), ids=chunk)
            for chunk in _chunk_ids(missing_ids)
        ],
        ids_to_send=[entry_id for entry_id in local_ids if entry_id not in remote_ids],
    )


def _build_fingerprint_message(
    ids: IdSet, parent_range: IdRange, local_name: str
) -> ReconcileMessage:
    bounds = ids.find_split_points(
        parent_range, step=math.ceil(ids.summarize_range(parent_range).size / BRANCHING_FACTOR) or 1
    )
    fingerprints = [
        ids.summarize_range(id_range).fingerprint for id_range in _split_range(parent_range, bounds)
    ]
    return _build_message("fp", local_name, parent_range, bounds=bounds, fps=fingerprints)


def _build_id_messages(
    ids: IdSet, parent_range: IdRange, local_name: str
) -> Iterator[ReconcileMessage]:
    chunks = list(_chunk_ids(ids.read_range(parent_range))) or [[]]
    for id_range, chunk in zip(
        _split_range(parent_range, [chunk[-1] for chunk in chunks[:-1]]), chunks, strict=True
    ):
        yield _build_message("ids", local_name, id_range, ids=chunk)


def _chunk_ids(ids: Iterable[str]) -> Iterator[list[str]]:
    chunk: list[str] = []
    chunk_bytes = 0
    for entry_id in ids:
        encoded_size = len(entry_id.encode()) + len('"",')
        if chunk and chunk_bytes + encoded_size > MAX_LIST_BYTES:
            yield chunk
            chunk, chunk_bytes = [], 0
        chunk.append(entry_id)
        chunk_bytes += encoded_size
    if chunk:
        yield chunk


def _split_range(parent_range: IdRange, bounds: list[str]) -> list[IdRange]:
    return [
        IdRange(lower, upper)
        for lower, upper in pairwise([parent_range.lower, *bounds, parent_range.upper])
    ]


def _build_message(
    message_type: str, local_name: str, id_range: IdRange, **content: list[str]
) -> ReconcileMessage:
    range_bounds = {
        key: bound
        for key, bound in (("lo", id_range.lower), ("hi", id_range.upper))
        if bound is not None
    }
    return {"v": 2, "t": message_type, "from": local_name, **range_bounds, **content}


def is_string_list(value: object) -> TypeGuard[list[str]]:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
