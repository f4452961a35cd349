"""Tracks an agent's login, billing and quota failures from the results of its turns."""

from rota.model import NoticeKind
from rota.units import MINUTE_MS
from rota_runner.agents import FailureKind, TurnResult
from rota_runner.execution.notices import SessionNotifier
from rota_runner.rules.outcomes import (
    DEFAULT_SUSPENSION_MS,
    FailureCategory,
    RunResult,
    has_reached_model,
)
from rota_runner.rules.run_conditions import describe_quota_suspension
from rota_runner.runtime.clock import WallClock
from rota_runner.state.session import SessionState
from rota_runner.store.incidents import IncidentRepository
from rota_runner.store.spend import QuotaSuspension, QuotaSuspensionRepository

# A quota failure this soon after the reported reset time belongs to the same incident.
SAME_INCIDENT_WINDOW_MS = 30 * MINUTE_MS
# Limits the call rate if the provider keeps reporting an imminent reset.
MIN_SUSPENSION_MS = 10_000


class LoginMonitor:
    """Suspends and resumes the session's login, and notifies the owner once per incident."""

    def __init__(
        self,
        session: SessionState,
        *,
        clock: WallClock,
        suspensions: QuotaSuspensionRepository,
        incidents: IncidentRepository,
        notifier: SessionNotifier,
    ) -> None:
        self._session, self._name, self._clock = session, session.name, clock
        self._suspensions, self._incidents, self._notifier = suspensions, incidents, notifier

    def apply_turn_result(self, result: TurnResult, run_result: RunResult) -> None:
        failure = result.failure
        if failure and failure.kind is FailureKind.QUOTA:
            self._suspend_login(failure.resets_at_ms)
        elif failure and run_result.failure_category is FailureCategory.LOGIN:
            self._report_login_failure(failure.kind, run_result.reason)
        elif not failure or (result.usage and has_reached_model(result)):
            self._suspensions.resume(self._session.login_id)
            self._incidents.close(self._name, "quota")
            if self._incidents.close(self._name, "login"):
                title, text = f"{self._name} works again", "Its agent has answered."
                self._notifier.publish_notice(NoticeKind.RECOVERED, title, text)

    def _report_login_failure(self, kind: FailureKind, reason: str) -> None:
        problem = f"{self._name} cannot wake its agent: {reason}."
        if self._incidents.open(self._name, "login", kind.value, problem=problem):
            required_action = "to log in" if kind is FailureKind.LOGIN else "its bill seen to"
            title = f"{self._name} needs {required_action}"
            self._notifier.publish_notice(NoticeKind.LOGIN, title, problem, subject="login")

    def _suspend_login(self, resets_at_ms: int | None) -> None:
        login_id, now_ms = self._session.login_id, self._clock.get_now_ms()
        until_ms = max(resets_at_ms or now_ms + DEFAULT_SUSPENSION_MS, now_ms + MIN_SUSPENSION_MS)
        previous = self._suspensions.get(login_id)
        self._suspensions.suspend(login_id, QuotaSuspension(now_ms, until_ms))
        if previous is None or now_ms > previous.until_ms + SAME_INCIDENT_WINDOW_MS:
            text = (
                f"Wakes of {self._name}, and of any session here that shares its login, wait: "
                f"{describe_quota_suspension(until_ms, self._session.policy.zone)}. "
                "Commands and reminders go on. `rota run --force` tries at once."
            )
            self._incidents.open(self._name, "quota", str(now_ms))
            title = f"{self._name} is out of quota"
            self._notifier.publish_notice(NoticeKind.QUOTA, title, text, subject="quota")
