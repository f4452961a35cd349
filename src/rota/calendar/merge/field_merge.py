"""The three-way merge of one edit into a routine's merged values.

1. Only the keys that the edit changed are applied.
2. If a key no longer has the value that the edit replaced, that is a conflict. The edit's value
   wins if the owner wrote it, and loses if the session did.
3. The state is at least that of the owner's pauses and removals that have not been cleared.
4. If the result is invalid, an owner's edit replaces the entire routine and a session's edit is
   dropped. That is also a conflict.
"""

from collections.abc import Mapping
from typing import NamedTuple

from rota.calendar.merge.field_values import (
    ADD_PREFIX,
    DATE_PREFIXES,
    SCHEDULE_PREFIXES,
    SKIP_PREFIX,
    ActivationState,
    FieldValues,
    copy_values,
    hash_value,
    join_values,
    list_changed_keys,
    list_dates,
    normalize_values,
)


class MergeResult(NamedTuple):
    values: FieldValues
    # `values` with the losing side of each conflict. Equal to `values` if there was no conflict.
    discarded: FieldValues


def merge_edit(
    current: FieldValues,
    edited: FieldValues,
    changed: Mapping[str, str],
    *,
    by_owner: bool,
    minimum_state: ActivationState,
) -> MergeResult:
    """Apply the `changed` keys of `edited` to `current`. See `describe_edit` for `changed`."""
    differing_keys = list_changed_keys(current, edited)
    keys = differing_keys & changed.keys()
    conflicting_keys = {
        key
        for key in keys
        if not key.startswith(DATE_PREFIXES) and changed[key] != hash_value(current[key])
    }
    winner, loser = (edited, current) if by_owner else (current, edited)
    candidate = copy_values(copy_values(current, edited, keys), winner, conflicting_keys)
    discarded_sources = dict.fromkeys(conflicting_keys, loser)
    if candidate["state"] < minimum_state:
        discarded_sources["state"] = candidate
    non_removed_sides = [
        side for side in (current, edited) if side["state"] is not ActivationState.REMOVED
    ]
    if (
        len(non_removed_sides) == 1
        and max(candidate["state"], minimum_state) is not ActivationState.REMOVED
    ):
        # The removal lost or was cleared, so its placeholder schedule must not apply.
        candidate = copy_values(
            candidate, non_removed_sides[0], _list_schedule_keys(current, edited)
        )
    merged = _validate_values(candidate | {"state": max(candidate["state"], minimum_state)}, winner)
    if merged is None:
        winner_values = winner | {"state": max(winner["state"], minimum_state)}
        merged = normalize_values(winner_values) or winner
        discarded_sources = (
            dict.fromkeys(list_changed_keys(merged, candidate), candidate) | discarded_sources
        )
    elif merged["state"] is ActivationState.REMOVED:
        # A removal erases the schedule, and with it the other side's change to the schedule.
        erased_keys = list_changed_keys(merged, candidate) | discarded_sources.keys()
        if non_removed_sides and any(
            key.startswith(("state", *SCHEDULE_PREFIXES)) for key in erased_keys
        ):
            discarded_sources |= dict.fromkeys(
                _list_schedule_keys(non_removed_sides[0]) | {"state"}, non_removed_sides[0]
            )
    else:
        for side in (current, edited):
            if _has_ineffective_skip(side, merged):
                discarded_sources |= dict.fromkeys(_list_schedule_keys(side, merged), side)
        if _is_moved_twice(current, edited, changed):
            discarded_sources |= dict.fromkeys(_list_schedule_keys(loser, merged), loser)
    discarded = merged
    for key, source in discarded_sources.items():
        discarded = copy_values(discarded, source, [key])
    return MergeResult(merged, discarded)


def _validate_values(values: FieldValues, winner: FieldValues) -> FieldValues | None:
    """Return normalized `values`, or None if invalid or the merged end precedes the start."""
    merged = normalize_values(values)
    if merged and join_values(merged).schedule.first_ms is None:
        ends_before_start = (
            merged["until"] is not None and merged["until"] < merged["when"].start_ms
        )
        if ends_before_start and join_values(winner).schedule.first_ms is not None:
            return None
    return merged


def _list_schedule_keys(*sides: FieldValues) -> set[str]:
    return {key for side in sides for key in side if key.startswith(SCHEDULE_PREFIXES)}


def _has_ineffective_skip(side: FieldValues, merged: FieldValues) -> bool:
    """Return whether `side` skips an occurrence that the merged rules schedule at another time."""
    return side["when"] != merged["when"] and any(
        side["when"].find_next_occurrence(at_ms - 1)
        == at_ms
        != merged["when"].find_next_occurrence(at_ms - 1)
        for at_ms in list_dates(side, SKIP_PREFIX) & list_dates(merged, SKIP_PREFIX)
    )


def _is_moved_twice(current: FieldValues, edited: FieldValues, changed: Mapping[str, str]) -> bool:
    """Return whether both sides skipped one occurrence and added different replacements."""
    return list_dates(current, ADD_PREFIX) != list_dates(edited, ADD_PREFIX) and any(
        key.startswith(SKIP_PREFIX) and key in current and key in edited for key in changed
    )
