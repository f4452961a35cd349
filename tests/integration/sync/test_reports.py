"""Listings, history, agenda, health and brief."""

import asyncio
from dataclasses import replace

import pytest

from rota.errors import BadInputError
from rota.model import Author, Outcome, Policy, RoutineState, Run, Version
from rota.recurrence import format_iso
from rota.rpc.convert import to_fields
from rota.v1.live_pb2 import RoutineStatus
from rota.v1.owner_pb2 import RunNowRequest, SetPolicyRequest
from rota.v1.runner_pb2 import RecordRequest
from rota.v1.schedule_pb2 import ListRunsRequest
from rota_sync import live_calls
from rota_sync.api.roles import build_services_by_role
from rota_sync.reports import routine_health
from rota_sync.reports.agenda import AgendaCache, DayRange
from rota_sync.routines import listings
from rota_sync.routines.resolver import OWNER
from rota_sync.writes import policy_update
from tests.support.calendars import NOW_MS, build_routine
from tests.support.sync_harness import ZONE, create_change
from tests.support.times import parse_ms

HOUR_MS = 3_600_000


def build_run(harness, title, time, outcome=Outcome.OK, **fields):
    due_ms, routine_id = (
        parse_ms(f"2027-01-{time}+01:00"),
        harness.get_routine_state(title).routine.id,
    )
    return Run(id=f"{title} {time}", routine=routine_id, due_ms=due_ms, outcome=outcome, **fields)


def list_agenda_rows(harness, first_day="", day_count=1, zone=ZONE, agenda_cache=None):
    days = DayRange.parse(first_day, day_count, zone, harness.now_ms)
    items = (
        (agenda_cache or AgendaCache()).build_agenda([harness.calendar], days, harness.now_ms).items
    )
    return [
        (item.day[8:], format_iso(item.start_ms, zone)[11:16], item.title, item.count, item.outcome)
        for item in items
    ]


@pytest.fixture
def offline_components(harness, monkeypatch):
    monkeypatch.setattr(live_calls, "RUNNER_CONNECT_TIMEOUT_S", 0)
    return harness.components


async def test_run_now_reports_stopped_runner(harness, offline_components):
    harness.owner.add_routine("scan", run="true")
    request = RunNowRequest(routine={"routine": "scan"}, wait=True)
    response = await offline_components.runner_commands.request_run(request)
    assert response.advice[0] == "The runner on laptop is not running. Start it with `rota up`."


def test_listing_is_sorted_by_due_time_and_omits_finished_routines(harness):
    harness.owner.apply(
        create_change("paused", "in 2m", enabled=False),
        create_change("later", "daily at 9"),
        create_change("sooner", "daily at 8"),
        create_change("over", "in 10s"),
        create_change("gone"),
    )
    harness.owner.apply({"routine": "gone", "remove": True})
    harness.advance_clock(minutes=1)

    def list_titles(**options):
        routines = listings.list_routines([harness.calendar], harness.now_ms, **options)
        return [listing.standing.newest.routine.title for listing in routines]

    assert list_titles(include_finished=False) == ["sooner", "later", "paused"]
    assert list_titles(include_finished=True) == ["sooner", "later", "paused", "over", "gone"]


def test_one_time_routine_is_listed_until_run(harness):
    harness.owner.apply(
        *(create_change(title, "08:00", run="x") for title in ("held", "deferred", "done"))
    )
    harness.advance_clock(hours=5)
    harness.record_runs(
        build_run(harness, "deferred", "04T08:00", Outcome.DEFERRED),
        build_run(harness, "done", "04T08:00"),
    )
    routines = listings.list_routines([harness.calendar], harness.now_ms, include_finished=False)
    assert [(listing.standing.newest.routine.title, listing.finished) for listing in routines] == [
        ("deferred", False),
        ("held", False),
    ]


def test_agenda_includes_outcomes_and_aggregates_frequent_routines(harness):
    harness.owner.apply(
        create_change("digest", prompt="p"), create_change("poll", "*/5 * * * *", run="x")
    )
    harness.advance_clock(hours=5)
    harness.record_runs(
        build_run(harness, "digest", "04T08:00"),
        build_run(harness, "digest", "04T09:17", Outcome.FAILED),
        build_run(harness, "poll", "04T07:05", Outcome.FAILED),
        build_run(harness, "poll", "04T08:05", Outcome.UNCHANGED, count=12),
    )
    assert list_agenda_rows(harness, "2027-01-03", 3) == [
        ("04", "07:05", "poll", 203, "failed"),
        ("04", "08:00", "digest", 1, "ok"),
        ("04", "09:17", "digest", 1, "failed"),
        ("05", "00:00", "poll", 288, ""),
        ("05", "08:00", "digest", 1, ""),
    ]
    assert list_agenda_rows(harness, "2027-03-28")[0][3] == 23 * 12


