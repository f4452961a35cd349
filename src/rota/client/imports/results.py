"""The result of an import: one row per routine, and advice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from rota.client.json_values import message_to_dict
from rota.formats.import_collector import CollectedJob
from rota.model import Policy, Routine
from rota.recurrence import format_iso
from rota.recurrence.formatting.description import describe_schedule
from rota.serialization import Key
from rota.text import quote_text
from rota.v1.schedule_pb2 import (
    Applied,
    ApplyResponse,
)


class ImportRow(NamedTuple):
    """One routine of an import. The keys are those of --json."""

    id: Annotated[str, Key("id")]
    title: Annotated[str, Key("title")]
    session: Annotated[str, Key("session")]
    enabled: Annotated[bool, Key("enabled")]
    next_times: Annotated[list[str], Key("next")]
    when: Annotated[str, Key("when")]
    zone: Annotated[str, Key("zone")]
    is_new: Annotated[bool, Key("new")]
    pause_reason: Annotated[str, Key("paused_because")]
    state: Annotated[str, Key("state")] = "new"  # or updated, removed, unchanged, conflict
    differences: Annotated[Sequence[dict[str, Any]], Key("differences")] = ()  # of an update
    conflicts: Annotated[Sequence[dict[str, Any]], Key("conflicts")] = ()


@dataclass
class ImportResult:
    """The rows and advice of an import. `request_id` is set if it awaits approval."""

    dry_run: bool
    rows: list[ImportRow] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    request_id: str = ""
    request_reason: str = ""


def build_result(
    jobs: Sequence[CollectedJob | None], response: ApplyResponse, *, now_ms: int, dry_run: bool
) -> ImportResult:
    """Summarize `response`, whose results correspond to `jobs` by index."""
    result = ImportResult(
        dry_run, request_id=response.request, request_reason=response.request_reason
    )
    titles_by_note: dict[str, list[str]] = {}
    for job, applied in zip(jobs, response.results, strict=True):
        result.rows.append(row := _build_row(job, applied, now_ms))
        for note in _list_notes(job, applied):
            titles_by_note.setdefault(note, []).append(row.title)
    if any(row.conflicts for row in result.rows):
        result.advice.append(
            "The fields in conflict keep Rota's values. Import again with --prefer source to "
            "overwrite them, or with --prefer rota to keep them and end the conflict."
        )
    result.advice += response.advice
    for note, (title, *other_titles) in titles_by_note.items():
        suffix = f" and {len(other_titles):,} more" if other_titles else ""
        result.advice.append(f"{quote_text(title)}{suffix}: {note}")
    return result


def build_offline_preview(jobs: list[CollectedJob], now_ms: int) -> ImportResult:
    """Build a dry-run result without calling a service, for when no session is available."""
    result = ImportResult(dry_run=True)
    wakes_per_day = 0
    for routine, _, pause_reason, *_ in jobs:
        schedule, next_times = routine.schedule, _list_next_times(routine, now_ms)
        when = describe_schedule(schedule, now_ms), schedule.zone
        result.rows.append(
            ImportRow("", routine.title, "", routine.enabled, next_times, *when, True, pause_reason)
        )
        wakes_per_day += (
            schedule.get_max_per_day(now_ms) if routine.prompt and routine.enabled else 0
        )
    if wakes_per_day > Policy().max_wakes:
        result.advice.append(
            f"These can wake the model {wakes_per_day:,} times a day, and a new session's cap is "
            f"{Policy().max_wakes}. Add checks, or raise it with `rota session set --max-wakes`."
        )
    return result


def _list_notes(job: CollectedJob | None, applied: Applied) -> list[str]:
    routine = applied.listing.standing.newest.routine
    is_new_event = applied.created and not (routine.prompt or routine.run or routine.notify)
    notes = list(applied.advice) if applied.differences and not is_new_event else []
    if job and "enabled" in job.kept_fields and applied.listing.enabled:
        notes.append("It is disabled in the source, and still runs here. `rota pause` stops it.")
    return notes


def _build_row(job: CollectedJob | None, result: Applied, now_ms: int) -> ImportRow:
    """Build the row for `result`. `job` is None for the removal of a cancelled event."""
    listing, routine = result.listing, result.listing.standing.newest.routine
    updates = [] if result.created or routine.removed else list(result.differences)
    states = {
        "new": result.created,
        "conflict": result.conflicts,
        "removed": routine.removed,
        "updated": updates,
        "unchanged": True,
    }
    return ImportRow(
        id=routine.id if result.undo or not result.created else "",
        title=routine.title,
        session=listing.session,
        enabled=listing.enabled,
        next_times=_list_next_times(job.routine, now_ms)
        if job and result.created
        else list(listing.next),
        when=listing.when,
        zone=listing.zone,
        is_new=result.created,
        pause_reason=job.pause_reason if job and result.differences and not listing.enabled else "",
        state=next(name for name, condition in states.items() if condition),
        differences=[
            message_to_dict(difference) for difference in updates if difference.field != "source"
        ],
        conflicts=[message_to_dict(difference) for difference in result.conflicts],
    )


def _list_next_times(routine: Routine, now_ms: int) -> list[str]:
    """Return the next ISO times of `routine`, even if it is paused, for the user to verify."""
    return [
        format_iso(due_ms, routine.schedule.zone)
        for due_ms in routine.schedule.list_next_occurrences(now_ms)
    ]
