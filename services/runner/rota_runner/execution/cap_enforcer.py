"""Enforces a session's daily caps on runs, wakes and cost, and records the usage."""

from dataclasses import replace

from rota.model import Action
from rota.model.cost import to_micros
from rota_runner.rules.caps import find_run_cap_blocker, find_wake_cap_blocker
from rota_runner.rules.run_conditions import RunBlocker
from rota_runner.state.series import ActiveRun, ScheduledSeries
from rota_runner.state.session import SessionState
from rota_runner.store.ledger import RunLedger
from rota_runner.store.spend import Spend, SpendRepository


class CapEnforcer:
    """Checks the run cap at the claim and after the checks, and the other caps before a wake."""

    def __init__(self, session: SessionState, spending: SpendRepository, ledger: RunLedger) -> None:
        self._session, self._spending, self._ledger = session, spending, ledger

    def get_spend(self, day: str = "") -> Spend:
        """Return the usage on `day`, by default the current cap day."""
        return self._spending.get(self._session.name, day or self._session.get_current_cap_day())

    def find_blocker(self, series: ScheduledSeries) -> RunBlocker | None:
        """Return the cap that would block a run of `series` now. Nothing is counted."""
        spend, policy = self.get_spend(), self._session.policy
        blocker = find_run_cap_blocker(spend.runs, policy)
        if blocker is None and series.action is Action.PROMPT:
            return find_wake_cap_blocker(series.routine.max_cost_usd, spend, policy)
        return blocker

    def admit_run(self, active_run: ActiveRun, run_count: int) -> RunBlocker | None:
        """Check today's `run_count` against the cap. Pass admitted runs to `count_batch`."""
        blocker = find_run_cap_blocker(run_count, self._session.policy)
        active_run.is_counted = not (blocker or active_run.series.checks)
        return blocker

    def count_batch(self, batch: list[ActiveRun]) -> None:
        """Count the admitted runs that have no checks, in one write."""
        if run_count := sum(active_run.is_counted for active_run in batch):
            self._add_spend(self._session.get_current_cap_day(), Spend(runs=run_count))

    def count_run(self, active_run: ActiveRun) -> RunBlocker | None:
        """Count a run after its checks, or return the blocker if the run cap is reached."""
        day = self._session.get_cap_day(active_run.entry.run.started_ms)
        if blocker := find_run_cap_blocker(self.get_spend(day).runs, self._session.policy):
            return blocker
        self._add_spend(day, Spend(runs=1))
        active_run.is_counted = True
        self._ledger.update(active_run.entry)
        return None

    def refund_run(self, active_run: ActiveRun) -> None:
        """Subtract a requeued run from the day on which it was counted."""
        if active_run.is_counted:
            day = self._session.get_cap_day(active_run.entry.run.started_ms)
            self._add_spend(day, Spend(runs=-1))

    def find_wake_blocker(self, day: str, max_cost_usd: float) -> RunBlocker | None:
        return find_wake_cap_blocker(max_cost_usd, self.get_spend(day), self._session.policy)

    def set_wake_charge(
        self, active_run: ActiveRun, day: str, *, woke: bool, cost_usd: float | None
    ) -> None:
        """Replace the run's previous charge on `day`. A `cost_usd` of None means unknown."""
        entry = active_run.entry
        spend_delta = Spend(
            wakes=woke - entry.run.woke,
            cost_micros=to_micros(cost_usd or 0) - to_micros(entry.run.cost_usd or 0),
            unknown_cost_wakes=cost_usd is None,
        )
        self._add_spend(day, spend_delta)
        entry.run = replace(entry.run, woke=woke, cost_usd=cost_usd)
        self._ledger.update(entry)

    def count_saved_wake(self) -> None:
        self._add_spend(self._session.get_current_cap_day(), Spend(wakes_saved=1))

    def charge_possible_wakes(self, max_cost_usd: float, occurrence_count: int) -> int:
        """Charge `max_cost_usd` per occurrence, up to today's caps. Return the wake count."""
        policy, spend = self._session.policy, self.get_spend()
        cost_micros = to_micros(max_cost_usd)
        remaining_micros = to_micros(policy.max_cost_usd) - spend.cost_micros
        affordable_count = remaining_micros // max(cost_micros, 1)
        wake_count = max(min(occurrence_count, policy.max_wakes - spend.wakes), 0)
        charged_micros = max(min(wake_count, affordable_count), 0) * cost_micros
        charge = Spend(runs=wake_count, wakes=wake_count, cost_micros=charged_micros)
        self._add_spend(self._session.get_current_cap_day(), charge)
        return wake_count

    def _add_spend(self, day: str, delta: Spend) -> None:
        self._spending.add(self._session.name, day, delta)