def test_agenda_cache_reflects_writes_and_keeps_runs_of_removed_routine(harness):
    agenda_cache = AgendaCache()
    harness.owner.add_routine("a", prompt="p")
    harness.advance_clock(minutes=5)
    assert list_agenda_rows(harness, agenda_cache=agenda_cache) == [("04", "08:00", "a", 1, "")]
    harness.record_runs(build_run(harness, "a", "04T08:00"))
    assert list_agenda_rows(harness, agenda_cache=agenda_cache) == [("04", "08:00", "a", 1, "ok")]
    harness.owner.apply({"routine": "a", "remove": True})
    assert list_agenda_rows(harness, day_count=7, agenda_cache=agenda_cache) == [
        ("04", "08:00", "a", 1, "ok")
    ]


def test_event_is_listed_on_every_overlapping_day_in_requested_zone(harness):
    harness.owner.apply(
        create_change("trip", "2027-01-05 22:00", duration_ms=26 * HOUR_MS),
        create_change("holiday", "2027-01-06 00:00", all_day=True, duration_ms=24 * HOUR_MS),
    )
    assert [row[:3:2] for row in list_agenda_rows(harness, day_count=7)] == [
        ("05", "trip"),
        ("06", "holiday"),
        ("06", "trip"),
    ]
    assert [row[:3:2] for row in list_agenda_rows(harness, "2027-01-06", 2, "Asia/Tokyo")] == [
        ("06", "holiday"),
        ("06", "trip"),
        ("07", "trip"),
    ]


@pytest.mark.parametrize(
    ("first_day", "day_count", "field"),
    [("soon", 1, "from_day"), ("9998-12-31", 9, "from_day"), ("", -1, "days"), ("", 101, "days")],
)
def test_invalid_agenda_range_is_rejected(first_day, day_count, field):
    with pytest.raises(BadInputError) as error_info:
        DayRange.parse(first_day, day_count, ZONE, NOW_MS)
    assert error_info.value.field == field


@pytest.mark.parametrize(
    ("status", "expected_state"),
    [
        ({}, "ok"),
        ({"failures_in_a_row": 1, "waiting": "a retry"}, "failing"),
        ({"failures_in_a_row": 1, "waiting": "Disk quota exceeded"}, "failing"),
        ({"failures_in_a_row": 1, "waiting": "a hold", "waiting_for_quota": True}, "waiting"),
        ({"waiting": "quiet hours", "unsettled_due_ms": 1}, "waiting"),
        ({"unsettled_due_ms": NOW_MS - 12 * HOUR_MS}, "ok"),
        ({"unsettled_due_ms": NOW_MS - 12 * HOUR_MS - 1}, "overdue"),
        ({"unsettled_due_ms": 1, "running": True}, "ok"),
        ({"last_run": {"outcome": "inconclusive"}}, "inconclusive"),
        ({"changes_in_a_row": 4}, "ok"),
        ({"changes_in_a_row": 5}, "noisy"),
    ],
)
def test_daily_routine_health_matches_runner_status(status, expected_state):
    version = Version(
        id="v", author=Author.OWNER, written_ms=0, routine=build_routine(checks=("ls",))
    )

    def evaluate_state(version, policy):
        routine_state, routine_status = RoutineState(newest=version), RoutineStatus(**status)
        return routine_health.evaluate_routine(
            routine_state, routine_status, policy, unapproved_message="", now_ms=NOW_MS
        )[0]

    assert evaluate_state(version, Policy()) == expected_state
    assert evaluate_state(version, Policy(paused=True)) == "disabled"
    assert evaluate_state(replace(version, invalid="bad rule"), Policy(paused=True)) == "invalid"


async def test_health_and_runs_fall_back_to_calendar_without_runner(harness, offline_components):
    harness.owner.apply(
        *(create_change(title, prompt="p") for title in ("failed", "fine", "silent")),
        create_change("done", "in 1h", notify="n"),
        create_change("event"),
    )
    harness.advance_clock(hours=14)
    harness.record_runs(
        build_run(harness, "failed", "04T08:00", Outcome.FAILED, reason="exit 2"),
        build_run(harness, "fine", "04T08:00"),
        build_run(harness, "done", "04T08:00"),
    )
    report = await offline_components.health_reporter.get_health("")
    assert [(item.title, item.state) for item in report.routines] == [
        ("failed", "failing"),
        ("fine", "ok"),
        ("silent", "overdue"),
    ]
    assert not report.healthy
    assert "rota up" in report.defects[0]
    assert "rota notify add" in report.advice[0]
    runs = await offline_components.run_reporter.list_runs(OWNER, ListRunsRequest(routine="failed"))
    assert [(item.title, item.run.reason) for item in runs.runs] == [("failed", "exit 2")]
    assert list(runs.as_of_ms) == ["laptop/garden"]


