"""Lists occurrences by day: future ones from the schedules, past ones with their outcomes."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from typing import NamedTuple
from weakref import WeakKeyDictionary

from rota.calendar.entries.run_summaries import RunPreview
from rota.errors import BadInputError
from rota.host.clock import get_local_zone
from rota.model import Action, Outcome, Routine, RoutineState
from rota.model.run import compute_run_id, get_series_key
from rota.recurrence import get_zone, local_to_ms, to_local_time
from rota.recurrence.parsing.parser import parse_time
from rota.recurrence.zones import END_YEAR, FIRST_YEAR
from rota.units import MINUTE_MS
from rota.v1.schedule_pb2 import Agenda, AgendaItem
from rota_sync.routines.resolver import SessionCalendar
from rota_sync.storage.logs import CalendarLog

# A month grid has 42 days.
MAX_DAYS = 100
# A routine with more occurrences in a day is aggregated into one item.
MAX_ITEMS_PER_DAY = 4
# A summary of missed occurrences may also count those of earlier days.
_MAX_OCCURRENCES_PER_DAY = 86_400

_OUTCOMES_BY_SEVERITY = (
    *(Outcome.UNCHANGED, Outcome.SKIPPED, Outcome.OK, Outcome.RUNNING, Outcome.DEFERRED),
    *(Outcome.INCONCLUSIVE, Outcome.INTERRUPTED, Outcome.FAILED),
)
_SEVERITY_RANKS = {outcome.value: rank for rank, outcome in enumerate(_OUTCOMES_BY_SEVERITY)}


def get_owner_zone(calendars: Sequence[SessionCalendar]) -> str:
    """Return the zone shared by all `calendars` or, if they differ, this machine's zone."""
    zones = {calendar.view.policy.zone for calendar in calendars}
    return zones.pop() if len(zones) == 1 else get_local_zone()


class DayRange(NamedTuple):
    """Local days. Day `n` is `iso_dates[n]`, from `starts_ms[n]` to `starts_ms[n + 1]`."""

    zone: str
    iso_dates: list[str]
    starts_ms: list[int]

    @classmethod
    def parse(cls, first_day: str, day_count: int, zone: str, now_ms: int) -> "DayRange":
        if not 1 <= day_count <= MAX_DAYS:
            raise BadInputError(
                f"days is {day_count}; it must be from 1 to {MAX_DAYS}.", field="days"
            )
        zone = get_zone(zone).key
        try:
            start = to_local_time(
                parse_time(first_day, zone=zone, now_ms=now_ms) if first_day else now_ms, zone
            )
        except BadInputError as error:
            raise BadInputError(str(error), field="from_day") from None
        if not FIRST_YEAR <= start.year < END_YEAR:
            raise BadInputError(
                f"from_day is in {start.year}; it must be from {FIRST_YEAR} to {END_YEAR - 1}.",
                field="from_day",
            )
        days = [start.date() + timedelta(days=offset) for offset in range(day_count + 1)]
        starts_ms = [local_to_ms(datetime.combine(day, time()), zone) for day in days]
        return cls(zone, list(map(date.isoformat, days[:-1])), starts_ms)

    def get_day_index(self, at_ms: int) -> int:
        return bisect_right(self.starts_ms, at_ms) - 1


class AgendaSlot(NamedTuple):
    """One occurrence of a routine, or all of its occurrences on a day if there are many."""

    day_index: int
    start_ms: int
    end_ms: int
    occurrence_count: int = 1
    run: RunPreview | None = None


