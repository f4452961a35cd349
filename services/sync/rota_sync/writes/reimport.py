"""The three-way merge of an imported job with its routine. No I/O.

The merge base is a digest of each field as the source last gave it, in `Routine.import_state`.
A routine that never had one is compared with its first version.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256
from operator import attrgetter
from typing import NamedTuple

from rota.action import ACTION_FIELDS
from rota.errors import BadInputError
from rota.model import Routine, Version
from rota.model.import_state import ImportState
from rota.model.limits import validate_routine_limits
from rota.model.routine_diff import Difference, diff_routines
from rota.model.stored_keys import ROUTINE_KEYS
from rota.recurrence import Schedule
from rota.recurrence.text_codec import serialize_schedule
from rota.v1.schedule_pb2 import ImportedJob

_UNMERGED_FIELDS = {"id", "source", "import_state", "removed", *ACTION_FIELDS}
# Fields that merge as one unit, by the name of their digest. A routine has only one action.
_MERGE_UNITS: dict[str, tuple[str, ...]] = {"action": ACTION_FIELDS} | {
    key: (key,) for key in ROUTINE_KEYS if key not in _UNMERGED_FIELDS
}
_SCHEDULE_DIGESTS = ("schedule", "recurrence", "timing")
_GETTERS = {unit: attrgetter(*names) for unit, names in _MERGE_UNITS.items()}
_DEFAULT_VALUES = {
    unit: get(Routine(title="", schedule=Schedule(0, "UTC"))) for unit, get in _GETTERS.items()
}


class MergeResult(NamedTuple):
    routine: Routine
    conflicts: tuple[Difference, ...] = ()  # from Rota's value to the source's
    local_edits: tuple[str, ...] = ()  # labels of fields that were edited only in Rota


def record_import(routine: Routine, job: ImportedJob) -> Routine:
    """Return a newly imported routine with its merge base."""
    return _attach_import_state(routine, job, _compute_digests(routine, job.timing))


def is_unchanged(current: Routine, incoming: Routine) -> bool:
    return replace(incoming, id=current.id, import_state=current.import_state) == current


def merge_import(
    current: Routine, incoming: Routine, job: ImportedJob, get_history: Callable[[], list[Version]]
) -> MergeResult:
    """Apply the fields that changed in the source, except those that Rota also changed."""
    if is_unchanged(current, incoming):
        return MergeResult(current)
    base = _find_base(current, get_history)
    source_digests = _compute_digests(incoming, job.timing)
    changed = [
        unit
        for unit in _MERGE_UNITS
        if unit not in job.keep
        and _has_changed(unit, base, source_digests)
        and _GETTERS[unit](current) != _GETTERS[unit](incoming)
    ]
    source = incoming.source if current.source else ""
    if not changed and source == current.source:
        return MergeResult(current)
    edited = _list_edited_units(current, base)
    conflicting = [unit for unit in changed if unit in edited and job.prefer != "source"]
    applied = [unit for unit in changed if unit not in conflicting]
    merged = _copy_units(incoming, current, applied)
    if not _is_valid(merged):  # for example, Rota added checks and the source removed the action
        merged, conflicting, applied = current, changed, []
    if job.prefer == "rota":
        applied, conflicting = applied + conflicting, []
    if applied or source != current.source:
        for unit in applied:
            for name in _SCHEDULE_DIGESTS if unit == "schedule" else (unit,):
                base[name] = source_digests.get(name, "")
        merged = _attach_import_state(replace(merged, source=source), job, base)
    retained = _copy_units(current, incoming, [unit for unit in edited if unit not in changed])
    return MergeResult(
        merged,
        diff_routines(merged, _copy_units(incoming, merged, conflicting)),
        tuple(difference.field for difference in diff_routines(incoming, retained)),
    )


def is_edited(current: Routine, get_history: Callable[[], list[Version]]) -> bool:
    """Return whether any field differs from what the last import gave it."""
    return bool(_list_edited_units(current, _find_base(current, get_history)))


def _find_base(current: Routine, get_history: Callable[[], list[Version]]) -> dict[str, str]:
    if current.import_state:
        return dict(ImportState.parse(current.import_state).digests)
    # An edit by an app or an older machine drops the field, so an earlier version may have it.
    versions: Sequence[Routine] = [version.routine for version in get_history()]
    state = next(
        (version.import_state for version in reversed(versions) if version.import_state), ""
    )
    return dict(ImportState.parse(state).digests) if state else _compute_digests(versions[0], "")


def _list_edited_units(current: Routine, base: dict[str, str]) -> list[str]:
    return [unit for unit in _MERGE_UNITS if _digest_unit(current, unit) != base.get(unit, "")]


def _has_changed(unit: str, base: dict[str, str], source_digests: dict[str, str]) -> bool:
    names: Sequence[str] = (unit,)
    if unit == "schedule" and "timing" in source_digests:
        # The start and the remaining count depend on the time of the import.
        names = ("recurrence", "timing") if base.get("timing") else ("recurrence",)
    return any(base.get(name, "") != source_digests.get(name, "") for name in names)


def _compute_digests(routine: Routine, timing: str) -> dict[str, str]:
    digests = {unit: _digest_unit(routine, unit) for unit in _MERGE_UNITS}
    digests["recurrence"] = _digest_text(_get_recurrence(routine.schedule))
    return digests | ({"timing": _digest_text(timing)} if timing else {})


def _get_recurrence(schedule: Schedule) -> str:
    """Return a schedule's stored form without what depends on the time of the import."""
    if not schedule.rules:
        return str(schedule.start_ms)
    rules = schedule.rules if schedule.is_elapsed_interval else schedule.explicit_rules
    return serialize_schedule(
        Schedule(
            0,
            "UTC" if schedule.is_elapsed_interval else schedule.zone,
            tuple(rule._replace(limit=None) for rule in rules),
            # With several rules, a count is stored as an end time.
            schedule.until_ms if len(rules) == 1 else None,
        )
    )


def _digest_unit(routine: Routine, unit: str) -> str:
    """Return an empty digest for default values, which keeps the stored state short."""
    if unit == "schedule":
        return _digest_text(serialize_schedule(routine.schedule))
    value = _GETTERS[unit](routine)
    if value == _DEFAULT_VALUES[unit]:
        return ""
    return _digest_text("\0".join(map(str, value if isinstance(value, tuple) else [value])))


def _digest_text(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:10]


def _copy_units(source: Routine, target: Routine, units: Sequence[str]) -> Routine:
    values = {name: getattr(source, name) for unit in units for name in _MERGE_UNITS[unit]}
    return replace(target, **values) if values else target


def _attach_import_state(routine: Routine, job: ImportedJob, digests: dict[str, str]) -> Routine:
    return replace(routine, import_state=ImportState(job.origin, job.zone, digests).serialize())


def _is_valid(routine: Routine) -> bool:
    try:
        validate_routine_limits(routine)
    except BadInputError:
        return False
    return True