async def test_brief_covers_owner_local_day(harness, offline_components):
    harness.owner.apply(
        create_change("digest", "daily at 00:30", prompt="p"),
        create_change("poll", "every 3h", prompt="p", checks=["ls"]),
        create_change("Dentist", "2027-01-05 14:00", duration_ms=HOUR_MS, location="High Street"),
        create_change("Yesterday's", "2027-01-04 23:30"),
    )
    harness.advance_clock(hours=17.75)
    harness.record_runs(
        build_run(harness, "poll", "04T19:00", woke=True, cost_usd=3.0),
        build_run(harness, "digest", "05T00:30", woke=True, cost_usd=0.25, result="All well."),
        build_run(harness, "digest", "05T00:40", woke=True, cost_usd=0.5, result="Still well."),
        build_run(harness, "poll", "05T01:00", Outcome.UNCHANGED),
    )
    request = harness.session.apply(create_change("Lunch", attendees=["a@example.org"])).request
    assert (await offline_components.brief_reporter.get_brief("")).text.split("\n\n")[:6] == [
        "Tuesday 5 January 2027 (Europe/Prague)",
        "Needs a decision\n"
        f'- Session laptop/garden asks to add "Lunch" (`rota approve {request[16:24]}`)',
        "Events\n- 14:00-15:00 Dentist (High Street, laptop/garden)",
        "Routines\n- 00:30 digest (laptop/garden)\n- 00:40 digest (laptop/garden)\n"
        "- 01:00-22:00 poll (8 times, laptop/garden)",
        "What ran\n- 00:40 digest: ok 2 times, $0.75. Still well.",
        "So far 3 runs and 2 wakes, for $0.75 by the agents' own estimate. Checks saved 1 wake.",
    ]


async def test_record_is_idempotent_and_omits_brief_result(harness_factory):
    harness = harness_factory(cage="none")
    harness.owner.add_routine("brief", brief=True)
    harness.session.add_routine(
        "a", prompt="x" * 32_000, description="y" * 16_000, checks=["z" * 8_000]
    )
    runs = [build_run(harness, title, "04T08:00", result="news") for title in ("a", "a", "brief")]
    request = RecordRequest(
        session="garden",
        runs=map(to_fields, runs),
        incidents=[{"id": "e", "kind": "cap", "title": "t", "text": "t"}],
        unapproved=[runs[0].routine, runs[0].routine, "unknown"],
    )
    service, before = build_services_by_role(harness.node)["runner"][0], harness.entry_count
    await asyncio.gather(service.Record(request, None), service.Record(request, None))
    assert harness.entry_count == before + 4
    assert [run.result for run in harness.calendar.log.list_runs()] == ["news", ""]
    [request_notice] = (notice for notice in harness.list_notices() if notice.kind == "request")
    harness.approve(request_notice.id)
    assert harness.get_routine_state("a").commands_approved


async def test_oversized_summary_count_does_not_break_reports(harness, offline_components):
    harness.owner.add_routine("a", "every 5m", prompt="p")
    harness.record_runs(*(build_run(harness, "a", f"04T06:0{n}", count=2**40) for n in range(6)))
    assert (
        len((await offline_components.run_reporter.list_runs(OWNER, ListRunsRequest())).runs) == 6
    )
    assert len((await offline_components.brief_reporter.get_brief("")).agenda.items) == 1


def test_policy_update_keeps_omitted_fields_and_rejects_invalid_values():
    def apply_update(**values):
        return policy_update.update_policy(
            Policy(max_wakes=3, quiet="01:00-02:00"), SetPolicyRequest(**values)
        )

    assert apply_update(zone="europe/prague", quiet="11pm to 6am", max_runs=0) == Policy(
        zone="Europe/Prague", quiet="23:00-06:00", max_runs=0, max_wakes=3
    )
    assert apply_update(quiet="off").quiet == ""
    for field, value in {"max_wakes": -1, "quiet": "night", "writes": "some"}.items():
        with pytest.raises(BadInputError) as error_info:
            apply_update(**{field: value})
        assert error_info.value.field == field
