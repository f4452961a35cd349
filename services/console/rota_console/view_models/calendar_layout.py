"""Assigns agenda items to calendar cells, and selects which to display when a cell overflows."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from rota.v1.run_pb2 import Run, RunDetail
from rota.v1.schedule_pb2 import AgendaItem
from rota_console.web.formatting import TimeFormatter

# Each limit includes the "N more" line.
MAX_LINES_PER_HOUR = 4
MAX_LINES_PER_MONTH_DAY = 5
MAX_LINES_PER_AGENDA_DAY = 40
# These hours are never collapsed, so that a sparse week keeps its shape.
DAYTIME_HOURS = range(8, 19)
# Shorter ranges of empty hours are not collapsed.
MIN_COLLAPSED_HOURS = 3

_FAILURE_OUTCOMES = frozenset({"failed", "inconclusive", "interrupted"})


@dataclass(frozen=True)
class CalendarCell:
    """The agenda items of one day, or of one hour of that day."""

    day: date
    items: Sequence[AgendaItem] = ()
    hidden_count: int = 0
    # An event that started in an earlier hour and has not ended.
    ongoing_item: AgendaItem | None = None
    # The member of `items` that continues into the next hour.
    continuing_item: AgendaItem | None = None
    # Whether `ongoing_item` ends in this hour.
    is_ongoing_ending: bool = False


@dataclass(frozen=True)
class HourRow:
    """One row of the week grid: a single hour, or a collapsed range of empty hours."""

    hours: Sequence[int]
    cells: Sequence[CalendarCell]


@dataclass(frozen=True)
class WeekLayout:
    """The week grid: one all-day row and the hour rows."""

    # All-day events, and routines that are too frequent to display per occurrence.
    all_day_cells: Sequence[CalendarCell]
    rows: Sequence[HourRow]


def build_week_layout(
    items: Sequence[AgendaItem], days: Sequence[date], formatter: TimeFormatter
) -> WeekLayout:
    selector = _ItemSelector(items)
    items_by_slot: dict[tuple[str, int | None], list[AgendaItem]] = defaultdict(list)
    ongoing_by_slot: dict[tuple[str, int], AgendaItem] = {}
    for item in items:
        hour = _get_start_hour(item, formatter)
        items_by_slot[item.day, hour].append(item)
        if hour is not None and not item.action and item.end_ms > item.start_ms:
            end_time = formatter.to_local(item.end_ms - 1)
            last_hour = end_time.hour if end_time.date().isoformat() == item.day else 23
            ongoing_by_slot |= {
                (item.day, later_hour): item for later_hour in range(hour + 1, last_hour + 1)
            }

    def build_cell(day: date, hour: int | None) -> CalendarCell:
        visible_items, hidden_count = selector.select(
            items_by_slot.get((str(day), hour), ()), MAX_LINES_PER_HOUR
        )
        if hour is None:
            return CalendarCell(day, visible_items, hidden_count)
        next_hour_item = ongoing_by_slot.get((str(day), hour + 1))
        continuing_item = next((item for item in visible_items if item is next_hour_item), None)
        ongoing_item = ongoing_by_slot.get((str(day), hour))
        return CalendarCell(
            day,
            visible_items,
            hidden_count,
            ongoing_item,
            continuing_item,
            is_ongoing_ending=ongoing_item is not next_hour_item,
        )

    visible_hours = {*DAYTIME_HOURS, *(hour for _, hour in (*items_by_slot, *ongoing_by_slot))}
    if formatter.today in days:
        visible_hours.add(formatter.to_local(formatter.now_ms).hour)
    rows = []
    for is_visible, hour_group in groupby(range(24), visible_hours.__contains__):
        hours = list(hour_group)
        is_collapsed = not is_visible and len(hours) >= MIN_COLLAPSED_HOURS
        for row_hours in [hours] if is_collapsed else [[hour] for hour in hours]:
            rows.append(HourRow(row_hours, [build_cell(day, row_hours[0]) for day in days]))
    return WeekLayout([build_cell(day, None) for day in days], rows)


def build_day_cells(
    items: Sequence[AgendaItem], days: Sequence[date], *, max_lines: int
) -> list[CalendarCell]:
    selector = _ItemSelector(items)
    items_by_day: dict[str, list[AgendaItem]] = defaultdict(list)
    for item in items:
        items_by_day[item.day].append(item)
    return [CalendarCell(day, *selector.select(items_by_day[str(day)], max_lines)) for day in days]


def collapse_unchanged_runs(runs: Sequence[RunDetail]) -> list[RunDetail]:
    """Return `runs` newest first, with each routine's consecutive unchanged runs merged."""
    collapsed_runs: list[RunDetail] = []
    unchanged_runs: dict[tuple[str, str], Run] = {}
    for detail in reversed(runs):
        routine_key = detail.session, detail.run.routine
        if detail.run.outcome != "unchanged":
            unchanged_runs.pop(routine_key, None)
            collapsed_runs.append(detail)
        elif routine_key in unchanged_runs:
            unchanged_runs[routine_key].count += detail.run.count
        else:
            collapsed_runs.append(copy(detail))
            unchanged_runs[routine_key] = collapsed_runs[-1].run
    return collapsed_runs


class _ItemSelector:
    """Selects the items of a full cell: failures first, then the least frequent routines."""

    def __init__(self, items: Sequence[AgendaItem]) -> None:
        self._occurrence_counts: Counter[str] = Counter()
        for item in items:
            self._occurrence_counts[item.routine] += item.count

    def select(self, items: Sequence[AgendaItem], max_lines: int) -> tuple[list[AgendaItem], int]:
        """Return the items that fit in `max_lines`, in time order, and the number omitted."""
        visible_items = (
            items
            if len(items) <= max_lines
            else heapq.nsmallest(max_lines - 1, items, self._get_priority_key)
        )
        return sorted(visible_items, key=_get_sort_key), len(items) - len(visible_items)

    def _get_priority_key(self, item: AgendaItem) -> tuple[bool, int]:
        return item.outcome not in _FAILURE_OUTCOMES, self._occurrence_counts[item.routine]


def _get_start_hour(item: AgendaItem, formatter: TimeFormatter) -> int | None:
    """Return the start hour, or None if `item` is all-day, aggregated or from an earlier day."""
    if item.all_day or item.count > 1:
        return None
    start_time = formatter.to_local(item.start_ms)
    return start_time.hour if start_time.date().isoformat() == item.day else None


def _get_sort_key(item: AgendaItem) -> tuple[bool, bool, int]:
    return not item.all_day, item.count == 1, item.start_ms
