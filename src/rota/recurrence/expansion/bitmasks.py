"""Represent the days and the times of day that a rule selects as two bitmasks.

Bit n of a day mask is day n since the start of FIRST_YEAR; bit n of a time mask is second n of a
day. A rule's parts are ANDed over three centuries at once, so finding the next day, counting, and
detecting an impossible date such as 30 February take microseconds, regardless of the start date.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from math import gcd
from typing import NamedTuple

from rota.recurrence.rule import UNIT_SECONDS, Freq, Rule, Weekday, make_schedule_error
from rota.recurrence.zones import (
    DAY_S,
    END_WALL_S,
    END_YEAR,
    FIRST_WALL_S,
    FIRST_YEAR,
    to_wall_seconds,
)

DAY_COUNT = (END_WALL_S - FIRST_WALL_S) // DAY_S
_ALL_DAYS = (1 << DAY_COUNT) - 1

# An interval such as 7 hours selects different times each day of its cycle, and each such day
# requires one layer. This limit admits every interval of up to 64 seconds, minutes or hours.
MAX_CYCLE_DAYS = 64


class MaskLayer(NamedTuple):
    """The Cartesian product of the day mask `days` and the time mask `times`."""

    days: int
    times: int


class DayPattern(NamedTuple):
    """The parts of a rule that select days. It is the cache key of the day mask."""

    freq: Freq
    interval: int
    phase: int
    week_start: int
    months: tuple[int, ...]
    weeks: tuple[int, ...]
    yeardays: tuple[int, ...]
    monthdays: tuple[int, ...]
    weekdays: tuple[Weekday, ...]


class RulePattern(NamedTuple):
    """A rule resolved against its start. Schedules store this compact form instead of the masks."""

    days: DayPattern
    hours: tuple[int, ...]
    minutes: tuple[int, ...]
    seconds: tuple[int, ...]
    positions: tuple[int, ...]
    unit_s: int  # the unit of a sub-daily rule, in seconds; otherwise 0
    step_s: int  # the interval in seconds
    origin_s: int  # the wall time at which the first period starts
    single_time_s: int | None  # the second of the day, if the rule has exactly one time of day

    @property
    def varies_by_day(self) -> bool:
        """Whether the times of day differ between days, which may require many layers."""
        return bool(self.positions) or DAY_S % self.step_s != 0

    @property
    def covers_every_hour(self) -> bool:
        """Whether the pattern has an occurrence in every hour of its days."""
        return len(self.hours) == 24 and (not self.unit_s or 3600 % self.step_s == 0)


def find_lowest_bit(mask: int) -> int:
    low_bits = mask & 0xFFFF_FFFF or mask  # avoids two passes over a long mask
    return (low_bits & -low_bits).bit_length() - 1


def extract_bits(mask: int, start: int, length: int) -> int:
    return (mask >> start) & ((1 << length) - 1)


def build_pattern(rule: Rule, start: datetime) -> RulePattern:
    """Return the pattern of `rule`, with omitted parts and the phase taken from `start`."""
    rule = rule.to_explicit(start)
    wall_s = to_wall_seconds(start)
    day = (wall_s - FIRST_WALL_S) // DAY_S
    interval = rule.interval if rule.freq >= Freq.DAILY else 1
    if rule.freq <= Freq.DAILY:
        period = day
    elif rule.freq == Freq.WEEKLY:
        period = (day - rule.week_start) // 7 + 1  # 1900 began on a Monday
    elif rule.freq == Freq.MONTHLY:
        period = (start.year - FIRST_YEAR) * 12 + start.month - 1
    else:
        period = start.year - FIRST_YEAR
    days = DayPattern(
        max(rule.freq, Freq.DAILY),
        interval,
        period % interval,
        rule.week_start,
        rule.months,
        rule.weeks,
        rule.yeardays,
        rule.monthdays,
        rule.weekdays,
    )
    if rule.weeks and day >= 0 and build_day_mask(days._replace(interval=1, phase=0)) >> day & 1:
        # As in libical, a start that is an occurrence belongs to its week-numbering year.
        starts = _list_week_year_starts(rule.week_start)
        period += (day >= starts[period + 1]) - (day < starts[period])
        days = days._replace(phase=period % interval)
    unit = UNIT_SECONDS[rule.freq] if rule.freq < Freq.DAILY else 0
    step = unit * rule.interval or DAY_S
    has_single_time = len(rule.hours) == len(rule.minutes) == len(rule.seconds) == 1
    single_time_s = None
    if has_single_time and not (unit or rule.positions):
        single_time_s = rule.hours[0] * 3600 + rule.minutes[0] * 60 + rule.seconds[0]
    return RulePattern(
        days,
        rule.hours or _ALL_HOURS,
        rule.minutes or _ZERO_TO_59,
        rule.seconds or _ZERO_TO_59,
        rule.positions,
        unit,
        step,
        (wall_s - wall_s % unit - FIRST_WALL_S) % step if unit else 0,
        single_time_s,
    )


_ALL_HOURS = tuple(range(24))
_ZERO_TO_59 = tuple(range(60))


def build_layers(pattern: RulePattern) -> Sequence[MaskLayer]:
    """Return disjoint layers whose union is `pattern`."""
    if pattern.unit_s:
        return (
            _build_varying_layers(pattern)
            if pattern.varies_by_day
            else _build_uniform_layers(pattern)
        )
    if pattern.positions:
        return _build_position_layers(pattern)
    if pattern.single_time_s is not None:
        times = 1 << pattern.single_time_s
    else:
        times = _build_time_mask(pattern.hours, pattern.minutes, pattern.seconds)
    return (MaskLayer(build_day_mask(pattern.days), times),)


def _repeat_bits(bit_pattern: int, step: int, length: int) -> int:
    """Return a mask of `length` bits with `bit_pattern` repeated every `step` bits."""
    while step < length:
        bit_pattern |= bit_pattern << step
        step *= 2
    return bit_pattern & ((1 << length) - 1)


def _parse_mask_digits(digit_strings: Iterable[str]) -> int:
    return int("".join(digit_strings)[::-1], 2)


@cache
def _list_period_lengths(freq: Freq) -> tuple[int, ...]:
    leap_flags = [
        year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
        for year in range(FIRST_YEAR, END_YEAR)
    ]
    if freq == Freq.YEARLY:
        return tuple(365 + leap_day for leap_day in leap_flags)
    return tuple(
        day_count
        for leap_day in leap_flags
        for day_count in (31, 28 + leap_day, *(31, 30, 31, 30, 31) * 2)
    )


@cache
def _list_week_year_starts(week_start: int) -> tuple[int, ...]:
    """Return the day index on which each year's week 1 starts. Week 1 contains 4 January."""
    first_date = date(FIRST_YEAR, 1, 1)
    january_4_days = [
        (date(year, 1, 4) - first_date).days for year in range(FIRST_YEAR, END_YEAR + 1)
    ]
    return tuple(day - (day - week_start) % 7 for day in january_4_days)


