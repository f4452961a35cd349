"""Converts messages and timestamps to JSON values, without importing protobuf."""

from datetime import datetime
from typing import Any

JsonObject = dict[str, Any]

# Structured forms of text that the output already has. They are only in the gRPC API.
_OMITTED_FIELDS = frozenset({"advice_details", "field_key", "routine_title", "text_has_title"})


def message_to_dict(message: Any) -> JsonObject:
    """Convert a protobuf `message` to a dict. Integers stay numbers, and unset fields are None."""
    data: JsonObject = {}
    for field in message.DESCRIPTOR.fields:
        if field.name in _OMITTED_FIELDS:
            continue
        value = getattr(message, field.name)
        if field.has_presence and not message.HasField(field.name):
            value = None
        elif field.message_type and field.message_type.GetOptions().map_entry:
            value = dict(value)
        elif field.is_repeated:
            value = [message_to_dict(item) if field.message_type else item for item in value]
        elif field.message_type:
            value = message_to_dict(value)
        data[field.name] = value
    return data


def format_iso_time(timestamp_ms: int) -> str | None:
    """Format `timestamp_ms` in the local zone. Returns None if it is 0 or out of range."""
    if not timestamp_ms:
        return None
    try:
        return to_local_datetime(timestamp_ms).isoformat(timespec="seconds")
    except (ValueError, OverflowError, OSError):
        return None


def to_local_datetime(timestamp_ms: int) -> datetime:
    return datetime.fromtimestamp(timestamp_ms / 1000).astimezone()
