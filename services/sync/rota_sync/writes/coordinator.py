"""Apply and Undo, the writes available to both the owner and sessions."""

from functools import cache, partial

from rota.errors import BadInputError, ConflictError, LimitError, NotFoundError, RefusedError
from rota.model import Author, Version
from rota.session_name import SessionName
from rota.text import format_duration, quote_name, shorten_id
from rota.v1.schedule_pb2 import ApplyRequest, ApplyResponse, UndoRequest
from rota_sync.routines.id_matching import build_ambiguity_error, match_ids
from rota_sync.routines.resolver import CalendarResolver, Caller, SessionCalendar
from rota_sync.storage.replica import Replica
from rota_sync.storage.store import SyncStore
from rota_sync.writes.change_planner import plan_changes
from rota_sync.writes.cooperative import CooperativeTask, run_cooperatively, run_to_completion
from rota_sync.writes.idempotency import IdempotencyKey
from rota_sync.writes.plan import WritePlan
from rota_sync.writes.writer import CalendarWriter

UNDO_WINDOW_MS = 600_000
# A session's write blocks other calls for under a second. The owner's may take a minute.
MAX_CHANGES = {Author.SESSION: 1_000, Author.OWNER: 100_000}


class WriteCoordinator:
    """Deduplicates, plans and executes `Apply` and `Undo` requests."""

    def __init__(
        self, resolver: CalendarResolver, writer: CalendarWriter, replica: Replica, store: SyncStore
    ) -> None:
        self._resolver = resolver
        self._writer = writer
        self._replica = replica
        self._store = store

    def apply(self, caller: Caller, request: ApplyRequest) -> ApplyResponse:
        return run_to_completion(self._create_apply_task(caller, request))

    async def apply_cooperatively(self, caller: Caller, request: ApplyRequest) -> ApplyResponse:
        """Like `apply`, but yields to the event loop during a large write by the owner."""
        # A session's run summaries use the same signing key, so its write must not yield.
        if caller.author is Author.SESSION:
            return self.apply(caller, request)
        session_names = {SessionName.parse(change.session).name for change in request.changes}
        return await run_cooperatively(
            partial(self._create_apply_task, caller, request),
            self._replica,
            depends_on=lambda calendar: (
                "" in session_names or calendar.anchors.name in session_names
            ),
        )

    def _create_apply_task(
        self, caller: Caller, request: ApplyRequest
    ) -> CooperativeTask[ApplyResponse]:
        idempotency_key = IdempotencyKey.from_request(caller, "apply", request)
        if response := idempotency_key.find_stored_response(self._store):
            return response
        if not request.changes:
            raise BadInputError("changes is empty. Add at least one change.", field="changes")
        if len(request.changes) > (max_changes := MAX_CHANGES[caller.author]):
            raise LimitError(
                f"The request has {len(request.changes):,} changes; the limit is "
                f"{max_changes:,} changes. Split it into several requests."
            )
        plan = yield from plan_changes(
            list(request.changes),
            WritePlan(caller.author, self._replica.clock()),
            cache(partial(self._resolver.list_calendars, caller)),
            cache(partial(self._resolver.resolve_calendar, caller)),
            imported=request.imported,
        )
        confirmed, dry_run = request.confirmed, request.dry_run
        return (
            yield from self._writer.execute_plan(
                plan, idempotency_key, confirmed=confirmed, dry_run=dry_run
            )
        )

    def undo(self, caller: Caller, request: UndoRequest) -> ApplyResponse:
        idempotency_key = IdempotencyKey.from_request(caller, "undo", request)
        if response := idempotency_key.find_stored_response(self._store):
            return response
        plan = WritePlan(caller.author, self._replica.clock())
        calendar, version = _resolve_undo_token(
            request.token, self._resolver.list_calendars(caller)
        )
        routine_state = calendar.view.routines[version.routine.id]
        previous = calendar.view.routines.get_previous_version(version.id)
        check_undo(version, routine_state.newest, previous, caller.author, plan.now_ms)
        plan.restore_version(calendar, routine_state, previous)
        # Supersede even a write that changed no Rota field, or its undo token would stay valid.
        plan.steps[0].is_forced = True
        return run_to_completion(
            self._writer.execute_plan(plan, idempotency_key, confirmed=request.confirmed)
        )


def check_undo(
    version: Version, newest: Version, previous: Version | None, author: Author, now_ms: int
) -> None:
    """Raise unless `author` may undo `version`: it is the newest, and within UNDO_WINDOW_MS."""
    title, routine_id = quote_name(version.routine.title), shorten_id(version.routine.id)
    if author is Author.SESSION and version.author is Author.OWNER:
        raise RefusedError(f"The owner made this change to {title}, so only the owner can undo it.")
    hint = (
        f"`rota restore {routine_id} {shorten_id(previous.id)}`"
        if previous
        else f"`rota rm {routine_id}`"
    )
    is_undone = newest.routine == previous.routine if previous else newest.routine.removed
    if newest.id != version.id and is_undone:
        raise ConflictError(f"This change to {title} has been undone already.")
    if newest.id != version.id:
        raise ConflictError(
            f"This change to {title} has been superseded by a later one. "
            f"See `rota history {routine_id}`; {hint} reverts it regardless."
        )
    if abs(now_ms - version.written_ms) >= UNDO_WINDOW_MS:
        raise RefusedError(
            f"This undo token has expired: it lasts {format_duration(UNDO_WINDOW_MS)}. "
            f"You can still go back with {hint}."
        )


def _resolve_undo_token(
    token: str, calendars: list[SessionCalendar]
) -> tuple[SessionCalendar, Version]:
    for calendar in calendars:
        if version := calendar.view.routines.get_version(token):
            return calendar, version
    matches = [
        (calendar, version)
        for calendar in calendars
        for entry_id in match_ids(token, calendar.view.routines.iter_version_ids())
        if (version := calendar.view.routines.get_version(entry_id))
    ]
    if not matches:
        raise NotFoundError(
            f"The undo token {quote_name(token)} is unknown. `rota history ROUTINE` lists a "
            "routine's versions, and `rota restore` brings one back."
        )
    if len(matches) > 1:
        raise build_ambiguity_error(
            token, (shorten_id(version.id) for _, version in matches), field="token"
        )
    return matches[0]
