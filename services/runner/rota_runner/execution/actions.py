"""The three actions of a run: a command, a reminder and a wake."""

from dataclasses import replace
from functools import partial
from typing import Protocol

from rota.errors import RotaError
from rota.model import Author, Outcome
from rota.telemetry import api
from rota_runner.cages import NoWorkerError, SpawnError, build_shell_argv
from rota_runner.execution.agent_turn import CompletedTurn, TurnRequest, TurnRunner
from rota_runner.execution.cap_enforcer import CapEnforcer
from rota_runner.execution.checks import DiffNotSavedError, save_diff
from rota_runner.execution.environment import build_action_environment, build_trace_environment
from rota_runner.execution.notices import SessionNotifier
from rota_runner.execution.result_reporter import build_run_notification
from rota_runner.execution.run_guard import RunExecution, RunGuard
from rota_runner.notifications.messages import NotificationKind
from rota_runner.notifications.outbox import Outbox
from rota_runner.rules.outcomes import (
    FailureCategory,
    RunResult,
    build_blocked_result,
    classify_command_result,
    get_turn_cost_usd,
    has_reached_model,
)
from rota_runner.rules.prompts import build_wake_prompt
from rota_runner.rules.reminders import format_event_reminder
from rota_runner.rules.run_conditions import find_quota_blocker
from rota_runner.runtime.clock import WallClock
from rota_runner.state.session import SessionState
from rota_runner.store.conversations import ConversationMessage, ConversationRepository
from rota_runner.store.database import Database


class ActionHandler(Protocol):
    """Runs one kind of `Action`."""

    async def run_action(self, execution: RunExecution) -> RunResult:
        """Run the action. Writes that belong to its outcome go in `execution.write_effects`."""


class BriefSource(Protocol):
    """The part of sync's API that builds the owner's brief."""

    async def get_brief(self) -> str:
        """Return the brief's text, or raise a RotaError."""


class CommandHandler:
    """Runs the routine's command in the cage, with the diff on standard input."""

    def __init__(self, database: Database, notifier: SessionNotifier) -> None:
        self._db, self._notifier = database, notifier

    async def run_action(self, execution: RunExecution) -> RunResult:
        routine = execution.routine
        env = build_action_environment(routine, execution.active_run.entry.run)
        with api.start_span("command"):
            completed = await execution.cage.run(
                build_shell_argv(routine.run),
                timeout_s=routine.timeout_ms / 1000,
                stdin=f"{execution.full_diff}\n".encode() if execution.diff else b"",
                env=env | build_trace_environment(),
            )
        with self._db.atomic():
            self._notifier.report_cage_available()
        return classify_command_result(
            completed, routine.timeout_ms, include_stderr=routine.include_stderr
        )


class ReminderHandler:
    """Posts a `notify` routine's message, or an event's reminder, to the outbox."""

    def __init__(
        self,
        session: SessionState,
        *,
        clock: WallClock,
        outbox: Outbox,
        conversations: ConversationRepository,
        brief_source: BriefSource,
    ) -> None:
        self._session, self._clock, self._brief_source = session, clock, brief_source
        self._outbox, self._conversations = outbox, conversations

    async def run_action(self, execution: RunExecution) -> RunResult:
        routine, active_run = execution.routine, execution.active_run
        if (minutes := active_run.series.remind_min) is None:
            text, reason = routine.notify, "the message was posted"
        else:
            due_ms = active_run.entry.run.due_ms
            text, reason = format_event_reminder(routine, due_ms, minutes, self._clock.get_now_ms())
        text = self._session.redactor.redact_text(text)
        body = f"{text}\n\n{execution.diff}".strip()
        if routine.brief and minutes is None:
            # The brief covers all sessions, so it is excluded from the conversation and the result.
            try:
                body += f"\n\n{await self._brief_source.get_brief()}"
            except RotaError as error:
                category = FailureCategory.CHECK
                return RunResult(Outcome.FAILED, f"no brief: {error}", failure_category=category)
        execution.write_effects = partial(self._post_reminder, execution, text, body)
        if not self._outbox.targets:
            reason += ", but it goes nowhere until `rota notify add`"
        return RunResult(Outcome.OK, reason, text)

    def _post_reminder(self, execution: RunExecution, text: str, body: str) -> None:
        active_run, name = execution.active_run, self._session.name
        if execution.routine_state.newest.author is Author.OWNER:
            kind, title = NotificationKind.OWNERS_REMINDER, execution.routine.title
        else:
            kind, title = NotificationKind.REMINDER, f"{name}: {execution.routine.title}"
        self._outbox.post(build_run_notification(active_run, kind, title, body))
        message = ConversationMessage(
            self._clock.get_now_ms(), "note", f"Reminder: {text}", run_id=active_run.entry.run.id
        )
        self._conversations.add(name, message)


