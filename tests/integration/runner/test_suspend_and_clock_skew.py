"""Scheduling and delivery across system suspend, large clock skew and the day boundary."""

import pytest

from tests.support.runner_fakes import FakeCommand
from tests.support.runner_harness import format_times

PHONE_URL = "phone://"


def test_missed_run_is_caught_up_with_clock_years_behind(harness):
    harness.set_clock("2020-01-01 07:00")
    harness.add_routine("daily at 08:00", prompt="Look.")
    harness.advance("1m")
    harness.crash()
    harness.advance_to("09:00")
    harness.start()
    assert format_times(harness.wakes) == ["09:00"]


@pytest.mark.parametrize("restart_count", [0, 1, 2])
@pytest.mark.parametrize("resume_arrives_late", [False, True])
@pytest.mark.parametrize("skewed_time", ["2020-01-01 00:00", "2027-01-12 00:00"])
def test_clock_correction_runs_no_paused_occurrence(
    harness, skewed_time, restart_count, resume_arrives_late
):
    routine_id = harness.add_routine("daily at 08:00", prompt="Look.", missed="all")
    harness.edit_routine(routine_id, enabled=False)
    harness.advance_to("2027-01-14 09:00")
    if not resume_arrives_late:
        harness.edit_routine(routine_id, enabled=True)
    harness.set_clock(skewed_time)
    if resume_arrives_late:
        harness.edit_routine(routine_id, enabled=True, written="2027-01-14 09:00")
    if restart_count:
        harness.crash()
        harness.start()
    if restart_count == 2:
        harness.crash()
    harness.set_clock("2027-01-14 10:00")
    if restart_count == 2:
        harness.start()
    harness.advance("1d")
    assert format_times(harness.wakes, time_format="%d %H:%M") == ["15 08:00"]


@pytest.mark.parametrize("resume_time", ["2027-01-14 09:00", "2027-03-14 09:00"])
def test_message_is_delivered_after_long_suspend_and_network_outage(harness, resume_time):
    harness.sender.errors[PHONE_URL] = "it could not be reached"
    harness.add_routine("08:00", prompt="Look.")
    harness.advance_to("08:01")
    harness.set_clock(resume_time)
    harness.advance("2h")
    harness.sender.errors.clear()
    harness.advance("2h")
    assert [message.body for message in harness.sender.received] == ["Done."]


def test_run_requeued_after_midnight_does_not_raise_next_day_cap(harness):
    harness.set_policy(max_runs=2)
    harness.turn_duration_s = 300
    harness.add_routine("23:58", prompt="First.")
    waiting_id = harness.add_routine("23:59", prompt="Second.")
    harness.advance_to("00:01")
    harness.edit_routine(waiting_id, prompt="Second, in other words.")
    harness.add_routine("every 1h", prompt="Third.")
    harness.advance("5h")
    assert len([day for day in format_times(harness.wakes, time_format="%d") if day == "12"]) == 2


def test_occurrence_inside_clock_rollback_range_is_recorded(harness):
    harness.set_clock("2027-01-11 09:00")
    routine_id = harness.add_routine("DTSTART:20270101T080000 RRULE:FREQ=DAILY", prompt="Look.")
    harness.set_clock("2027-01-11 07:30")
    harness.set_clock("2027-01-11 10:00")
    assert format_times(harness.list_runs(routine_id), "due_ms") == ["08:00"]
    assert harness.list_outcomes(routine_id) == ["skipped"]


@pytest.mark.parametrize("has_other_runs", [False, True])
def test_clock_rollback_ignores_expired_run_request_and_accepts_new_request(
    harness, has_other_runs
):
    routine_id = harness.add_routine("2099-01-01 08:00", prompt="Look.")
    harness.run_now(routine_id)
    harness.stop()
    harness.request_run(routine_id)
    harness.advance("100d")
    harness.start()
    if has_other_runs:
        harness.add_routine("in 1m", run="tick")
    harness.advance("2h")
    assert (len(harness.wakes), harness.list_runs(routine_id)) == (1, [])

    harness.stop()
    harness.request_run(routine_id)
    harness.set_clock("2020-01-01 00:00")
    harness.start()
    harness.advance("1m")
    assert harness.list_outcomes(routine_id) == ["ok"]


def test_routine_restored_with_clock_behind_repeats_no_pruned_run(harness):
    routine_id = harness.add_routine("2027-01-11 08:00", prompt="Look.")
    harness.advance("2h")
    harness.edit_routine(routine_id, removed=True)
    harness.advance("100d")
    assert (len(harness.wakes), harness.list_runs(routine_id)) == (1, [])

    harness.set_clock("2020-01-01 00:00")
    harness.edit_routine(routine_id, removed=False)
    harness.set_clock("2027-04-22 00:00")
    harness.advance("1h")
    assert len(harness.wakes) == 1


def test_schedule_received_late_during_run_replaces_old_timer(harness):
    harness.commands["slow"] = FakeCommand(duration_s=5 * 60)
    routine_id = harness.add_routine("daily at 08:00", run="slow")
    harness.stop()
    harness.advance_to("2027-01-12 09:00")
    harness.start()
    hourly_rule = "DTSTART:20270112T083000 RRULE:FREQ=HOURLY"
    harness.edit_routine(routine_id, when=hourly_rule, written="2027-01-12 08:15")
    harness.advance_to("10:00")
    assert format_times(harness.list_runs(routine_id), "due_ms")[-2:] == ["08:30", "09:30"]
