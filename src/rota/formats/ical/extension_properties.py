"""The X-ROTA properties, which store the routine fields that RFC 5545 cannot represent."""

import json
from collections.abc import Iterator
from dataclasses import MISSING, fields
from typing import Any

from rota.errors import BadInputError
from rota.formats.ical.syntax import CONTROL_CHARACTERS, Component, escape_text
from rota.model import MissedRunPolicy, ReportMode, Routine
from rota.model.routine import get_default_report

# For a schedule that one VEVENT cannot represent: its text, its zone, and the first event's UID.
WHEN_PROPERTY, ZONE_PROPERTY, PART_OF_PROPERTY = "X-ROTA-WHEN", "X-ROTA-ZONE", "X-ROTA-PART-OF"
UID_SUFFIX = "@rota"

_FIELD_TYPES: dict[str, type] = {
    "prompt": str,
    "run": str,
    "notify": str,
    "checks": tuple,
    "brief": bool,
    "enabled": bool,
    "max_cost_usd": float,
    "timeout_ms": int,
    "missed": MissedRunPolicy,
    "max_late_ms": int,
    "lock_group": str,
    "report": ReportMode,
    "include_stderr": bool,
    "fresh": bool,
    "model": str,
    "source": str,
}
_PROPERTY_NAMES = {name: "X-ROTA-" + name.upper().replace("_", "-") for name in _FIELD_TYPES}
_DEFAULTS = {
    routine_field.name: routine_field.default
    for routine_field in fields(Routine)
    if routine_field.default is not MISSING
}
PROPERTIES = {WHEN_PROPERTY, ZONE_PROPERTY, PART_OF_PROPERTY, *_PROPERTY_NAMES.values()}


def write_fields(routine: Routine) -> Iterator[str]:
    """Yield a content line for each field of `routine` that differs from its default."""
    defaults = _DEFAULTS | {"report": get_default_report(routine.run)}
    for name, field_type in _FIELD_TYPES.items():
        if (value := getattr(routine, name)) != defaults[name]:
            text = "\n".join(value) if field_type is tuple else str(value)
            if CONTROL_CHARACTERS.search(text):
                # Commands must round-trip exactly, and iCalendar TEXT forbids control characters.
                yield f"{_PROPERTY_NAMES[name]};X-JSON=TRUE:{escape_text(json.dumps(text))}"
            else:
                text = text.upper() if field_type is bool else text
                yield f"{_PROPERTY_NAMES[name]}:{escape_text(text)}"


def read_fields(event: Component) -> dict[str, Any]:
    """Return the `Routine` keyword arguments stored in the X-ROTA properties of `event`."""
    values: dict[str, Any] = {}
    for name, field_type in _FIELD_TYPES.items():
        if event_property := event.get_property(_PROPERTY_NAMES[name]):
            try:
                text = (
                    str(json.loads(event_property.text))
                    if "X-JSON" in event_property.parameters
                    else event_property.text
                )
                if field_type is bool:
                    values[name] = bool(("FALSE", "TRUE").index(text.strip().upper()))
                elif field_type is tuple:
                    values[name] = tuple(text.split("\n"))
                else:
                    values[name] = text if field_type is str else field_type(text.strip().lower())
            except (ValueError, RecursionError):
                raise BadInputError(f"{_PROPERTY_NAMES[name]} has an invalid value.") from None
    if run := values.get("run"):
        values.setdefault("report", get_default_report(run))
    return values
