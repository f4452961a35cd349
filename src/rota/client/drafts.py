"""Converts CLI options and MCP tool arguments to a `Draft` message."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rota.errors import BadInputError
from rota.units import MINUTE_MS
from rota.v1.schedule_pb2 import Draft

_MAX_INT32 = 2**31 - 1


def parse_duration_ms(text: str) -> int:
    """Parse a duration such as "90s", "1h30m" or "2 days". Raises ValueError."""
    from rota.recurrence import parse_duration  # Slow to import, and most commands do not need it.

    try:
        return 0 if text in ("", "0") else parse_duration(text)
    except BadInputError as error:
        raise ValueError(str(error)) from None


def _to_string_list(values: Sequence[str]) -> dict[str, list[str]]:
    return {"values": [value for value in values if value]}


def _to_minute_list(durations: Sequence[str]) -> dict[str, list[int]]:
    minutes = (
        math.ceil(parse_duration_ms(duration) / MINUTE_MS) for duration in durations if duration
    )
    return {"values": [min(minute_count, _MAX_INT32) for minute_count in minutes]}


# Argument name: (`Draft` field name, converter). Other arguments are copied unchanged.
_FIELD_CONVERTERS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "tz": ("zone", str),
    "checks": ("checks", _to_string_list),
    "attendees": ("attendees", _to_string_list),
    "max_cost": ("max_cost_usd", float),
    "timeout": ("timeout_ms", parse_duration_ms),
    "max_late": ("max_late_ms", parse_duration_ms),
    "duration": ("duration_ms", parse_duration_ms),
    "remind": ("remind_min", _to_minute_list),
}


def build_draft(arguments: Mapping[str, Any]) -> Draft:
    """Build a `Draft` from `arguments`. None leaves a field unset; an empty value clears it."""
    fields = {}
    for name, value in arguments.items():
        if value is not None:
            field, convert = _FIELD_CONVERTERS.get(name, (name, lambda unchanged: unchanged))
            try:
                fields[field] = convert(value)
            except ValueError as error:
                raise BadInputError(str(error), field=name) from None
    return Draft(**fields)
