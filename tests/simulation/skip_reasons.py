"""Validates the recorded reason of a skipped run, without importing the code under test.

A reason is accepted whenever the history is ambiguous.
"""

import re

from tests.simulation.history import PROPAGATION_DELAY_MS
from tests.simulation.rules import to_local_time

FAILED_WAKES_BEFORE_BACKOFF = 3


class SkipReasonChecker:
    """Checks the reason of the skipped `run` against the state at the time it was recorded."""

    def __init__(self, history, session, calendar, run):
        self._history, self._session, self._run = history, session, run
        self._machine_history = history.machine_histories[session.machine]
        self._timeline = calendar.routines[run["routine"]]
        self._at_ms = history.skipped_ms[run["id"]]
        self._synced_until_ms = self._machine_history.get_synced_until_ms(self._at_ms)
        self._policies = calendar.policy.get_values_between(self._synced_until_ms, self._at_ms)
        self._states = self._timeline.get_values_between(self._synced_until_ms, self._at_ms)
        self._other_runs = [
            other_run
            for other_run in history.runs
            if other_run["session"] == session.name and other_run is not run
        ]
        self._claims = [
            claim
            for run_id, claim in history.claims.items()
            if claim.session == session.name
            and claim.from_ms <= self._at_ms
            and run_id != run["id"]
        ]
        self._policy_timeline = calendar.policy

    def is_reason_valid(self):
        predicates = {
            r"the session is paused": lambda: any(policy["paused"] for policy in self._policies),
            r"it was due while the session was paused": self._was_session_paused,
            r"the routine is paused": lambda: not all(state.is_enabled for state in self._states),
            r"the routine was removed": lambda: any(state.is_removed for state in self._states),
            r"the routine was paused or removed": lambda: self._has_matching_state(
                lambda state: not state.is_enabled
            ),
            r"the routine was rescheduled": lambda: self._has_changed(lambda state: state.rule),
            r"it was edited meanwhile": lambda: self._has_changed(lambda state: state.version),
            r"this session has no cage": lambda: not self._session.is_caged,
            r"today's cap of (\d+) run": self._is_run_cap_reached,
            r"today's cap of (\d+) wake": self._is_wake_cap_reached,
            r"its cost limit of \$([\d.]+) does not fit today's cap of \$([\d.]+)": (
                self._exceeds_cost_cap
            ),
            r"still running": self._was_running,
            r"backing off": self._has_repeated_wake_failures,
            r"missed while": self._was_unavailable,
            r"passed over": self._had_clock_skew,
            r"waited for quiet hours": self._had_quiet_hours,
            r"waited for quota": lambda: self._has_earlier_outcome("deferred", "quota"),
            r"waited for the session's cage": lambda: self._has_earlier_outcome(
                "deferred", "worker"
            ),
            r"waited for (?:the session's turn|lock group)": self._was_blocked_by_other_run,
        }
        for pattern, predicate in predicates.items():
            if match := re.match(pattern, self._run["reason"]):
                return predicate(*map(float, match.groups()))
        return False

    def _is_run_cap_reached(self, cap):
        claims_today = [claim for claim in self._claims if self._is_today(*claim.start_times_ms)]
        return self._matches_cap("maxRuns", cap) and len(claims_today) >= cap

    def _is_wake_cap_reached(self, cap):
        return self._matches_cap("maxWakes", cap) and len(self._list_wakes_today()) >= cap

    def _exceeds_cost_cap(self, limit_usd, cap_usd):
        spent_usd = sum(run["cost_usd"] for run in self._list_wakes_today())
        return (
            self._matches_cap("maxCost", cap_usd)
            and any(state.max_cost_usd == limit_usd for state in self._states)
            and spent_usd + limit_usd > cap_usd + 1e-6
        )

    def _was_running(self):
        return any(
            claim.series_key == self._run["track"] and claim.to_ms >= self._at_ms
            for claim in self._claims
        )

    def _was_blocked_by_other_run(self):
        claimed_ms = self._history.claims[self._run["id"]].from_ms
        return any(claim.to_ms >= claimed_ms for claim in self._claims)

    def _has_repeated_wake_failures(self):
        failed_wakes = [
            run
            for run in self._list_earlier_runs()
            if run["track"] == self._run["track"]
            and run["woke"]
            and run["outcome"] in ("failed", "inconclusive")
        ]
        return len(failed_wakes) >= FAILED_WAKES_BEFORE_BACKOFF

    def _was_unavailable(self):
        """Return False if the machine was healthy and had the schedule since the due time."""
        due_ms = self._run["due_ms"]
        since_ms = min(due_ms, self._at_ms) - PROPAGATION_DELAY_MS
        return (
            self._machine_history.get_clock_range(since_ms, self._at_ms) != (since_ms, self._at_ms)
            or self._machine_history.list_stable_intervals(since_ms, self._at_ms)
            != [(since_ms, self._at_ms)]
            or self._timeline.changes[0][0] > since_ms
            or len(self._timeline.get_values_between(since_ms, self._at_ms)) > 1
        )

    def _had_clock_skew(self):
        has_future_timestamp = any(
            state.written_ms > at_ms for at_ms, state in self._timeline.changes
        )
        return has_future_timestamp or self._machine_history.was_clock_changed_before(self._at_ms)

    def _was_session_paused(self):
        return any(
            policy["paused"] for policy in self._policy_timeline.get_values_between(0, self._at_ms)
        )

    def _had_quiet_hours(self):
        return any(
            policy["quiet"] for policy in self._policy_timeline.get_values_between(0, self._at_ms)
        )

    def _has_earlier_outcome(self, outcome, keyword):
        return any(
            run["outcome"] == outcome and keyword in run["reason"]
            for run in self._list_earlier_runs()
        )

    def _has_matching_state(self, predicate):
        return any(map(predicate, self._timeline.get_values_between(0, self._at_ms)))

    def _has_changed(self, get_attribute):
        return len(set(map(get_attribute, self._timeline.get_values_between(0, self._at_ms)))) > 1

    def _matches_cap(self, name, cap):
        return any(policy[name] == cap for policy in self._policies)

    def _list_earlier_runs(self):
        claims = self._history.claims
        return [
            run
            for run in self._other_runs
            if run["id"] in claims and claims[run["id"]].from_ms <= self._at_ms
        ]

    def _list_wakes_today(self):
        """Return today's charged wakes, including those that never reached the model."""
        wake_times_ms = {
            execution.run_id: execution.clock_ms
            for execution in self._history.executions
            if execution.kind == "wake"
        }
        return [
            run
            for run in self._list_earlier_runs()
            if run["woke"]
            and (
                self._is_today(wake_times_ms[run["id"]])
                if run["id"] in wake_times_ms
                else self._is_today(run["started_ms"], run["ended_ms"])
            )
        ]

    def _is_today(self, *timestamps_ms):
        today, *days = (
            to_local_time(timestamp_ms, self._session.zone).date()
            for timestamp_ms in (self._run["ended_ms"], *timestamps_ms)
        )
        return today in days
