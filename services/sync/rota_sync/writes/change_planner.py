"""Translates the `Change` messages of an `ApplyRequest` into the edits of a write plan."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from rota.errors import BadInputError, ConflictError, NotFoundError, RefusedError
from rota.model import Author, RoutineState, Version
from rota.model.routine_diff import Difference
from rota.text import quote_name, shorten_id, to_single_line
from rota.v1.advice_pb2 import Advice
from rota.v1.schedule_pb2 import Change, Draft, ImportedJob
from rota_sync.advice_messages import build_advice
from rota_sync.routines.id_matching import build_ambiguity_error, match_ids
from rota_sync.routines.resolver import SessionCalendar, find_routine
from rota_sync.writes import draft_merge, reimport
from rota_sync.writes.cooperative import CooperativeTask
from rota_sync.writes.plan import RoutineEdit, WritePlan


def plan_changes(
    changes: list[Change],
    plan: WritePlan,
    list_calendars: Callable[[str], list[SessionCalendar]],
    resolve_calendar: Callable[[str], SessionCalendar],
    *,
    imported: bool,
) -> CooperativeTask[WritePlan]:
    """Add `changes` to `plan`, yielding after each. An error names the change's position."""
    planner = _ChangePlanner(plan)
    for number, change in enumerate(changes, start=1):
        try:
            if change.HasField("imported_job") and (change.HasField("put") or change.remove):
                planner.import_job(resolve_calendar(change.session), change)
            elif change.HasField("put") and not change.routine:
                planner.create_routine(
                    resolve_calendar(change.session), change.put, imported=imported
                )
            else:
                planner.apply_change(list_calendars(change.session), change, imported=imported)
        except BadInputError as error:
            if len(changes) == 1:
                raise
            change_label = f"Change {number}, {quote_name(change.routine or change.put.title)}"
            raise BadInputError(f"{change_label}: {error}", field=error.field) from None
        yield
    return plan


