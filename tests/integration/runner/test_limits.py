"""Caps, quota, logins, crashes, a failing store, and retention."""

import pytest

from rota.errors import StorageError
from rota.model import MissedRunPolicy
from rota_runner.agents import Failure, FailureKind, TurnResult
from rota_runner.store import progress, retention
from tests.support.runner_fakes import FakeCommand
from tests.support.runner_harness import format_times


def exhaust_quota_until(harness, time):
    until_ms = harness.parse_time_ms(time)
    quota_failure = TurnResult(failure=Failure(FailureKind.QUOTA, "Limit reached.", until_ms))
    harness.turn_result = lambda wake: (
        quota_failure if wake.at_ms < until_ms else TurnResult("Done.")
    )


def test_cost_cap_persists_across_restart_and_notifies_once_per_day(harness):
    harness.set_policy(max_cost_usd=1.0)
    harness.turn_result = TurnResult("Done.", cost_usd=0.4)
    routine_id = harness.add_routine("hourly", prompt="Go.", max_cost_usd=0.4)
    harness.advance_to("10:30")
    harness.crash()
    harness.start()
    harness.advance_to("23:00")
    assert harness.list_outcomes(routine_id) == ["ok"] * 2 + ["skipped"] * 14
    assert (harness.get_spend().cost_usd, harness.list_notice_kinds()) == (0.8, ["cap"])
    assert "cap of $1.00" in harness.get_routine_status(routine_id).waiting
    harness.advance_to("03:00")
    assert format_times(harness.wakes) == ["08:00", "09:00", "00:00", "01:00"]
    assert harness.list_notice_kinds() == ["cap", "cap"]


def test_unknown_cost_is_unset_and_wake_cap_applies(harness):
    harness.turn_result = TurnResult("Done.")
    routine_id = harness.add_routine("every 10m", prompt="Go.", max_cost_usd=0.05)
    harness.advance_to("23:00")
    assert len(harness.wakes) == harness.get_spend().unknown_cost_wakes == 24
    assert not harness.list_runs(routine_id)[0].HasField("cost_usd")


def test_run_cap_blocks_commands(harness):
    harness.set_policy(max_runs=3)
    for _ in range(5):
        harness.add_routine("08:00", run="tick")
    harness.advance_to("08:00")
    assert (len(harness.executed_commands), harness.list_outcomes().count("skipped")) == (3, 2)


def test_capped_run_retains_diff_for_next_run(harness):
    harness.set_policy(max_wakes=1)
    routine_id = harness.add_routine("daily at 20:00", prompt="Go.", checks=["count"])
    harness.run_now(routine_id)
    harness.commands["count"] = "new"
    assert harness.run_now(routine_id, force=True).outcome == "skipped"
    harness.advance_to("2027-01-12 20:00")
    assert "+new" in harness.wakes[1].turn.prompt


def test_quota_suspension_blocks_wakes_until_reset(harness):
    harness.advance_to("09:50")
    exhaust_quota_until(harness, "16:00")
    routine_id = harness.add_routine("*/15 * * * *", prompt="Go.")
    harness.advance_to("12:00")
    harness.stop()
    harness.start()
    assert "quota" in harness.get_routine_status(routine_id).waiting
    harness.advance_to("16:10")
    assert format_times(harness.wakes) == ["10:00", "16:00"]
    assert harness.list_outcomes(routine_id) == ["deferred"] * 24 + ["ok"]
    assert (harness.list_notice_kinds(), harness.get_spend().wakes) == (["quota"], 1)
    assert harness.get_routine_status(routine_id).failures_in_a_row == 0


