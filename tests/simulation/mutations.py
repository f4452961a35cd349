"""Mutations (planted bugs) of the real code, which verify that the simulation detects faults.

Each replaces, in memory, a source fragment that must occur exactly once in one function.
"""

import inspect
import pkgutil
import textwrap
from typing import NamedTuple


class Mutation(NamedTuple):
    invariant: str
    function: str
    original: str
    replacement: str


MUTATIONS = {
    "rerun-after-crash": Mutation(
        "once",
        "rota_runner.scheduling.crash_recovery:CrashRecovery._recover_run",
        "active_run.state is RunState.WAITING and ",
        "",
    ),
    "missed-in-silence": Mutation(
        "outcome",
        "rota_runner.rules.occurrences:plan_catch_up",
        "CatchUpPlan(older_range, due_range.newest_ms)",
        "CatchUpPlan(None, due_range.newest_ms)",
    ),
    "cap-reached-early": Mutation(
        "reason",
        "rota_runner.rules.caps:find_wake_cap_blocker",
        "spend.wakes >= policy.max_wakes",
        "spend.wakes + 1 >= policy.max_wakes",
    ),
    "resume-unheard": Mutation(
        "reason",
        "rota_runner.scheduling.reconciler:CalendarReconciler._apply_settings",
        "from_message(update.policy, Policy)",
        "(session.policy if session.policy.paused else from_message(update.policy, Policy))",
    ),
    "baseline-forgotten": Mutation(
        "unchanged",
        "rota_runner.state.state_machine:SchedulingStateMachine.create_series",
        "self._unassigned_progress.pop(key, None) or Progress()",
        "replace(self._unassigned_progress.pop(key, None) or Progress(), baseline_digest='')",
    ),
    "baseline-moves-on-failure": Mutation(
        "lost change",
        "rota_runner.rules.reporting:apply_run_result",
        "if run.outcome is Outcome.OK:",
        "if run.woke or run.outcome is Outcome.OK:",
    ),
    "crash-is-free": Mutation(
        "caps",
        "rota_runner.execution.actions:WakeHandler.run_action",
        "self._caps.set_wake_charge(active_run, day, woke=True, cost_usd=max_cost_usd)",
        "pass",
    ),
    "notices-skipped-on-reconnect": Mutation(
        "notified",
        "rota_sync.notices.pending:PendingNotices.__init__",
        "min(position, self._store.last_seq)",
        "self._store.last_seq",
    ),
    "quiet-hours-ignored": Mutation(
        "permitted",
        "rota_runner.rules.run_conditions:is_blocked_by_quiet_hours",
        "bool(conditions.quiet_until_ms)",
        "False",
    ),
    "message-tried-once": Mutation(
        "replies",
        "rota_runner.notifications.retry_policy:compute_next_attempt_ms",
        "return next_ms",
        "return None",
    ),
    "edit-left-out": Mutation(
        "writes",
        "rota_sync.writes.writer:CalendarWriter._apply_edit",
        "build_edit_draft(after,",
        "build_edit_draft(before.routine if before else after,",
    ),
    "whole-version-wins": Mutation(
        "fields",
        "rota.calendar.merge.routine_merge:RoutineMerge._replay_write",
        "if not (index and needs_merge):",
        "if True:",
    ),
    "results-written-twice": Mutation(
        "replicas",
        "rota_sync.writes.runner_records:_draft_run_summaries",
        "calendar.log.filter_stored_run_ids(runs_by_id)",
        "set()",
    ),
}


def compile_mutation(name):
    """Return the function that mutation `name` targets, and its mutated code object."""
    mutation = MUTATIONS[name]
    function = pkgutil.resolve_name(mutation.function)
    source = textwrap.dedent(inspect.getsource(function))
    if source.count(mutation.original) != 1:
        raise LookupError(
            f"{mutation.function} must contain {mutation.original!r} once. Update {name}."
        )
    namespace = {}
    exec(source.replace(mutation.original, mutation.replacement), function.__globals__, namespace)
    return function, namespace[function.__name__].__code__


def apply_mutation(name):
    """Apply the mutation `name` for the remaining lifetime of this process."""
    function, mutated_code = compile_mutation(name)
    function.__code__ = mutated_code