def _select_indexes(numbers: Iterable[int], length: int) -> list[bool]:
    """Return `length` flags, set at `numbers`, which count from 1 or backwards from -1."""
    requested = set(numbers)
    return [index + 1 in requested or index - length in requested for index in range(length)]


@lru_cache(maxsize=64)
def _build_day_number_mask(freq: Freq, numbers: tuple[int, ...]) -> int:
    """Return the mask of days whose number within the month or year (`freq`) is in `numbers`."""
    lengths = _list_period_lengths(freq)
    digits = {
        length: "".join("01"[is_selected] for is_selected in _select_indexes(numbers, length))
        for length in set(lengths)
    }
    return _parse_mask_digits(map(digits.__getitem__, lengths))


@lru_cache(maxsize=64)
def _build_period_mask(freq: Freq, interval: int, phases: tuple[int, ...]) -> int:
    """Return the day mask of the months or years whose index modulo `interval` is in `phases`."""
    lengths = enumerate(_list_period_lengths(freq))
    return _parse_mask_digits(
        "01"[index % interval in phases] * length for index, length in lengths
    )


def _build_week_number_mask(pattern: DayPattern) -> int:
    starts = _list_week_year_starts(pattern.week_start)
    digits = {
        length: "".join(
            "01"[is_selected] * 7 for is_selected in _select_indexes(pattern.weeks, length // 7)
        )
        for length in (364, 371)
    }
    mask = _parse_mask_digits(
        digits[end - start] if year % pattern.interval == pattern.phase else "0" * (end - start)
        for year, (start, end) in enumerate(pairwise(starts))
    )
    return mask << (starts[0] + 7) >> 7


def _build_weekday_mask(pattern: DayPattern) -> int:
    period_freq = (
        Freq.YEARLY if pattern.freq == Freq.YEARLY and not pattern.months else Freq.MONTHLY
    )
    mask = 0
    for day in {weekday.day for weekday in pattern.weekdays}:
        nths = [weekday.nth for weekday in pattern.weekdays if weekday.day == day]
        days = _repeat_bits(1 << day, 7, DAY_COUNT)
        if 0 not in nths:
            # The 2nd Thursday is the Thursday among the days 8 to 14.
            numbers = (
                7 * nth - (day_offset if nth > 0 else -day_offset)
                for nth in nths
                for day_offset in range(7)
            )
            days &= _build_day_number_mask(period_freq, tuple(numbers))
        mask |= days
    return mask


def _build_interval_mask(pattern: DayPattern) -> int:
    if pattern.freq >= Freq.MONTHLY:
        return _build_period_mask(pattern.freq, pattern.interval, (pattern.phase,))
    width, lead_days = (7, 7 - pattern.week_start) if pattern.freq == Freq.WEEKLY else (1, 0)
    if pattern.phase * width > DAY_COUNT + lead_days:
        return 0
    repeated_mask = _repeat_bits((1 << width) - 1, width * pattern.interval, DAY_COUNT + lead_days)
    return repeated_mask << (pattern.phase * width) >> lead_days


@lru_cache(maxsize=256)
def build_day_mask(pattern: DayPattern) -> int:
    mask = _ALL_DAYS
    if pattern.weeks:
        mask &= _build_week_number_mask(pattern)
    elif pattern.interval > 1:
        mask &= _build_interval_mask(pattern)
    if pattern.months:
        mask &= _build_period_mask(Freq.MONTHLY, 12, tuple(month - 1 for month in pattern.months))
    if pattern.yeardays:
        mask &= _build_day_number_mask(Freq.YEARLY, pattern.yeardays)
    if pattern.monthdays:
        mask &= _build_day_number_mask(Freq.MONTHLY, pattern.monthdays)
    if pattern.weekdays:
        mask &= _build_weekday_mask(pattern)
    return mask


@lru_cache(maxsize=1024)
def find_next_day(pattern: DayPattern, day: int) -> int:
    """Return the first day index of `pattern` at or after `day`, or DAY_COUNT if there is none."""
    remaining_days = build_day_mask(pattern) >> day
    return day + find_lowest_bit(remaining_days) if remaining_days else DAY_COUNT


@lru_cache(maxsize=128)
def _build_time_mask(
    hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...]
) -> int:
    minute_mask = sum(1 << second for second in seconds)
    hour_mask = sum(minute_mask << 60 * index for index in minutes)
    return sum(hour_mask << 3600 * index for index in hours)


