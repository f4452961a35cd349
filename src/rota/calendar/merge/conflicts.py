"""Merge conflicts: values that a merge discarded, which are reported to the owner."""

from dataclasses import dataclass, replace

from rota.calendar.entries import ids
from rota.calendar.merge.field_values import STATE_LABELS, FieldValues, join_values
from rota.model import Difference, Routine, diff_routines
from rota.recurrence.formatting.description import describe_schedule
from rota.scala import Entry, SortKey


@dataclass(frozen=True, slots=True, kw_only=True)
class Conflict:
    """A merge conflict. In `differences`, `before` is the discarded value and `after` the kept."""

    id: str
    # The sort key of the later of the concurrent writes.
    sort_key: SortKey
    at_ms: int
    differences: tuple[Difference, ...]
    # Both are None for a conflict in the policy.
    kept: Routine | None = None
    discarded: Routine | None = None


def compute_conflict_id(entry: Entry, purpose: str = "conflict") -> str:
    """Return an id in the entry id format, which incidents are not allowed to use."""
    return f"{ids.PREFIX}{ids.get_written_ms(entry):012x}-{ids.compute_digest(purpose, entry.id)}"


def build_routine_conflict(
    conflict_id: str, write: Entry, kept_values: FieldValues, discarded_values: FieldValues
) -> Conflict:
    kept, discarded = join_values(kept_values), join_values(discarded_values)
    # `diff_routines` omits the values of a removed routine, so the state is compared separately.
    before, after = (replace(routine, enabled=True, removed=False) for routine in (discarded, kept))
    if kept.removed or discarded.removed:
        after = replace(after, schedule=before.schedule)
    field_differences = diff_routines(before, after)
    if kept.removed and not discarded.removed:
        field_differences += (Difference("when", describe_schedule(discarded.schedule), "never"),)
    states = [STATE_LABELS[values["state"]] for values in (discarded_values, kept_values)]
    if states[0] != states[1]:
        field_differences = (Difference("state", *states), *field_differences)
    return Conflict(
        id=conflict_id,
        sort_key=write.sort_key,
        at_ms=ids.get_written_ms(write),
        differences=field_differences,
        kept=kept,
        discarded=discarded,
    )
