"""Applies a `Draft` or a `Skip` to a routine. No I/O."""

import re
from dataclasses import replace
from datetime import datetime
from typing import Any

from rota.action import ACTION_FIELDS
from rota.calendar.entries.routine_codec import normalize_routine
from rota.errors import BadInputError
from rota.model import Action, MissedRunPolicy, ReportMode, Routine, check_presets
from rota.model.limits import MAX_CHECKS, validate_routine_limits
from rota.model.routine import get_default_report
from rota.recurrence import (
    Schedule,
    format_iso,
    get_day_bounds,
    get_zone,
    local_to_ms,
    to_local_time,
)
from rota.recurrence.editing import drop_oldest_past_dates, inherit_end, inherit_exceptions
from rota.recurrence.parsing.dates import CLOCK
from rota.recurrence.parsing.parser import parse_schedule, parse_time
from rota.recurrence.text_codec import deserialize_schedule
from rota.rpc.convert import parse_enum
from rota.text import quote_name
from rota.v1.schedule_pb2 import Draft, Skip

# Fits an RRULE with the maximum number of added and skipped dates.
MAX_WHEN_CHARS = 32_000

_EXPLICIT_START = re.compile(r"DTSTART|starting", re.IGNORECASE)
_SCHEDULE_FIELDS = frozenset({"when", "zone", "until", "schedule"})
_LIST_FIELDS = frozenset({"checks", "attendees", "remind_min"})
_ENUM_FIELDS = {"missed": MissedRunPolicy, "report": ReportMode}


def apply_draft(draft: Draft, base: Routine | None, default_zone: str, now_ms: int) -> Routine:
    """Return `base` updated with `draft` or, if `base` is None, a new routine without an id."""
    return validate_routine(build_unchecked_routine(draft, base, default_zone, now_ms))


def build_unchecked_routine(
    draft: Draft, base: Routine | None, default_zone: str, now_ms: int
) -> Routine:
    values: dict[str, Any] = {"title": ""} if base is None else {}
    if any(getattr(draft, action) for action in ACTION_FIELDS):
        values |= dict.fromkeys(ACTION_FIELDS, "")
    for field, value in draft.ListFields():
        if field.name in _LIST_FIELDS:
            values[field.name] = tuple(value.values)
        elif field.name == "report" and not value:
            continue
        elif field.name in _ENUM_FIELDS:
            values[field.name] = parse_enum(_ENUM_FIELDS[field.name], value, field=field.name)
        elif field.name not in _SCHEDULE_FIELDS and field.name != "watch":
            values[field.name] = value.strip() if field.name == "title" else value
    values["schedule"] = _build_schedule(
        draft, base.schedule if base else None, default_zone, now_ms
    )
    routine = replace(base, **values) if base else Routine(**values)
    if _uses_default_report(draft, base):
        routine = replace(routine, report=get_default_report(routine.run))
    if draft.watch:
        routine = replace(
            routine, checks=tuple(dict.fromkeys(routine.checks + _expand_watches(draft)))
        )
    return _resolve_brief_flag(routine, is_requested=draft.brief)


def validate_routine(routine: Routine) -> Routine:
    """Return `routine` as it will be read from the calendar. Raise if it exceeds a limit."""
    validate_routine_limits(routine)
    if (stored := normalize_routine(routine)) != routine:
        validate_routine_limits(stored)
    return stored


def get_entered_commands(draft: Draft) -> set[str]:
    return {draft.run, *draft.checks.values, *_expand_watches(draft)} - {""}


def sets_schedule(draft: Draft) -> bool:
    return any(field.name in _SCHEDULE_FIELDS for field, _ in draft.ListFields())


def apply_skip(routine: Routine, skip: Skip, now_ms: int) -> Routine:
    """Return `routine` with one future occurrence skipped or moved."""
    schedule = drop_oldest_past_dates(routine.schedule, now_ms)
    due_ms = _resolve_occurrence(schedule, skip.occurrence, now_ms)
    if not skip.move_to:
        return validate_routine(replace(routine, schedule=schedule.skip_occurrence(due_ms)))
    to_ms = _resolve_move_target(schedule, due_ms, skip.move_to, now_ms)
    if to_ms <= now_ms:
        raise BadInputError(
            f"{format_iso(to_ms, schedule.zone)} is in the past. Move it to a later time.",
            field="to",
        )
    return validate_routine(replace(routine, schedule=schedule.move_occurrence(due_ms, to_ms)))


def _uses_default_report(draft: Draft, base: Routine | None) -> bool:
    """Return whether `draft.report` is empty, or is absent while `base` has its default."""
    if draft.HasField("report"):
        return not draft.report
    return base is None or base.report is get_default_report(base.run)


def _expand_watches(draft: Draft) -> tuple[str, ...]:
    if len(draft.watch) > MAX_CHECKS:
        raise BadInputError(
            f"watch has {len(draft.watch):,} items; the limit is {MAX_CHECKS}. Split the routine.",
            field="watch",
        )
    return tuple(command for watch in draft.watch for command in check_presets.expand_preset(watch))


