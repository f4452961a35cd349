"""A routine as a flat mapping of values that can change independently of each other.

The keys are stored in entries. They are `ROUTINE_KEYS`, except for these:

| `state` | `ActivationState`, from `enabled` and `removed` |
| `action` | the prompt, command, message and brief, which exclude or require each other |
| `when`, `until` | the schedule's start, zone and rules; its end |
| `skip:MS`, `add:MS` | True for each skipped or added occurrence, so that these merge as sets |
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import IntEnum
from typing import Any

from rota.action import ACTION_FIELDS
from rota.calendar.entries.ids import compute_digest
from rota.calendar.entries.routine_codec import from_event, to_event
from rota.errors import RotaError
from rota.model import Routine
from rota.model.stored_keys import ROUTINE_KEYS
from rota.recurrence import Schedule
from rota.recurrence.text_codec import serialize_schedule

FieldValues = dict[str, Any]

SKIP_PREFIX, ADD_PREFIX = "skip:", "add:"
DATE_PREFIXES = (SKIP_PREFIX, ADD_PREFIX)
SCHEDULE_PREFIXES = ("when", "until", *DATE_PREFIXES)

_ACTION_FIELDS = (*ACTION_FIELDS, "brief")
_INDEPENDENT_FIELDS = tuple(
    key for key in ROUTINE_KEYS if key not in (*_ACTION_FIELDS, "enabled", "removed", "schedule")
)


class ActivationState(IntEnum):
    """Whether a routine is enabled, paused or removed. The highest value prevails in a merge."""

    ENABLED = 0
    PAUSED = 1
    REMOVED = 2


STATE_LABELS = {
    ActivationState.ENABLED: "enabled",
    ActivationState.PAUSED: "paused",
    ActivationState.REMOVED: "removed",
}


def get_state(routine: Routine) -> ActivationState:
    if routine.removed:
        return ActivationState.REMOVED
    return ActivationState.ENABLED if routine.enabled else ActivationState.PAUSED


def split_routine(routine: Routine) -> FieldValues:
    schedule = routine.schedule
    return {
        **{name: getattr(routine, name) for name in _INDEPENDENT_FIELDS},
        "state": get_state(routine),
        "action": tuple(getattr(routine, name) for name in _ACTION_FIELDS),
        "when": replace(schedule, until_ms=None, added_ms=(), skipped_ms=()),
        "until": schedule.until_ms,
        **{f"{SKIP_PREFIX}{at_ms}": True for at_ms in schedule.skipped_ms},
        **{f"{ADD_PREFIX}{at_ms}": True for at_ms in schedule.added_ms},
    }


def join_values(values: Mapping[str, Any]) -> Routine:
    """Invert `split_routine`. The result is not validated."""
    skipped = list_dates(values, SKIP_PREFIX)
    schedule = replace(
        values["when"],
        until_ms=values["until"],
        skipped_ms=tuple(sorted(skipped)),
        added_ms=tuple(sorted(list_dates(values, ADD_PREFIX) - skipped)),
    )
    return Routine(
        **{name: values[name] for name in _INDEPENDENT_FIELDS},
        **dict(zip(_ACTION_FIELDS, values["action"], strict=True)),
        schedule=schedule,
        enabled=values["state"] is ActivationState.ENABLED,
        removed=values["state"] is ActivationState.REMOVED,
    )


def normalize_values(values: Mapping[str, Any]) -> FieldValues | None:
    """Return `values` after an encoding round trip, or None if they are invalid."""
    routine = join_values(values)
    try:
        stored, validation_error = from_event(to_event(routine, ""), routine.schedule.zone)
    except RotaError:
        return None
    return None if validation_error else split_routine(stored)


def list_dates(values: Iterable[str], prefix: str) -> set[int]:
    return {int(key.removeprefix(prefix)) for key in values if key.startswith(prefix)}


def list_changed_keys(before: Mapping[str, Any], after: Mapping[str, Any]) -> set[str]:
    return {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}


def copy_values(
    target: Mapping[str, Any], source: Mapping[str, Any], keys: Iterable[str]
) -> FieldValues:
    """Return `target` with `keys` as in `source`. A date that `source` lacks is deleted."""
    result = dict(target)
    for key in keys:
        if key in source:
            result[key] = source[key]
        else:
            result.pop(key, None)
    return result


def hash_value(value: Any) -> str:
    """Return the 8-digit hash with which an edit identifies the `value` that it replaces."""
    parts = value if isinstance(value, tuple) else (value,)
    return compute_digest(
        *(serialize_schedule(part) if isinstance(part, Schedule) else str(part) for part in parts)
    )[:8]


def describe_edit(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, str]:
    """Map each changed key to the hash of its value in `before`. Dates need no hash."""
    return {
        key: "" if key.startswith(DATE_PREFIXES) else hash_value(before[key])
        for key in sorted(list_changed_keys(before, after))
    }
