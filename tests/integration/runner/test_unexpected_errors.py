"""An unexpected exception in a run fails that run, and leaves no unfinished ledger entry."""

from rota_runner.agents import TurnResult
from tests.support.runner_harness import RunnerHarness

# In microdollars, this overflows SQLite's 64-bit integers.
UNSTORABLE_COST_USD = 1e300


def test_a_wake_whose_result_cannot_be_stored_fails_and_is_charged_its_cost_limit(tmp_path):
    with RunnerHarness(tmp_path) as harness:
        routine_id = harness.add_routine("daily at 08:00", prompt="Report.", max_cost_usd=0.5)
        harness.turn_result = TurnResult("Done.", cost_usd=UNSTORABLE_COST_USD)
        harness.advance_to("08:00")

        assert harness.list_outcomes(routine_id) == ["failed"]
        assert harness.get_spend().cost_usd == 0.5

        harness.turn_result = TurnResult("Done.", cost_usd=0.01)
        harness.advance_to("08:00")

        assert harness.list_outcomes(routine_id) == ["failed", "ok"]