def _convert_position_to_index(position: int, total: int) -> int:
    """Return the BYSETPOS `position` as a zero-based index, which may be out of range."""
    return position - 1 if position > 0 else total + position


def _get_nth_time(pattern: RulePattern, index: int) -> int:
    minute_index, second = divmod(index, len(pattern.seconds))
    hour, minute = divmod(minute_index, len(pattern.minutes))
    return pattern.hours[hour] * 3600 + pattern.minutes[minute] * 60 + pattern.seconds[second]


def _build_cycle_layers(pattern: RulePattern) -> Sequence[MaskLayer]:
    unit, step = pattern.unit_s, pattern.step_s
    cycle_days = step // gcd(step, DAY_S)
    if cycle_days > MAX_CYCLE_DAYS:
        raise make_schedule_error(
            f"With BY parts, this INTERVAL takes over {MAX_CYCLE_DAYS} days to return to the same "
            "times of day, which is not supported. Use a rounder interval, or no BY parts."
        )
    period = (1 << unit) - 1
    if pattern.positions:
        set_size = {1: 1, 60: len(pattern.seconds)}.get(
            unit, len(pattern.seconds) * len(pattern.minutes)
        )
        indexes = {_convert_position_to_index(position, set_size) for position in pattern.positions}
        period = sum(
            1 << _get_nth_time(pattern, index) % unit for index in indexes if 0 <= index < set_size
        )
    allowed_times = _build_time_mask(pattern.hours, pattern.minutes, pattern.seconds)
    periods = _repeat_bits(period, step, DAY_S)
    days, cycle_mask = build_day_mask(pattern.days), _repeat_bits(1, cycle_days, DAY_COUNT)
    return [
        MaskLayer(days & cycle_mask << day, times)
        for day in range(cycle_days)
        if (first := (pattern.origin_s - day * DAY_S) % step) < DAY_S
        and (times := allowed_times & periods << first)
    ]


