"""Parses the JSON lines that agents print. The input is untrusted, so every field is checked."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import orjson

from rota.host.process.output_buffer import OutputBuffer
from rota.text import truncate_to_bytes
from rota_runner.agents.base import MAX_REPLY_BYTES

# A line can contain an image that a tool has read. Longer lines are skipped.
MAX_LINE_BYTES = 8 * 1024 * 1024
# Agents print a few dozen lines per second. Reading is throttled to 10,000 lines per second.
LINES_PER_PAUSE = 100
THROTTLE_PAUSE_S = 0.01
# Far above any real token count or dollar amount, and well within 64 bits.
MAX_NUMBER = 10**12
MAX_NAME_CHARS = 200


class JsonObject:
    """A JSON object whose missing or mistyped fields read as empty."""

    def __init__(self, value: object) -> None:
        self.raw: dict[str, Any] = value if isinstance(value, dict) else {}

    def __getitem__(self, key: str) -> "JsonObject":
        return JsonObject(self.raw.get(key))

    def get_text(self, key: str) -> str:
        value = self.raw.get(key)
        return value if isinstance(value, str) else ""

    def get_name(self, key: str) -> str:
        return self.get_text(key)[:MAX_NAME_CHARS]

    def get_number(self, key: str) -> float | None:
        value = self.raw.get(key)
        if isinstance(value, bool) or not isinstance(value, int | float):
            return None
        return value if 0 <= value <= MAX_NUMBER else None

    def get_count(self, key: str) -> int:
        return int(self.get_number(key) or 0)

    def get_list(self, key: str) -> list[object]:
        value = self.raw.get(key)
        return value if isinstance(value, list) else []


def parse_json_object(line: bytes | str) -> JsonObject:
    """Parse `line`. Invalid JSON, or a value that is not an object, gives an empty object."""
    try:
        return JsonObject(orjson.loads(line))
    except orjson.JSONDecodeError:
        return JsonObject(None)


async def read_events(output: OutputBuffer) -> AsyncIterator[JsonObject]:
    """Yield each line that is a JSON object."""
    line_count = 0
    async for line in output.read_lines(MAX_LINE_BYTES):
        line_count += 1
        if line_count % LINES_PER_PAUSE == 0:
            await asyncio.sleep(THROTTLE_PAUSE_S)
        if (event := parse_json_object(line)).raw:
            yield event


def truncate_reply(reply: str) -> str:
    return truncate_to_bytes(reply, MAX_REPLY_BYTES).strip()
