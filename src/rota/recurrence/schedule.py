"""The `Schedule` type and its occurrence queries, shared by the runner, previews and views."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from typing import Self
from zoneinfo import ZoneInfo

from rota.recurrence.expansion.bitmasks import build_pattern
from rota.recurrence.expansion.scala_steps import build_stepped_patterns
from rota.recurrence.expansion.series import (
    END_S,
    BoundedPattern,
    ElapsedSeries,
    OccurrenceSeries,
    WallTimeSeries,
)
from rota.recurrence.limits import (
    check_counts,
    check_rules,
    check_start,
    compute_date_limit,
    is_single_plain_rule,
)
from rota.recurrence.rule import UNIT_SECONDS, Freq, Rule, make_schedule_error, validate_instant_ms
from rota.recurrence.zones import (
    DAY_S,
    MAX_MS,
    MIN_MS,
    Zone,
    format_iso,
    from_wall_seconds,
    get_day_bounds,
    get_zone,
    local_to_ms,
    to_naive_time,
    to_wall_seconds,
)

# `get_max_per_day` counts exactly only this many of the days with the most added dates.
_MAX_COUNTED_DAYS = 10


@dataclass(frozen=True)
class Schedule:
    """A start, recurrence rules, and individually added or skipped occurrences.

    Without rules, the start is the occurrence. `build`, the parser and the codecs return validated
    instances.
    """

    start_ms: int
    zone: str  # an IANA name
    rules: tuple[Rule, ...] = ()
    until_ms: int | None = None  # inclusive; does not apply to `added_ms`
    added_ms: tuple[int, ...] = ()
    skipped_ms: tuple[int, ...] = ()
    is_stepped: bool = False  # the only rule uses Scala's `recur` semantics, which differ for it

    @classmethod
    def build(
        cls,
        start: datetime,
        zone: Zone,
        rules: Iterable[Rule],
        *,
        until_ms: int | None = None,
        added_ms: Iterable[int] = (),
        skipped_ms: Iterable[int] = (),
    ) -> "Schedule":
        """Return the validated, canonical schedule of `rules` from the wall time `start` in `zone`.

        `start_ms` is set to the first occurrence, because calendar apps display the event there.
        """
        tz = get_zone(zone)
        zone, start = tz.key, start.replace(microsecond=0)
        start_ms = validate_instant_ms(round(start.replace(tzinfo=tz).timestamp() * 1000))
        rules = tuple(dict.fromkeys(rules))
        ends = {rule.until_ms for rule in rules}
        if len(ends) == 1 and (common_until_ms := ends.pop()) is not None:
            until_ms = common_until_ms if until_ms is None else min(common_until_ms, until_ms)
            rules = tuple(rule._replace(until_ms=None) for rule in rules)
        schedule = cls(start_ms, zone, rules)
        if rules and not schedule.is_elapsed_interval:
            rules = tuple(rule.to_explicit(start) for rule in rules)
            schedule = cls(start_ms, zone, rules).validate()
            if schedule.is_start_movable:
                start_ms = schedule.find_next_occurrence(start_ms - 1) or start_ms
            rules = tuple(rule.to_minimal(to_naive_time(start_ms, zone)) for rule in rules)
            if cls(start_ms, zone, rules).is_elapsed_interval:
                rules = schedule.rules
        skipped = set(skipped_ms)
        added = tuple(sorted(set(added_ms) - skipped))
        return cls(start_ms, zone, rules, until_ms, added, tuple(sorted(skipped))).validate()

    def validate(self) -> Self:
        """Return self. Raise BadInputError if it exceeds a limit or a rule has no occurrence."""
        for ms in (self.start_ms, *self.added_ms, *self.skipped_ms, self.until_ms or 0):
            validate_instant_ms(ms)
        date_count = max(len(self.added_ms), len(self.skipped_ms))
        check_counts(len(self.rules), date_count)
        if self.is_stepped and (not is_single_plain_rule(self.rules) or self.is_elapsed_interval):
            raise make_schedule_error(
                "X-STEPPED needs one daily, weekly, monthly or yearly rule with no BY part."
            )
        if self.rules and not self.is_elapsed_interval:
            start = to_naive_time(self.start_ms, self.zone)
            check_start(self.rules, start, is_stepped=self.is_stepped)
            if not is_single_plain_rule(self.rules):
                check_rules(self.rules, start, self.first_wall_s, date_count)
        return self

    @property
    def date_limit(self) -> int:
        """The maximum number of added dates, and likewise of skipped dates."""
        return compute_date_limit(self.rules, to_naive_time(self.start_ms, self.zone))

    @property
    def tz(self) -> ZoneInfo:
        return get_zone(self.zone)

    @property
    def repeats(self) -> bool:
        return bool(self.rules or self.added_ms)

    @property
    def is_elapsed_interval(self) -> bool:
        """Whether the only rule is a plain sub-daily interval, which ignores offset transitions."""
        return len(self.rules) == 1 and self.rules[0].freq < Freq.DAILY and self.rules[0].is_plain

    @property
    def explicit_rules(self) -> list[Rule]:
        """The rules, with the parts that default to the start made explicit."""
        start = to_naive_time(self.start_ms, self.zone)
        return [rule.to_explicit(start) for rule in self.rules]

    @property
    def is_start_movable(self) -> bool:
        """Whether any occurrence can be the start without changing the phase of an interval."""
        intervals = {(rule.freq, rule.interval, rule.week_start) for rule in self.rules}
        return len(intervals) == 1 or all(rule.interval == 1 for rule in self.rules)

    @property
    def first_wall_s(self) -> int:
        """The earliest wall time that maps to `start_ms`. It may be inside a preceding gap."""
        wall_s = to_wall_seconds(to_naive_time(self.start_ms, self.zone))
        pre_gap_wall_s = (
            to_wall_seconds(to_naive_time(self.start_ms - DAY_S * 1000, self.zone)) + DAY_S
        )
        is_in_gap = (
            pre_gap_wall_s < wall_s
            and local_to_ms(from_wall_seconds(pre_gap_wall_s), self.zone) == self._start_s * 1000
        )
        return pre_gap_wall_s if is_in_gap else wall_s

    @property
    def _start_s(self) -> int:
        return self.start_ms // 1000

    @cached_property
    def _series(self) -> OccurrenceSeries | None:
        if not self.rules:
            return None
        if self.is_elapsed_interval:
            rule = self.rules[0]
            step = UNIT_SECONDS[rule.freq] * rule.interval
            last = self._start_s + step * (rule.limit - 1) if rule.limit else END_S - 1
            return ElapsedSeries(self._start_s, step, min(last, END_S - 1))
        start = to_naive_time(self.start_ms, self.zone)
        if self.is_stepped:
            return WallTimeSeries(self.tz, build_stepped_patterns(self.rules[0], start, self.tz))
        patterns = []
        for rule in self.rules:
            pattern = BoundedPattern(build_pattern(rule, start), self.first_wall_s)
            if rule.until_ms is not None:
                last = to_wall_seconds(to_naive_time(rule.until_ms, self.zone))
                pattern = pattern._replace(last_wall_s=min(pattern.last_wall_s, last))
            patterns.append(pattern.limit_count(rule.limit) if rule.limit else pattern)
        return WallTimeSeries(self.tz, tuple(patterns))

    @cached_property
    def _single_dates_ms(self) -> tuple[int, ...]:
        """The occurrences that no rule generates, in ascending order."""
        if self.rules:
            # Scala includes the start even if it is the second instance of a repeated wall time.
            start_ms = self._start_s * 1000
            includes_start = (
                self.is_stepped and self._find_next_rule_occurrence(start_ms) != start_ms
            )
        else:
            start_ms, includes_start = self.start_ms, True
        if includes_start and start_ms <= self._last_ms and start_ms not in self.skipped_ms:
            return tuple(sorted({start_ms, *self.added_ms}))
        return self.added_ms

    @property
    def _last_ms(self) -> int:
        return MAX_MS if self.until_ms is None else self.until_ms

    def _is_skipped(self, ms: int) -> bool:
        if not self.skipped_ms:
            return False
        index = bisect_left(self.skipped_ms, ms)
        return self.skipped_ms[index : index + 1] == (ms,)

    def _find_next_rule_occurrence(self, ms: int) -> int | None:
        """Return the first rule occurrence at or after `ms`, ignoring `skipped_ms`."""
        candidate = (
            self._series.find_next(max(-(-ms // 1000), self._start_s)) if self._series else None
        )
        return None if candidate is None or candidate * 1000 > self._last_ms else candidate * 1000

    def _find_previous_rule_occurrence(self, ms: int) -> int | None:
        candidate = (
            self._series.find_previous(min(ms, self._last_ms) // 1000) if self._series else None
        )
        return None if candidate is None or candidate < self._start_s else candidate * 1000

    def find_next_occurrence(self, after_ms: int) -> int | None:
        """Return the first occurrence after `after_ms`, or None."""
        index = bisect_right(self._single_dates_ms, after_ms)
        single_ms = self._single_dates_ms[index] if index < len(self._single_dates_ms) else None
        candidate = self._find_next_rule_occurrence(after_ms + 1)
        while candidate is not None and (single_ms is None or candidate < single_ms):
            if not self._is_skipped(candidate):
                return candidate
            candidate = self._find_next_rule_occurrence(candidate + 1)
        return single_ms

    def find_last_occurrence(self, until_ms: int) -> int | None:
        """Return the last occurrence at or before `until_ms`, or None."""
        index = bisect_right(self._single_dates_ms, until_ms)
        single_ms = self._single_dates_ms[index - 1] if index else None
        candidate = self._find_previous_rule_occurrence(until_ms)
        while candidate is not None and (single_ms is None or candidate > single_ms):
            if not self._is_skipped(candidate):
                return candidate
            candidate = self._find_previous_rule_occurrence(candidate - 1)
        return single_ms

    def list_occurrences(self, after_ms: int, until_ms: int, limit: int) -> list[int]:
        """Return the first `limit` occurrences in (after_ms, until_ms], in ascending order."""
        occurrences: list[int] = []
        while (
            len(occurrences) < limit and (due_ms := self.find_next_occurrence(after_ms)) is not None
        ):
            if due_ms > until_ms:
                break
            occurrences.append(after_ms := due_ms)
        return occurrences

    def list_next_occurrences(self, after_ms: int, count: int = 5) -> list[int]:
        return self.list_occurrences(after_ms, MAX_MS, count)

    def count_occurrences(self, after_ms: int, until_ms: int) -> int:
        """Return the number of occurrences in (after_ms, until_ms], without enumerating them."""
        total = sum(
            self._find_next_rule_occurrence(ms) != ms
            for ms in self._single_dates_ms
            if after_ms < ms <= until_ms
        )
        if self._series:
            low = max(after_ms // 1000 + 1, self._start_s)
            total += self._series.count_occurrences(low, min(until_ms, self._last_ms) // 1000 + 1)
            skipped = (ms for ms in self.skipped_ms if after_ms < ms <= until_ms)
            total -= sum(self._find_next_rule_occurrence(ms) == ms for ms in skipped)
        return total

    def get_max_per_day(self, now_ms: int) -> int:
        """Return the maximum number of occurrences on any 24-hour day after `now_ms`."""
        if self.find_next_occurrence(now_ms) is None:
            return 0
        max_count = 1
        if (
            self._series
            and (next_rule_ms := self._find_next_rule_occurrence(now_ms + 1)) is not None
        ):
            max_count = self._series.get_max_per_day(next_rule_ms // 1000)
            if (
                max_count > 1
                and self._find_next_rule_occurrence(next_rule_ms + 2 * DAY_S * 1000) is None
            ):
                max_count = min(
                    max_count, self.count_occurrences(now_ms, next_rule_ms + 2 * DAY_S * 1000)
                )
        if not self._single_dates_ms:
            return max_count
        days = Counter(get_day_bounds(ms, self.zone) for ms in self._single_dates_ms if ms > now_ms)
        densest_days = (day for day, _ in days.most_common(_MAX_COUNTED_DAYS))
        return max(
            [
                max_count,
                *(self.count_occurrences(start - 1, end - 1) for start, end in densest_days),
            ]
        )

    def get_min_gap_ms(self, now_ms: int) -> int | None:
        """Return the minimum gap between occurrences after `now_ms`, ignoring transitions."""
        next_two = self.list_next_occurrences(now_ms, 2)
        if len(next_two) < 2:
            return None
        single_dates_ms = [ms for ms in self._single_dates_ms if ms > now_ms]
        gaps = [later - earlier for earlier, later in pairwise(single_dates_ms)]
        if (
            self._series
            and (next_rule_ms := self._find_next_rule_occurrence(now_ms + 1)) is not None
        ):
            if gap := self._series.get_min_gap_s(next_rule_ms // 1000):
                gaps.append(gap * 1000)
            gaps += [
                abs(neighbor_ms - ms)
                for ms in single_dates_ms
                for neighbor_ms in (
                    self._find_previous_rule_occurrence(ms - 1),
                    self._find_next_rule_occurrence(ms + 1),
                )
                if neighbor_ms and neighbor_ms > now_ms and not self._is_skipped(neighbor_ms)
            ]
        return min(gaps, default=next_two[1] - next_two[0])

    def skip_occurrence(self, occurrence_ms: int) -> "Schedule":
        """Return a copy without `occurrence_ms`. Raise BadInputError if it is not an occurrence."""
        if self.find_next_occurrence(occurrence_ms - 1) != occurrence_ms:
            next_ms = self.find_next_occurrence(validate_instant_ms(occurrence_ms))
            hint = (
                f" The next time after it is {format_iso(next_ms, self.zone)}." if next_ms else ""
            )
            raise make_schedule_error(
                f"Nothing is due at {format_iso(occurrence_ms, self.zone)}.{hint}"
            )
        without_added = replace(
            self, added_ms=tuple(ms for ms in self.added_ms if ms != occurrence_ms)
        )
        if without_added.find_next_occurrence(occurrence_ms - 1) != occurrence_ms:
            return without_added
        return replace(
            without_added, skipped_ms=tuple(sorted({*self.skipped_ms, occurrence_ms}))
        ).validate()

    def move_occurrence(self, occurrence_ms: int, to_ms: int) -> "Schedule":
        """Return a copy in which the occurrence at `occurrence_ms` is moved to `to_ms`."""
        remainder = self.skip_occurrence(occurrence_ms)
        if not self.repeats:
            return Schedule(validate_instant_ms(to_ms), self.zone)
        return remainder.add_occurrence(to_ms - to_ms % 1000)

    def add_occurrence(self, ms: int) -> "Schedule":
        """Return a copy with an additional occurrence at `ms`."""
        without_skip = replace(
            self, skipped_ms=tuple(other for other in self.skipped_ms if other != ms)
        )
        if without_skip.find_next_occurrence(ms - 1) == ms:
            return without_skip
        return replace(
            without_skip, added_ms=tuple(sorted({*without_skip.added_ms, ms}))
        ).validate()

    def with_end(self, until_ms: int | None) -> "Schedule":
        """Return a copy that ends at `until_ms`, inclusive. None removes every end and count."""
        if until_ms is None:
            rules = tuple(rule._replace(limit=None, until_ms=None) for rule in self.rules)
            return replace(self, rules=rules, until_ms=None)
        added = tuple(ms for ms in self.added_ms if ms <= until_ms)
        return replace(self, until_ms=validate_instant_ms(until_ms) // 1000 * 1000, added_ms=added)

    def with_zone(self, zone: Zone) -> "Schedule":
        """Return a copy with the same wall times in `zone`: 08:00 remains 08:00.

        An elapsed interval has no time of day, so its instants are unchanged.
        """
        target_zone = get_zone(zone).key
        if self.is_elapsed_interval or target_zone == self.zone:
            return replace(self, zone=target_zone)

        def convert_instant(ms: int) -> int:
            return local_to_ms(to_naive_time(ms, self.zone), target_zone)

        start = to_naive_time(self.start_ms, self.zone)
        return Schedule.build(
            start,
            target_zone,
            self.rules,
            until_ms=None if self.until_ms is None else convert_instant(self.until_ms),
            added_ms=map(convert_instant, self.added_ms),
            skipped_ms=map(convert_instant, self.skipped_ms),
        )

    @property
    def first_ms(self) -> int | None:
        return self.find_next_occurrence(MIN_MS - 1)
