"""Policy entries. Each contains only the settings that it changes, and the latest value of each
setting applies, so raising a cap on one device cannot undo a concurrent pause on another."""

from bisect import bisect_left, insort
from dataclasses import replace
from typing import Any

from rota.calendar.entries import entry_types
from rota.calendar.entries.ids import get_written_ms
from rota.calendar.entries.signer import EntryDraft
from rota.errors import RotaError
from rota.model import Policy, WritePolicy
from rota.model.policy import Pause
from rota.scala import Entry, SortKey, round_portably

# Payload key -> (attribute of `Policy`, permitted JSON types).
_SETTINGS: dict[str, tuple[str, tuple[type, ...]]] = {
    "zone": ("zone", (str,)),
    "maxWakes": ("max_wakes", (int,)),
    "maxRuns": ("max_runs", (int,)),
    "maxCost": ("max_cost_usd", (int, float)),
    "quiet": ("quiet", (str,)),
    "responsibilities": ("responsibilities", (str,)),
    "paused": ("paused", (bool,)),
    "writes": ("writes", (str,)),
}


def build_policy(desired: Policy, current: Policy | None = None) -> EntryDraft:
    """Build an entry with the settings of `desired` that differ from `current` (all, if None).

    Raises BadInputError if `desired` is invalid.
    """
    desired.validate()
    desired = replace(desired, max_cost_usd=round_portably(desired.max_cost_usd))
    changed_settings = {
        key: getattr(desired, name)
        for key, (name, _) in _SETTINGS.items()
        if current is None or getattr(desired, name) != getattr(current, name)
    }
    return EntryDraft(entry_types.POLICY, changed_settings)


def list_settings(entry: Entry) -> dict[str, Any]:
    """Return the settings in a policy entry that have a valid value, by payload key."""
    return {
        key: entry.payload[key]
        for key, (name, types) in _SETTINGS.items()
        if type(entry.payload.get(key)) in types and _parse_setting(name, entry.payload[key])
    }


def _parse_setting(name: str, value: Any) -> dict[str, Any] | None:
    try:
        setting: dict[str, Any] = {name: WritePolicy(value) if name == "writes" else value}
        Policy(**setting).validate()
    except (RotaError, ValueError):
        return None
    return setting


class PolicyIndex:
    """Folds policy entries into `current`, and records the history of `writes` and `paused`."""

    def __init__(self) -> None:
        self.current = Policy()
        self._sort_key_by_setting: dict[str, SortKey] = {}
        self._write_policy_history: list[tuple[SortKey, WritePolicy]] = []
        # (sort key, value, write time in ms) of each write of `paused`.
        self._pause_writes: list[tuple[SortKey, bool, int]] = []

    def list_pauses(self) -> list[Pause]:
        """Return the pauses that have ended, oldest first."""
        pauses, start_ms = [], None
        for _, paused, written_ms in self._pause_writes:
            if paused and start_ms is None:
                start_ms = written_ms
            elif not paused and start_ms is not None:
                pauses.append(Pause(start_ms, written_ms))
                start_ms = None
        return pauses

    def get_write_policy_at(self, sort_key: SortKey) -> WritePolicy:
        """Return the session's write policy in effect immediately before `sort_key`."""
        index = bisect_left(self._write_policy_history, (sort_key,))
        return self._write_policy_history[index - 1][1] if index else WritePolicy.FREE

    def add(self, entry: Entry) -> None:
        # Invalid values are ignored: the previous value is safer than the default.
        for key, value in list_settings(entry).items():
            self._apply_setting(_SETTINGS[key][0], value, entry.sort_key)
            if key == "paused":
                insort(self._pause_writes, (entry.sort_key, value, get_written_ms(entry)))

    def _apply_setting(self, name: str, value: Any, sort_key: SortKey) -> None:
        setting: dict[str, Any] = {name: WritePolicy(value) if name == "writes" else value}
        if name == "writes":
            insort(self._write_policy_history, (sort_key, setting[name]))
        if sort_key > self._sort_key_by_setting.get(name, ()):
            self.current = replace(self.current, **setting)
            self._sort_key_by_setting[name] = sort_key
