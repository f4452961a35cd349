"""Bar charts of a session's daily cost and wakes, relative to its caps."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from rota.text import format_count, format_usd
from rota.v1.run_pb2 import Spend

# The axis extends past the largest value, so that the cap's line and label fit.
_Y_AXIS_SCALE = 1.18


@dataclass(frozen=True)
class ChartBar:
    """One day's value, as a percentage of the chart's height."""

    day: date
    height_percent: float
    has_reached_cap: bool
    label: str


@dataclass(frozen=True)
class BarChart:
    """One bar per day, and a horizontal line at the daily cap."""

    bars: Sequence[ChartBar]
    cap_height_percent: float
    cap_label: str
    # Displayed as text, since touch screens cannot show the bars' tooltips.
    total_label: str


def build_cost_chart(spend: Sequence[Spend], cap_usd: float) -> BarChart:
    def format_label(day: Spend) -> str:
        unknown_suffix = f", and {format_count(day.unknown_cost_wakes, 'wake')} of unknown cost"
        return format_usd(day.cost_usd) + (unknown_suffix if day.unknown_cost_wakes else "")

    total_label = format_usd(sum(day.cost_usd for day in spend))
    if any(day.unknown_cost_wakes for day in spend):
        total_label = f"{total_label}+" if any(day.cost_usd for day in spend) else "unknown"
    points = [(day.day, day.cost_usd, format_label(day)) for day in spend]
    return _build_chart(points, cap_usd, format_usd(cap_usd), total_label)


def build_wakes_chart(spend: Sequence[Spend], cap: int) -> BarChart:
    points = [
        (
            day.day,
            day.wakes,
            f"{format_count(day.wakes, 'wake')}, {day.wakes_saved:,} saved by checks",
        )
        for day in spend
    ]
    return _build_chart(points, cap, f"{cap:,}", f"{sum(day.wakes for day in spend):,}")


def _build_chart(
    points: Sequence[tuple[str, float, str]], cap: float, cap_label: str, total_label: str
) -> BarChart:
    axis_max = max([cap, *(amount for _, amount, _ in points)]) * _Y_AXIS_SCALE or 1
    bars = [
        ChartBar(
            date.fromisoformat(day), round(100 * amount / axis_max, 1), amount >= cap > 0, label
        )
        for day, amount, label in points
    ]
    return BarChart(bars, round(100 * cap / axis_max, 1), cap_label, total_label)
