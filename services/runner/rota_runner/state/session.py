"""A session's current setup, policy, series and locks."""

import asyncio
from collections import defaultdict
from datetime import timedelta

from rota.model import Policy
from rota.model.policy import Pause
from rota.redaction import Redactor
from rota.v1 import session_pb2
from rota_runner.agents import Agent
from rota_runner.cages import Cage
from rota_runner.rules.local_time import get_local_date
from rota_runner.rules.run_conditions import SessionConditions
from rota_runner.runtime.clock import WallClock
from rota_runner.state.series import ScheduledSeries
from rota_runner.store.setups import SessionSetup
from rota_runner.store.spend import QuotaSuspensionRepository


class SessionState:
    """The in-memory state that one session's components share. It performs no I/O."""

    def __init__(
        self,
        setup: SessionSetup,
        cage: Cage,
        agent: Agent,
        *,
        clock: WallClock,
        suspensions: QuotaSuspensionRepository,
    ) -> None:
        self._clock, self._suspensions = clock, suspensions
        self.name = setup.name
        self.policy = Policy()
        self.pauses: list[Pause] = []
        self._day_offset = timedelta()
        self.refusal = ""
        self.has_calendar = False
        self.series_by_key: dict[str, ScheduledSeries] = {}
        """The series of the calendar's routines."""
        self.turn_lock = asyncio.Lock()
        self.lock_groups: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.dispatch_idle = asyncio.Event()
        """Cleared while due runs are queued, so that starting them precedes recording others."""
        self.dispatch_idle.set()
        self.configure(setup, cage, agent)

    def configure(self, setup: SessionSetup, cage: Cage, agent: Agent) -> None:
        self.setup, self.cage, self.agent = setup, cage, agent
        self.redactor = Redactor(setup.secrets)
        self.login_id = agent.compute_login_id(cage.spec)

    def set_policy(self, policy: Policy, *, day_offset_days: int) -> None:
        """`day_offset_days` is the result of `SpendRepository.update_day_offset`."""
        self.policy, self._day_offset = policy, timedelta(day_offset_days)

    def build_announcement(self) -> session_pb2.Announcement:
        return session_pb2.Announcement(
            name=self.name,
            agent=self.setup.agent,
            cage=self.setup.cage,
            has_secrets=bool(self.setup.secrets),
            cost_note="" if self.agent.enforces_budget else self.agent.cost_limit_description,
        )

    def list_action_series(self) -> list[ScheduledSeries]:
        """Return the action series of each routine that has not been removed."""
        return [
            series
            for series in self.series_by_key.values()
            if series.remind_min is None and not series.routine.removed
        ]

    def get_conditions(self) -> SessionConditions:
        now_ms = self._clock.get_now_ms()
        return SessionConditions(
            now_ms=now_ms,
            policy=self.policy,
            refusal=self.refusal,
            caged=self.cage.caged,
            quiet_until_ms=self.policy.find_quiet_end_ms(now_ms) or 0,
            suspended_until_ms=self._suspensions.get_suspended_until_ms(self.login_id, now_ms),
        )

    def get_cap_day(self, at_ms: int) -> str:
        """Return the daily caps' key for `at_ms`: the local date, offset after a zone change."""
        return (get_local_date(at_ms, self.policy.zone) + self._day_offset).isoformat()

    def get_current_cap_day(self) -> str:
        return self.get_cap_day(self._clock.get_now_ms())
