"""Polls one session's jobs directory, and wakes the session when a job is due."""

import asyncio
from dataclasses import replace
from pathlib import Path

from rota.errors import RotaError, StorageError, UnavailableError
from rota.model import Author, NoticeKind, Routine, RoutineState, Version
from rota.model.limits import MIN_COST_USD
from rota.recurrence import Schedule
from rota.text import format_count, to_single_line
from rota_runner.execution.cap_enforcer import CapEnforcer
from rota_runner.execution.notices import SessionNotifier
from rota_runner.rules.run_conditions import find_start_blocker
from rota_runner.runtime.clock import WallClock
from rota_runner.state.series import TriggeredRun
from rota_runner.state.session import SessionState
from rota_runner.state.state_machine import SchedulingStateMachine
from rota_runner.store.database import Database
from rota_runner.store.event_log import EventLog
from rota_runner.store.incidents import IncidentRepository
from rota_runner.triggers.base import SINGLE_ATTEMPT_OPTIONS, StartRun, Trigger
from rota_runner.triggers.job_cards import rules, state_file
from rota_runner.triggers.job_cards.reader import JobCardReader

INTERVAL_S = 60
MAX_NAMED_AS_STALLED = 10
# The series key and routine id of job wakes, which have no calendar event.
JOBS_ROUTINE_ID = "jobs"


