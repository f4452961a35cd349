"""Pending occurrences across schedule edits, system suspend, zone changes and restores."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.recurrence import Schedule, format_iso
from rota_runner.agents import Failure, FailureKind, TurnResult
from tests.support.runner_fakes import FakeCommand
from tests.support.runner_harness import format_times

DAY_AND_TIME = "%d %H:%M"


def skip_occurrence(harness, routine_id, time):
    schedule = harness.calendars["main"][routine_id].routine.schedule
    harness.edit_routine(routine_id, schedule=schedule.skip_occurrence(harness.parse_time_ms(time)))


def list_dated_outcomes(harness, routine_id):
    runs = harness.list_runs(routine_id)
    return sorted(
        zip(format_times(runs, "due_ms", DAY_AND_TIME), (run.outcome for run in runs), strict=True)
    )


@pytest.mark.parametrize("cause", ["quiet hours", "stopped runner", "absent cage"])
@pytest.mark.parametrize("written", [None, "2027-01-11 09:30"])
def test_skipping_later_date_retains_pending_occurrence(harness, cause, written):
    routine_id = harness.add_routine("daily at 08:00", prompt="Look.")
    harness.cage_is_absent = cause == "absent cage"
    if cause == "quiet hours":
        harness.set_policy(quiet="07:30-10:00")
    elif cause == "stopped runner":
        harness.stop()
    harness.advance_to("09:00")
    schedule = harness.calendars["main"][routine_id].routine.schedule
    harness.edit_routine(
        routine_id,
        schedule=schedule.skip_occurrence(harness.parse_time_ms("2027-01-31 08:00")),
        written=written,
    )
    harness.cage_is_absent = False
    if cause == "stopped runner":
        harness.start()
    harness.advance_to("11:00")
    assert len(harness.wakes) == 1
    assert "skipped" not in harness.list_outcomes(routine_id)


def test_only_occurrences_of_both_schedules_are_caught_up(harness):
    routine_id = harness.add_routine("daily at 08:00", prompt="Look.", missed="all")
    harness.stop()
    harness.advance_to("2027-01-13 12:00")
    skip_occurrence(harness, routine_id, "2027-01-12 08:00")
    schedule = harness.calendars["main"][routine_id].routine.schedule
    harness.edit_routine(
        routine_id, schedule=schedule.add_occurrence(harness.parse_time_ms("2027-01-12 09:00"))
    )
    harness.set_policy(quiet="11:00-13:00")
    harness.start()
    harness.stop()
    harness.start()
    harness.advance_to("14:00")
    assert list_dated_outcomes(harness, routine_id) == [
        ("11 08:00", "ok"),
        ("12 08:00", "skipped"),
        ("13 08:00", "ok"),
    ]


due_times = st.sets(st.integers(1, 30).map(lambda second: second * 1000), min_size=1)


@settings(derandomize=True, deadline=None)
@given(due_times, due_times)
def test_schedule_comparison_matches_set_arithmetic(old_times, new_times):
    from rota_runner.rules.occurrences import SeriesTiming
    from rota_runner.rules.rescheduling import compare_schedules

    old, new = (
        SeriesTiming(Schedule(min(times_ms), "UTC", added_ms=tuple(sorted(times_ms))))
        for times_ms in (old_times, new_times)
    )
    change = compare_schedules(old, new, 0, 30_000)
    cursor_ms = change.oldest_retained_ms - 1 if change.oldest_retained_ms else 30_000
    remaining = new.exclude_occurrences(change.excluded_ms).schedule.list_occurrences(
        cursor_ms, 30_000, 99
    )
    assert set(remaining) == old_times & new_times
    assert sum(occurrences.occurrence_count for occurrences in change.dropped) == len(
        old_times - new_times
    )


@pytest.mark.parametrize(
    ("missed", "expected"),
    [("all", ["ok"] * 4), ("latest", ["ok", "skipped", "ok"]), ("skip", ["ok", "skipped"])],
)
def test_suspend_during_run_applies_missed_rule(harness, missed, expected):
    harness.commands["slow"] = FakeCommand(duration_s=10)
    routine_id = harness.add_routine("daily at 08:00", run="slow", missed=missed)
    harness.advance_to("08:00")
    harness.set_clock("2027-01-14 12:00")
    harness.advance("5m")
    assert harness.list_outcomes(routine_id) == expected
    assert not any("still running" in run.reason for run in harness.list_runs(routine_id))


def test_suspend_during_check_retry_applies_missed_rule(harness):
    harness.commands["probe"] = FakeCommand(exit_code=2)
    routine_id = harness.add_routine("daily at 08:00", prompt="Look.", checks=["probe"])
    harness.advance_to("08:02")
    harness.set_clock("2027-01-14 12:00")
    harness.commands["probe"] = "up"
    harness.advance("20m")
    assert list_dated_outcomes(harness, routine_id)[1:] == [
        ("13 08:00", "skipped"),
        ("14 08:00", "unchanged"),
    ]


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
@pytest.mark.parametrize("start", ["07:10", "12:30"])
def test_wake_cap_applies_after_zone_change(harness, zone, start):
    harness.set_policy(max_wakes=2)
    routine_id = harness.add_routine("2099-01-01 08:00", prompt="Look.")
    harness.advance_to(start)
    assert harness.run_now(routine_id).outcome == "ok"
    harness.set_policy(zone=zone)
    harness.advance("1s")
    assert harness.run_now(routine_id).outcome == "ok"
    for next_zone in zone, "Europe/Prague", zone:
        harness.stop()
        harness.set_policy(zone=next_zone)
        harness.start()
        assert harness.run_now(routine_id).outcome == "skipped"
    assert (harness.get_spend().day, harness.get_spend().wakes) == (
        format_iso(harness.get_now_ms(), zone)[:10],
        2,
    )
    harness.advance("1d")
    assert [harness.run_now(routine_id).outcome for _ in range(3)] == ["ok", "ok", "skipped"]


def test_unchanged_and_failing_checks_do_not_count_against_run_cap(harness):
    harness.set_policy(max_runs=3)
    harness.commands["broken"] = FakeCommand(exit_code=2)
    harness.add_routine("every 5s", run="act", checks=["probe"])
    harness.add_routine("every 5s", run="act", checks=["broken"])
    backup_id = harness.add_routine("07:05", run="backup")
    harness.advance_to("07:05")
    assert harness.list_outcomes(backup_id) == ["ok"]
    assert harness.get_spend().runs == 2


def test_status_reports_quota_wait(harness):
    harness.turn_result = TurnResult(
        failure=Failure(FailureKind.QUOTA, "Limit.", harness.parse_time_ms("12:00"))
    )
    routine_id = harness.add_routine("08:00", prompt="Look.")
    harness.advance_to("09:00")
    assert harness.get_routine_status(routine_id).waiting_for_quota


def test_changed_checks_count_against_run_cap(harness):
    harness.set_policy(max_runs=2)
    for _ in range(4):
        harness.add_routine("08:00", run="act", checks=["probe"])
    harness.advance_to("08:00")
    assert sorted(harness.list_outcomes()) == ["ok", "ok", "skipped", "skipped"]


@pytest.fixture
def backup_factory(harness, tmp_path):
    """Return a function that takes a backup and returns a function that restores it."""

    def copy_store():
        harness.stop()
        shutil.copytree(harness.state_directory, tmp_path / "backup")
        harness.start()
        return restore_store

    def restore_store(*, replace):
        harness.stop()
        harness.state_directory.rename(tmp_path / "old")
        shutil.copytree(tmp_path / "backup", harness.state_directory)
        (harness.state_directory / "restored").touch()
        if replace:
            (tmp_path / "old").rename(harness.state_directory / ".rota-replaced-x")
        if replace == "damaged":
            (harness.state_directory / ".rota-replaced-x/runner.db").write_bytes(b"damaged" * 1000)
        harness.start()

    return copy_store


@pytest.mark.parametrize("replace", [False, True, "damaged"])
def test_wake_cap_applies_after_restore(harness, backup_factory, replace):
    harness.set_policy(max_wakes=2)
    harness.add_routine("hourly", prompt="Look.")
    restore_store = backup_factory()
    harness.advance_to("09:30")
    restore_store(replace=replace)
    harness.advance_to("2027-01-12 00:30")
    assert format_times(harness.wakes) == ["08:00", "09:00", "00:00"]


def test_restore_records_routine_replicated_later_from_peer(harness, backup_factory):
    restore_store = backup_factory()
    harness.advance_to("09:00")
    restore_store(replace=False)
    routine_id = harness.add_routine(
        "DTSTART:20270111T080000 RRULE:FREQ=DAILY", notify="Hi", written="2027-01-11 07:30"
    )
    assert list_dated_outcomes(harness, routine_id) == [("11 08:00", "skipped")]
    assert harness.list_notice_kinds() == ["machine"]


def test_occurrence_of_late_arriving_schedule_is_recorded(harness):
    routine_id = harness.add_routine("daily at 08:00", prompt="Look.")
    schedule = harness.calendars["main"][routine_id].routine.schedule
    harness.advance_to("08:10")
    added = schedule.add_occurrence(harness.parse_time_ms("2027-01-11 07:50"))
    harness.edit_routine(routine_id, schedule=added, written="2027-01-11 07:30")
    harness.advance_to("09:00")
    assert list_dated_outcomes(harness, routine_id) == [("11 07:50", "skipped"), ("11 08:00", "ok")]


def test_occurrence_excluded_under_fast_clock_runs_after_correction(harness):
    routine_id = harness.add_routine("daily at 08:00, 2 times", prompt="Look.")
    schedule = harness.calendars["main"][routine_id].routine.schedule
    harness.stop()
    harness.set_clock("2028-01-11 07:00")
    added = schedule.add_occurrence(harness.parse_time_ms("2027-01-13 08:00"))
    harness.edit_routine(routine_id, schedule=added, written="2027-01-11 07:00")
    harness.start()
    harness.advance("1m")
    harness.set_clock("2027-01-11 07:10")
    harness.advance_to("2027-01-13 09:00")
    assert ("13 08:00", "ok") in list_dated_outcomes(harness, routine_id)
