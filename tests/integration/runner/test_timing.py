"""Run times across daylight saving, downtime, suspend, clock jumps, overlap and quiet hours."""

import shutil

import pytest

from rota.model import MissedRunPolicy
from rota.recurrence import format_iso
from rota_runner.agents import Failure, FailureKind, TurnResult
from tests.support.runner_fakes import FakeCommand
from tests.support.runner_harness import ZONE, RunnerHarness, format_times

HOUR_MS = 3_600_000


@pytest.mark.parametrize(
    "when", ["daily at 02:20", "20 2 * * *", "FREQ=DAILY;BYHOUR=2;BYMINUTE=20;BYSECOND=0"]
)
@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2027-03-27 12:00", ["2027-03-28T03:20:00+02:00", "2027-03-29T02:20:00+02:00"]),
        ("2027-10-30 12:00", ["2027-10-31T02:20:00+02:00", "2027-11-01T02:20:00+01:00"]),
    ],
)
def test_dst_gap_or_overlap_time_runs_once(tmp_path, when, start, expected):
    with RunnerHarness(tmp_path, start=start) as harness:
        harness.add_routine(when, prompt="Go.")
        harness.advance("2d")
        assert [format_iso(wake.at_ms, ZONE) for wake in harness.wakes] == expected


def test_runs_match_preview_across_half_hour_dst_change(tmp_path):
    with RunnerHarness(tmp_path, start="2027-04-03 12:00") as harness:
        routine_id = harness.add_routine("10 * * * *", zone="Australia/Lord_Howe", run="tick")
        schedule, now_ms = (
            harness.calendars["main"][routine_id].routine.schedule,
            harness.get_now_ms(),
        )
        harness.advance("12h")
        run_times_ms = [executed.at_ms for executed in harness.executed_commands]
        assert run_times_ms == schedule.list_occurrences(now_ms, harness.get_now_ms(), 100)
        assert len(set(run_times_ms)) == len(run_times_ms) >= 11


def test_run_missed_by_one_minute_is_executed_and_marked_late(harness):
    routine_id = harness.add_routine("daily at 06:10", prompt="Go.")
    harness.advance_to("06:09:50")
    harness.stop()
    harness.advance_to("06:11")
    harness.start()
    [run] = harness.list_runs(routine_id)
    assert (run.outcome, run.late, format_times(harness.wakes)) == ("ok", True, ["06:11"])
    assert "This run is late" in harness.wakes[0].turn.prompt


def test_runs_past_lateness_limit_are_recorded_as_missed(harness):
    for minute in "00", "15", "30", "45":
        harness.add_routine(f"daily at 08:{minute}", prompt="Go.", max_late_ms=HOUR_MS)
    harness.stop()
    harness.advance_to("21:00")
    harness.start()
    assert harness.wakes == []
    assert [(run.outcome, run.reason[:6]) for run in harness.list_runs()] == [
        ("skipped", "missed")
    ] * 4


def test_catch_up_after_downtime_applies_each_missed_rule(harness):
    latest_id = harness.add_routine("daily at 09:00", prompt="Digest.")
    all_id = harness.add_routine("daily at 08:00", prompt="Ledger.", missed=MissedRunPolicy.ALL)
    skip_id = harness.add_routine("daily at 10:00", prompt="Chime.", missed=MissedRunPolicy.SKIP)
    harness.set_policy(max_wakes=5)
    harness.stop()
    harness.advance("4d")
    harness.start()
    assert [(run.outcome, run.count) for run in harness.list_runs(latest_id)] == [
        ("skipped", 3),
        ("ok", 1),
    ]
    assert [(run.outcome, run.count) for run in harness.list_runs(skip_id)] == [("skipped", 4)]
    assert harness.list_outcomes(all_id) == ["ok"] * 4
    due_days = [
        wake.turn.env["ROTA_DUE"][8:10] for wake in harness.wakes if "Ledger" in wake.turn.prompt
    ]
    assert due_days == ["11", "12", "13", "14"]


