"""Expand rules to instants. All times in this module are in whole seconds.

A rule selects wall times, and the zone converts them to instants:

- a wall time in a gap occurs once, shifted forward by the length of the gap;
- a repeated wall time occurs at its first instance, and also at the second if the rule covers
  every hour of the day, so that `*/5 * * * *` has no one-hour interruption;
- a plain interval of seconds, minutes or hours counts elapsed time and ignores the zone.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from operator import itemgetter
from typing import NamedTuple
from zoneinfo import ZoneInfo

from rota.recurrence.expansion.bitmasks import (
    DAY_COUNT,
    MaskLayer,
    RulePattern,
    build_layers,
    extract_bits,
    find_lowest_bit,
    find_next_day,
)
from rota.recurrence.zones import (
    DAY_S,
    END_WALL_S,
    FIRST_WALL_S,
    MAX_MS,
    OffsetPeriod,
    list_offset_periods,
)

_PERIOD_START_KEY = itemgetter(0)
END_S = MAX_MS // 1000
# Up to this count, iterating over the occurrences is faster than searching the masks.
_MAX_ITERATED_COUNT = 60


class BoundedPattern(NamedTuple):
    """The wall times of `pattern` from `first_wall_s` to `last_wall_s`, inclusive."""

    pattern: RulePattern
    first_wall_s: int
    last_wall_s: int = END_WALL_S - 1

    def find_next(self, wall_s: int) -> int | None:
        day, second = divmod(max(wall_s, self.first_wall_s, FIRST_WALL_S) - FIRST_WALL_S, DAY_S)
        if (time := self.pattern.single_time_s) is not None:
            # Fast path for the common case: the cached lookup is shared by rules with equal days.
            earliest = (
                FIRST_WALL_S
                + find_next_day(self.pattern.days, day + (second > time)) * DAY_S
                + time
            )
            return earliest if earliest <= self.last_wall_s else None
        earliest = END_WALL_S
        for days, times in build_layers(self.pattern):
            remaining_days = days >> day
            if remaining_days & 1 and (remaining_times := times >> second):
                earliest = min(
                    earliest, FIRST_WALL_S + day * DAY_S + second + find_lowest_bit(remaining_times)
                )
            elif remaining_days > 1:
                next_day = day + 1 + find_lowest_bit(remaining_days >> 1)
                earliest = min(earliest, FIRST_WALL_S + next_day * DAY_S + find_lowest_bit(times))
        return earliest if earliest <= self.last_wall_s else None

    def find_previous(self, wall_s: int) -> int | None:
        day, second = divmod(min(wall_s, self.last_wall_s) - FIRST_WALL_S, DAY_S)
        latest = -1
        for days, times in build_layers(self.pattern) if day >= 0 else ():
            if days >> day & 1 and (earlier_times := extract_bits(times, 0, second + 1)):
                latest = max(latest, day * DAY_S + earlier_times.bit_length() - 1)
            elif earlier_days := extract_bits(days, 0, day):
                latest = max(
                    latest, (earlier_days.bit_length() - 1) * DAY_S + times.bit_length() - 1
                )
        return FIRST_WALL_S + latest if latest >= max(0, self.first_wall_s - FIRST_WALL_S) else None

    def build_window_mask(self, wall_s: int, length: int) -> int:
        """Return a mask of the matching seconds in [wall_s, wall_s + length); bit 0 is `wall_s`."""
        low, high = (
            max(wall_s, self.first_wall_s, FIRST_WALL_S),
            min(wall_s + length - 1, self.last_wall_s),
        )
        if low > high:
            return 0
        first_day, second = divmod(low - FIRST_WALL_S, DAY_S)
        mask = 0
        for day in range(first_day, (high - FIRST_WALL_S) // DAY_S + 1):
            for days, times in build_layers(self.pattern):
                if days >> day & 1:
                    mask |= times << (day - first_day) * DAY_S
        return extract_bits(mask, second, high - low + 1) << (low - wall_s)

    def limit_count(self, count: int) -> "BoundedPattern":
        """Return a copy that ends after its first `count` wall times."""
        if self.pattern.single_time_s is not None and count <= _MAX_ITERATED_COUNT:
            wall_s = self.first_wall_s - 1
            for _ in range(count):
                if (next_wall_s := self.find_next(wall_s + 1)) is None:
                    return self
                wall_s = next_wall_s
            return self._replace(last_wall_s=wall_s)
        day = (self.first_wall_s - FIRST_WALL_S) // DAY_S
        midnight_s = FIRST_WALL_S + day * DAY_S
        layer_sizes = [
            (days >> day, times.bit_count()) for days, times in build_layers(self.pattern)
        ]
        excluded_count = (
            self._replace(first_wall_s=midnight_s)
            .build_window_mask(midnight_s, self.first_wall_s - midnight_s)
            .bit_count()
        )

        def count_within_days(day_count: int) -> int:
            range_mask = (1 << day_count) - 1
            return (
                sum((days & range_mask).bit_count() * size for days, size in layer_sizes)
                - excluded_count
            )

        whole_days = bisect_left(range(1, DAY_COUNT - day + 1), count, key=count_within_days)
        if whole_days >= DAY_COUNT - day:
            return self
        midnight_s += whole_days * DAY_S
        remaining_count = count - max(count_within_days(whole_days), 0)
        times = self.build_window_mask(midnight_s, DAY_S)
        second = bisect_left(
            range(DAY_S), remaining_count, key=lambda s: extract_bits(times, 0, s + 1).bit_count()
        )
        return self._replace(last_wall_s=min(self.last_wall_s, midnight_s + second))


def _build_union_mask(patterns: Sequence[BoundedPattern], wall_s: int, length: int) -> int:
    mask = 0
    for pattern in patterns:
        mask |= pattern.build_window_mask(wall_s, length)
    return mask


def _count_wall_times(patterns: Sequence[BoundedPattern], low: int, end: int) -> int:
    """Count the distinct wall times in [low, end)."""
    low, end = max(low, FIRST_WALL_S), min(end, END_WALL_S)
    if low >= end:
        return 0
    # Days that contain a boundary are counted individually, and the others per partition.
    boundaries = {
        low,
        end - 1,
        *(wall_s for pattern in patterns for wall_s in (pattern.first_wall_s, pattern.last_wall_s)),
    }
    first_day, day_count = (low - FIRST_WALL_S) // DAY_S, (end - 1) // DAY_S - low // DAY_S + 1
    total, interior_days = 0, (1 << day_count) - 1
    for midnight_s in {wall_s - wall_s % DAY_S for wall_s in boundaries if low <= wall_s < end}:
        start = max(low, midnight_s)
        total += _build_union_mask(
            patterns, start, min(end, midnight_s + DAY_S) - start
        ).bit_count()
        interior_days ^= 1 << (midnight_s // DAY_S - low // DAY_S)
    partitions = _partition_days(patterns, first_day, interior_days)
    return total + sum(times.bit_count() * days.bit_count() for days, times in partitions)


def _partition_days(
    patterns: Sequence[BoundedPattern], first_day: int, requested_days: int
) -> list[MaskLayer]:
    """Return `patterns` as layers with disjoint days, within `requested_days` from `first_day`."""
    partitions = [MaskLayer(requested_days, 0)]
    for pattern in patterns:
        start_index = max((pattern.first_wall_s - FIRST_WALL_S) // DAY_S - first_day, 0)
        end_index = min(
            (pattern.last_wall_s - FIRST_WALL_S) // DAY_S - first_day + 1,
            requested_days.bit_length(),
        )
        for days, times in build_layers(pattern.pattern) if start_index < end_index else ():
            days = (
                extract_bits(days, first_day + start_index, end_index - start_index) << start_index
            )
            intersections = [
                MaskLayer(shared_days, partition.times | times)
                for partition in partitions
                if (shared_days := partition.days & days)
            ]
            partitions = [
                partition._replace(days=other_days)
                for partition in partitions
                if (other_days := partition.days & ~days)
            ]
            partitions += intersections
    return [partition for partition in partitions if partition.times]


@dataclass(frozen=True, slots=True)
class WallTimeSeries:
    """The instants whose wall time in `zone` matches any of `patterns`."""

    zone: ZoneInfo
    patterns: tuple[BoundedPattern, ...]

    @property
    def _has_single_time(self) -> bool:
        """Whether the series has one time of day, so that all its days are equivalent."""
        return len(self.patterns) == 1 and self.patterns[0].pattern.single_time_s is not None

    def _find_offset_period(self, instant: int) -> tuple[OffsetPeriod, int]:
        """Return the offset period that contains `instant`, and the period's end."""
        periods = list_offset_periods(self.zone)
        index = max(bisect_right(periods, instant, key=_PERIOD_START_KEY), 1)
        return periods[index - 1], periods[index].start if index < len(periods) else END_S

    def _build_transition_mask(self, period: OffsetPeriod) -> int:
        """Return the occurrences in the transition that starts `period`, as bits from its start."""
        wall_s = period.start + period.offset
        if period.offset_change < 0:
            return _build_union_mask(
                [pattern for pattern in self.patterns if pattern.pattern.covers_every_hour],
                wall_s,
                -period.offset_change,
            )
        gap_mask = _build_union_mask(
            self.patterns, wall_s - period.offset_change, period.offset_change
        )
        return gap_mask | _build_union_mask(self.patterns, wall_s, period.offset_change)

    def find_next(self, instant: int) -> int | None:
        while instant < END_S:
            period, end = self._find_offset_period(instant)
            if instant < period.start + abs(period.offset_change):
                if due_mask := self._build_transition_mask(period) >> (instant - period.start):
                    return instant + find_lowest_bit(due_mask)
                instant = period.start + abs(period.offset_change)
            candidate = END_S
            for pattern in self.patterns:
                if (wall_s := pattern.find_next(instant + period.offset)) is not None:
                    candidate = min(candidate, wall_s - period.offset)
            if candidate < end:
                return candidate
            # Offsets differ by at most a day, so no occurrence precedes `candidate` by over 2 days.
            instant = (
                end
                if end - instant < DAY_S or candidate == end
                else max(end, candidate - 2 * DAY_S)
            )
        return None

    def find_previous(self, instant: int) -> int | None:
        instant = min(instant, END_WALL_S + DAY_S)
        while instant > FIRST_WALL_S - DAY_S:
            period, _ = self._find_offset_period(instant)
            wall_times_s = [
                pattern.find_previous(instant + period.offset) for pattern in self.patterns
            ]
            candidate = max(
                (wall_s - period.offset for wall_s in wall_times_s if wall_s is not None),
                default=-END_S,
            )
            if candidate >= period.start + abs(period.offset_change):
                return candidate
            if due_mask := extract_bits(
                self._build_transition_mask(period),
                0,
                min(instant - period.start + 1, abs(period.offset_change)),
            ):
                return period.start + due_mask.bit_length() - 1
            is_near_start = instant - period.start < DAY_S
            instant = (
                period.start - 1 if is_near_start else min(period.start - 1, candidate + 2 * DAY_S)
            )
        return None

    def _split_range(self, low: int, end: int) -> Iterator[tuple[OffsetPeriod, int, int, bool]]:
        """Split [low, end) at transitions. The flag is true for a subrange inside a transition."""
        while low < end:
            period, stop = self._find_offset_period(low)
            in_transition = low < period.start + abs(period.offset_change)
            stop = min(end, period.start + abs(period.offset_change) if in_transition else stop)
            yield period, low, stop, in_transition
            low = stop

    def count_occurrences(self, low: int, end: int) -> int:
        return sum(
            extract_bits(
                self._build_transition_mask(period), start - period.start, stop - start
            ).bit_count()
            if in_transition
            else _count_wall_times(self.patterns, start + period.offset, stop + period.offset)
            for period, start, stop, in_transition in self._split_range(low, min(end, END_S))
        )

    def get_max_per_day(self, instant: int) -> int:
        """Return the maximum number of wall times per day, from the day of `instant` onwards."""
        if self._has_single_time:
            return 1
        return max(
            (times.bit_count() for _, times in self._partition_future_days(instant)), default=0
        )

    def get_min_gap_s(self, instant: int) -> int | None:
        """Return the minimum distance between two wall times, from the day of `instant` onwards."""
        wall_s = self.patterns[0].find_next(instant + DAY_S) if self._has_single_time else None
        if wall_s is not None and self.patterns[0].find_next(wall_s + 1) == wall_s + DAY_S:
            return DAY_S
        partitions = self._partition_future_days(instant)
        gaps = [gap for _, times in partitions if (gap := _find_min_bit_distance(times))]
        if min_day_distance := _find_min_bit_distance(sum(days for days, _ in partitions)):
            last_times = [
                (days << min_day_distance, times.bit_length() - 1) for days, times in partitions
            ]
            first_times = [(days, find_lowest_bit(times)) for days, times in partitions]
            min_gap = min(gaps, default=END_S)
            for (days_after, last_time), (days, first_time) in product(last_times, first_times):
                if (
                    gap := min_day_distance * DAY_S + first_time - last_time
                ) < min_gap and days_after & days:
                    gaps.append(min_gap := gap)
        return min(gaps, default=None)

    def _partition_future_days(self, instant: int) -> list[MaskLayer]:
        first_day = max(
            (instant + self._find_offset_period(instant)[0].offset - FIRST_WALL_S) // DAY_S, 0
        )
        return _partition_days(self.patterns, first_day, (1 << max(DAY_COUNT - first_day, 0)) - 1)


