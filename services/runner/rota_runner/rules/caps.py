"""Compares a day's usage with the daily caps. `execution/cap_enforcer.py` applies the result."""

from rota.model import Policy
from rota.model.cost import to_micros
from rota.text import format_count, format_usd
from rota_runner.rules.run_conditions import BlockerCause, RunBlocker
from rota_runner.store.spend import Spend


def find_run_cap_blocker(run_count: int, policy: Policy) -> RunBlocker | None:
    """Return a blocker if `run_count` has reached `policy.max_runs`."""
    if run_count < policy.max_runs:
        return None
    reason = f"today's cap of {format_count(policy.max_runs, 'run')} is used"
    return RunBlocker(BlockerCause.CAP, reason, "max-runs")


def find_wake_cap_blocker(max_cost_usd: float, spend: Spend, policy: Policy) -> RunBlocker | None:
    """Return a blocker if one more wake that costs `max_cost_usd` would exceed a cap."""
    if spend.wakes >= policy.max_wakes:
        reason = f"today's cap of {format_count(policy.max_wakes, 'wake')} is used"
        return RunBlocker(BlockerCause.CAP, reason, "max-wakes")
    if spend.cost_micros + to_micros(max_cost_usd) > to_micros(policy.max_cost_usd):
        reason = (
            f"its cost limit of {format_usd(max_cost_usd)} does not fit today's cap of "
            f"{format_usd(policy.max_cost_usd)}, "
            f"of which {format_usd(spend.cost_micros / 1e6)} is used"
        )
        return RunBlocker(BlockerCause.CAP, reason, "max-cost")
    return None