def test_catch_up_applies_caps_and_lateness_limit(harness):
    routine_id = harness.add_routine(
        "hourly", prompt="Go.", missed=MissedRunPolicy.ALL, max_late_ms=4 * HOUR_MS
    )
    harness.set_policy(max_wakes=3)
    harness.set_clock("17:30")
    runs = [(run.outcome, run.count) for run in harness.list_runs(routine_id)]
    assert runs == [("skipped", 6), ("ok", 1), ("ok", 1), ("ok", 1), ("skipped", 1)]


def test_year_of_missed_occurrences_is_one_record(harness):
    routine_id = harness.add_routine("every 1s", run="tick")
    harness.set_clock("2028-01-11 07:00")
    assert harness.list_runs(routine_id)[0].count == 365 * 86_400 - 1
    assert len(harness.executed_commands) <= 2


def test_routines_wake_in_due_order_after_suspend(harness):
    for hour in "11", "09", "10":
        harness.add_routine(f"daily at {hour:02}:00", prompt="Go.")
    harness.turn_duration_s = 5
    harness.set_clock("12:00")
    harness.advance("1m")
    assert [wake.turn.env["ROTA_DUE"][11:13] for wake in harness.wakes] == ["09", "10", "11"]


def test_clock_rollback_repeats_no_run(harness):
    routine_id = harness.add_routine("every 10m", run="tick")
    harness.advance_to("08:00")
    harness.set_clock("2027-01-11 07:05")
    harness.advance_to("08:20")
    assert len(harness.executed_commands) == 8
    assert harness.list_outcomes(routine_id) == ["ok"] * 8


def test_routine_runs_after_correction_of_clock_one_year_ahead(harness):
    harness.add_routine("daily at 08:00", run="tick")
    harness.set_clock("2028-01-11 09:00")
    harness.set_clock("2027-01-11 07:30")
    harness.advance("2d")
    assert format_times(harness.executed_commands, time_format="%y-%m-%d") == [
        "28-01-11",
        "27-01-11",
        "27-01-12",
    ]


def test_correction_of_clock_one_year_behind_records_no_missed_run(harness):
    routine_id = harness.add_routine("daily at 08:00", run="tick", missed=MissedRunPolicy.ALL)
    harness.advance("3d")
    harness.set_clock("2026-01-14 07:00")
    harness.set_clock("2027-01-14 09:00")
    assert harness.list_outcomes(routine_id) == ["ok"] * 4


@pytest.mark.parametrize("written", ["2026-01-11 07:00", "2028-01-11 07:00"])
def test_author_clock_skew_neither_adds_nor_drops_runs(harness, written):
    routine_id = harness.add_routine(
        "daily at 08:00", run="tick", missed=MissedRunPolicy.ALL, enabled=False
    )
    harness.advance("40d")
    harness.edit_routine(routine_id, enabled=True, written=written)
    harness.advance("1d")
    assert harness.list_outcomes(routine_id) == ["ok"]


def test_routine_saved_during_downtime_runs_late(harness):
    harness.stop()
    routine_id = harness.add_routine("in 20m", run="once")
    harness.advance("1h")
    harness.start()
    assert [(run.outcome, run.late) for run in harness.list_runs(routine_id)] == [("ok", True)]


def test_occurrences_before_restore_do_not_run(harness, tmp_path):
    routine_id = harness.add_routine("hourly", prompt="Go.", missed=MissedRunPolicy.ALL)
    harness.stop()
    shutil.copytree(harness.state_directory, tmp_path / "backup")
    harness.start()
    harness.advance_to("09:30")
    harness.run_now(routine_id)
    harness.stop()
    shutil.rmtree(harness.state_directory)
    shutil.copytree(tmp_path / "backup", harness.state_directory)
    (harness.state_directory / "restored").touch()
    harness.start()
    harness.advance_to("10:00")
    assert format_times(harness.wakes) == ["08:00", "09:00", "09:30", "10:00"]
    assert not (harness.state_directory / "restored").exists()


def test_overlapping_occurrences_are_skipped(harness):
    harness.commands["slow"] = FakeCommand(duration_s=25 * 60)
    routine_id = harness.add_routine("every 10m", run="slow", timeout_ms=HOUR_MS)
    harness.advance_to("07:36")
    assert [(run.outcome, run.reason) for run in harness.list_runs(routine_id)] == [
        ("ok", "the command succeeded"),
        *[("skipped", "still running")] * 2,
    ]


