"""Merges the concurrent writes of one routine.

Scala's fold is last-write-wins per event. This module replays the writes in log order and applies
only each write's changed keys. If the result differs from the newest write, a *merge entry*
publishes it. A merge entry changes no key, so it never alters the result or triggers another.

The owner's key never signs a value that only the session wrote: an owner device publishes the
owner's values, and the session's machine then adds the session's.
"""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple
from zlib import crc32

from rota.calendar.entries.payload_reader import PayloadReader
from rota.calendar.entries.revisions import Revision, is_from_app, parse_revision
from rota.calendar.merge.base_inference import WriteHistory
from rota.calendar.merge.conflicts import Conflict, build_routine_conflict, compute_conflict_id
from rota.calendar.merge.field_merge import merge_edit
from rota.calendar.merge.field_values import (
    ActivationState,
    FieldValues,
    copy_values,
    describe_edit,
    hash_value,
    join_values,
    list_changed_keys,
    normalize_values,
    split_routine,
)
from rota.model import Author, Routine, Version
from rota.scala import VerifiedEntry

# Bounds the merge entries that a leaked session key can trigger. A normal merge needs about one.
MAX_MERGES_PER_OWNER_EDIT = 8

_NO_STOPS: Mapping[str, ActivationState] = MappingProxyType({})


class _UnpublishedMerge(NamedTuple):
    """Merged values that differ from the newest write."""

    values: FieldValues
    # The keys whose value no write of the owner's contains, each with the session's write.
    session_keys: dict[str, VerifiedEntry]


class _Snapshot(NamedTuple):
    """The state of the replay after one write."""

    checksum: int = 0
    # The owner's active pauses and removals, by revision id.
    stops: Mapping[str, ActivationState] = _NO_STOPS
    unpublished: _UnpublishedMerge | None = None
    # The index of the owner's newest write.
    owner_index: int = -1
    merge_quota: int = 0


