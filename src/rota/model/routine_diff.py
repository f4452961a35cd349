"""Formats field-level differences between routines, for the CLI, the console and notices."""

from collections.abc import Callable
from dataclasses import dataclass

from rota.model.routine import Routine, get_default_report
from rota.recurrence import Schedule, to_local_time
from rota.recurrence.formatting.description import describe_schedule
from rota.text import format_duration, format_usd
from rota.units import MINUTE_MS


@dataclass(frozen=True, slots=True)
class Difference:
    """One changed field, with its display label and its formatted old and new values."""

    field: str
    before: str
    after: str
    # Set in a notice about several routines, where `field` is "ROUTINE_TITLE: FIELD_KEY".
    routine_title: str = ""
    # Defaults to `field`.
    field_key: str = ""

    def __post_init__(self) -> None:
        if not self.field_key:
            object.__setattr__(self, "field_key", self.field)


def _format_bool(value: bool) -> str:
    return "yes" if value else "no"


def _format_schedule(schedule: Schedule) -> str:
    description = describe_schedule(schedule)
    return description if schedule.zone in description else f"{description} ({schedule.zone})"


def _format_schedule_against(schedule: Schedule, other: Schedule | None) -> str:
    """Format `schedule`, adding differences from `other` that its description omits."""
    from rota.recurrence.formatting.description import (
        MAX_LISTED_DATES,
        describe_repetition,
        format_date_time,
    )

    def format_timestamp(at_ms: int) -> str:
        return format_date_time(to_local_time(at_ms, schedule.zone))

    lines = [_format_schedule(schedule)]
    if other and schedule.rules and other.rules and schedule.start_ms != other.start_ms:
        is_same_rule = describe_repetition(schedule) == describe_repetition(other)
        lines += [f"counted from {format_timestamp(schedule.start_ms)}"] * is_same_rule
    for name, dates, other_dates in (
        ("also", schedule.added_ms, other.added_ms if other else ()),
        ("not", schedule.skipped_ms, other.skipped_ms if other else ()),
    ):
        if len(dates) > MAX_LISTED_DATES:
            lines += (
                f"{name} on {format_timestamp(date_ms)}"
                for date_ms in sorted(set(dates) - set(other_dates))
            )
    return "\n".join(lines)


def _format_field(routine: Routine | None, name: str, *, counterpart: Routine | None) -> str:
    if routine is None:
        return ""
    if name == "schedule":
        return _format_schedule_against(
            routine.schedule, counterpart.schedule if counterpart else None
        )
    return _FIELD_FORMATS[name][1](getattr(routine, name))


# (label, formatter) for each `Routine` field except `id`, `import_state` and `removed`.
_FIELD_FORMATS: dict[str, tuple[str, Callable[..., str]]] = {
    "title": ("title", str),
    "schedule": ("when", _format_schedule),
    "prompt": ("prompt", str),
    "run": ("run", str),
    "notify": ("notify", str),
    "checks": ("checks", "\n".join),
    "enabled": ("enabled", _format_bool),
    "max_cost_usd": ("max cost", format_usd),
    "timeout_ms": ("timeout", format_duration),
    "missed": ("missed runs", str),
    "max_late_ms": (
        "max lateness",
        lambda duration_ms: format_duration(duration_ms) if duration_ms else "",
    ),
    "lock_group": ("lock group", str),
    "report": ("report", str),
    "fresh": ("fresh conversation", _format_bool),
    "model": ("model", str),
    "brief": ("daily brief", _format_bool),
    "description": ("description", str),
    "location": ("location", str),
    "attendees": ("attendees", ", ".join),
    "duration_ms": (
        "duration",
        lambda duration_ms: format_duration(duration_ms) if duration_ms else "",
    ),
    "all_day": ("all day", _format_bool),
    "remind_min": (
        "reminders",
        lambda offsets_min: ", ".join(
            f"{format_duration(minutes * MINUTE_MS)} before" for minutes in offsets_min
        ),
    ),
    "include_stderr": ("output includes stderr", _format_bool),
    "source": ("source", str),
}


def diff_routines(before: Routine | None, after: Routine | None) -> tuple[Difference, ...]:
    """Return each field that differs. An absent or removed routine has no values."""
    before = None if before and before.removed else before
    after = None if after and after.removed else after
    present = after or before
    if present is None:
        return ()
    # If one routine is absent, fields with default values are omitted.
    defaults = Routine(title="", schedule=present.schedule, report=get_default_report(present.run))
    other = before if before and after else defaults
    return tuple(
        Difference(
            label,
            _format_field(before, name, counterpart=after),
            _format_field(after, name, counterpart=before),
        )
        for name, (label, _) in _FIELD_FORMATS.items()
        if getattr(present, name) != getattr(other, name)
        or (name == "schedule" and not (before and after))
    )