def test_quota_suspension_covers_shared_login_and_deferred_runs_are_retried(harness):
    harness.add_session("a", secrets={"KEY": "shared"})
    harness.add_session("b", secrets={"KEY": "shared"})
    exhaust_quota_until(harness, "09:00")
    harness.add_routine("08:00", session="a", prompt="Go.")
    harness.add_routine("daily at 08:10", session="b", prompt="Go.")
    harness.add_routine("08:20", session="b", run="tick")
    harness.add_routine("08:30", prompt="Go.")
    harness.advance_to("10:00")
    wakes = sorted(
        zip(format_times(harness.wakes), (wake.session for wake in harness.wakes), strict=True)
    )
    assert wakes == [
        ("08:00", "a"),
        ("08:30", "main"),
        *[("09:00", session) for session in ("a", "b", "main")],
    ]
    assert format_times(harness.executed_commands) == ["08:20"]


def test_missed_all_runs_every_occurrence_after_quota_suspension(harness):
    exhaust_quota_until(harness, "10:30")
    routine_id = harness.add_routine("hourly", prompt="Go.", missed=MissedRunPolicy.ALL)
    harness.advance_to("10:45")
    assert format_times([run for run in harness.list_runs(routine_id) if run.woke], "due_ms") == [
        "08:00",
        "09:00",
        "10:00",
    ]


def test_turn_aborted_by_quota_is_not_retried(harness):
    failure = Failure(FailureKind.QUOTA, "Limit reached.")
    harness.turn_result = TurnResult(failure=failure, cost_usd=0.3)
    routine_id = harness.add_routine("08:00", prompt="Go.")
    harness.advance("1d")
    assert [(run.outcome, run.woke) for run in harness.list_runs(routine_id)] == [
        ("deferred", True)
    ]


def test_forced_run_bypasses_quota_suspension_and_success_clears_it(harness):
    exhaust_quota_until(harness, "20:00")
    routine_id = harness.add_routine("daily at 21:00", prompt="Go.")
    assert [harness.run_now(routine_id).outcome, harness.run_now(routine_id).outcome] == [
        "deferred"
    ] * 2
    assert len(harness.wakes) == 1
    harness.turn_result = TurnResult("Done.")
    assert [
        harness.run_now(routine_id, force=True).outcome,
        harness.run_now(routine_id).outcome,
    ] == ["ok"] * 2


@pytest.mark.parametrize(
    ("kind", "expected_advice"),
    [(FailureKind.LOGIN, "rota session login"), (FailureKind.BILLING, "billing")],
)
def test_login_or_billing_failure_notifies_once(harness, kind, expected_advice):
    harness.turn_result = TurnResult(failure=Failure(kind, "No."))
    harness.add_routine("hourly", prompt="Go.")
    harness.advance_to("10:00")
    assert harness.list_notice_kinds() == ["login"]
    assert [expected_advice in item.body for item in harness.sender.received] == [True]
    assert expected_advice in harness.call_live("status").sessions[0].defects[0]


def test_timed_out_turn_is_charged_cost_limit_and_next_turn_runs(harness):
    harness.turn_duration_s = 1e9
    routine_id = harness.add_routine("hourly", prompt="Go.", timeout_ms=120_000)
    harness.advance_to("08:30")
    harness.turn_duration_s = 0
    harness.advance_to("09:00")
    assert [(run.reason, run.cost_usd) for run in harness.list_runs(routine_id)] == [
        ("timed out after 2m", 1.0),
        ("replied", 0.01),
    ]


@pytest.mark.parametrize("shutdown_method", ["crash", "stop"])
def test_shutdown_interrupts_and_charges_running_wake_and_requeues_waiting_wake(
    harness, shutdown_method
):
    harness.turn_duration_s = 60
    interrupted_id = harness.add_routine("daily at 19:00", prompt="Cut.", max_cost_usd=0.5)
    queued_id = harness.add_routine("19:00", prompt="Queued.")
    harness.advance_to("19:00:30")
    getattr(harness, shutdown_method)()
    harness.advance_to("19:25")
    harness.start()
    harness.advance("5m")
    assert [(run.outcome, run.cost_usd) for run in harness.list_runs(interrupted_id)] == [
        ("interrupted", 0.5)
    ]
    assert (harness.list_outcomes(queued_id), harness.get_spend().cost_usd) == (["ok"], 0.51)
    assert (format_times(harness.wakes), len(harness.sender.received)) == (["19:00", "19:25"], 1)
    assert {run.outcome for run in harness.sync.runs.values()} == {"interrupted", "ok"}


