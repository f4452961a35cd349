"""The owner's approval of commands that run without a cage.

Only a routine's latest approval applies, and only to the exact command text that it contains. A
`run` action is approved together with its checks and its schedule.
"""

from rota.calendar.entries import entry_types
from rota.calendar.entries.signer import EntryDraft
from rota.model import Routine
from rota.recurrence.scala_codec import to_event_time
from rota.scala import Entry, Payload


def extract_commands(routine: Routine) -> Payload:
    """Return the values that an approval covers. Equal values need no new approval."""
    commands: Payload = {"checks": list(routine.checks)}
    if routine.run:
        start_ms, recur, fields = to_event_time(routine.schedule)
        commands |= {"run": routine.run, "startTime": start_ms, "recur": recur, **fields}
    return commands


def build_approval(routine: Routine) -> EntryDraft:
    return EntryDraft(
        entry_types.APPROVAL, {"routine": routine.id, "commands": extract_commands(routine)}
    )


class ApprovalIndex:
    """Indexes the latest approval entry of each routine."""

    def __init__(self) -> None:
        self._latest_by_routine: dict[str, Entry] = {}

    def add(self, entry: Entry) -> None:
        routine_id = entry.get_text("routine")
        if entry.sort_key > self._latest_by_routine.setdefault(routine_id, entry).sort_key:
            self._latest_by_routine[routine_id] = entry

    def is_approved(self, routine: Routine) -> bool:
        """Return whether `routine` has commands and its latest approval matches them exactly."""
        latest_approval = self._latest_by_routine.get(routine.id)
        if latest_approval is None or not routine.has_commands:
            return False
        return latest_approval.payload.get("commands") == extract_commands(routine)
