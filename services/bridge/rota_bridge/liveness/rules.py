"""Decides when to report that a machine sends no results. No I/O.

A machine is *away* when it is unreachable and a result is overdue. It is *idle* when it is
reachable, has due routines, and sends no results. A healthy runner batches uneventful results
for up to an hour, so only an unreachable machine can be reported sooner.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rota.model.run import AGGREGATED_OUTCOMES, SUMMARY_INTERVAL_MS
from rota.text import format_count, quote_text
from rota.units import MINUTE_MS
from rota_bridge.sync_client import IncidentReport
from rota_bridge.time_format import format_timestamp
from rota_bridge.view_cache import ActiveRoutine, SessionView

# A failing check is retried for this long before the run has a result.
CHECK_RETRY_WINDOW_MS = 15 * MINUTE_MS
_MAX_TITLE_CHARS = 80


@dataclass(frozen=True, kw_only=True)
class MonitoredMachine:
    """The input of `evaluate_liveness` for one machine."""

    id: str
    name: str
    is_reachable: bool
    last_contact_ms: int
    # When the monitor first observed the current value of `is_reachable`.
    reachability_since_ms: int
    views: Sequence[SessionView]
    # When the monitor first observed each routine as active, by calendar id and routine id.
    active_since_ms: Mapping[tuple[str, str], int]
    # When the owner was notified of each open incident, by incident kind.
    notified_ms: Mapping[str, int]


class LivenessDecision(NamedTuple):
    """The result of `evaluate_liveness`: a report, a deadline, or neither."""

    report: IncidentReport | None = None
    # When to evaluate again, unless the input changes first.
    next_check_ms: int | None = None


class _ExpectedResult(NamedTuple):
    expected_ms: int
    due_ms: int
    session: str
    title: str
    zone: str


def evaluate_liveness(
    machine: MonitoredMachine, *, now_ms: int, alert_delay_ms: int
) -> LivenessDecision:
    """Return the alert or recovery report that is due at `now_ms`, or the next deadline."""
    if machine.notified_ms:
        return LivenessDecision(_build_recovery_report(machine, now_ms))
    expected_results = sorted(_iter_expected_results(machine, now_ms))
    if not expected_results:
        return LivenessDecision()
    deadline_ms = (
        max(expected_results[0].expected_ms, machine.reachability_since_ms) + alert_delay_ms
    )
    if machine.is_reachable:
        # Other runs may be queued ahead of it, but those would produce results.
        max_timeout_ms = max(
            active_routine.routine.timeout_ms
            for _, active_routine in _iter_action_routines(machine)
        )
        deadline_ms = max(deadline_ms, _get_last_result_ms(machine, now_ms) + alert_delay_ms)
        deadline_ms += SUMMARY_INTERVAL_MS + CHECK_RETRY_WINDOW_MS + max_timeout_ms
    if now_ms < deadline_ms:
        return LivenessDecision(next_check_ms=deadline_ms)
    return LivenessDecision(
        _build_alert_report(
            machine, [result for result in expected_results if result.expected_ms <= now_ms]
        )
    )


def _iter_action_routines(machine: MonitoredMachine) -> Iterator[tuple[SessionView, ActiveRoutine]]:
    for view in machine.views:
        yield from (
            (view, active_routine)
            for active_routine in view.routines
            if active_routine.routine.action
        )


def _get_last_result_ms(machine: MonitoredMachine, now_ms: int) -> int:
    runs = (active_routine.last_run for _, active_routine in _iter_action_routines(machine))
    return _get_latest_plausible_ms([max(run.due_ms, run.ended_ms) for run in runs if run], now_ms)


def _get_latest_plausible_ms(times_ms: Sequence[int], now_ms: int) -> int:
    """Return the latest of `times_ms`, ignoring future values from a skewed clock, or 0."""
    return max(
        (timestamp_ms for timestamp_ms in times_ms if timestamp_ms <= now_ms + SUMMARY_INTERVAL_MS),
        default=0,
    )


def _iter_expected_results(machine: MonitoredMachine, now_ms: int) -> Iterator[_ExpectedResult]:
    """Yield the next expected result of each routine that has an action."""
    for view, (routine, written_ms, last_run, respects_quiet_hours) in _iter_action_routines(
        machine
    ):
        active_since_ms = machine.active_since_ms[view.calendar_id, routine.id]
        after_ms = (
            _get_latest_plausible_ms([written_ms, last_run.due_ms if last_run else 0], now_ms)
            or active_since_ms
        )
        if machine.is_reachable:
            # Occurrences that were due during a pause or a disconnection may be skipped.
            after_ms = max(after_ms, active_since_ms, machine.reachability_since_ms)
        if (due_ms := routine.schedule.find_next_occurrence(after_ms)) is None:
            continue
        expected_ms = due_ms
        is_due_before_disconnect = not machine.is_reachable and due_ms <= machine.last_contact_ms
        if is_due_before_disconnect and last_run and last_run.outcome in AGGREGATED_OUTCOMES:
            # This run's result is probably batched for the hourly summary. The next one is not.
            expected_ms = max(
                due_ms, _get_latest_plausible_ms([last_run.ended_ms], now_ms) + SUMMARY_INTERVAL_MS
            )
            missed_ms = routine.schedule.find_next_occurrence(machine.last_contact_ms)
            if missed_ms is not None and missed_ms < expected_ms:
                expected_ms = due_ms = missed_ms
        if respects_quiet_hours:
            expected_ms = view.policy.find_quiet_end_ms(expected_ms) or expected_ms
        yield _ExpectedResult(
            expected_ms, due_ms, view.session, routine.title, routine.schedule.zone
        )


def _build_alert_report(
    machine: MonitoredMachine, overdue_results: Sequence[_ExpectedResult]
) -> IncidentReport:
    earliest, name = overdue_results[0], machine.name
    others_text = (
        f" So is that of {format_count(len(overdue_results) - 1, 'other routine')}."
        if overdue_results[1:]
        else ""
    )
    summary = (
        f"The result of {quote_text(earliest.title, _MAX_TITLE_CHARS)} ({earliest.session}), due "
        f"{format_timestamp(earliest.due_ms, earliest.zone)}, is overdue.{others_text}"
    )
    if machine.is_reachable:
        text = f"{summary} {name} is connected, so look at its runner: `rota health` says more."
        return IncidentReport("idle", machine.id, False, f"{name} sends no results", text)
    contact_ms = machine.last_contact_ms
    since_text = f" since {format_timestamp(contact_ms, earliest.zone)}" if contact_ms else ""
    text = (
        f"{summary} {name} has not answered{since_text}. "
        "Check that it is on, online and running Rota."
    )
    return IncidentReport("away", machine.id, False, f"{name} is silent", text)


def _build_recovery_report(machine: MonitoredMachine, now_ms: int) -> IncidentReport | None:
    title = f"{machine.name} is back"
    if "away" in machine.notified_ms and machine.is_reachable:
        text = "It answers again. `rota runs` shows what became of the routines that fell due."
        return IncidentReport("away", machine.id, True, title, text)
    if (
        "idle" in machine.notified_ms
        and _get_last_result_ms(machine, now_ms) >= machine.notified_ms["idle"]
    ):
        return IncidentReport("idle", machine.id, True, title, "Its results are arriving again.")
    return None
