"""State preserved by `rota edit --when`, the limit on skipped dates, and `rota when`'s zone."""

from datetime import date, timedelta

import pytest

from rota.v1.schedule_pb2 import RoutineName
from tests.support.machine import Machine

OLD_WHEN = "daily at 08:00 starting 2090-01-01 until 2090-01-04"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("edits")) as machine:
        machine.add_session("main", policy={"zone": "Asia/Tokyo"})
        yield machine


def get_listing(machine, routine_id):
    return machine.schedule.GetRoutine(RoutineName(routine=routine_id))


def list_next_times(machine, routine_id):
    return [time[8:16] for time in get_listing(machine, routine_id).next]


@pytest.fixture
def routine_id(machine, request):
    routine_id = machine.add_routine("main", request.node.name, OLD_WHEN, notify="Hello.")
    machine.run_cli("skip", routine_id, "2090-01-02")
    return routine_id


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["daily at 9 starting 2090-01-01"], "01T09:00 03T09:00 04T09:00"),
        (["daily at 9 starting 2090-01-01", "--tz", "UTC"], "01T09:00 03T09:00 04T09:00"),
        (["daily at 9 starting 2090-01-01 until 2090-01-03"], "01T09:00 03T09:00"),
        (["daily at 9 and 21 starting 2090-01-02"], "03T09:00 03T21:00 04T09:00 04T21:00"),
        (
            ["daily at 9 starting 2090-01-01", "--until", ""],
            "01T09:00 03T09:00 04T09:00 05T09:00 06T09:00",
        ),
        (["daily at 9 starting 2090-01-10"], "10T09:00 11T09:00 12T09:00 13T09:00 14T09:00"),
        (["2090-01-02 09:00"], "02T09:00"),
    ],
)
def test_edit_preserves_applicable_end_date_and_skips(machine, routine_id, arguments, expected):
    machine.run_cli("edit", routine_id, "--when", *arguments)
    assert list_next_times(machine, routine_id) == expected.split()


def test_edit_preserves_moved_occurrence(machine, routine_id):
    machine.run_cli("move", routine_id, "2090-01-03", "--to", "15:00")
    machine.run_cli("edit", routine_id, "--when", "daily at 9 starting 2090-01-01")
    assert list_next_times(machine, routine_id) == ["01T09:00", "03T15:00", "04T09:00"]


def test_editor_text_changes_time_or_removes_skip(machine, routine_id):
    text = get_listing(machine, routine_id).when_text
    machine.run_cli("edit", routine_id, "--when", text.replace("0101T08", "0101T09"))
    assert list_next_times(machine, routine_id) == ["01T09:00", "03T09:00", "04T09:00"]
    text = get_listing(machine, routine_id).when_text
    machine.run_cli("edit", routine_id, "--when", text.partition("EXDATE")[0])
    assert list_next_times(machine, routine_id) == ["01T09:00", "02T09:00", "03T09:00", "04T09:00"]


@pytest.mark.parametrize(("year", "status"), [(2020, 0), (2090, 1)])
def test_only_future_skipped_dates_count_towards_limit(machine, year, status):
    dates = ",".join(f"{date(year, 1, 2) + timedelta(index):%Y%m%d}" for index in range(500))
    when = f"DTSTART:{year}0101T080000 RRULE:FREQ=DAILY EXDATE:{dates}"
    routine_id = machine.add_routine("main", f"skips of {year}", when, notify="Hello.")
    original_times = list_next_times(machine, routine_id)
    for _ in range(2):
        assert bool(machine.run_cli("skip", routine_id, status=None).returncode) == bool(status)
    assert list_next_times(machine, routine_id)[0] == original_times[0 if status else 2]


def test_when_matches_add_after_machine_zone_change(machine):
    env, when = {"TZ": "UTC"}, "2090-01-02 9am"
    add_arguments = "add", "call", "--when", when, "--notify", "Call.", "--dry-run"
    [add_result] = machine.run_json(*add_arguments, env=env)["results"]
    assert machine.run_json("when", when, env=env)["next"] == add_result["next"]
    assert (
        "09:00:00+09:00  (Mon 2 Jan 2090 00:00 here)"
        in machine.run_cli("when", when, env=env).stdout
    )
    assert "00:00 (09:00 Asia/Tokyo)" in machine.run_cli(*add_arguments, env=env).stdout
    assert "here" not in machine.run_cli("when", when, env={"TZ": "Asia/Tokyo"}).stdout
