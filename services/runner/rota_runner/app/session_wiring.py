"""Constructs one session's components, and passes each the dependencies that it uses."""

from functools import cached_property

from rota.model import Action
from rota_runner.app.context import RunnerContext
from rota_runner.execution.actions import (
    ActionHandler,
    CommandHandler,
    ReminderHandler,
    WakeHandler,
)
from rota_runner.execution.agent_turn import TurnRunner
from rota_runner.execution.cap_enforcer import CapEnforcer
from rota_runner.execution.checks import CheckRunner
from rota_runner.execution.executor import RunExecutor
from rota_runner.execution.login_monitor import LoginMonitor
from rota_runner.execution.notices import SessionNotifier
from rota_runner.execution.result_reporter import ResultReporter
from rota_runner.execution.run_guard import RunGuard
from rota_runner.execution.run_recorder import RunRecorder
from rota_runner.reports.session_status import SessionStatusBuilder
from rota_runner.runtime.tasks import BackgroundTasks
from rota_runner.scheduling.crash_recovery import CrashRecovery
from rota_runner.scheduling.dispatcher import Dispatcher
from rota_runner.scheduling.reconciler import CalendarReconciler
from rota_runner.scheduling.rescheduler import SeriesRescheduler
from rota_runner.scheduling.restore import RestoreRecorder
from rota_runner.scheduling.run_claimer import RunClaimer
from rota_runner.scheduling.skipper import OccurrenceSkipper
from rota_runner.state.session import SessionState
from rota_runner.state.state_machine import SchedulingStateMachine
from rota_runner.triggers.base import Trigger
from rota_runner.triggers.job_cards.trigger import JobCardTrigger
from rota_runner.triggers.manual import ManualTrigger


