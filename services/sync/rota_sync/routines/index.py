"""Indexes a calendar's routines by title, id prefix and source, so that no write scans them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rota.model import Action, Routine, RoutineState
from rota.model.cost import to_micros
from rota.units import DAY_MS, HOUR_MS

# A shorter prefix is more likely a mistyped title than an id.
MIN_PREFIX_CHARS = 4
# A routine that has passed its end date is removed from the total load within this time.
_TOTAL_LOAD_TTL_MS = HOUR_MS
# A failed one-time routine stays in reports for this long, unless it is removed.
RECENT_WINDOW_MS = 7 * DAY_MS


class DailyLoad(NamedTuple):
    """The maximum daily wakes and cost of recurring prompts, ignoring caps."""

    wakes: int = 0
    cost_micros: int = 0

    @classmethod
    def from_routine(cls, routine: Routine, now_ms: int) -> "DailyLoad":
        if not (routine.action is Action.PROMPT and routine.enabled and routine.schedule.repeats):
            return cls()
        wakes = routine.schedule.get_max_per_day(now_ms)
        return cls(wakes, wakes * to_micros(routine.max_cost_usd))

    def add(self, other: "DailyLoad", *, factor: int = 1) -> "DailyLoad":
        return DailyLoad(
            self.wakes + factor * other.wakes, self.cost_micros + factor * other.cost_micros
        )


def normalize_title(title: str) -> str:
    return " ".join(title.casefold().split())


def is_finished(routine_state: RoutineState, now_ms: int) -> bool:
    """Return whether no occurrence remains or is in progress. False for an invalid routine."""
    routine = routine_state.routine
    next_due_ms = routine.schedule.find_next_occurrence(now_ms - routine.duration_ms)
    return next_due_ms is None and not routine_state.newest.invalid


class NoticeIndexEntry(NamedTuple):
    """A burst of changes or an incident, in inbox order. Only a burst has `covered_ids`."""

    at_ms: int
    id: str
    covered_ids: tuple[str, ...]
    is_open: bool


class RoutineIndex:
    """A lazy index: routines passed to `invalidate` are reindexed on the next query."""

    def __init__(self, routines: Mapping[str, RoutineState]) -> None:
        self._routines = routines
        self._unindexed_ids = set(routines)
        self._stale_load_ids = set(routines)
        self._indexed_routines: dict[str, Routine] = {}
        self._ids_by_title: defaultdict[str, set[str]] = defaultdict(set)
        self._ids_by_prefix: defaultdict[str, set[str]] = defaultdict(set)
        self._ids_by_source: defaultdict[str, set[str]] = defaultdict(set)
        self._routine_count = 0
        self._loads: dict[str, DailyLoad] = {}
        self._total_load = DailyLoad()
        self._loads_computed_ms = 0
        self._recent_ids = dict.fromkeys(routines)
        self._recent_filtered_ms = 0
        # Newest first. The inbox populates it, and any entry except a run summary clears it.
        self.notices: list[NoticeIndexEntry] | None = None

    def invalidate(self, routine_ids: Iterable[str]) -> None:
        self._unindexed_ids.update(routine_ids)
        self._stale_load_ids.update(routine_ids)
        self._recent_ids |= dict.fromkeys(routine_ids)

    def list_recent(self, now_ms: int) -> list[RoutineState]:
        """Return routines that are neither removed nor finished for over RECENT_WINDOW_MS.

        An excluded routine is not examined again until it changes or the clock is set back.
        """
        candidate_ids = self._recent_ids if now_ms >= self._recent_filtered_ms else self._routines
        self._recent_filtered_ms = now_ms
        recent_states = {
            routine_id: routine_state
            for routine_id in candidate_ids
            if not (routine_state := self._routines[routine_id]).routine.removed
            and not is_finished(routine_state, now_ms - RECENT_WINDOW_MS)
        }
        self._recent_ids = dict.fromkeys(recent_states)
        return list(recent_states.values())

    def find_by_title(self, title: str) -> Iterable[str]:
        """Return the ids of the routines with `title`, including removed ones."""
        self._refresh()
        return self._ids_by_title.get(normalize_title(title), ())

    def find_by_prefix(self, prefix: str) -> list[str]:
        self._refresh()
        candidate_ids = self._ids_by_prefix.get(prefix[:MIN_PREFIX_CHARS], ())
        return [routine_id for routine_id in candidate_ids if routine_id.startswith(prefix)]

    def find_by_source(self, source: str) -> str | None:
        self._refresh()
        return min(self._ids_by_source.get(source, ()), default=None)

    def count_routines(self) -> int:
        """Return the number of routines, excluding removed ones."""
        self._refresh()
        return self._routine_count

    def get_routine_load(self, routine_id: str, now_ms: int) -> DailyLoad:
        self.get_total_load(now_ms)
        return self._loads.get(routine_id, DailyLoad())

    def get_total_load(self, now_ms: int) -> DailyLoad:
        if abs(now_ms - self._loads_computed_ms) > _TOTAL_LOAD_TTL_MS:
            self._loads_computed_ms = now_ms
            self._stale_load_ids.update(self._loads)
        while self._stale_load_ids:
            routine_id = self._stale_load_ids.pop()
            routine_state = self._routines[routine_id]
            load = (
                DailyLoad.from_routine(routine_state.routine, now_ms)
                if routine_state.enabled
                else DailyLoad()
            )
            previous_load = self._loads.pop(routine_id, DailyLoad())
            self._total_load = self._total_load.add(load).add(previous_load, factor=-1)
            if load.wakes:
                self._loads[routine_id] = load
        return self._total_load

    def _refresh(self) -> None:
        while self._unindexed_ids:
            routine_id = self._unindexed_ids.pop()
            if previous := self._indexed_routines.get(routine_id):
                self._ids_by_title[normalize_title(previous.title)].discard(routine_id)
                self._ids_by_source[previous.source].discard(routine_id)
                self._routine_count -= not previous.removed
            routine = self._indexed_routines[routine_id] = self._routines[routine_id].routine
            self._ids_by_title[normalize_title(routine.title)].add(routine_id)
            self._ids_by_prefix[routine_id[:MIN_PREFIX_CHARS]].add(routine_id)
            if routine.source and not routine.removed:
                self._ids_by_source[routine.source].add(routine_id)
            self._routine_count += not routine.removed
