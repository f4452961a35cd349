"""The per-stream state of `Runner.Watch`. No function here blocks.

Only the ids of changed routines are queued, and their state is read when it is sent. The backlog
of a slow runner is therefore bounded by the number of routines.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from rota.recurrence.text_codec import serialize_schedule
from rota.rpc.convert import to_fields
from rota.units import DAY_MS
from rota.v1.runner_pb2 import EarlierSchedule, SessionUpdate, Targets, Update
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.keyring import Keyring
from rota_sync.fleet.targets import list_targets
from rota_sync.notices.pending import PendingNotices
from rota_sync.routines.resolver import CalendarResolver, SessionCalendar
from rota_sync.storage.logs import CalendarLog
from rota_sync.storage.replica import LogChangeEvent

# Building a message blocks other calls for at most some tens of milliseconds.
ROUTINES_PER_MESSAGE = 250
# The runner needs only the pauses since it last ran.
MAX_PAUSES = 100
# The same applies to a routine's earlier versions, each of which must be parsed.
MAX_EARLIER_VERSIONS = 20
MAX_VERSION_AGE_MS = 29 * DAY_MS


class RunnerSubscription:
    """Tracks the updates that one runner has not received. `changed` is set on a new one."""

    def __init__(
        self,
        resolver: CalendarResolver,
        fleet: Fleet,
        keyring: Keyring,
        clock: Callable[[], int],
        pending_notices: PendingNotices,
    ) -> None:
        self._resolver = resolver
        self._fleet = fleet
        self._keyring = keyring
        self._clock = clock
        self._pending_notices = pending_notices
        self.changed = asyncio.Event()
        self._fleet_changed = True
        # The calendar last sent for each session name, or None if the session had none.
        self._sent_calendars: dict[str, CalendarLog | None] = {}
        self._sent_targets: Targets | None = None
        self._changed_routine_ids: defaultdict[CalendarLog, set[str]] = defaultdict(set)
        self._calendars_to_reset: set[CalendarLog] = set()
        self._is_current = False

    def handle_log_change(self, event: LogChangeEvent) -> None:
        log, delta = event.log, event.changes
        if not isinstance(log, CalendarLog):
            self._fleet_changed = True
        elif not log.is_local:
            return
        elif log not in self._sent_calendars.values() or (delta and delta.reset):
            self._fleet_changed = True
            self._calendars_to_reset.add(log)
        elif delta and (delta.routines or delta.session_changed):
            self._changed_routine_ids[log] |= delta.routines
        if (
            self._pending_notices.handle_log_change(event)
            or self._fleet_changed
            or self._changed_routine_ids
        ):
            self.changed.set()

    def get_timeout_s(self) -> float | None:
        """Return the seconds until `drain_updates` is due, or None if nothing is pending."""
        due_ms = self._pending_notices.get_next_due_ms()
        return None if due_ms is None else max(0, due_ms - self._clock()) / 1000

    def drain_updates(self) -> Iterator[Update]:
        """Yield the pending updates. Logs may change between two of them."""
        final_update = Update()
        if self._fleet_changed:
            self._fleet_changed = False
            for update in self._drain_resets():
                yield self._build_update(sessions=[update])
            if (
                current_targets := Targets(targets=list_targets(self._keyring))
            ) != self._sent_targets:
                final_update.targets.CopyFrom(current_targets)
                self._sent_targets = current_targets
        changed, self._changed_routine_ids = self._changed_routine_ids, defaultdict(set)
        for log, routine_ids in changed.items():
            session = self._fleet.log.sessions_by_calendar_id.get(log.id)
            if session and (calendar := self._resolver.get_session_calendar(session)):
                for update in self._build_session_updates(calendar, routine_ids, reset=False):
                    yield self._build_update(sessions=[update])
        notices, notes = self._pending_notices.drain()
        for notice in notices:
            final_update.notices.add(**to_fields(notice))
        final_update.notes.extend(notes)
        if notices or notes or final_update.HasField("targets"):
            final_update.current, self._is_current = not self._is_current, True
            final_update.position, final_update.machine = (
                self._pending_notices.get_position(),
                self._fleet.local_machine.name,
            )
            yield final_update

    def _build_update(self, *, sessions: list[SessionUpdate]) -> Update:
        position = self._pending_notices.get_position()
        return Update(sessions=sessions, position=position, machine=self._fleet.local_machine.name)

    def _drain_resets(self) -> Iterator[SessionUpdate]:
        sessions = {session.name: session for session in self._fleet.sessions if session.is_local}
        to_reset, self._calendars_to_reset = self._calendars_to_reset, set()
        for name in self._sent_calendars.keys() - sessions.keys():
            del self._sent_calendars[name]
            yield SessionUpdate(session=name, reset=True)
        for name, session in sessions.items():
            calendar = self._resolver.get_session_calendar(session)
            # An unclaimed calendar always has a refusal, which the runner must not report.
            log = calendar.log if calendar and calendar.log.is_claimed else None
            if (
                name in self._sent_calendars
                and self._sent_calendars[name] is log
                and log not in to_reset
            ):
                continue
            self._sent_calendars[name] = log
            if calendar and log:
                self._changed_routine_ids.pop(log, None)
                yield from self._build_session_updates(calendar, calendar.view.routines, reset=True)
            else:
                yield SessionUpdate(session=name, reset=True)

    def _list_schedules(
        self, calendar: SessionCalendar, routine_id: str
    ) -> Iterator[EarlierSchedule]:
        since_ms = self._clock() - MAX_VERSION_AGE_MS
        versions = calendar.view.routines.list_earlier_versions(
            routine_id, since_ms, MAX_EARLIER_VERSIONS
        )
        for schedule, group in groupby(versions, key=lambda version: version.routine.schedule):
            yield EarlierSchedule(
                routine=routine_id,
                schedule=serialize_schedule(schedule),
                written_ms=next(group).written_ms,
            )

    def _build_session_updates(
        self, calendar: SessionCalendar, routine_ids: Iterable[str], *, reset: bool
    ) -> Iterator[SessionUpdate]:
        view, ids = calendar.view, list(routine_ids)
        # After the snapshot, the runner treats routines absent from a reset message as removed.
        batch_size = max(len(ids), 1) if reset and self._is_current else ROUTINES_PER_MESSAGE
        for start in range(0, max(len(ids), 1), batch_size):
            update = SessionUpdate(
                session=calendar.session.name,
                calendar_id=calendar.log.id,
                reset=reset and not start,
                policy=to_fields(view.policy),  # type: ignore[arg-type]
                refusal=view.refusal_reason,
                pauses=map(to_fields, view.list_pauses()[-MAX_PAUSES:]),  # type: ignore[arg-type]
            )
            for routine_id in ids[start : start + batch_size]:
                if routine_state := view.routines.get(routine_id):
                    update.routines.add(**to_fields(routine_state))
                    update.earlier_schedules.extend(self._list_schedules(calendar, routine_id))
            # A run request must not be sent before the routine that it refers to.
            if start + batch_size >= len(ids) and calendar.log not in self._changed_routine_ids:
                for run_request in view.list_run_requests(self._clock()):
                    update.run_requests.add(**to_fields(run_request))
            yield update
