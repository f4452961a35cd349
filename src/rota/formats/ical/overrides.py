"""Read the RECURRENCE-ID events of a series, and apply them to its routine."""

from dataclasses import replace
from typing import NamedTuple

from rota.errors import BadInputError
from rota.formats.ical.events import (
    build_routine,
    get_sequence,
    is_cancelled,
)
from rota.formats.ical.syntax import Component
from rota.formats.ical.times import (
    EventTimeReader,
    EventTimestamp,
    match_occurrences,
    split_series,
)
from rota.formats.import_collector import ImportCollector
from rota.model import Routine
from rota.recurrence.limits import MAX_DATES
from rota.recurrence.rule import format_ical_utc


class Override(NamedTuple):
    """A VEVENT with a RECURRENCE-ID: it replaces one occurrence, and optionally all later ones."""

    recurrence_id: EventTimestamp
    event: Component
    routine: Routine | None  # None for a cancellation

    @property
    def includes_future(self) -> bool:
        return "RANGE" in self.event.get_properties("RECURRENCE-ID")[0].parameters


def read_overrides(
    source: str,
    events: list[Component],
    start: EventTimestamp | None,
    time_reader: EventTimeReader,
    collector: ImportCollector,
) -> list[Override]:
    """Return the override with the highest SEQUENCE per occurrence, in descending time order."""
    latest_overrides: dict[int, tuple[EventTimestamp, Component]] = {}
    for event in sorted(events, key=get_sequence, reverse=True):
        if id_property := event.get_property("RECURRENCE-ID"):
            recurrence_id = time_reader.read_timestamp(id_property, start.zone if start else None)
            latest_overrides.setdefault(recurrence_id.ms, (recurrence_id, event))
    if len(latest_overrides) > MAX_DATES:
        raise BadInputError(
            f"{len(latest_overrides):,} occurrences are changed; the limit is {MAX_DATES}. "
            "Split the series."
        )
    overrides = []
    for ms, (recurrence_id, event) in sorted(latest_overrides.items(), key=lambda item: -item[0]):
        key = f"{source}/{format_ical_utc(ms)}"
        routine = (
            None
            if is_cancelled(event)
            else build_routine(event, key, time_reader, collector, is_override=True)[0]
        )
        overrides.append(Override(recurrence_id, event, routine))
    return overrides


def filter_stale_overrides(
    overrides: list[Override],
    series: Routine,
    start: EventTimestamp,
    master: Component,
    time_reader: EventTimeReader,
) -> list[Override]:
    """Return `overrides` without those whose occurrence is no longer in `series`."""

    def get_occurrence_key(recurrence_id: EventTimestamp) -> object:
        return recurrence_id.local.date() if start.is_date_only else recurrence_id.ms

    excluded_keys = (
        set(map(get_occurrence_key, time_reader.read_date_list(master, "EXDATE", start)))
        if overrides
        else set()
    )

    def is_stale(override: Override) -> bool:
        has_rule = bool(override.event.get_property("RRULE"))
        is_outdated = has_rule and get_sequence(override.event) < get_sequence(master)
        is_orphaned = is_outdated and not match_occurrences(
            series.schedule, override.recurrence_id, start
        )
        return is_orphaned or get_occurrence_key(override.recurrence_id) in excluded_keys

    return [override for override in overrides if not is_stale(override)]


def apply_overrides(
    series: Routine, start: EventTimestamp, overrides: list[Override]
) -> list[Routine]:
    """Apply `overrides` to `series`. One that changes more than the time is a separate routine."""
    schedule, separate_routines = series.schedule, []
    single_overrides = [override for override in overrides if not override.includes_future]
    for override in single_overrides:
        for ms in match_occurrences(schedule, override.recurrence_id, start)[:1]:
            schedule = schedule.skip_occurrence(ms)
    for recurrence_id, _, routine in (
        override for override in overrides if override.includes_future
    ):
        at_ms = min(
            match_occurrences(series.schedule, recurrence_id, start), default=recurrence_id.ms
        )
        if routine is None:
            schedule = schedule.with_end(at_ms - 1)
        else:
            schedule, remainder = split_series(schedule, at_ms, routine.schedule.start_ms)
            separate_routines.append(replace(routine, schedule=remainder))
    for routine in (override.routine for override in single_overrides if override.routine):
        due_ms = routine.schedule.start_ms
        has_same_details = (
            replace(routine, schedule=series.schedule, source=series.source) == series
        )
        if has_same_details and schedule.find_next_occurrence(due_ms - 1) != due_ms:
            schedule = schedule.add_occurrence(due_ms)
        else:
            separate_routines.append(routine)
    return [replace(series, schedule=schedule), *reversed(separate_routines)]
