"""Applies calendar updates from sync to a session's policy and series."""

from collections import defaultdict
from dataclasses import replace

from rota.errors import RotaError
from rota.model import Action, Policy, RoutineState
from rota.model.policy import Pause
from rota.model.run import get_series_key
from rota.rpc.convert import from_message
from rota.v1 import routine_pb2, runner_pb2
from rota_runner.execution.notices import SessionNotifier
from rota_runner.notifications.outbox import Outbox
from rota_runner.rules.occurrences import SeriesTiming
from rota_runner.runtime.clock import WallClock
from rota_runner.scheduling.rescheduler import EarlierSchedules, SeriesRescheduler
from rota_runner.state.series import ScheduledSeries
from rota_runner.state.session import SessionState
from rota_runner.state.state_machine import SchedulingStateMachine
from rota_runner.store.event_log import EventLog
from rota_runner.store.incidents import IncidentRepository
from rota_runner.store.ledger import RunLedger
from rota_runner.store.spend import SpendRepository


class CalendarReconciler:
    """Creates, updates and prunes one session's series. Call it inside `Database.atomic`."""

    def __init__(
        self,
        session: SessionState,
        *,
        clock: WallClock,
        ledger: RunLedger,
        spending: SpendRepository,
        state_machine: SchedulingStateMachine,
        rescheduler: SeriesRescheduler,
        notifier: SessionNotifier,
        incidents: IncidentRepository,
        outbox: Outbox,
        event_log: EventLog,
    ) -> None:
        self._session, self._clock, self._ledger = session, clock, ledger
        self._spending, self._state_machine = spending, state_machine
        self._rescheduler, self._notifier = rescheduler, notifier
        self._incidents, self._outbox, self._event_log = incidents, outbox, event_log

    def apply_update(self, update: runner_pb2.SessionUpdate) -> list[ScheduledSeries]:
        """Apply `update`, and return the changed series, which the caller must schedule."""
        self._apply_settings(update)
        not_before_ms = max(self._session.setup.added_ms, self._ledger.get_restored_ms())
        earlier_schedules: defaultdict[str, list[runner_pb2.EarlierSchedule]] = defaultdict(list)
        for version in update.earlier_schedules:
            earlier_schedules[version.routine].append(version)
        return [
            series
            for routine_state in self._list_routine_states(update)
            for series in self._reconcile_routine(
                routine_state, earlier_schedules[routine_state.routine.id], not_before_ms
            )
        ]

    def prune_removed_routines(self) -> None:
        """Delete the series, progress and incidents of routines that the calendar no longer has."""
        session = self._session
        if not session.has_calendar:
            return
        removed_keys = [
            key
            for key, series in session.series_by_key.items()
            if series.routine.removed and not series.active_run
        ]
        self._state_machine.delete_progress(removed_keys)
        for key in removed_keys:
            del session.series_by_key[key]
        for subject in self._incidents.list_subjects(session.name):
            kind, _, key = subject.partition("/")
            has_series = key in session.series_by_key or key in self._state_machine.standalone_keys
            if key and kind != "cap" and not has_series:
                self._incidents.close(session.name, subject)

    def _apply_settings(self, update: runner_pb2.SessionUpdate) -> None:
        session = self._session
        session.has_calendar = bool(update.calendar_id)
        session.refusal = update.refusal
        if update.HasField("policy"):
            policy, now_ms = from_message(update.policy, Policy), self._clock.get_now_ms()
            offset_days = self._spending.update_day_offset(session.name, policy.zone, now_ms)
            session.set_policy(policy, day_offset_days=offset_days)
        session.pauses = [from_message(pause, Pause) for pause in update.pauses]
        if not session.refusal:
            self._incidents.close(session.name, "refusal")

    def _list_routine_states(self, update: runner_pb2.SessionUpdate) -> list[RoutineState]:
        """Return the routines of `update`. After a reset, absent routines count as removed."""
        routine_states = list(filter(None, map(self._parse_routine_state, update.routines)))
        if update.reset:
            present_ids = {routine_state.routine.id for routine_state in routine_states}
            routine_states += [
                _as_removed(series.routine_state)
                for series in self._session.list_action_series()
                if series.key not in present_ids
            ]
        return routine_states

    def _parse_routine_state(self, message: routine_pb2.Standing) -> RoutineState | None:
        try:
            return from_message(message, RoutineState)
        except RotaError as error:
            routine_id, name = message.newest.routine.id, self._session.name
            self._event_log.add(
                "routine.unreadable", str(error), session=name, routine=routine_id, error=True
            )
            series = self._session.series_by_key.get(routine_id)
            return _as_removed(series.routine_state) if series else None

    def _reconcile_routine(
        self, routine_state: RoutineState, earlier_schedules: EarlierSchedules, not_before_ms: int
    ) -> list[ScheduledSeries]:
        """Update the routine's action series and reminder series, and return them if changed."""
        routine = routine_state.routine
        existing_series = self._session.series_by_key.get(routine.id)
        if existing_series and existing_series.routine_state == routine_state:
            return []
        previous_minutes = existing_series.routine.remind_min if existing_series else ()
        changed_series = []
        for minutes in (None, *dict.fromkeys((*routine.remind_min, *previous_minutes))):
            series = self._upsert_series(routine_state, minutes)
            timing = _build_timing(series)
            self._rescheduler.apply_timing(series, timing, earlier_schedules, not_before_ms)
            changed_series.append(series)
        if existing_series and routine.removed:
            self._outbox.cancel_reminders(self._session.name, routine.id)
        self._notifier.report_if_invalid(changed_series[0])
        return changed_series

    def _upsert_series(self, routine_state: RoutineState, minutes: int | None) -> ScheduledSeries:
        """Return the series of the reminder `minutes`, or of the action if that is None."""
        key = routine_state.routine.id
        if minutes is not None:
            key = get_series_key(key, minutes)
            if minutes not in routine_state.routine.remind_min:
                routine_state = _as_removed(routine_state)
        if series := self._session.series_by_key.get(key):
            series.routine_state = routine_state
        else:
            series = self._state_machine.create_series(key, routine_state, minutes)
            self._session.series_by_key[key] = series
        return series


def _build_timing(series: ScheduledSeries) -> SeriesTiming | None:
    if not series.routine_state.enabled or series.action is Action.NONE:
        return None
    if series.remind_min is None:
        return SeriesTiming.from_action(series.routine)
    return SeriesTiming.from_reminder(series.routine, series.remind_min)


def _as_removed(routine_state: RoutineState) -> RoutineState:
    routine = replace(routine_state.routine, removed=True)
    return replace(routine_state, newest=replace(routine_state.newest, routine=routine))