class AgendaCache:
    """Caches each calendar's agenda until it changes, as the console redraws on every change."""

    def __init__(self) -> None:
        self._cached_agendas: WeakKeyDictionary[CalendarLog, tuple[object, Agenda]] = (
            WeakKeyDictionary()
        )

    def build_agenda(
        self, calendars: Sequence[SessionCalendar], days: DayRange, now_ms: int
    ) -> Agenda:
        agenda = Agenda(zone=days.zone)
        for calendar in calendars:
            agenda.MergeFrom(self._get_calendar_agenda(calendar, days, now_ms))
        agenda.items.sort(key=lambda item: (item.day, not item.all_day, item.start_ms))
        return agenda

    def _get_calendar_agenda(
        self, calendar: SessionCalendar, days: DayRange, now_ms: int
    ) -> Agenda:
        routine_states = calendar.view.routines.values()
        depends_on_time = any(
            _get_scheduled_since_ms(routine_state, now_ms) == now_ms
            for routine_state in routine_states
            if not routine_state.routine.removed
        )
        key = (
            calendar.name,
            calendar.log.entry_count,
            days,
            now_ms // MINUTE_MS if depends_on_time else 0,
        )
        cached = self._cached_agendas.get(calendar.log)
        if cached is None or cached[0] != key:
            cached = self._cached_agendas[calendar.log] = (
                key,
                _build_calendar_agenda(calendar, days, now_ms),
            )
        return cached[1]


def _build_calendar_agenda(calendar: SessionCalendar, days: DayRange, now_ms: int) -> Agenda:
    runs_by_routine: defaultdict[str, list[RunPreview]] = defaultdict(list)
    for run in calendar.log.list_run_previews(
        from_ms=days.starts_ms[0], before_ms=days.starts_ms[-1]
    ):
        runs_by_routine[run.routine].append(run)
    agenda = Agenda()
    for routine_id, routine_state in calendar.view.routines.items():
        routine = routine_state.routine
        common_fields = AgendaItem(
            session=calendar.name,
            routine=routine_id,
            title=routine.title,
            action=routine.action,
            all_day=routine.all_day,
            location=routine.location,
            enabled=routine_state.enabled and not calendar.view.policy.paused,
        )
        runs = _exclude_reminder_runs(calendar, routine_id, runs_by_routine.get(routine_id, []))
        for slot in iter_slots(routine_state, runs, days, now_ms):
            item = agenda.items.add(
                day=days.iso_dates[slot.day_index],
                start_ms=slot.start_ms,
                end_ms=slot.end_ms,
                count=slot.occurrence_count,
            )
            item.MergeFrom(common_fields)
            if slot.run:
                item.outcome, item.result = slot.run.outcome, slot.run.result or slot.run.reason
    return agenda


def _exclude_reminder_runs(
    calendar: SessionCalendar, routine_id: str, runs: list[RunPreview]
) -> list[RunPreview]:
    """Drop reminder runs, which are identified by their id: a hash of series key and due time."""
    session = calendar.session.name
    if all(run.id == compute_run_id(session, routine_id, run.due_ms, 0) for run in runs):
        return runs
    series_keys = {
        get_series_key(routine_id, minutes)
        for version in calendar.view.routines.list_versions(routine_id)
        for minutes in version.routine.remind_min
    }
    return [
        run
        for run in runs
        if not any(
            run.id == compute_run_id(session, series_key, run.due_ms, 0)
            for series_key in series_keys
        )
    ]


def _get_scheduled_since_ms(routine_state: RoutineState, now_ms: int) -> int:
    """Return the time after which the schedule applies. Before it, only recorded runs count."""
    return min(routine_state.newest.written_ms, now_ms) if routine_state.enabled else now_ms


def iter_slots(
    routine_state: RoutineState, runs: Sequence[RunPreview], days: DayRange, now_ms: int
) -> Iterator[AgendaSlot]:
    """Yield one routine's slots. `runs` are the runs due within `days`, oldest first."""
    routine = routine_state.routine
    is_scheduled = not (routine.removed or routine_state.newest.invalid)
    if routine.action is Action.NONE:
        yield from _iter_event_slots(routine, days) if is_scheduled else ()
        return
    runs_by_day: defaultdict[int, list[RunPreview]] = defaultdict(list)
    for run in runs:
        runs_by_day[days.get_day_index(run.due_ms)].append(run)
    after_ms = max(_get_scheduled_since_ms(routine_state, now_ms), days.starts_ms[0] - 1)
    occurrences_by_day = _group_occurrences_by_day(routine, days, after_ms) if is_scheduled else {}
    for day_index in occurrences_by_day.keys() | runs_by_day.keys():
        yield from _iter_day_slots(
            routine,
            day_index,
            occurrences_by_day.get(day_index, _DayOccurrences([], 0, 0)),
            runs_by_day.get(day_index, []),
        )


