from datetime import date
from zoneinfo import ZoneInfo

from rota.v1.run_pb2 import RunDetail, Spend
from rota.v1.schedule_pb2 import AgendaItem
from rota.v1.session_pb2 import Session
from rota_console.view_models import calendar_layout, charts
from rota_console.view_models.charts import build_cost_chart
from rota_console.view_models.periods import CalendarPeriod
from rota_console.view_models.session_list import COLOUR_COUNT, SessionList
from rota_console.web.formatting import TimeFormatter
from tests.support.times import parse_ms

PRAGUE = ZoneInfo("Europe/Prague")
WEEK_DAYS = CalendarPeriod.from_anchor(date(2027, 3, 24), "week").days


FORMATTER = TimeFormatter(parse_ms("2027-03-24 12:30"), PRAGUE)


def make_item(title, local_time, **fields):
    fields = {"action": "prompt", "count": 1, "end_ms": parse_ms(local_time)} | fields
    return AgendaItem(
        routine=title, title=title, day=local_time[:10], start_ms=parse_ms(local_time), **fields
    )


def find_row(week, hour):
    return next(row for row in week.rows if hour in row.hours)


def test_frequent_routine_is_all_day_and_empty_hours_collapse():
    items = [
        make_item("Poll", "2027-03-24 00:00", count=288),
        make_item("Digest", "2027-03-24 09:00"),
    ]
    week = calendar_layout.build_week_layout(items, WEEK_DAYS, FORMATTER)
    assert [item.title for item in week.all_day_cells[2].items] == ["Poll"]
    assert [(row.hours[0], row.hours[-1]) for row in week.rows] == [
        (0, 7), *((hour, hour) for hour in range(8, 19)), (19, 23),
    ]  # fmt: skip


def test_item_keeps_hour_row_across_dst_change():
    week = calendar_layout.build_week_layout(
        [make_item("Digest", f"{day} 08:00") for day in WEEK_DAYS], WEEK_DAYS, FORMATTER
    )
    assert [len(cell.items) for cell in find_row(week, 8).cells] == [1] * 7


def test_overflowing_cell_prioritizes_failures_and_infrequent_routines():
    items = [
        make_item(f"Daily {index}", f"{day} 08:00") for day in WEEK_DAYS[1:] for index in range(9)
    ]
    items += [make_item(f"Daily {index}", "2027-03-22 08:00", outcome="ok") for index in range(8)]
    items += [
        make_item("Daily 8", "2027-03-22 08:10", outcome="failed"),
        make_item("Once", "2027-03-22 08:30"),
    ]
    cell = find_row(calendar_layout.build_week_layout(items, WEEK_DAYS, FORMATTER), 8).cells[0]
    assert ([item.title for item in cell.items], cell.hidden_count) == (
        ["Daily 0", "Daily 8", "Once"],
        7,
    )


def test_event_spans_rows_for_its_duration():
    event = make_item(
        "Workshop", "2027-03-22 14:00", action="", end_ms=parse_ms("2027-03-22 17:00")
    )
    week = calendar_layout.build_week_layout([event], WEEK_DAYS, FORMATTER)
    assert find_row(week, 14).cells[0].continuing_item is event
    assert [row.hours[0] for row in week.rows if row.cells[0].ongoing_item] == [15, 16]


def test_event_from_previous_day_is_in_all_day_row():
    trip = make_item("Trip", "2027-03-22 14:00", action="", end_ms=parse_ms("2027-03-23 17:00"))
    trip.day = "2027-03-23"
    assert calendar_layout.build_week_layout([trip], WEEK_DAYS, FORMATTER).all_day_cells[
        1
    ].items == [trip]


def test_consecutive_unchanged_runs_collapse_per_routine():
    outcomes = [
        ("ci", "unchanged"),
        ("ci", "ok"),
        ("ci", "unchanged"),
        ("mail", "failed"),
        ("ci", "unchanged"),
    ]
    runs = [
        RunDetail(run={"routine": name, "outcome": outcome, "count": 1})
        for name, outcome in outcomes
    ]
    collapsed_runs = calendar_layout.collapse_unchanged_runs(runs)
    assert [(detail.run.outcome, detail.run.count) for detail in collapsed_runs] == [
        ("unchanged", 2), ("failed", 1), ("ok", 1), ("unchanged", 1),
    ]  # fmt: skip
    assert runs[-1].run.count == 1


def test_month_period_covers_whole_weeks_and_steps_by_month():
    february = CalendarPeriod.from_anchor(date(2027, 2, 28), "month")
    assert (february.days[0], len(february.days)) == (date(2027, 2, 1), 28)
    january = CalendarPeriod.from_anchor(date(2027, 1, 31), "month")
    assert (january.days[0], january.days[-1]) == (date(2026, 12, 28), date(2027, 1, 31))
    assert (january.previous_anchor, january.next_anchor) == (date(2026, 12, 1), date(2027, 2, 1))


def test_sessions_get_distinct_colours_and_unambiguous_names():
    session_names = [("laptop", f"s{index}") for index in range(COLOUR_COUNT - 1)] + [
        ("crib", "s0")
    ]
    session_list = SessionList(
        [
            Session(full_name=f"{machine}/{name}", machine=machine, announcement={"name": name})
            for machine, name in session_names
        ]
    )
    assert (
        len({session_list.get_colour_class(session.full_name) for session in session_list.sessions})
        == COLOUR_COUNT
    )
    assert [session_list.get_display_name(name) for name in ("crib/s0", "laptop/s1")] == [
        "crib/s0",
        "s1",
    ]


def test_formatter_handles_extreme_timestamps_and_other_zones():
    assert FORMATTER.format_relative(-(2**63)) == "Thu 1 Jan 1970, 01:00"
    assert "9892" in FORMATTER.format_relative(2**63 - 1)
    assert FORMATTER.format_datetime("2027-03-25T08:00:00+01:00") == "Tomorrow, 08:00"
    assert FORMATTER.format_datetime("2027-03-29T08:00:00-04:00") == "Mon 29 Mar, 08:00 UTC-04:00"


def test_chart_axis_includes_cap_and_values_above_cap():
    spend = [Spend(day="2027-03-23", cost_usd=10), Spend(day="2027-03-24", unknown_cost_wakes=2)]
    chart = charts.build_cost_chart(spend, 5)
    assert [(bar.height_percent, bar.has_reached_cap) for bar in chart.bars] == [
        (84.7, True),
        (0, False),
    ]
    assert chart.cap_height_percent == 42.4
    assert chart.bars[1].label == "$0.00, and 2 wakes of unknown cost"


def test_cost_chart_scales_to_cap_and_labels_unknown_cost():
    days = [Spend(day="2027-01-01", cost_usd=1), Spend(day="2027-01-02", cost_usd=2)]
    chart = build_cost_chart(days, 2)
    half_bar, full_bar = chart.bars
    assert (full_bar.height_percent, round(full_bar.height_percent / half_bar.height_percent)) == (
        chart.cap_height_percent,
        2,
    )
    assert (half_bar.has_reached_cap, full_bar.has_reached_cap, chart.total_label) == (
        False,
        True,
        "$3.00",
    )
    assert (
        build_cost_chart([Spend(day="2027-01-01", unknown_cost_wakes=1)], 2).total_label
        == "unknown"
    )