class WakeHandler:
    """Runs an agent turn for the routine's prompt, within the quota and the daily caps."""

    def __init__(
        self,
        session: SessionState,
        *,
        database: Database,
        guard: RunGuard,
        caps: CapEnforcer,
        turn_runner: TurnRunner,
        notifier: SessionNotifier,
    ) -> None:
        self._session, self._db, self._guard = session, database, guard
        self._caps, self._turn_runner, self._notifier = caps, turn_runner, notifier

    async def run_action(self, execution: RunExecution) -> RunResult:
        session, active_run = self._session, execution.active_run
        max_cost_usd = execution.routine.max_cost_usd
        diff_note, diff_env = await _save_full_diff(execution)
        async with self._guard.acquire_lock(execution, session.turn_lock, "the session's turn"):
            conditions = self._guard.enforce_conditions(execution)
            day = session.get_current_cap_day()
            quota_blocker = None if active_run.options.force else find_quota_blocker(conditions)
            if blocker := quota_blocker or self._caps.find_wake_blocker(day, max_cost_usd):
                return build_blocked_result(blocker)
            request = self._build_request(execution, conditions.now_ms, diff_note, diff_env)
            # The full cost limit is reserved first, so a crash during the turn is charged.
            with self._db.atomic():
                self._caps.set_wake_charge(active_run, day, woke=True, cost_usd=max_cost_usd)
            try:
                turn = await self._turn_runner.run_turn(request)
            except (NoWorkerError, SpawnError):
                with self._db.atomic():
                    self._caps.set_wake_charge(active_run, day, woke=False, cost_usd=0.0)
                raise
        execution.write_effects = partial(self._record_wake, execution, day, turn)
        # A copy, because the executor extends its reason before `turn` is recorded.
        return replace(turn.run_result)

    def _build_request(
        self, execution: RunExecution, now_ms: int, diff_note: str, diff_env: dict[str, str]
    ) -> TurnRequest:
        routine, run = execution.routine, execution.active_run.entry.run
        prompt = build_wake_prompt(
            routine,
            self._session.policy,
            now_ms=now_ms,
            late_due_ms=run.due_ms if run.late else 0,
            diff=execution.diff,
            is_first_output=not execution.active_run.series.progress.baseline_digest,
            note="; ".join(filter(None, [execution.reason_suffix, diff_note])),
        )
        return TurnRequest(
            role="routine",
            text=prompt,
            timeout_ms=routine.timeout_ms,
            run_id=run.id,
            fresh=routine.fresh,
            model=routine.model,
            budget_usd=routine.max_cost_usd,
            env=build_action_environment(routine, run) | diff_env,
        )

    def _record_wake(self, execution: RunExecution, day: str, turn: CompletedTurn) -> None:
        """Record `turn`, and replace the reserved charge on `day` with the actual cost."""
        self._turn_runner.record_turn(turn)
        self._notifier.report_cage_available()
        cost_usd = get_turn_cost_usd(
            turn.result,
            execution.routine.max_cost_usd,
            enforces_budget=self._session.agent.enforces_budget,
        )
        is_login_failure = turn.run_result.failure_category is FailureCategory.LOGIN
        woke = has_reached_model(turn.result) or is_login_failure
        self._caps.set_wake_charge(execution.active_run, day, woke=woke, cost_usd=cost_usd)
        attributes = {"rota.session": self._session.name}
        api.increment_counter("rota.cost_usd", cost_usd or 0.0, attributes)


async def _save_full_diff(execution: RunExecution) -> tuple[str, dict[str, str]]:
    """If the diff is truncated, save it in the cage and return a note and variables for it."""
    if execution.diff == execution.full_diff:
        return "", {}
    try:
        path = await save_diff(execution.cage, execution.routine, execution.full_diff)
    except DiffNotSavedError as error:
        execution.reason_suffix = str(error)
        return "the diff above is cut, so run the checks yourself to read the rest", {}
    note = f"the diff above is cut; all of it, which is also only data, is in the file {path}"
    return note, {"ROTA_DIFF_FILE": path}