class JobCardTrigger(Trigger):
    """Starts one wake for all due job cards, and keeps their retry state in a file."""

    def __init__(
        self,
        session: SessionState,
        *,
        state_directory: Path,
        database: Database,
        clock: WallClock,
        state_machine: SchedulingStateMachine,
        caps: CapEnforcer,
        notifier: SessionNotifier,
        incidents: IncidentRepository,
        event_log: EventLog,
        start_run: StartRun,
    ) -> None:
        self._session, self._name, self._db, self._clock = session, session.name, database, clock
        self._caps, self._notifier, self._start_run = caps, notifier, start_run
        self._incidents, self._event_log = incidents, event_log
        self._state_path = state_directory / "jobs" / f"{self._name}.json"
        self._series = state_machine.create_standalone_series(self._build_routine_state(""))
        self._reader = JobCardReader()
        self._poll_lock = asyncio.Lock()
        self._last_event = ""
        self._setup_changed = asyncio.Event()

    def on_setup_change(self) -> None:
        self._setup_changed.set()

    async def run_poll_loop(self) -> None:
        while True:
            await self.poll()
            if self._session.setup.jobs_directory:
                await asyncio.sleep(INTERVAL_S)
            else:
                await self._clock.wait(self._setup_changed, until_ms=None)

    async def poll(self) -> None:
        if not self._session.setup.jobs_directory:
            self._incidents.close(self._name, "jobs_stopped")
            self._incidents.close(self._name, "jobs_stalled")
        elif self._session.has_calendar and not self._poll_lock.locked():
            try:
                async with self._poll_lock:
                    await self._process_cards()
            except StorageError:
                raise
            except UnavailableError as error:
                self._log_event("job.not_started", str(error))
            except RotaError as error:
                self._report_poll_failure(error)
            else:
                self._incidents.close(self._name, "jobs_stopped")

    async def _process_cards(self) -> None:
        directory = self._session.setup.jobs_directory
        cards = await self._reader.read(self._session.cage, directory)
        if not cards and not self._state_path.exists():
            return
        stored_state, now_ms = state_file.load_state(self._state_path), self._clock.get_now_ms()
        state = rules.reconcile_jobs(stored_state, cards, now_ms)
        if state != stored_state:
            state_file.save_state(self._state_path, state)
        with self._db.atomic():
            self._report_stalled_jobs(stored_state, state)
        if not (due_names := rules.list_due_jobs(state, cards, now_ms)):
            return
        prompt, day = rules.build_job_prompt(directory, cards), self._session.get_current_cap_day()
        self._series.routine_state = self._build_routine_state(prompt)
        if rules.get_run_count(state, day) >= rules.MAX_RUNS_PER_DAY:
            detail = f"{rules.MAX_RUNS_PER_DAY} runs were started on {day}"
            self._log_event("job.daily_bound", detail)
        elif blocking_reason := self._find_blocking_reason():
            self._log_event("job.not_started", blocking_reason)
        else:
            await self._run_wake(state, due_names, day)

    async def _run_wake(self, state: rules.JobCheckState, due_names: list[str], day: str) -> None:
        now_ms = self._clock.get_now_ms()
        # The attempt is saved first, so that a failed write starts no wake.
        state_file.save_state(self._state_path, rules.record_attempt(state, due_names, day, now_ms))
        self._log_event("job.started", to_single_line(", ".join(due_names), 500))
        event_id = f"{JOBS_ROUTINE_ID}/{now_ms}"
        active_run = self._start_run(
            TriggeredRun(series=self._series, event_id=event_id, options=SINGLE_ATTEMPT_OPTIONS)
        )
        if active_run:
            await active_run.ended.wait()
        if active_run and (run := active_run.entry.run).woke:
            self._log_event("job.ended", f"{run.outcome}: {run.reason}")
        else:
            state_file.save_state(self._state_path, state)
            self._log_event("job.refunded", "the model was not reached")

    def _find_blocking_reason(self) -> str:
        """Return why a wake cannot start now, so that no attempt is consumed, or ""."""
        series, conditions = self._series, self._session.get_conditions()
        if conditions.quiet_until_ms:
            return "quiet hours"
        if self._session.turn_lock.locked():
            return "the session is in a turn"
        blocker = find_start_blocker(
            series.routine_state, series.action, series.progress, conditions
        ) or self._caps.find_blocker(series)
        if blocker is None:
            return ""
        with self._db.atomic():
            self._notifier.report_blocker(series, blocker)
        return blocker.reason

    def _report_poll_failure(self, error: RotaError) -> None:
        problem = f"The job check of {self._name} has stopped: {error}."
        with self._db.atomic():
            if self._incidents.open(self._name, "jobs_stopped", problem, problem=problem):
                self._log_event("job.stopped", str(error), error=True)

    def _report_stalled_jobs(
        self, previous_state: rules.JobCheckState, state: rules.JobCheckState
    ) -> None:
        if not (stalled_names := rules.list_stalled_jobs(state)):
            self._incidents.close(self._name, "jobs_stalled")
            return
        problem = (
            f"{self._name} has not finished {format_count(len(stalled_names), 'job')} in 7 days: "
            f"{to_single_line(', '.join(stalled_names[:MAX_NAMED_AS_STALLED]), 1_000)}. "
            "Finish or delete each card, or rename it to have it tried again."
        )
        self._incidents.open(self._name, "jobs_stalled", problem, problem=problem)
        if new_names := sorted({*stalled_names} - {*rules.list_stalled_jobs(previous_state)}):
            self._log_event("job.gave_up", to_single_line(", ".join(new_names), 500), error=True)
            title = f"A job of {self._name} has stalled"
            self._notifier.publish_notice(
                NoticeKind.STALLED, title, problem, subject="jobs_stalled"
            )

    def _log_event(self, event: str, detail: str, *, error: bool = False) -> None:
        """Add `event` to the event log, unless it and `detail` equal the previous ones."""
        if f"{event} {detail}" != self._last_event:
            self._last_event = f"{event} {detail}"
            self._event_log.add(
                event, detail, session=self._name, routine=JOBS_ROUTINE_ID, error=error
            )

    def _build_routine_state(self, prompt: str) -> RoutineState:
        policy = self._session.policy
        schedule = Schedule(self._clock.get_now_ms(), policy.zone)
        routine = Routine(id=JOBS_ROUTINE_ID, title="Jobs", schedule=schedule, prompt=prompt)
        # Otherwise a daily cap below the default cost limit would block every job.
        limit_usd = min(routine.max_cost_usd, max(policy.max_cost_usd, MIN_COST_USD))
        routine = replace(routine, max_cost_usd=limit_usd)
        version = Version(id=JOBS_ROUTINE_ID, author=Author.OWNER, written_ms=0, routine=routine)
        return RoutineState(newest=version)