def test_turns_are_serialized_per_session_and_commands_run_concurrently(harness):
    harness.add_session("other")
    harness.turn_duration_s = 120
    for session in "main", "main", "other":
        harness.add_routine("08:00", prompt="Go.", session=session)
    harness.add_routine("08:01", run="tick")
    harness.add_routine("08:01", notify="Tea.")
    harness.advance_to("08:05")
    assert [wake.session for wake in harness.wakes] == ["main", "other", "main"]
    assert format_times(harness.wakes) == ["08:00", "08:00", "08:02"]
    assert (
        format_times(harness.executed_commands)
        == format_times(harness.sender.received[:1])
        == ["08:01"]
    )


def test_lock_group_serializes_runs(harness):
    harness.commands["copy"] = FakeCommand(duration_s=300)
    harness.add_routine("08:00", run="copy", lock_group="nas")
    second_id = harness.add_routine("08:01", run="copy", lock_group="nas")
    harness.advance_to("08:02")
    assert harness.get_routine_status(second_id).waiting == "waiting for lock group nas"
    harness.advance("1h")
    assert format_times(harness.executed_commands) == ["08:00", "08:05"]


@pytest.mark.parametrize("missed", [MissedRunPolicy.LATEST, MissedRunPolicy.SKIP])
def test_occurrences_in_quiet_hours_run_once_afterwards(harness, missed):
    harness.advance_to("21:30")
    harness.set_policy(quiet="23:00-06:00")
    hourly_id = harness.add_routine("0 * * * *", prompt="Go.", missed=missed)
    harness.add_routine("daily at 03:00", run="nightly", missed=missed)
    harness.advance_to("06:30")
    assert (format_times(harness.wakes), format_times(harness.executed_commands)) == (
        ["22:00", "06:00"],
        ["06:00"],
    )
    delayed_run = harness.list_runs(hourly_id)[1]
    assert (delayed_run.outcome, delayed_run.count) == ("skipped", 7)
    assert "quiet hours" in delayed_run.reason


def test_quiet_hours_delay_session_reminders_but_not_owner_reminders(harness):
    harness.set_policy(quiet="07:00-09:00")
    harness.add_routine("08:00", notify="Mine.")
    harness.add_routine("08:00", notify="Its.", by="session")
    harness.advance_to("08:30")
    harness.set_policy(quiet="")
    harness.advance("1m")
    assert [item.body for item in harness.sender.received] == ["Mine.", "Its."]
    assert format_times(harness.sender.received) == ["08:00", "08:30"]


def test_queued_wake_applies_intervening_edits(harness):
    harness.turn_duration_s = 300
    harness.add_routine("08:00", prompt="First.")
    paused_id, edited_id = (
        harness.add_routine("08:01", prompt="Paused."),
        harness.add_routine("08:02", prompt="Old."),
    )
    harness.advance_to("08:03")
    harness.edit_routine(paused_id, enabled=False)
    harness.edit_routine(edited_id, prompt="New.")
    harness.advance("1h")
    assert [wake.turn.prompt.split("\n\n")[1] for wake in harness.wakes] == ["First.", "New."]
    assert (harness.list_outcomes(paused_id), harness.list_outcomes(edited_id)) == (
        ["skipped"],
        ["ok"],
    )


def test_resumed_routine_skips_paused_occurrences(harness):
    routine_id = harness.add_routine("hourly", run="tick")
    harness.edit_routine(routine_id, enabled=False)
    harness.advance_to("10:30")
    harness.edit_routine(routine_id, enabled=True)
    harness.advance_to("11:00")
    assert (format_times(harness.executed_commands), harness.list_outcomes(routine_id)) == (
        ["11:00"],
        ["ok"],
    )


