"""Bounds the size of each tool response, since it stays in the model's conversation."""

import json
from typing import Any, NamedTuple

from rota.mcp_server.arguments import READ_ACTIONS, ToolArguments
from rota.text import truncate_to_bytes

# About 8,000 tokens. Claude Code warns above 10,000 and refuses above 25,000.
MAX_RESPONSE_BYTES = 24_000
DEFAULT_LIMIT = 20
# These list oldest first, and are paged from the newest end.
_CHRONOLOGICAL_ACTIONS = ("runs", "history")
# Shorter strings, such as ids and titles, are whole on every page.
_MIN_PAGED_CHARS = 300


class ResponsePage(NamedTuple):
    json: str
    hints: list[str]
    """Messages that name the omitted content and the arguments that fetch it."""


def paginate_response(response: object, arguments: ToolArguments) -> ResponsePage:
    """Return the part of `response` that `arguments` selects and that fits the size limit."""
    hints = []
    if isinstance(response, list):
        items, response = response, _select_items(response, arguments)
        if (end := arguments.offset + len(response)) < len(items):
            qualifier = "older" if arguments.action in _CHRONOLOGICAL_ACTIONS else "more"
            hints.append(
                f"There are {qualifier} items. Repeat the call with offset={end} for them."
            )
    start, length = arguments.text_offset, MAX_RESPONSE_BYTES
    while _measure_bytes(_slice_texts(response, start, length)) > MAX_RESPONSE_BYTES and length:
        length = length * 3 // 4
    if _measure_longest_text(response) > max(start + length, _MIN_PAGED_CHARS):
        hints.append(
            f"Long texts are cut. Repeat the call with text_offset={start + length} for the rest."
            if arguments.action in READ_ACTIONS
            else "Long texts are cut in this response only. Use the action show to read them."
        )
    encoded = _encode_json(_slice_texts(response, start, length))
    if len(encoded.encode()) > MAX_RESPONSE_BYTES:  # Very many short strings.
        hints = [f"This JSON is cut at {MAX_RESPONSE_BYTES:,} bytes. The CLI has no limit."]
    return ResponsePage(truncate_to_bytes(encoded, MAX_RESPONSE_BYTES), hints)


def _select_items(items: list[Any], arguments: ToolArguments) -> list[Any]:
    """Select at least one item, if there is any, so that paging always advances."""
    is_chronological = arguments.action in _CHRONOLOGICAL_ACTIONS
    step = -1 if is_chronological else 1
    limit = arguments.limit or (DEFAULT_LIMIT if is_chronological else None)
    selected: list[Any] = []
    byte_count = 0
    for item in items[::step][arguments.offset :][:limit]:
        byte_count += _measure_bytes([item])
        if selected and byte_count > MAX_RESPONSE_BYTES:
            break
        selected.append(item)
    return selected[::step]


def _slice_texts(value: object, start: int, length: int) -> object:
    match value:
        case str() if len(value) > _MIN_PAGED_CHARS:
            return value[start : start + length]
        case list():
            return [_slice_texts(item, start, length) for item in value]
        case dict():
            return {key: _slice_texts(item, start, length) for key, item in value.items()}
    return value


def _measure_longest_text(value: object) -> int:
    if isinstance(value, list | dict):
        children = value.values() if isinstance(value, dict) else value
        return max(map(_measure_longest_text, children), default=0)
    return len(value) if isinstance(value, str) else 0


def _measure_bytes(value: object) -> int:
    return len(_encode_json(value).encode())


def _encode_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
