"""Write permissions and approval rules. No I/O.

1. A read-only session cannot write.
2. A session may not schedule runs less than a minute apart, nor send the owner's brief
   (`rota.model.permissions`).
3. The owner must approve a change with attendees before or after it, every write of a session
   whose policy is `ask`, and a session's resumption of a routine that the owner paused
   (`rota.model.permissions.get_approval_reason`).
4. A write approves commands for running without a cage only if the owner entered them.
"""

from collections.abc import Collection
from dataclasses import replace

from rota.errors import RefusedError
from rota.model import Author, Policy, Routine, RoutineState, WritePolicy


def get_effective_routine(routine_state: RoutineState) -> Routine:
    """Return the routine that an edit starts from, disabled if the owner paused it."""
    routine = routine_state.routine
    return replace(routine, enabled=False) if routine_state.paused_by_owner else routine


def check_may_write(author: Author, policy: Policy, session_name: str) -> None:
    if author is Author.SESSION and policy.writes is WritePolicy.NONE:
        raise RefusedError(
            "This session's schedule is read-only. The owner can make the change, or allow "
            f"writes with `rota session set {session_name} --writes free`."
        )


def approves_commands(
    before: RoutineState | None,
    after: Routine,
    *,
    entered_commands: Collection[str],
    sets_schedule: bool,
) -> bool:
    """Return whether the owner's write also approves its commands for running without a cage.

    `entered_commands` are the commands in the write; `sets_schedule` is whether it sets a time.
    """
    if after.removed or not after.has_commands or not (entered_commands or sets_schedule):
        return False
    trusted = {"", *entered_commands}
    if before and before.commands_approved:
        trusted |= {before.routine.run, *before.routine.checks}
    return trusted >= {after.run, *after.checks}
