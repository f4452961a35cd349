"""Detects conflicts between concurrent policy changes, which `PolicyIndex` merges by key.

An entry's `revision` lists the values that it replaces and the pauses that it clears. A pause
overrides a concurrent resume, through a merge entry that repeats the pause.
"""

from bisect import insort
from typing import Any, NamedTuple

from rota.calendar.entries import entry_types
from rota.calendar.entries.ids import get_written_ms
from rota.calendar.entries.payload_reader import PayloadReader
from rota.calendar.entries.policies import list_settings
from rota.calendar.entries.signer import EntryDraft
from rota.calendar.merge.conflicts import Conflict, compute_conflict_id
from rota.model import Difference
from rota.scala import Entry

_LABELS = {"maxWakes": "max wakes", "maxRuns": "max runs", "maxCost": "max cost"}


class _ReplayState(NamedTuple):
    # By payload key, as `PolicyIndex` parses them.
    settings: dict[str, Any]
    pause_ids: set[str]
    conflicts: list[Conflict]


class PolicyMerge:
    """Replays policy entries in log order to find conflicts and uncleared pauses."""

    def __init__(self) -> None:
        # In log order.
        self.entries: list[Entry] = []
        self._cached_replay: _ReplayState | None = None

    def add(self, entry: Entry) -> None:
        insort(self.entries, entry, key=lambda other: other.sort_key)
        self._cached_replay = None

    def list_conflicts(self) -> list[Conflict]:
        return self._replay_entries().conflicts

    def attach_revision(self, draft: EntryDraft) -> EntryDraft:
        """Return the policy `draft` with the values that it replaces in the known entries."""
        settings, pause_ids, _ = self._replay_entries()
        revision = {
            "parent": self.entries[-1].id if self.entries else "",
            "replaces": {key: settings[key] for key in draft.payload if key in settings},
            "lifts": sorted(pause_ids) if "paused" in draft.payload else [],
        }
        return EntryDraft(draft.type, draft.payload | {"revision": revision})

    def get_pending_merge(self) -> EntryDraft | None:
        """Return a merge entry if the latest `paused` value differs from the merged one."""
        settings, pause_ids, _ = self._replay_entries()
        if settings.get("paused", False) == bool(pause_ids) or self._lacks_ancestors():
            return None
        return EntryDraft(
            entry_types.POLICY, {"paused": bool(pause_ids), "revision": {"merge": True}}
        )

    def _lacks_ancestors(self) -> bool:
        known_ids = {"", *(entry.id for entry in self.entries)}
        parents = (
            PayloadReader(entry.payload.get("revision")).read_text("parent")
            for entry in self.entries
        )
        return not known_ids.issuperset(parents)

    def _replay_entries(self) -> _ReplayState:
        if self._cached_replay is None:
            self._cached_replay = _ReplayState({}, set(), [])
            for entry in self.entries:
                _replay_entry(self._cached_replay, entry)
        return self._cached_replay


def get_pause_id(entry: Entry) -> str:
    """Return the id of the pause in `entry`. A migrated copy keeps the id of its original."""
    return PayloadReader(entry.payload.get("revision")).read_text("id") or entry.id


def _replay_entry(replay: _ReplayState, entry: Entry) -> None:
    settings, pause_ids, conflicts = replay
    written_settings, metadata = list_settings(entry), entry.payload.get("revision")
    revision, field_differences = PayloadReader(metadata), []
    replaced = metadata.get("replaces") if isinstance(metadata, dict) else None
    if "paused" in written_settings and not revision.read_bool("merge"):
        # An entry without `replaces` (release 0.1.0) clears all earlier pauses.
        cleared_ids = set(pause_ids) if replaced is None else map(str, revision.read_list("lifts"))
        pause_ids.difference_update(cleared_ids)
        if written_settings["paused"]:
            pause_ids.add(get_pause_id(entry))
        elif pause_ids:
            field_differences.append(Difference("paused", "no", "yes"))
    if isinstance(replaced, dict):
        field_differences += (
            Difference(_LABELS.get(key, key), str(settings[key]), str(value))
            for key, value in written_settings.items()
            if key != "paused" and settings.get(key, value) not in (value, replaced.get(key))
        )
    settings.update(written_settings)
    if field_differences:
        conflict_id, at_ms = compute_conflict_id(entry), get_written_ms(entry)
        conflicts.append(
            Conflict(
                id=conflict_id,
                sort_key=entry.sort_key,
                at_ms=at_ms,
                differences=tuple(field_differences),
            )
        )
