"""Plans the effect of one write on each routine, without signing or storing anything."""

import uuid
from dataclasses import dataclass, field, replace

from rota.errors import BadInputError, LimitError, RefusedError
from rota.model import Author, Routine, RoutineState, Version
from rota.model.permissions import check_session_permissions, get_approval_reason
from rota.model.routine_diff import Difference
from rota.recurrence.formatting.description import describe_schedule
from rota.text import quote_name, shorten_id, to_single_line
from rota.v1.advice_pb2 import Advice
from rota_sync.advice_messages import build_advice
from rota_sync.routines import permissions
from rota_sync.routines.index import is_finished, normalize_title
from rota_sync.routines.resolver import SessionCalendar

# Twice the largest benchmarked schedule. The limit does not apply to the owner's writes.
MAX_ROUTINES_PER_SESSION = 20_000


@dataclass(eq=False)
class RoutineEdit:
    """The combined effect of one write on one routine."""

    calendar: SessionCalendar
    before: RoutineState | None
    after: Routine
    # The owner's input, which determines whether the write approves commands.
    entered_commands: set[str] = field(default_factory=set)
    sets_schedule: bool = False
    # Sign a new version even if no field differs.
    is_forced: bool = False
    advice: list[Advice] = field(default_factory=list)
    conflicts: tuple[Difference, ...] = ()

    @property
    def has_changes(self) -> bool:
        if self.before is None or self.is_forced:
            return True
        if self.after.removed and self.before.routine.removed:
            return False
        return self.after != permissions.get_effective_routine(self.before) or bool(
            self.before.newest.invalid
        )

    @property
    def adds_routine(self) -> bool:
        return not self.after.removed and (self.before is None or self.before.routine.removed)


class WritePlan:
    """The routine edits of one write by `author`."""

    def __init__(self, author: Author, now_ms: int) -> None:
        self.author = author
        self.now_ms = now_ms
        # One per change, in request order. Changes to the same routine share one edit.
        self.steps: list[RoutineEdit] = []
        self._edits: dict[tuple[str, str], RoutineEdit] = {}

    @property
    def edits(self) -> list[RoutineEdit]:
        return list(self._edits.values())

    def restore_version(
        self, calendar: SessionCalendar, routine_state: RoutineState, version: Version | None
    ) -> None:
        """Restore `version`, or remove the routine if `version` is None."""
        if version is None or version.routine.removed:
            edit = self.include_routine(calendar, routine_state)
            edit.after = replace(edit.after, removed=True, enabled=False)
        elif version.invalid:
            raise RefusedError(
                f"That version of {quote_name(version.routine.title)} is invalid, and cannot be "
                f"brought back. {to_single_line(version.invalid)}"
            )
        else:
            self.put_routine(calendar, version.routine)

    def put_routine(self, calendar: SessionCalendar, routine: Routine) -> RoutineEdit:
        """Plan to save `routine` unchanged, except for a new id if its id was deleted."""
        advice = []
        if calendar.view.routines.is_deleted(routine.id):
            routine = replace(routine, id=str(uuid.uuid4()))
            advice.append(
                build_advice(
                    Advice.RESTORED_WITH_NEW_ID,
                    "A Scala app deleted the routine permanently, so it is restored with a new id.",
                    routine=routine.id,
                )
            )
        if routine_state := calendar.view.routines.get(routine.id):
            edit = self.include_routine(calendar, routine_state)
        else:
            key = calendar.log.id, routine.id
            edit = self._edits.setdefault(key, RoutineEdit(calendar, None, routine))
            self.steps.append(edit)
        edit.after = routine
        edit.advice += advice
        return edit

    def include_routine(
        self, calendar: SessionCalendar, routine_state: RoutineState
    ) -> RoutineEdit:
        """Append a step for an existing routine, and return its edit."""
        key = calendar.log.id, routine_state.routine.id
        if key not in self._edits:
            self._edits[key] = RoutineEdit(
                calendar, routine_state, permissions.get_effective_routine(routine_state)
            )
        self.steps.append(self._edits[key])
        return self._edits[key]

    def validate(self) -> None:
        """Raise unless the author may make every change, directly or with approval."""
        added_counts: dict[str, int] = {}
        titles: dict[tuple[str, str], Routine] = {}
        for edit in self._edits.values():
            calendar = edit.calendar
            permissions.check_may_write(self.author, calendar.view.policy, calendar.session.name)
            if not edit.has_changes or edit.after.removed:
                continue
            self._check_title(edit, titles)
            if self.author is Author.SESSION:
                check_session_permissions(edit.before.routine if edit.before else None, edit.after)
                if edit.adds_routine:
                    added_counts[calendar.name] = added_counts.get(calendar.name, 0) + 1
                    _check_routine_limit(calendar, added_counts[calendar.name])

    def get_approval_reason(self) -> str:
        reasons = (
            get_approval_reason(self.author, edit.calendar.view.policy, edit.before, edit.after)
            for edit in self._edits.values()
            if edit.has_changes
        )
        return " ".join(dict.fromkeys(filter(None, reasons)))

    def _check_title(self, edit: RoutineEdit, titles: dict[tuple[str, str], Routine]) -> None:
        """Reject a session's duplicate title, and warn the owner: both routines would run."""
        routine, key = edit.after, normalize_title(edit.after.title)
        # Imported calendars repeat titles, and imports are deduplicated by `source`.
        if routine.source and edit.before is None:
            return
        if (
            edit.before
            and not edit.adds_routine
            and normalize_title(edit.before.routine.title) == key
        ):
            return
        duplicate = titles.get((edit.calendar.log.id, key)) or self._find_same_title(edit)
        titles[edit.calendar.log.id, key] = routine
        if duplicate is None:
            return
        message = (
            f"{quote_name(duplicate.title)} already exists, as {shorten_id(duplicate.id)}: "
            f"{describe_schedule(duplicate.schedule)}."
        )
        if self.author is Author.SESSION:
            raise BadInputError(f"{message} Change that one, or use another title.", field="title")
        edit.advice.append(
            build_advice(
                Advice.DUPLICATE_TITLE,
                f"{message} Name each of them by its id.",
                routine=duplicate.id,
            )
        )

    def _find_same_title(self, edit: RoutineEdit) -> Routine | None:
        key = normalize_title(edit.after.title)
        for routine_id in edit.calendar.index.find_by_title(key):
            routine_state = edit.calendar.view.routines[routine_id]
            planned = self._edits.get((edit.calendar.log.id, routine_id))
            other = planned.after if planned else routine_state.routine
            if planned is edit or other.removed or normalize_title(other.title) != key:
                continue
            if not is_finished(routine_state, self.now_ms):
                return other
        return None


def _check_routine_limit(calendar: SessionCalendar, added_count: int) -> None:
    if calendar.index.count_routines() + added_count > MAX_ROUTINES_PER_SESSION:
        raise LimitError(
            f"A session can have {MAX_ROUTINES_PER_SESSION:,} routines. Remove some first: "
            "`rota list --all` shows the finished ones too."
        )
