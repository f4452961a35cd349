"""A run's cost as JSON, for the command line and the console."""

from rota.v1.run_pb2 import Run


def get_cost_fields(run: Run) -> dict[str, float | None]:
    """Return the JSON cost fields of `run`. A running wake has `cost_limit` and a null `cost`."""
    cost_usd = run.cost_usd if run.HasField("cost_usd") else None
    if run.woke and run.outcome == "running":
        return {"cost": None, "cost_limit": cost_usd}
    return {"cost": cost_usd}