def _resolve_brief_flag(routine: Routine, *, is_requested: bool) -> Routine:
    if not routine.brief or routine.action is Action.NOTIFY:
        return routine
    if not is_requested:
        return replace(routine, brief=False)
    if routine.action is Action.NONE:
        return replace(routine, notify=routine.title)
    raise BadInputError(
        "The brief is sent without a model or a command. Omit `prompt` and `run`.", field="brief"
    )


def _build_schedule(draft: Draft, old: Schedule | None, default_zone: str, now_ms: int) -> Schedule:
    if (char_count := max(len(draft.when), len(draft.schedule))) > MAX_WHEN_CHARS:
        raise BadInputError(
            f"when has {char_count:,} characters; the limit is {MAX_WHEN_CHARS:,}. Shorten it.",
            field="when",
        )
    zone = get_zone(draft.zone or (old.zone if old else default_zone)).key
    previous = None
    if draft.schedule:
        schedule = deserialize_schedule(draft.schedule)
    elif draft.when.strip():
        schedule = parse_schedule(draft.when, zone=zone, now_ms=now_ms)
        if old and not _restates_rule(draft.when, schedule, old):
            previous = old.with_zone(schedule.zone)
    elif old is None or draft.HasField("when"):
        raise BadInputError(
            "A schedule is required: 'daily at 08:00', 'in 20m', cron or an RRULE.", field="when"
        )
    else:
        schedule = old if zone == old.zone else old.with_zone(zone)
    if draft.HasField("until"):
        schedule = _apply_end_time(schedule, draft.until, now_ms)
    elif previous:
        schedule = inherit_end(schedule, previous, now_ms)
    return inherit_exceptions(schedule, previous, now_ms) if previous else schedule


def _restates_rule(when: str, new: Schedule, old: Schedule) -> bool:
    """Return whether `when` repeats the start and rule of `old`, as an edit form's text does."""
    is_same = (new.start_ms, new.rules, new.zone) == (old.start_ms, old.rules, old.zone)
    return is_same and bool(_EXPLICIT_START.search(when))


def _apply_end_time(schedule: Schedule, until: str, now_ms: int) -> Schedule:
    if not until.strip():
        return schedule.with_end(None)
    until_ms = _parse_time_range(until, schedule, now_ms, field="until")[1]
    bounded = schedule.with_end(until_ms)
    if bounded.find_next_occurrence(now_ms) is None:
        raise BadInputError(
            f"With an end at {format_iso(until_ms, schedule.zone)} it would never be due again. "
            "Give a later end, or remove the routine.",
            field="until",
        )
    return bounded


def _parse_time_range(text: str, schedule: Schedule, now_ms: int, *, field: str) -> tuple[int, int]:
    """Return the first and last instant of `text`. They are equal unless `text` is a date."""
    try:
        return (
            parse_time(text, zone=schedule.zone, now_ms=now_ms),
            parse_time(text, zone=schedule.zone, now_ms=now_ms, end_of_day=True),
        )
    except BadInputError as error:
        raise BadInputError(str(error), field=field) from None


def _resolve_occurrence(schedule: Schedule, text: str, now_ms: int) -> int:
    next_due_ms = schedule.find_next_occurrence(now_ms)
    if next_due_ms is None:
        raise BadInputError(
            "The routine has no future occurrence. Give it a new schedule instead.",
            field="occurrence",
        )
    if not text.strip():
        return next_due_ms
    first_ms, last_ms = _parse_time_range(text, schedule, now_ms, field="occurrence")
    # Interval occurrences have arbitrary seconds, so a time matches its whole minute.
    matches_ms = schedule.list_occurrences(
        max(first_ms - 1, now_ms), max(last_ms, first_ms + 59_999), 2
    )
    if len(matches_ms) == 1 or (matches_ms and matches_ms[0] == first_ms == last_ms):
        return matches_ms[0]
    if matches_ms:
        problem, example_ms = "It is due more than once at", matches_ms[0]
    else:
        problem = "It has no coming occurrence at"
        example_ms = schedule.find_next_occurrence(max(first_ms, now_ms)) or next_due_ms
    raise BadInputError(
        f"{problem} {quote_name(text)}. Name one of its times, such as "
        f"{format_iso(example_ms, schedule.zone)}.",
        field="occurrence",
    )


def _resolve_move_target(schedule: Schedule, due_ms: int, text: str, now_ms: int) -> int:
    """Resolve `text`, taking a missing date or time from the occurrence at `due_ms`."""
    if re.fullmatch(CLOCK, text.strip().lower()):
        now_ms = get_day_bounds(due_ms, schedule.zone)[0]
    first_ms, last_ms = _parse_time_range(text, schedule, now_ms, field="to")
    if first_ms == last_ms:
        return first_ms
    day, due = to_local_time(first_ms, schedule.zone), to_local_time(due_ms, schedule.zone)
    return local_to_ms(datetime.combine(day.date(), due.time()), schedule.zone)