class RoutineMerge:
    """Merges one routine's writes. Replays lazily, and decodes only concurrent writes."""

    def __init__(
        self,
        writes: Sequence[VerifiedEntry],
        read_version: Callable[[int], Version],
        owner: str,
        known_entries: Mapping[str, VerifiedEntry],
    ) -> None:
        """`writes` is the fold's list, not a copy; call `invalidate` when it changes."""
        self._writes = writes
        self._read_version = read_version
        self._owner = owner
        self._history = WriteHistory(writes, read_version, owner)
        self._known_entries = known_entries
        self._snapshots: list[_Snapshot] = []
        self._conflicts: list[tuple[int, Conflict]] = []
        # The index of the first write that had to be parsed.
        self._first_merged_index: int | None = None

    def invalidate(self, index: int) -> None:
        """Discard the replay of the writes from `index` on."""
        del self._snapshots[index:]
        while self._conflicts and self._conflicts[-1][0] >= index:
            self._conflicts.pop()
        if self._first_merged_index is not None and self._first_merged_index >= index:
            self._first_merged_index = None

    def invalidate_values(self) -> None:
        """Discard the snapshots of decoded writes, because decoding depends on the policy."""
        if self._first_merged_index is not None:
            self.invalidate(self._first_merged_index)

    def has_concurrent_writes(self) -> bool:
        self._replay_writes()
        return self._first_merged_index is not None

    def is_stopped_by_owner(self) -> bool:
        return bool(self._replay_writes().stops)

    def list_conflicts(self) -> list[Conflict]:
        """Return the conflicts, and the session's changes that the newest write lacks."""
        overwritten = self.get_overwritten_change()
        conflicts = [*(conflict for _, conflict in self._conflicts), overwritten]
        # A field that only Rota reads, such as `import_state`, has no difference to show.
        return [conflict for conflict in conflicts if conflict and conflict.differences]

    def get_overwritten_change(self) -> Conflict | None:
        """Return the session's changes that are inactive until its machine publishes a merge."""
        unpublished = self._replay_writes().unpublished
        if unpublished is None:
            return None
        newest = self._history.read_values(len(self._writes) - 1)
        keys = list_changed_keys(newest, unpublished.values) & unpublished.session_keys.keys()
        if not keys:
            return None
        write = max(
            (unpublished.session_keys[key] for key in keys), key=lambda entry: entry.sort_key
        )
        discarded = copy_values(newest, unpublished.values, keys)
        conflict_id = compute_conflict_id(write, "overwritten")
        return build_routine_conflict(conflict_id, self._writes[-1], newest, discarded)

    def get_pending_merge(self, author: Author) -> Routine | None:
        """Return the routine that `author` should publish in a merge entry now, if any."""
        snapshot, last_index = self._replay_writes(), len(self._writes) - 1
        if snapshot.unpublished is None or self._is_complete_merge(last_index, author):
            return None
        newest = self._read_version(last_index)
        values, session_keys = snapshot.unpublished
        differing_keys = list_changed_keys(split_routine(newest.routine), values)
        lacks_owner_values = bool(differing_keys - session_keys.keys())
        # An invalid owner edit is left for the owner to fix; an invalid session edit is replaced.
        if newest.invalid and (newest.author is Author.OWNER or author is Author.SESSION):
            return None
        if lacks_owner_values != (author is Author.OWNER):
            return None
        if author is Author.OWNER:
            if snapshot.merge_quota <= 0:
                return None
            values = copy_values(
                values, self._history.read_values(snapshot.owner_index), session_keys
            )
            values["state"] = max([values["state"], *snapshot.stops.values()])
        normalized = normalize_values(values)
        return join_values(normalized) if normalized else None

    def build_revision(self, routine: Routine | None, *, repeats_stop: bool = False) -> Revision:
        """Return the metadata for an edit that saves `routine` or, with None, for a merge entry.

        `repeats_stop` records the owner's pause although the routine is already paused.
        """
        snapshot, write_count = self._replay_writes(), len(self._writes)
        revision = Revision(self._writes[-1].id, write_count, snapshot.checksum, changed={})
        if routine is None:
            return revision._replace(is_merge=True)
        base = self._history.read_values(self._history.find_valid_index(write_count - 1))
        base["state"] = max([base["state"], *snapshot.stops.values()])
        changed = describe_edit(base, split_routine(routine))
        if repeats_stop:
            changed["state"] = hash_value(base["state"])
        cleared_stops = tuple(snapshot.stops) if "state" in changed else ()
        return revision._replace(changed=changed, cleared_stops=cleared_stops)

    def get_revision(self, index: int) -> Revision:
        """Return the metadata of the write at `index`, inferred if it has none."""
        self._replay_writes()
        write = self._writes[index]
        if revision := parse_revision(write):
            return revision
        if index == 0:
            return Revision(id=write.id)
        base_index = self._history.infer_base_index(index)
        changed = self._history.infer_changes(index, base_index)
        cleared_stops = tuple(self._snapshots[base_index].stops) if "state" in changed else ()
        return Revision(changed=changed, cleared_stops=cleared_stops, id=write.id)

    def _replay_writes(self) -> _Snapshot:
        for index in range(len(self._snapshots), len(self._writes)):
            self._snapshots.append(self._replay_write(index))
        return self._snapshots[-1]

    def _replay_write(self, index: int) -> _Snapshot:
        write, previous = self._writes[index], self._snapshots[-1] if index else _Snapshot()
        revision, by_owner = parse_revision(write), write.author == self._owner
        snapshot = previous._replace(checksum=crc32(write.id.encode(), previous.checksum))
        base_index = index - 1 if revision else self._history.infer_base_index(index)
        is_concurrent = (
            revision.checksum != previous.checksum if revision else base_index < index - 1
        )
        if by_owner:
            is_merge = revision is not None and revision.is_merge
            snapshot = snapshot._replace(
                stops=self._update_stops(index, revision, base_index, previous.stops),
                owner_index=index,
                merge_quota=previous.merge_quota + (-1 if is_merge else MAX_MERGES_PER_OWNER_EDIT),
            )
        needs_merge = is_concurrent or previous.unpublished or self._history.drops_fields(index)
        if not (index and needs_merge):
            return snapshot
        # If ancestors are missing, a merge would revert the writes that are still in transit.
        if write.type == "event.del" or (revision and self._lacks_ancestors(index, revision)):
            return snapshot._replace(unpublished=None)
        self._first_merged_index = self._first_merged_index or index
        changed = revision.changed if revision else self._history.infer_changes(index, base_index)
        ambiguous_keys = set()
        if is_concurrent and self._history.is_unversioned_owner_edit(index):
            ambiguous_keys = (
                self._history.infer_changes(index, index - 1).keys() - (changed or {}).keys()
            )
        unpublished = self._merge_write(index, changed, snapshot.stops, ambiguous_keys)
        return snapshot._replace(unpublished=unpublished)

    def _merge_write(
        self,
        index: int,
        changed: dict[str, str] | None,
        stops: Mapping[str, ActivationState],
        ambiguous_keys: set[str],
    ) -> _UnpublishedMerge | None:
        """Merge the write at `index`. `ambiguous_keys`, possible reverts, become conflicts."""
        write, version = self._writes[index], self._read_version(index)
        current = self._snapshots[index - 1].unpublished or self._start_merge(index - 1)
        if current is None or version.invalid:
            return current
        edited, by_owner = split_routine(version.routine), version.author is Author.OWNER
        if changed is None:
            # Two devices created the routine, so each value that differs is a conflict.
            changed = dict.fromkeys(edited, "")
        if not by_owner:
            # A session has one machine, so its edit supersedes its own unpublished value.
            own_keys = changed.keys() & current.session_keys.keys() & current.values.keys()
            changed = changed | {key: hash_value(current.values[key]) for key in own_keys}
        minimum_state = max(stops.values(), default=ActivationState.ENABLED)
        values, discarded = merge_edit(
            current.values, edited, changed, by_owner=by_owner, minimum_state=minimum_state
        )
        discarded = copy_values(discarded, edited, ambiguous_keys)
        if discarded != values:
            conflict = build_routine_conflict(compute_conflict_id(write), write, values, discarded)
            self._conflicts.append((index, conflict))
        differing_keys = list_changed_keys(edited, values)
        if not differing_keys:
            return None
        if by_owner:
            session_keys = {
                key: entry for key, entry in current.session_keys.items() if key in differing_keys
            }
        else:
            applied_keys = list_changed_keys(current.values, values)
            session_keys = current.session_keys | dict.fromkeys(applied_keys, write)
        return _UnpublishedMerge(values, session_keys)

    def _start_merge(self, last_index: int) -> _UnpublishedMerge | None:
        """Return the latest valid values before the first concurrent write, or None."""
        index = self._history.find_valid_index(last_index)
        if self._read_version(index).invalid:
            return None
        values, owner_index = self._history.read_values(index), self._snapshots[index].owner_index
        owner_values = self._history.read_values(owner_index) if owner_index >= 0 else {}
        session_keys = list_changed_keys(owner_values, values)
        return _UnpublishedMerge(values, dict.fromkeys(session_keys, self._writes[index]))

    def _update_stops(
        self,
        index: int,
        revision: Revision | None,
        base_index: int,
        stops: Mapping[str, ActivationState],
    ) -> Mapping[str, ActivationState]:
        """Return the active pauses and removals after the owner's write at `index`."""
        write, base = self._writes[index], self._writes[base_index]
        state = _read_state(write)
        if state is ActivationState.ENABLED and not stops:
            return stops
        if revision:
            if revision.changed is not None and "state" not in revision.changed:
                return stops
            cleared_ids = revision.cleared_stops
        elif index and (is_from_app(write) or base_index < index - 1):
            if state is _read_state(base):
                return stops
            cleared_ids = tuple(self._snapshots[base_index].stops)
        elif base.author == self._owner and state is _read_state(base) is ActivationState.ENABLED:
            # A further edit on a device that has not yet received the stop.
            return stops
        else:
            cleared_ids = tuple(stops)
        remaining = {
            stop_id: stop_state
            for stop_id, stop_state in stops.items()
            if stop_id not in cleared_ids
        }
        if state is not ActivationState.ENABLED:
            remaining[revision.id if revision else write.id] = state
        return remaining

    def _lacks_ancestors(self, index: int, revision: Revision) -> bool:
        is_parent_missing = bool(revision.parent) and revision.parent not in self._known_entries
        return is_parent_missing or revision.write_count > index

    def _is_complete_merge(self, index: int, author: Author) -> bool:
        """Return whether the write at `index` is `author`'s merge of all earlier writes."""
        write = self._writes[index]
        revision = parse_revision(write)
        return (
            revision is not None
            and revision.is_merge
            and revision.checksum == self._snapshots[index - 1].checksum
            and (write.author == self._owner) == (author is Author.OWNER)
        )


def _read_state(write: VerifiedEntry) -> ActivationState:
    fields = PayloadReader(write.payload.get("fields"))
    if write.type == "event.del" or fields.read_bool("removed"):
        return ActivationState.REMOVED
    return ActivationState.ENABLED if fields.read_bool("enabled", True) else ActivationState.PAUSED