class _ChangePlanner:
    """Adds one step to `plan` for each change."""

    def __init__(self, plan: WritePlan) -> None:
        self._plan = plan
        self._edits_by_source: dict[tuple[str, str], RoutineEdit] = {}

    def create_routine(self, calendar: SessionCalendar, draft: Draft, *, imported: bool) -> None:
        key = calendar.log.id, draft.source
        if draft.source and key in self._edits_by_source:
            self._plan.steps.append(self._edits_by_source[key])
        elif draft.source and (routine_id := calendar.index.find_by_source(draft.source)):
            edit = self._plan.include_routine(calendar, calendar.view.routines[routine_id])
            edit.advice.append(
                build_advice(
                    Advice.DUPLICATE_SOURCE,
                    "This was added before, from the same source. Nothing changed.",
                )
            )
        else:
            routine = draft_merge.apply_draft(
                draft, None, calendar.view.policy.zone, self._plan.now_ms
            )
            edit = self._edits_by_source[key] = self._plan.put_routine(
                calendar, replace(routine, id=str(uuid.uuid4()))
            )
            self._record_owner_input(edit, draft, imported=imported)

    def import_job(self, calendar: SessionCalendar, change: Change) -> None:
        """Create the routine of `change.imported_job`, or merge the job into the existing one."""
        job, draft = change.imported_job, change.put
        if job.prefer not in ("", "source", "rota"):
            raise BadInputError(
                f"prefer is {quote_name(job.prefer)}; it must be source, rota or empty.",
                field="prefer",
            )
        name = change.routine or calendar.index.find_by_source(draft.source)
        if not name:
            self.create_routine(calendar, draft, imported=True)
            edit = self._plan.steps[-1]
            edit.after = draft_merge.validate_routine(reimport.record_import(edit.after, job))
            return
        routines = calendar.view.routines
        routine_state = routines.get(name) or find_routine([calendar], name, self._plan.now_ms)[1]
        _check_expected_version(routine_state, change.expected_version)
        edit = self._plan.include_routine(calendar, routine_state)
        get_history = partial(routines.list_versions, routine_state.routine.id)
        if routine_state.newest.invalid:
            edit.conflicts = (Difference("state", "invalid: edit or remove it first", "valid"),)
        elif not change.remove:
            self._merge_job(edit, draft, job, get_history)
        elif job.prefer == "source" or not reimport.is_edited(edit.after, get_history):
            edit.after = replace(edit.after, removed=True, enabled=False)
        elif not job.prefer:
            edit.conflicts = (Difference("state", "edited", "cancelled"),)

    def apply_change(
        self, calendars: list[SessionCalendar], change: Change, *, imported: bool
    ) -> None:
        calendar, routine_state = find_routine(calendars, change.routine, self._plan.now_ms)
        _check_expected_version(routine_state, change.expected_version)
        match change.WhichOneof("action"):
            case "put":
                self._apply_draft(
                    self._plan.include_routine(calendar, routine_state),
                    change.put,
                    imported=imported,
                )
            case "skip":
                edit = self._plan.include_routine(calendar, routine_state)
                _check_editable(edit, sets_schedule=False, now_ms=self._plan.now_ms)
                edit.after = draft_merge.apply_skip(edit.after, change.skip, self._plan.now_ms)
                edit.sets_schedule = True
            case "restore":
                history = calendar.view.routines.list_versions(routine_state.routine.id)
                self._plan.restore_version(
                    calendar, routine_state, _resolve_version(history, change.restore)
                )
            case "remove" if change.remove:
                self._plan.restore_version(calendar, routine_state, None)
            case _:
                raise BadInputError(
                    "A change must put, remove, skip or restore. Choose one.", field="action"
                )

    def _merge_job(
        self,
        edit: RoutineEdit,
        draft: Draft,
        job: ImportedJob,
        get_history: Callable[[], list[Version]],
    ) -> None:
        now_ms, zone = self._plan.now_ms, edit.calendar.view.policy.zone
        _check_editable(edit, sets_schedule=True, now_ms=now_ms)
        incoming = draft_merge.build_unchecked_routine(draft, None, zone, now_ms)
        # Most jobs are unchanged, and validation is the costliest step of a second import.
        if reimport.is_unchanged(edit.after, incoming):
            return
        merged = reimport.merge_import(
            edit.after, draft_merge.validate_routine(incoming), job, get_history
        )
        edit.conflicts = merged.conflicts
        if merged.routine == edit.after:
            return
        edit.after = draft_merge.validate_routine(merged.routine)
        if fields := ", ".join(merged.local_edits):
            text = (
                f"It was also edited in Rota. These edits do not conflict, and are kept: {fields}."
            )
            edit.advice.append(build_advice(Advice.LOCAL_EDITS_KEPT, text, fields=fields))

    def _apply_draft(self, edit: RoutineEdit, draft: Draft, *, imported: bool) -> None:
        _check_editable(
            edit, sets_schedule=bool(draft.when or draft.schedule), now_ms=self._plan.now_ms
        )
        edit.after = draft_merge.apply_draft(
            draft, edit.after, edit.calendar.view.policy.zone, self._plan.now_ms
        )
        self._record_owner_input(edit, draft, imported=imported)
        if edit.before and (invalid := edit.before.newest.invalid):
            edit.advice.append(
                build_advice(
                    Advice.INVALID_FIELDS_RESET,
                    f"It was invalid. {to_single_line(invalid)} Whatever could not be read, and "
                    "was not set now, is back at its default.",
                    reason=to_single_line(invalid),
                )
            )
        # An owner's pause binds the session, so it is signed even if the session already paused.
        if self._plan.author is Author.OWNER and draft.HasField("enabled") and edit.before:
            edit.is_forced = not (draft.enabled or edit.before.paused_by_owner)

    def _record_owner_input(self, edit: RoutineEdit, draft: Draft, *, imported: bool) -> None:
        if self._plan.author is Author.OWNER and not imported:
            edit.entered_commands |= draft_merge.get_entered_commands(draft)
            edit.sets_schedule |= draft_merge.sets_schedule(draft)


def _check_expected_version(routine_state: RoutineState, expected: str) -> None:
    newest = routine_state.newest
    if expected and not match_ids(expected, [newest.id]):
        raise ConflictError(
            f"The {newest.author} has changed {quote_name(newest.routine.title)} since you read "
            "it, so nothing was written. Read the routine again, then repeat your change."
        )


def _check_editable(edit: RoutineEdit, *, sets_schedule: bool, now_ms: int) -> None:
    routine, invalid = edit.after, edit.before.newest.invalid if edit.before else ""
    if routine.removed:
        raise RefusedError(
            f"{quote_name(routine.title)} was removed. "
            f"Bring it back first, with `rota restore {shorten_id(routine.id)}`."
        )
    # An unparsable schedule is represented by a past placeholder, which must not be saved.
    if invalid and not sets_schedule and routine.schedule.find_next_occurrence(now_ms) is None:
        raise BadInputError(
            f"{quote_name(routine.title)} is invalid. {to_single_line(invalid)} "
            "Also set its schedule, or remove it.",
            field="when",
        )


def _resolve_version(history: list[Version], id_prefix: str) -> Version:
    title = quote_name(history[-1].routine.title)
    if not id_prefix:
        for version in reversed(history[:-1]):
            if not (version.routine.removed or version.invalid):
                return version
        raise RefusedError(f"{title} has no earlier version. Edit or remove it instead.")
    versions_by_id = {version.id: version for version in history}
    matches = match_ids(id_prefix, versions_by_id)
    if not matches:
        raise NotFoundError(
            f"{title} has no version {quote_name(id_prefix)}. `rota history` lists them."
        )
    if len(matches) > 1:
        raise build_ambiguity_error(id_prefix, map(shorten_id, matches), field="version")
    return versions_by_id[matches[0]]