def test_occurrences_in_pause_during_downtime_are_skipped(harness):
    routine_id = harness.add_routine("hourly", run="tick", missed=MissedRunPolicy.ALL)
    harness.stop()
    harness.edit_routine(routine_id, enabled=False)
    harness.advance_to("10:30")
    harness.edit_routine(routine_id, enabled=True)
    harness.advance_to("11:15")
    harness.edit_routine(routine_id, title="Renamed")
    harness.start()
    assert [(run.outcome, run.count) for run in harness.list_runs(routine_id)] == [
        ("skipped", 3),
        ("ok", 1),
    ]


def test_idle_runner_does_not_write_to_disk(harness):
    harness.add_routine("2027-06-01 08:00", prompt="Go.")
    harness.advance("1m")
    files_before = {path.name: path.read_bytes() for path in harness.state_directory.glob("*.db*")}
    harness.advance("3d")
    assert {
        path.name: path.read_bytes() for path in harness.state_directory.glob("*.db*")
    } == files_before


def test_one_pass_mode_runs_only_on_tick_and_reports_every_routine(harness):
    harness.commands["bad"] = FakeCommand(exit_code=2)
    harness.add_routine("every 1m", prompt="Go.")
    harness.add_routine("07:30", run="x", checks=["bad"])
    harness.add_routine("daily at 20:00", run="later")
    harness.add_routine("daily at 07:10", run="never", enabled=False)
    harness.stop()
    harness.advance_to("08:00")
    harness.start(one_pass=True)
    harness.advance("10m")
    assert harness.wakes == harness.executed_commands == []
    records = harness.call_live("tick").routines
    assert [(item.outcome, item.reason[:9]) for item in records] == [
        ("ok", "replied"),
        ("failed", "the check"),
        ("skipped", "not due u"),
        ("skipped", "disabled"),
    ]
    assert {records[0].run.id, records[1].run.id} <= harness.sync.runs.keys()
    assert "Done." in [item.body for item in harness.sender.received]
    harness.advance("10m")
    assert len(harness.wakes) == 1


@pytest.mark.parametrize("should_crash", [False, True])
def test_rescheduled_queued_run_starts_only_at_new_time(harness, should_crash):
    harness.turn_duration_s = 300
    harness.add_routine("08:00", prompt="First.")
    moved_id = harness.add_routine("08:01", prompt="Moved.")
    harness.advance_to("08:03")
    if should_crash:
        harness.crash()
    harness.edit_routine(moved_id, when="20:00")
    if should_crash:
        harness.start()
    harness.advance_to("21:00")
    assert format_times(harness.wakes) == ["08:00", "20:00"]
    assert harness.list_outcomes(moved_id) == ["skipped", "ok"]
    assert "rescheduled" in harness.list_runs(moved_id)[0].reason


def test_run_rescheduled_before_quota_failure_is_not_retried(harness):
    harness.turn_duration_s = 60
    harness.turn_result = TurnResult(failure=Failure(FailureKind.QUOTA, "Out."))
    moved_id = harness.add_routine("08:00", prompt="Moved.")
    harness.advance_to("08:00")
    harness.edit_routine(moved_id, when="20:00")
    harness.advance_to("21:00")
    assert format_times(harness.wakes) == ["08:00", "20:00"]


def test_lateness_limit_applies_to_queued_wake(harness):
    harness.turn_duration_s = 540
    harness.add_routine("08:00", prompt="First.")
    late_id = harness.add_routine("08:01", prompt="Now or never.", max_late_ms=300_000)
    harness.advance_to("09:00")
    assert format_times(harness.wakes) == ["08:00"]
    assert [(run.outcome, run.reason) for run in harness.list_runs(late_id)] == [
        ("skipped", "waited for the session's turn; over the lateness limit of 5m")
    ]


def test_lateness_limit_applies_after_suspend_between_check_retries(harness):
    harness.commands["look"] = FakeCommand(exit_code=6, stderr="No network.")
    late_id = harness.add_routine("08:00", prompt="Go.", checks=["look"], max_late_ms=HOUR_MS)
    harness.advance_to("08:02")
    harness.commands["look"] = "news"
    harness.set_clock("21:00")
    harness.advance("1h")
    assert (harness.wakes, harness.list_outcomes(late_id)) == ([], ["failed"])
