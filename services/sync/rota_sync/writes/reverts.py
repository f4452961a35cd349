"""Plans the revert of a notice, which restores only the fields that it lists. No I/O."""

from collections.abc import Sequence

from rota.calendar.changes import SessionChange
from rota.calendar.merge.conflicts import Conflict
from rota.calendar.merge.field_values import (
    copy_values,
    join_values,
    list_changed_keys,
    split_routine,
)
from rota.errors import RefusedError
from rota.model import Routine
from rota.text import shorten_id
from rota.v1.advice_pb2 import Advice
from rota_sync.advice_messages import build_advice
from rota_sync.routines import permissions
from rota_sync.routines.resolver import SessionCalendar
from rota_sync.writes import draft_merge
from rota_sync.writes.plan import WritePlan


def plan_change_revert(
    plan: WritePlan, calendar: SessionCalendar, changes: Sequence[SessionChange]
) -> None:
    """Revert the session's `changes` of routines, given in the log's order."""
    steps: dict[str, list[tuple[Routine, Routine]]] = {}
    first_changes: dict[str, SessionChange] = {}
    for change in changes:
        if change.after:
            first_changes.setdefault(change.routine, change)
            before = change.before or change.after
            steps.setdefault(change.routine, []).append((before.routine, change.after.routine))
    for routine_id, change in first_changes.items():
        routine_state, version = calendar.view.routines[routine_id], change.before
        version = None if version is None or version.invalid else version
        if version and not (version.routine.removed or routine_state.newest.invalid):
            _plan_field_revert(plan, calendar, steps[routine_id])
            continue
        # There is no earlier routine to restore fields from, or no valid current one to keep.
        plan.restore_version(calendar, routine_state, version)
        if routine_state.routine != steps[routine_id][-1][1] and plan.steps[-1].has_changes:
            plan.steps[-1].advice.append(
                build_advice(
                    Advice.LATER_CHANGE_REVERTED,
                    f"This also takes back what the {routine_state.newest.author} changed later.",
                    author=routine_state.newest.author,
                )
            )


def plan_conflict_revert(plan: WritePlan, calendar: SessionCalendar, conflict: Conflict) -> None:
    """Plan to restore the values that the merge discarded in `conflict`."""
    if conflict.discarded is None or conflict.kept is None:
        raise RefusedError(
            "This conflict is in the session's policy. Choose the value with "
            f"`rota session set {calendar.name}`, then `rota dismiss {shorten_id(conflict.id)}`."
        )
    _plan_field_revert(plan, calendar, [(conflict.discarded, conflict.kept)])


def _plan_field_revert(
    plan: WritePlan, calendar: SessionCalendar, steps: Sequence[tuple[Routine, Routine]]
) -> None:
    """Set each field that differs within one of the `steps` to its value before the first."""
    original, changed = steps[0][0], steps[-1][1]
    routine_state = calendar.view.routines[original.id]
    if routine_state.routine.removed and not changed.removed:
        plan.include_routine(calendar, routine_state).advice.append(
            build_advice(
                Advice.STAYS_REMOVED,
                f"It was removed later, and stays so: `rota restore {shorten_id(original.id)}` "
                "brings it back.",
                routine=original.id,
            )
        )
        return
    keys = {key for step in steps for key in list_changed_keys(*map(split_routine, step))}
    current = split_routine(permissions.get_effective_routine(routine_state))
    reverted = join_values(copy_values(current, split_routine(original), keys))
    edit = plan.put_routine(
        calendar, reverted if reverted.removed else draft_merge.validate_routine(reverted)
    )
    overwritten_keys = keys & list_changed_keys(split_routine(changed), current)
    if overwritten_keys and edit.has_changes:
        edit.advice.append(
            build_advice(
                Advice.LATER_CHANGE_REVERTED,
                f"This also takes back what the {routine_state.newest.author} changed later in "
                "these fields.",
                author=routine_state.newest.author,
            )
        )
