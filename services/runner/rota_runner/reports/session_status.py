"""Builds a session's status message, from which sync computes health, and its tick records."""

import os
import shutil
from datetime import date, timedelta

from rota.model import Action, Outcome
from rota.model.cost import to_micros
from rota.recurrence import format_iso
from rota.rpc.convert import to_message
from rota.units import DAY_MS
from rota.v1 import live_pb2, run_pb2
from rota_runner.agents import Agent
from rota_runner.cages import Cage
from rota_runner.calendar_publisher import CalendarPublisher
from rota_runner.execution.cap_enforcer import CapEnforcer
from rota_runner.rules.local_time import get_local_date
from rota_runner.rules.run_conditions import SessionConditions
from rota_runner.state.series import ScheduledSeries
from rota_runner.state.session import SessionState
from rota_runner.store.incidents import IncidentRepository
from rota_runner.store.ledger import RunLedger
from rota_runner.store.retention import SPEND_RETENTION_DAYS

FINISHED_ROUTINE_AGE_MS = 30 * DAY_MS


class SessionStatusBuilder:
    """Reports the current state of one session and its routines."""

    def __init__(
        self,
        session: SessionState,
        *,
        ledger: RunLedger,
        caps: CapEnforcer,
        incidents: IncidentRepository,
        publisher: CalendarPublisher,
    ) -> None:
        self._session, self._ledger, self._caps = session, ledger, caps
        self._incidents, self._publisher = incidents, publisher

    def build_status(self, day_count: int) -> live_pb2.SessionStatus:
        """Return the status, with the spend of the last `day_count` days, oldest first."""
        conditions = self._session.get_conditions()
        return live_pb2.SessionStatus(
            session=self._session.name,
            spend=[
                self._build_spend(timedelta(age_days), conditions.now_ms)
                for age_days in reversed(range(min(max(day_count, 1), SPEND_RETENTION_DAYS)))
            ],
            routines=[
                self._build_routine_status(series, conditions)
                for series in self._session.list_action_series()
                if not _is_finished_long_ago(series, conditions.now_ms)
            ],
            defects=self._list_problems(),
        )

    def snapshot_last_runs(self) -> dict[ScheduledSeries, str]:
        """Return the last run id of each routine, for `build_tick_records`."""
        action_series = self._session.list_action_series()
        return {series: self._get_last_run_id(series) for series in action_series}

    def build_tick_records(self, snapshot: dict[ScheduledSeries, str]) -> list[live_pb2.TickRecord]:
        """Describe a tick's result for each routine in `snapshot`, taken before the tick."""
        return [self._build_tick_record(series, run_id) for series, run_id in snapshot.items()]

    def _build_tick_record(
        self, series: ScheduledSeries, previous_run_id: str
    ) -> live_pb2.TickRecord:
        routine, run_id = series.routine, self._get_last_run_id(series)
        name = self._session.name
        record = live_pb2.TickRecord(session=name, routine=routine.id, title=routine.title)
        if run_id != previous_run_id and (entry := self._ledger.get(run_id)):
            record.outcome, record.reason = entry.run.outcome, entry.run.reason
            record.run.CopyFrom(to_message(entry.run, run_pb2.Run))
        else:
            record.outcome, record.reason = Outcome.SKIPPED, self._describe_skipped_tick(series)
        return record

    def _describe_skipped_tick(self, series: ScheduledSeries) -> str:
        if invalid_reason := series.routine_state.newest.invalid:
            return f"invalid: {invalid_reason}"
        if not series.routine_state.enabled:
            return "disabled"
        if series.active_run or series.wait_reason:
            return self._describe_wait(series) or "still running"
        if (next_ms := series.get_pending_due_ms()) is not None:
            return f"not due until {format_iso(next_ms, series.routine.schedule.zone)}"
        return "not due: " + ("an event" if series.action is Action.NONE else "finished")

    def _list_problems(self) -> list[str]:
        session, name = self._session, self._session.name
        problems = self._incidents.list_problems(name)
        if refusal := self._publisher.refusals.get(name):
            problems.append(f"The results of {name} cannot be written back. {refusal}")
        if (program := _find_missing_program(session.cage, session.agent)) and any(
            series.timing and series.action is Action.PROMPT
            for series in session.list_action_series()
        ):
            problems.append(
                f"{name} cannot wake its agent: {program} is not on Rota's PATH. Install it, "
                f"or give its path with `rota session set {name} --agent-cmd`."
            )
        return problems

    def _get_last_run_id(self, series: ScheduledSeries) -> str:
        """Return the last run's id, or "". For an event without an action, it is a reminder's."""
        if series.action is not Action.NONE:
            return series.progress.last_run_id
        entries = self._ledger.list_newest(session=self._session.name, routine=series.key, limit=1)
        return entries[0].run.id if entries else ""

    def _build_spend(self, age: timedelta, now_ms: int) -> run_pb2.Spend:
        cap_day = date.fromisoformat(self._session.get_cap_day(now_ms)) - age
        spend = self._caps.get_spend(cap_day.isoformat())
        day = (get_local_date(now_ms, self._session.policy.zone) - age).isoformat()
        reserved_micros = min(spend.cost_micros, _get_reserved_micros(self._session, day))
        return run_pb2.Spend(
            day=day,
            cost_usd=(spend.cost_micros - reserved_micros) / 1e6,
            reserved_usd=reserved_micros / 1e6,
            runs=spend.runs,
            wakes=spend.wakes,
            unknown_cost_wakes=spend.unknown_cost_wakes,
            wakes_saved=spend.wakes_saved,
        )

    def _build_routine_status(
        self, series: ScheduledSeries, conditions: SessionConditions
    ) -> live_pb2.RoutineStatus:
        last_run_id, due_ms = self._get_last_run_id(series), series.get_pending_due_ms()
        entry = self._ledger.get(last_run_id) if last_run_id else None
        is_suspended = series.action is Action.PROMPT and conditions.suspended_until_ms
        return live_pb2.RoutineStatus(
            routine=series.key,
            last_run=to_message(entry.run, run_pb2.Run) if entry else None,
            failures_in_a_row=series.progress.consecutive_failures,
            changes_in_a_row=series.progress.consecutive_changes,
            running=series.active_run is not None,
            waiting=self._describe_wait(series),
            waiting_for_quota=bool(series.wait_reason and is_suspended),
            unsettled_due_ms=due_ms if due_ms and due_ms <= conditions.now_ms else 0,
        )

    def _describe_wait(self, series: ScheduledSeries) -> str:
        if reason := (series.active_run and series.active_run.wait_reason) or series.wait_reason:
            return f"waiting {reason}"
        if series.timing is None or series.progress.last_outcome != Outcome.SKIPPED:
            return ""
        blocker = self._caps.find_blocker(series)
        return blocker.reason if blocker else ""


