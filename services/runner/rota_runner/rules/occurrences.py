"""Selects the occurrences that run or are skipped, including after wall clock changes."""

from bisect import bisect_left
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from rota.model import MissedRunPolicy, Routine, RunRequest
from rota.recurrence import Schedule
from rota.units import DAY_MS, HOUR_MS, MINUTE_MS
from rota_runner.store.progress import Progress

# A run delayed by more than this is marked late, or skipped under `Missed.SKIP`.
LATE_MS = 30_000
# The minimum time after an event's start during which its reminder is still sent.
REMINDER_GRACE_MS = 15 * MINUTE_MS
# `Missed.ALL` runs at most this many occurrences, the newest: nearly three years if daily.
MAX_BACKLOG = 1_000
# The maximum time for an edit to replicate to an offline machine. An older timestamp is
# treated as clock skew.
MAX_REPLICATION_DELAY_MS = 30 * DAY_MS
# A run request that expires later than this from now was dated by a clock ahead of this one.
MAX_REQUEST_LIFETIME_MS = HOUR_MS


class OccurrenceRange(NamedTuple):
    """Consecutive occurrences. If they are skipped, they share one ledger entry."""

    newest_ms: int
    occurrence_count: int


class CatchUpPlan(NamedTuple):
    """The occurrence to run next, if any, and the earlier occurrences to skip."""

    skipped: OccurrenceRange | None
    next_due_ms: int | None


@dataclass(frozen=True, slots=True)
class SeriesTiming:
    """A schedule whose occurrences are due `lead_ms` early, with its rules for late runs."""

    schedule: Schedule
    lead_ms: int = 0
    missed: MissedRunPolicy = MissedRunPolicy.LATEST
    max_late_ms: int = 0

    @classmethod
    def from_action(cls, routine: Routine) -> Self:
        return cls(routine.schedule, 0, routine.missed, routine.max_late_ms)

    @classmethod
    def from_reminder(cls, routine: Routine, minutes: int) -> Self:
        """Return the timing of a reminder `minutes` before the event, valid until its end."""
        lead_ms = minutes * MINUTE_MS
        max_late_ms = lead_ms + max(routine.duration_ms, REMINDER_GRACE_MS)
        return cls(routine.schedule, lead_ms, MissedRunPolicy.LATEST, max_late_ms)

    def get_next_after(self, after_ms: int) -> int | None:
        start_ms = self.schedule.find_next_occurrence(after_ms + self.lead_ms)
        return None if start_ms is None else start_ms - self.lead_ms

    def get_last_until(self, until_ms: int) -> int | None:
        start_ms = self.schedule.find_last_occurrence(until_ms + self.lead_ms)
        return None if start_ms is None else start_ms - self.lead_ms

    def exclude_occurrences(self, due_times_ms: Collection[int]) -> Self:
        if not due_times_ms:
            return self
        excluded = {due_ms + self.lead_ms for due_ms in due_times_ms}
        schedule = replace(
            self.schedule,
            added_ms=tuple(ms for ms in self.schedule.added_ms if ms not in excluded),
            skipped_ms=tuple(sorted(excluded.union(self.schedule.skipped_ms))),
        )
        return replace(self, schedule=schedule)

    def get_range(self, after_ms: int, until_ms: int) -> OccurrenceRange | None:
        """Return the occurrences in (after_ms, until_ms] without enumerating them."""
        after_ms, until_ms = after_ms + self.lead_ms, until_ms + self.lead_ms
        first_times_ms = self.schedule.list_occurrences(after_ms, until_ms, 2)
        if len(first_times_ms) < 2:  # The common case, which avoids the slower `count_between`.
            return OccurrenceRange(first_times_ms[0] - self.lead_ms, 1) if first_times_ms else None
        newest_ms = self.schedule.find_last_occurrence(until_ms) or first_times_ms[-1]
        return OccurrenceRange(
            newest_ms - self.lead_ms, self.schedule.count_occurrences(after_ms, until_ms)
        )

    def has_occurrence(self, due_ms: int) -> bool:
        return self.get_next_after(due_ms - 1) == due_ms

    def is_too_late(self, due_ms: int, now_ms: int) -> bool:
        return 0 < self.max_late_ms < now_ms - due_ms


def plan_catch_up(
    timing: SeriesTiming, cursor_ms: int, until_ms: int, *, now_ms: int, blocked_until_ms: int
) -> CatchUpPlan:
    """Select the next occurrence to run in (cursor_ms, until_ms], and the earlier ones to skip.

    The runner blocked the series until `blocked_until_ms`; `Missed.SKIP` ignores that delay.
    """
    due_range = timing.get_range(cursor_ms, until_ms)
    if due_range is None:
        return CatchUpPlan(None, None)
    if timing.is_too_late(due_range.newest_ms, now_ms) or (
        timing.missed is MissedRunPolicy.SKIP
        and now_ms - max(due_range.newest_ms, blocked_until_ms) > LATE_MS
    ):
        return CatchUpPlan(due_range, None)
    if timing.missed is not MissedRunPolicy.ALL or due_range.occurrence_count == 1:
        older_range = (
            timing.get_range(cursor_ms, due_range.newest_ms - 1)
            if due_range.occurrence_count > 1
            else None
        )
        return CatchUpPlan(older_range, due_range.newest_ms)

    def can_catch_up_from(after_ms: int) -> bool:
        remaining = timing.get_range(after_ms, until_ms)
        return not timing.is_too_late(after_ms + 1, now_ms) and (
            remaining is None or remaining.occurrence_count <= MAX_BACKLOG
        )

    start_ms = cursor_ms
    if not can_catch_up_from(start_ms):
        start_ms += bisect_left(range(cursor_ms, until_ms), True, key=can_catch_up_from)
    return CatchUpPlan(timing.get_range(cursor_ms, start_ms), timing.get_next_after(start_ms))


def get_effective_save_ms(written_ms: int, now_ms: int, *, not_before_ms: int) -> int:
    """Return the time from which a new version's occurrences count, at least `not_before_ms`.

    The result may exceed `now_ms`, because the skewed clock may be the local one.
    """
    return max(
        now_ms if written_ms < now_ms - MAX_REPLICATION_DELAY_MS else written_ms, not_before_ms
    )


def is_future_dated(request: RunRequest, now_ms: int) -> bool:
    """True if the author's clock is ahead, or `request` is old and this clock was set back."""
    return request.expires_ms > now_ms + MAX_REQUEST_LIFETIME_MS


def adjust_cursor_for_clock_jump(
    progress: Progress, now_ms: int, *, floor_ms: int
) -> tuple[int, int]:
    """Return `cursor_ms` and `furthest_ms`, adjusted for a change of the wall clock.

    A cursor after `now_ms` moves back; otherwise a clock that was a year ahead would block the
    routine for a year. The ledger prevents duplicate runs only after `floor_ms`, its pruning
    boundary, so the cursor never moves below that.
    """
    cursor_ms, furthest_ms = progress.cursor_ms, progress.furthest_ms
    if now_ms < cursor_ms:
        return min(cursor_ms, max(now_ms, floor_ms)), max(cursor_ms, furthest_ms)
    if furthest_ms <= now_ms:
        return max(cursor_ms, furthest_ms), 0
    return cursor_ms, furthest_ms