class _DayOccurrences(NamedTuple):
    """One day's occurrences: the first few due times, the total count and the last due time."""

    first_ms: list[int]
    total_count: int
    last_ms: int


def _group_occurrences_by_day(
    routine: Routine, days: DayRange, after_ms: int
) -> dict[int, _DayOccurrences]:
    schedule, occurrences_by_day = routine.schedule, {}
    due_ms = schedule.find_next_occurrence(after_ms)
    while due_ms is not None and due_ms < days.starts_ms[-1]:
        day_index = max(0, days.get_day_index(due_ms))
        end_ms, first_times_ms = days.starts_ms[day_index + 1] - 1, list[int]()
        while due_ms is not None and due_ms <= end_ms and len(first_times_ms) <= MAX_ITEMS_PER_DAY:
            first_times_ms.append(due_ms)
            due_ms = schedule.find_next_occurrence(due_ms)
        occurrences_by_day[day_index] = _DayOccurrences(
            first_times_ms, len(first_times_ms), first_times_ms[-1]
        )
        if due_ms is not None and due_ms <= end_ms:
            total_count = schedule.count_occurrences(first_times_ms[0] - 1, end_ms)
            occurrences_by_day[day_index] = _DayOccurrences(
                first_times_ms, total_count, schedule.find_last_occurrence(end_ms) or due_ms
            )
            due_ms = schedule.find_next_occurrence(end_ms)
    return occurrences_by_day


def _iter_day_slots(
    routine: Routine, day_index: int, occurrences: _DayOccurrences, runs: list[RunPreview]
) -> Iterator[AgendaSlot]:
    runs_by_due_ms = {run.due_ms: run for run in runs}
    due_times_ms = (
        sorted({*occurrences.first_ms, *runs_by_due_ms}) if runs else occurrences.first_ms
    )
    if len(due_times_ms) <= MAX_ITEMS_PER_DAY:
        for at_ms in due_times_ms:
            yield AgendaSlot(
                day_index, at_ms, at_ms + routine.duration_ms, 1, runs_by_due_ms.get(at_ms)
            )
        return
    counts = (
        run.occurrence_count
        for run in runs
        if not occurrences.total_count or run.due_ms < occurrences.first_ms[0]
    )
    earlier_count = min(sum(counts), _MAX_OCCURRENCES_PER_DAY)
    most_severe_run = max(
        reversed(runs), key=lambda run: _SEVERITY_RANKS[run.outcome], default=None
    )
    yield AgendaSlot(
        day_index,
        due_times_ms[0],
        max(due_times_ms[-1], occurrences.last_ms),
        max(len(due_times_ms), earlier_count + occurrences.total_count),
        most_severe_run,
    )


def _iter_event_slots(routine: Routine, days: DayRange) -> Iterator[AgendaSlot]:
    """Yield an event on every day that it overlaps. All-day events keep their dates in any zone."""
    event_days = days
    if routine.all_day and routine.schedule.zone != days.zone:
        event_days = DayRange.parse(
            days.iso_dates[0], len(days.iso_dates), routine.schedule.zone, days.starts_ms[0]
        )
    after_ms = event_days.starts_ms[0] - max(routine.duration_ms, 1)
    occurrences_by_day = _group_occurrences_by_day(routine, event_days, after_ms)
    for day_index, occurrences in occurrences_by_day.items():
        for slot in _iter_day_slots(routine, day_index, occurrences, []):
            yield slot
            for later_index in range(
                day_index + 1,
                min(event_days.get_day_index(slot.end_ms - 1) + 1, len(event_days.iso_dates)),
            ):
                if later_index in occurrences_by_day:
                    break
                yield slot._replace(day_index=later_index)
