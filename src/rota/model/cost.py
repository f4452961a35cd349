"""Computes and describes the maximum daily cost of routines."""

from collections.abc import Iterable
from typing import NamedTuple

from rota.action import Action
from rota.model.policy import Policy
from rota.model.routine import Routine
from rota.text import format_count, format_usd


def to_micros(amount_usd: float) -> int:
    """Convert `amount_usd` to integer microdollars, for exact sums and comparisons."""
    return round(amount_usd * 1_000_000)


def compute_max_daily_cost_usd(routines: Iterable[Routine], *, now_ms: int) -> float:
    """Return the daily cost if every prompt run reached its cost limit and no cap applied."""
    return sum(
        routine.schedule.get_max_per_day(now_ms) * routine.max_cost_usd
        for routine in routines
        if routine.action is Action.PROMPT and routine.enabled and not routine.removed
    )


class CostForecast(NamedTuple):
    """The most that a routine can run and cost in a day. schedule.proto documents the fields."""

    max_runs: int = 0
    max_cost_usd: float | None = 0.0
    run_cap_runs: int | None = None
    cost_cap_runs: int | None = None
    wake_cap_runs: int | None = None


def forecast_cost(
    routine: Routine, policy: Policy, *, now_ms: int, cost_limits_hold: bool = True
) -> CostForecast:
    """Compute the routine's maximum daily runs and cost, and the caps in `policy` that limit it.

    `cost_limits_hold` is False for an agent that may report no cost, so dollar caps do not apply.
    """
    if routine.action is Action.NONE:
        return CostForecast()
    run_count = routine.schedule.get_max_per_day(now_ms)
    if routine.action is not Action.PROMPT:
        is_capped = run_count > policy.max_runs
        return CostForecast(run_count, run_cap_runs=policy.max_runs if is_capped else None)
    affordable_count = to_micros(policy.max_cost_usd) // to_micros(routine.max_cost_usd)
    is_cost_capped = cost_limits_hold and affordable_count < min(run_count, policy.max_wakes)
    # Wakes with a lower or unknown cost continue until the wake cap is reached.
    is_wake_capped = policy.max_wakes < run_count and affordable_count
    return CostForecast(
        run_count,
        max(run_count, 1) * routine.max_cost_usd if cost_limits_hold else None,
        cost_cap_runs=affordable_count if is_cost_capped else None,
        wake_cap_runs=policy.max_wakes if is_wake_capped else None,
    )


def describe_cost(routine: Routine, policy: Policy, forecast: CostForecast) -> str:
    """Format `forecast`, which `forecast_cost` computed for `routine` and `policy`."""
    if routine.action is Action.NONE:
        return "An event: nothing runs."
    frequency = "One run"
    if routine.schedule.repeats:
        frequency = f"Up to {format_count(forecast.max_runs, 'run')} a day"
    # A run whose checks are unchanged costs nothing, and does not count against a cap.
    condition = " if the checks change every time" if routine.checks else ""
    if routine.action is not Action.PROMPT:
        text = f"{frequency}, without a model: no cost."
    elif forecast.max_cost_usd is None:
        text = f"{frequency}, at a cost that Rota cannot forecast for this agent."
    else:
        text = f"{frequency}, costing at most {format_usd(forecast.max_cost_usd)}{condition}."
    if forecast.run_cap_runs is not None:
        text += f" The cap stops them after {forecast.run_cap_runs:,}{condition}."
    if forecast.cost_cap_runs is not None:
        text += (
            f" The cap of {format_usd(policy.max_cost_usd)} a day stops them after "
            f"{forecast.cost_cap_runs:,} at {format_usd(routine.max_cost_usd)} each."
        )
    if forecast.wake_cap_runs is not None:
        text += f" The daily cap on wakes stops them after {forecast.wake_cap_runs:,}."
    return text
