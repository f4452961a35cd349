"""Which pending occurrences still run after a schedule change or a session pause."""

from collections.abc import Sequence
from typing import NamedTuple

from rota.model import MissedRunPolicy
from rota.model.policy import Pause
from rota_runner.rules.occurrences import MAX_BACKLOG, OccurrenceRange, SeriesTiming


class ScheduleChange(NamedTuple):
    oldest_retained_ms: int | None
    """The oldest pending occurrence that both schedules contain."""
    dropped: list[OccurrenceRange]
    """Pending occurrences that only the old schedule contains, oldest first."""
    excluded_ms: list[int]
    """Occurrences after `oldest_retained_ms` that only the new schedule contains."""


def compare_schedules(
    old: SeriesTiming, new: SeriesTiming, after_ms: int, until_ms: int
) -> ScheduleChange:
    """Classify the occurrences in (after_ms, until_ms], visiting at most the newest MAX_BACKLOG."""
    oldest_retained_ms: int | None = None
    dropped: list[OccurrenceRange | None] = []
    excluded_ms: list[int] = []
    for _ in range(MAX_BACKLOG):
        due_ms = new.get_last_until(until_ms)
        if due_ms is None or due_ms <= after_ms:
            break
        dropped.append(old.get_range(due_ms, until_ms))
        if old.has_occurrence(due_ms):
            oldest_retained_ms = due_ms
        else:
            excluded_ms.append(due_ms)
        until_ms = due_ms - 1
    older_range = old.get_range(after_ms, until_ms)
    if older_range and older_range == new.get_range(after_ms, until_ms):
        # Occurrences beyond MAX_BACKLOG never run, so equal counts and end times suffice.
        oldest_retained_ms = new.get_next_after(after_ms)
    else:
        dropped.append(older_range)
    return ScheduleChange(
        oldest_retained_ms,
        [occurrences for occurrences in reversed(dropped) if occurrences],
        sorted(ms for ms in excluded_ms if oldest_retained_ms and ms > oldest_retained_ms),
    )


class PauseSplit(NamedTuple):
    skipped: list[tuple[OccurrenceRange, bool]]
    """Occurrences that do not run, oldest first, and whether they were due inside a pause."""
    until_ms: int
    """The inclusive end of the range from which the next occurrence to run is chosen."""


def split_at_pauses(
    timing: SeriesTiming, pauses: Sequence[Pause], cursor_ms: int, now_ms: int
) -> PauseSplit:
    """Find the unpaused range of (cursor_ms, now_ms] to run from, and what precedes it.

    That is the oldest range with an occurrence for `Missed.ALL`, and otherwise the newest.
    """
    ranges: list[tuple[OccurrenceRange, bool]] = []
    boundaries = [
        edge for pause in pauses for edge in ((pause.start_ms, False), (pause.end_ms, True))
    ]
    for boundary_ms, is_paused in (*boundaries, (now_ms, False)):
        until_ms = min(boundary_ms, now_ms)
        if until_ms > cursor_ms:
            if occurrences := timing.get_range(cursor_ms, until_ms):
                ranges.append((occurrences, is_paused))
            cursor_ms = until_ms
    unpaused = [index for index, (_, is_paused) in enumerate(ranges) if not is_paused]
    if not unpaused:
        return PauseSplit(ranges, now_ms)
    index = unpaused[0 if timing.missed is MissedRunPolicy.ALL else -1]
    return PauseSplit(ranges[:index], ranges[index][0].newest_ms)
