"""Index of the folded events, decoded as routines with versions and authors.

Events are decoded on first access, so old versions add no start-up time.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from rota.calendar.entries.approvals import ApprovalIndex
from rota.calendar.entries.ids import get_written_ms
from rota.calendar.entries.policies import PolicyIndex
from rota.calendar.entries.routine_codec import from_event, is_enabled
from rota.calendar.merge.routine_merge import RoutineMerge
from rota.calendar.trust_anchors import TrustAnchors
from rota.errors import RotaError
from rota.model import Author, Routine, RoutineState, Version, WritePolicy
from rota.model.permissions import check_session_permissions
from rota.scala import EVENT_TYPES, Fold, Payload, SortKey, VerifiedEntry

_UNAUTHORIZED_WRITE_MESSAGE = (
    "The session may not write this, so its key may have leaked. {} "
    "It runs if the owner saves it; `rota restore` brings back the version before."
)


class RoutineIndex(Mapping[str, RoutineState]):
    """Maps routine id to its current `RoutineState`, including removed and invalid routines."""

    def __init__(
        self, fold: Fold, anchors: TrustAnchors, policies: PolicyIndex, approvals: ApprovalIndex
    ) -> None:
        self._fold = fold
        self._anchors = anchors
        self._policies = policies
        self._approvals = approvals
        # A value is None until first access.
        self._states: dict[str, RoutineState | None] = {}
        # By routine id: the indexes of the owner's writes in the list of all writes.
        self._owner_write_indexes: dict[str, list[int]] = {}
        # By routine id: the indexes of the writes that ended a pause.
        self._resume_indexes: dict[str, list[int]] = {}
        # Created on first use.
        self._merges: dict[str, RoutineMerge] = {}
        # Routines with several writes that `list_merged_ids` has yet to replay, and its result.
        self._unreplayed_ids: set[str] = set()
        self._merged_ids: set[str] = set()

    def __getitem__(self, routine_id: str) -> RoutineState:
        routine_state = self._states[routine_id]
        if routine_state is None:
            routine_state = self._states[routine_id] = self._build_state(routine_id)
        return routine_state

    def __contains__(self, routine_id: object) -> bool:
        return routine_id in self._states

    def __iter__(self) -> Iterator[str]:
        return iter(self._states)

    def __len__(self) -> int:
        return len(self._states)

    def list_versions(self, routine_id: str) -> list[Version]:
        """Return all versions of `routine_id`, oldest first."""
        writes = self._fold.get_writes(routine_id) if routine_id in self else ()
        return [self._read_version(routine_id, index) for index in range(len(writes))]

    def list_earlier_versions(self, routine_id: str, since_ms: int, limit: int) -> list[Version]:
        """Return up to `limit` versions before the newest, oldest first.

        Stops at `since_ms`, at a pause, or at a change of the action or the reminders.
        """
        writes, newest = self._fold.get_writes(routine_id), self[routine_id].routine
        versions: list[Version] = []
        for index in range(len(writes) - 1)[: -limit - 1 : -1]:
            if get_written_ms(writes[index]) < since_ms or self._is_paused(routine_id, index):
                break
            version = self._read_version(routine_id, index)
            routine = version.routine
            has_same_series = (routine.action, routine.remind_min) == (
                newest.action,
                newest.remind_min,
            )
            if version.invalid or routine.removed or not has_same_series:
                break
            versions.append(version)
        return versions[::-1]

    def get_version(self, entry_id: str) -> Version | None:
        """Return the version that `entry_id` created, or None."""
        location = self._locate_write(entry_id)
        return self._read_version(*location) if location else None

    def iter_version_ids(self) -> Iterator[str]:
        """Yield the id of every version of every routine."""
        return (write.id for routine_id in self for write in self._fold.get_writes(routine_id))

    def get_previous_version(self, entry_id: str) -> Version | None:
        """Return the version that `entry_id` replaced, or None if it created the routine."""
        location = self._locate_write(entry_id)
        return (
            self._read_version(location[0], location[1] - 1) if location and location[1] else None
        )

    def is_revert(self, entry_id: str) -> bool:
        """Return whether `entry_id` is an owner write that reverts the session's latest changes."""
        replaced = self.get_previous_version(entry_id)
        if replaced is None or replaced.author is Author.OWNER:
            return False
        version = self.get_version(entry_id)
        if version is None or version.author is Author.SESSION or _is_equivalent(version, replaced):
            return False
        while replaced and replaced.author is Author.SESSION:
            replaced = self.get_previous_version(replaced.id)
            if _is_equivalent(version, replaced):
                return True
        return False

    def get_event(self, routine_id: str) -> Payload | None:
        """Return the latest Scala event, from which `build_put` copies the app-only keys."""
        writes = self._fold.get_writes(routine_id)
        return writes[-1].payload if writes and not self.is_deleted(routine_id) else None

    def is_deleted(self, routine_id: str) -> bool:
        """Return whether a Scala app deleted the event; it can then be restored only as new."""
        return self._fold.is_deleted(routine_id)

    def get_merge(self, routine_id: str) -> RoutineMerge:
        if routine_id not in self._merges:
            self._merges[routine_id] = RoutineMerge(
                self._fold.get_writes(routine_id),
                partial(self._read_version, routine_id),
                self._anchors.owner,
                self._fold.entries,
            )
        return self._merges[routine_id]

    def list_merged_ids(self) -> list[str]:
        """Return the ids of the routines that have had concurrent writes."""
        while self._unreplayed_ids:
            routine_id = self._unreplayed_ids.pop()
            if routine_id in self and self.get_merge(routine_id).has_concurrent_writes():
                self._merged_ids.add(routine_id)
        return sorted(routine_id for routine_id in self._merged_ids if routine_id in self)

    def get_writes(self, routine_id: str) -> Sequence[VerifiedEntry]:
        """Return the entries from which `list_versions` decodes the versions."""
        return self._fold.get_writes(routine_id)

    def refresh(self, routine_id: str, start: SortKey) -> None:
        """Update the indexes after the fold reprocessed the writes from `start` on."""
        writes = self._fold.get_writes(routine_id)
        if not writes or writes[0].type == "event.del":
            self._states.pop(routine_id, None)
            self._owner_write_indexes.pop(routine_id, None)
            self._resume_indexes.pop(routine_id, None)
            self._merges.pop(routine_id, None)
            return
        self._states[routine_id] = None
        first_index = bisect_left(writes, start, key=lambda write: write.sort_key)
        if merge := self._merges.get(routine_id):
            merge.invalidate(first_index)
        if len(writes) > 1:
            self._unreplayed_ids.add(routine_id)
        owner_indexes = self._owner_write_indexes.setdefault(routine_id, [])
        owner_indexes[bisect_left(owner_indexes, first_index) :] = (
            index
            for index in range(first_index, len(writes))
            if writes[index].author == self._anchors.owner
        )
        resume_indexes = self._resume_indexes.setdefault(routine_id, [])
        resume_indexes[bisect_left(resume_indexes, first_index) :] = (
            index
            for index in range(max(first_index, 1), len(writes))
            if self._is_paused(routine_id, index - 1) and not self._is_paused(routine_id, index)
        )

    def invalidate(self, routine_id: str) -> None:
        """Discard the cached state of `routine_id` after an approval or policy change."""
        if routine_id in self._states:
            self._states[routine_id] = None
        if merge := self._merges.get(routine_id):
            merge.invalidate_values()

    def _build_state(self, routine_id: str) -> RoutineState:
        writes, resume_indexes = self._fold.get_writes(routine_id), self._resume_indexes[routine_id]
        newest = self._read_version(routine_id, len(writes) - 1)
        owner_write = self._find_owner_write(routine_id, len(writes))
        return RoutineState(
            newest=newest,
            # A session can always stamp above the owner, so the owner's pause is read separately.
            paused_by_owner=owner_write is not None
            and (
                owner_write.type == "event.del"
                or not is_enabled(owner_write.payload)
                # A concurrent write does not clear it, even before a merge entry arrives.
                or (len(writes) > 1 and self.get_merge(routine_id).is_stopped_by_owner())
            ),
            commands_approved=not newest.invalid and self._approvals.is_approved(newest.routine),
            resumed_ms=get_written_ms(writes[resume_indexes[-1]]) if resume_indexes else 0,
        )

    def _is_paused(self, routine_id: str, index: int) -> bool:
        deciding_writes = (
            self._fold.get_writes(routine_id)[index],
            self._find_owner_write(routine_id, index + 1),
        )
        return not all(is_enabled(write.payload) for write in deciding_writes if write)

    def _locate_write(self, entry_id: str) -> tuple[str, int] | None:
        entry = self._fold.entries.get(entry_id)
        if entry is None or entry.type not in EVENT_TYPES or entry.get_text("id") not in self:
            return None
        writes = self._fold.get_writes(entry.get_text("id"))
        index = bisect_left(writes, entry.sort_key, key=lambda write: write.sort_key)
        return (
            (entry.get_text("id"), index)
            if index < len(writes) and writes[index] is entry
            else None
        )

    def _read_version(self, routine_id: str, index: int) -> Version:
        entry = self._fold.get_writes(routine_id)[index]
        if entry.type == "event.del":
            last = self._read_version(routine_id, index - 1).routine
            routine, validation_error = replace(last, removed=True, enabled=False), ""
        else:
            routine, validation_error = from_event(entry.payload, self._policies.current.zone)
            if not (validation_error or routine.removed or entry.author == self._anchors.owner):
                validation_error = self._find_permission_violation(routine, index)
        return Version(
            id=entry.id,
            author=self._anchors.get_author_role(entry),
            written_ms=get_written_ms(entry),
            routine=routine,
            invalid=validation_error,
        )

    def _find_owner_write(self, routine_id: str, end_index: int) -> VerifiedEntry | None:
        owner_indexes = self._owner_write_indexes[routine_id]
        earlier_count = bisect_left(owner_indexes, end_index)
        return (
            self._fold.get_writes(routine_id)[owner_indexes[earlier_count - 1]]
            if earlier_count
            else None
        )

    def _find_permission_violation(self, routine: Routine, index: int) -> str:
        """Return why the session was not permitted to write `routine` at `index`, or ""."""
        sort_key = self._fold.get_writes(routine.id)[index].sort_key
        if self._policies.get_write_policy_at(sort_key) is not WritePolicy.FREE:
            return _UNAUTHORIZED_WRITE_MESSAGE.format(
                "It was not allowed to change anything by itself."
            )
        owner_write = self._find_owner_write(routine.id, index)
        owner_routine = (
            from_event(owner_write.payload, self._policies.current.zone)[0] if owner_write else None
        )
        try:
            check_session_permissions(owner_routine, routine)
        except RotaError as error:
            return _UNAUTHORIZED_WRITE_MESSAGE.format(error)
        return ""


def _is_equivalent(version: Version, other: Version | None) -> bool:
    """Return whether both have equal routines. `other=None` equals a removed routine."""
    if other is None or other.routine.removed:
        return version.routine.removed
    return version.routine == other.routine