class SessionWiring:
    """Each property constructs one component, once. `SessionRuntime` keeps those that it calls."""

    def __init__(
        self, context: RunnerContext, session: SessionState, tasks: BackgroundTasks
    ) -> None:
        self._context, self._session, self._tasks = context, session, tasks
        self._state_machine = SchedulingStateMachine(
            session.name, context.clock, context.ledger, context.progress
        )
        self._caps = CapEnforcer(session, context.spending, context.ledger)
        self._guard = RunGuard(session, context.db, context.clock, self._state_machine)
        self.check_runner = CheckRunner(session, context.progress)

    @cached_property
    def triggers(self) -> list[Trigger]:
        context, start_run = self._context, self.dispatcher.start_triggered_run
        return [
            ManualTrigger(
                self._session, clock=context.clock, ledger=context.ledger, start_run=start_run
            ),
            JobCardTrigger(
                self._session,
                state_directory=context.dependencies.state_directory,
                database=context.db,
                clock=context.clock,
                state_machine=self._state_machine,
                caps=self._caps,
                notifier=self._notifier,
                incidents=context.incidents,
                event_log=context.event_log,
                start_run=start_run,
            ),
        ]

    @cached_property
    def dispatcher(self) -> Dispatcher:
        return Dispatcher(
            self._session,
            database=self._context.db,
            clock=self._context.clock,
            horizon=self._context.dependencies.mode.create_horizon(self._context.clock),
            tasks=self._tasks,
            state_machine=self._state_machine,
            claimer=self._claimer,
            skipper=self._skipper,
            caps=self._caps,
            executor=self._executor,
            event_log=self._context.event_log,
        )

    @cached_property
    def reconciler(self) -> CalendarReconciler:
        return CalendarReconciler(
            self._session,
            clock=self._context.clock,
            ledger=self._context.ledger,
            spending=self._context.spending,
            state_machine=self._state_machine,
            rescheduler=self._rescheduler,
            notifier=self._notifier,
            incidents=self._context.incidents,
            outbox=self._context.outbox,
            event_log=self._context.event_log,
        )

    @cached_property
    def crash_recovery(self) -> CrashRecovery:
        return CrashRecovery(
            self._session,
            database=self._context.db,
            ledger=self._context.ledger,
            state_machine=self._state_machine,
            recorder=self._recorder,
        )

    @cached_property
    def restore_recorder(self) -> RestoreRecorder:
        return RestoreRecorder(
            self._session,
            clock=self._context.clock,
            ledger=self._context.ledger,
            state_machine=self._state_machine,
            skipper=self._skipper,
            recorder=self._recorder,
            caps=self._caps,
            publisher=self._context.publisher,
            notifier=self._notifier,
        )

    @cached_property
    def turn_runner(self) -> TurnRunner:
        return TurnRunner(
            self._session,
            database=self._context.db,
            clock=self._context.clock,
            conversations=self._context.conversations,
            login_monitor=self._login_monitor,
            notifier=self._notifier,
        )

    @cached_property
    def status_builder(self) -> SessionStatusBuilder:
        return SessionStatusBuilder(
            self._session,
            ledger=self._context.ledger,
            caps=self._caps,
            incidents=self._context.incidents,
            publisher=self._context.publisher,
        )

    @cached_property
    def _rescheduler(self) -> SeriesRescheduler:
        return SeriesRescheduler(
            self._session,
            clock=self._context.clock,
            ledger=self._context.ledger,
            state_machine=self._state_machine,
            skipper=self._skipper,
            restore_recorder=self.restore_recorder,
        )

    @cached_property
    def _claimer(self) -> RunClaimer:
        return RunClaimer(
            state_machine=self._state_machine,
            skipper=self._skipper,
            caps=self._caps,
            recorder=self._recorder,
            occurrence_options=self._context.dependencies.mode.occurrence_options,
        )

    @cached_property
    def _skipper(self) -> OccurrenceSkipper:
        return OccurrenceSkipper(
            self._session,
            database=self._context.db,
            clock=self._context.clock,
            ledger=self._context.ledger,
            state_machine=self._state_machine,
            recorder=self._recorder,
        )

    @cached_property
    def _executor(self) -> RunExecutor:
        return RunExecutor(
            self._session,
            database=self._context.db,
            clock=self._context.clock,
            guard=self._guard,
            check_runner=self.check_runner,
            action_handlers=self._action_handlers,
            caps=self._caps,
            notifier=self._notifier,
            recorder=self._recorder,
        )

    @cached_property
    def _action_handlers(self) -> dict[Action, ActionHandler]:
        return {
            Action.RUN: CommandHandler(self._context.db, self._notifier),
            Action.NOTIFY: ReminderHandler(
                self._session,
                clock=self._context.clock,
                outbox=self._context.outbox,
                conversations=self._context.conversations,
                brief_source=self._context.dependencies.sync,
            ),
            Action.PROMPT: WakeHandler(
                self._session,
                database=self._context.db,
                guard=self._guard,
                caps=self._caps,
                turn_runner=self.turn_runner,
                notifier=self._notifier,
            ),
        }

    @cached_property
    def _recorder(self) -> RunRecorder:
        return RunRecorder(
            self._session.name,
            database=self._context.db,
            clock=self._context.clock,
            state_machine=self._state_machine,
            ledger=self._context.ledger,
            progress=self._context.progress,
            caps=self._caps,
            publisher=self._context.publisher,
            reporter=ResultReporter(
                self._session.name, self._notifier, self._context.incidents, self._context.outbox
            ),
            event_log=self._context.event_log,
        )

    @cached_property
    def _login_monitor(self) -> LoginMonitor:
        return LoginMonitor(
            self._session,
            clock=self._context.clock,
            suspensions=self._context.suspensions,
            incidents=self._context.incidents,
            notifier=self._notifier,
        )

    @cached_property
    def _notifier(self) -> SessionNotifier:
        return SessionNotifier(
            self._session,
            get_machine_name=lambda: self._context.machine_name,
            clock=self._context.clock,
            router=self._context.notice_router,
            publisher=self._context.publisher,
            incidents=self._context.incidents,
            event_log=self._context.event_log,
        )