# The layers of a pattern that varies by day can occupy a megabyte, so that cache is small.
_build_uniform_layers = lru_cache(maxsize=64)(_build_cycle_layers)
_build_varying_layers = lru_cache(maxsize=4)(_build_cycle_layers)


@lru_cache(maxsize=16)
def _build_position_layers(pattern: RulePattern) -> Sequence[MaskLayer]:
    """Return the layers of a BYSETPOS pattern. Each position is one time on a period's nth day."""
    times_per_day = len(pattern.hours) * len(pattern.minutes) * len(pattern.seconds)
    nths_by_time: dict[int, set[int]] = {}
    for position in pattern.positions:
        nth, index = divmod(_convert_position_to_index(position, 0), times_per_day)
        nths_by_time.setdefault(_get_nth_time(pattern, index), set()).add(nth)
    select_days = _make_day_selector(pattern.days)
    return [MaskLayer(select_days(nths), 1 << time) for time, nths in nths_by_time.items()]


def _make_day_selector(pattern: DayPattern) -> Callable[[set[int]], int]:
    """Return a function from indexes to the mask of the days at those indexes in each period."""
    mask = build_day_mask(pattern)
    if pattern.freq == Freq.DAILY:
        return lambda nths: mask if nths & {0, -1} else 0
    digits = f"{mask:0{DAY_COUNT}b}"[::-1]
    if pattern.freq == Freq.WEEKLY:
        starts = [0, *range(pattern.week_start or 7, DAY_COUNT, 7), DAY_COUNT]
    else:
        starts = list(accumulate(_list_period_lengths(pattern.freq), initial=0))
    periods = [digits[start:end] for start, end in pairwise(starts)]
    indexes_by_period = {
        period: [index for index, digit in enumerate(period) if digit == "1"]
        for period in set(periods)
    }

    def select_days(nths: set[int]) -> int:
        selected_digits = {}
        for period, days in indexes_by_period.items():
            selected_mask = sum({1 << days[nth] for nth in nths if -len(days) <= nth < len(days)})
            selected_digits[period] = f"{selected_mask:0{len(period)}b}"[::-1]
        return _parse_mask_digits(map(selected_digits.__getitem__, periods))

    return select_days
