"""Pruning bounds the runner's records, and pruned runs are never repeated."""

from dataclasses import replace

import pytest

from rota_runner.store import retention
from tests.support.runner_harness import RunnerHarness, format_times


@pytest.fixture
def harness(tmp_path):
    with RunnerHarness(tmp_path / "runner") as runner_harness:
        yield runner_harness


def test_run_count_triggers_pruning_before_hourly_interval(harness, monkeypatch):
    monkeypatch.setattr(retention, "PRUNE_EVERY_RUNS", 50)
    monkeypatch.setattr(retention, "MAX_RUNS", dict.fromkeys(retention.MAX_RUNS, 100))
    harness.set_policy(max_runs=0)
    for _ in range(20):
        harness.add_routine("every 1m", run="true", by="session")
    harness.advance("30m")
    assert 100 <= len(harness.list_runs()) < 150


def test_future_dated_run_request_runs_once_after_ledger_pruning(harness):
    routine_id = harness.add_routine("2099-01-01 08:00", prompt="Look.")
    harness.request_run(routine_id)
    [run_request] = harness.run_requests["main"]
    harness.run_requests["main"] = [
        replace(run_request, id="ahead", expires_ms=harness.parse_time_ms("2028-01-11 07:00"))
    ]
    harness.advance("1m")
    harness.set_policy(max_wakes=10)
    harness.advance("1m")
    assert len(harness.wakes) == 2

    harness.set_clock("2027-06-01 07:00")
    harness.advance("2h")
    assert not harness.list_runs()
    harness.set_policy(max_wakes=11)
    harness.advance("1m")
    assert len(harness.wakes) == 2


def test_conversation_retains_newest_turns(harness, monkeypatch):
    monkeypatch.setitem(retention.MAX_ROWS, "turns", 4)
    harness.add_routine("hourly at :30", prompt="Go.")
    harness.advance_to("17:15")
    turns = harness.call_live("conversation", session="main").turns
    assert (len(harness.wakes), format_times(turns)) == (10, ["15:30"] * 2 + ["16:30"] * 2)