def _find_missing_program(cage: Cage, agent: Agent) -> str:
    """Return the agent's program if it is not on PATH. Shell agents and workers are not checked."""
    if agent.kind == "command" or cage.spec.kind == "worker":
        return ""
    program, spec = agent.argv[0], cage.spec
    search_path = [
        spec.secrets.get("PATH", ""),
        *os.get_exec_path(),
        str(spec.home / ".local" / "bin"),
    ]
    executable = shutil.which(
        spec.working_directory / program if "/" in program else program, path=":".join(search_path)
    )
    return "" if executable else program


def _is_finished_long_ago(series: ScheduledSeries, now_ms: int) -> bool:
    """Status omits these routines, because thousands accumulate over years."""
    if series.active_run or series.wait_reason:
        return False
    return series.routine.schedule.find_next_occurrence(now_ms - FINISHED_ROUTINE_AGE_MS) is None


def _get_reserved_micros(session: SessionState, day: str) -> int:
    """Return the cost limit of the running wake, which is charged until its cost is known."""
    if not session.turn_lock.locked():
        return 0
    active_runs = filter(None, (series.active_run for series in session.series_by_key.values()))
    return sum(
        to_micros(run.cost_usd or 0)
        for run in (active_run.entry.run for active_run in active_runs)
        if run.outcome is Outcome.RUNNING and session.get_cap_day(run.started_ms) == day
    )