def test_crash_between_reply_and_commit_repeats_no_wake(harness):
    def reply_and_crash(_):
        harness.loop.call_soon(harness.crash_in_loop)
        return TurnResult("Done.")

    harness.turn_result = reply_and_crash
    routine_id = harness.add_routine("daily at 19:00", prompt="Go.")
    harness.advance_to("19:00")
    harness.stop()
    harness.advance_to("19:25")
    harness.start()
    assert (harness.list_outcomes(routine_id), len(harness.wakes), harness.sender.received) == (
        ["interrupted"],
        1,
        [],
    )


def test_unpublished_results_persist_across_crash(harness):
    harness.sync.is_down = True
    routine_id = harness.add_routine("hourly", run="tick")
    harness.advance_to("10:00")
    harness.crash()
    harness.start()
    harness.sync.is_down = False
    harness.advance("15m")
    assert list(harness.sync.runs.values()) == harness.list_runs(routine_id)
    assert len(harness.sync.runs) == 3


def test_full_store_stops_wakes_notifies_and_recovers(harness):
    harness.commands["count"] = FakeCommand("x" * 200_000)
    harness.add_routine("08:00", run="act", checks=["count"])
    routine_id = harness.add_routine("every 2s", prompt="Go.", enabled=False)
    harness.advance_to("07:59:58")
    page_count = harness.context.db.read_value("PRAGMA page_count")
    harness.context.db.read(f"PRAGMA max_page_count = {page_count}")
    harness.advance("2s")
    harness.edit_routine(routine_id, enabled=True)
    harness.advance("5s")
    assert harness.wakes == []
    assert "the disk is full" in harness.call_live("status").defects[0]
    assert ["the disk is full" in item.body for item in harness.sender.received] == [True]
    with pytest.raises(StorageError):
        harness.call_live("say", session="main", text="Hello.")

    harness.advance("10s")
    assert harness.wakes
    assert [item.command for item in harness.executed_commands] == ["count", "act"]


def test_corrupt_store_raises_storage_error(harness):
    harness.stop()
    (harness.state_directory / "runner.db").write_bytes(b"not a database" * 1_000)
    with pytest.raises(StorageError, match="damaged"):
        harness.start()


def test_pruning_limits_unchanged_runs_separately_from_wakes(harness, monkeypatch):
    monkeypatch.setattr(retention, "MAX_RUNS", dict.fromkeys(retention.MAX_RUNS, 10))
    monkeypatch.setitem(retention.MAX_ROWS, "decisions", 5)
    routine_id = harness.add_routine("every 10m", prompt="Go.", checks=["count"])
    harness.advance_to("17:02")
    assert harness.list_outcomes(routine_id) == ["ok"] + ["unchanged"] * 10
    assert len(harness.call_live("log", session="main").records) == 5
    harness.set_clock("2027-01-11 07:00")
    harness.advance_to("17:05")
    assert len(harness.executed_commands) == 60

    harness.edit_routine(routine_id, removed=True)
    harness.advance("91d")
    assert (harness.list_runs(routine_id), harness.context.progress.load_all("main")) == ([], {})


def test_large_check_output_is_bounded_on_disk_and_change_is_detected(harness, monkeypatch):
    monkeypatch.setattr(progress, "MAX_BASELINES_BYTES", 500_000)
    monkeypatch.setitem(retention.MAX_ROWS, "run_texts", 5)
    harness.commands["dump"] = "x\n" * 100_000
    routine_ids = [harness.add_routine("hourly", run="act", checks=["dump"]) for _ in range(20)]
    harness.advance_to("09:00")
    harness.commands["dump"] += "y"
    harness.advance_to("10:00")
    assert harness.list_outcomes(routine_ids[-1]) == ["ok", "unchanged", "ok"]
    assert harness.context.db.read_value("PRAGMA page_count") * 4_096 < 2_000_000