def _find_min_bit_distance(mask: int) -> int | None:
    """Return the minimum distance between two set bits of `mask`, or None if it has under two."""
    if not mask & (mask - 1):
        return None
    # `neighborhood` has the bits up to `radius` below a set bit. Double `radius`, then bisect.
    neighborhood, radius, previous_steps = mask >> 1, 1, []
    while not mask & neighborhood:
        previous_steps.append((neighborhood, radius))
        neighborhood, radius = neighborhood | neighborhood >> radius, radius * 2
    empty_distance = 0
    for neighborhood, radius in reversed(previous_steps):
        if not mask & neighborhood >> empty_distance:
            empty_distance += radius
    return empty_distance + 1


@dataclass(frozen=True, slots=True)
class ElapsedSeries:
    """An occurrence every `step_s` seconds from `first_s` to `last_s`, inclusive."""

    first_s: int
    step_s: int
    last_s: int

    def find_next(self, instant: int) -> int | None:
        instant = max(instant, self.first_s)
        candidate = instant + (self.first_s - instant) % self.step_s
        return candidate if candidate <= self.last_s else None

    def find_previous(self, instant: int) -> int | None:
        instant = min(instant, self.last_s)
        return instant - (instant - self.first_s) % self.step_s if instant >= self.first_s else None

    def count_occurrences(self, low: int, end: int) -> int:
        first, last = self.find_next(low), self.find_previous(end - 1)
        return 0 if first is None or last is None else max((last - first) // self.step_s + 1, 0)

    def get_max_per_day(self, instant: int) -> int:
        return -(-DAY_S // self.step_s)

    def get_min_gap_s(self, instant: int) -> int | None:
        return self.step_s


OccurrenceSeries = WallTimeSeries | ElapsedSeries
