"""Maps each tool action to a call on the session's `Schedule` stub."""

import os
from typing import Any

from rota.client import serializers
from rota.client.drafts import build_draft
from rota.client.json_values import JsonObject
from rota.errors import BadInputError, UnavailableError
from rota.mcp_server.arguments import ToolArguments
from rota.mcp_server.paging import DEFAULT_LIMIT
from rota.v1.schedule_pb2 import (
    ApplyRequest,
    Change,
    Draft,
    GetAgendaRequest,
    ListRoutinesRequest,
    ListRunsRequest,
    ListSessionsRequest,
    RoutineName,
    Skip,
    UndoRequest,
)
from rota.v1.schedule_pb2_grpc import ScheduleStub

_REQUIRED_ARGUMENTS = {
    "add": ("title", "when"),
    "undo": ("token",),
    **dict.fromkeys(("show", "history", "edit", "remove", "pause", "resume", "skip"), ("routine",)),
}
# Omitted from responses, because they cost tokens and are redundant for a model.
_OMITTED_KEYS = ("session", "trace_id", "due_ms", "started_ms", "ended_ms", "start_ms", "end_ms")


class ActionHandler:
    """Executes tool actions, and returns their responses as JSON-compatible values."""

    def __init__(self, schedule: ScheduleStub) -> None:
        self._schedule = schedule
        # A write with a lost response may have been applied, so its retry reuses the request id.
        self._pending_request_ids: dict[str, str] = {}

    def is_writable(self) -> bool:
        """Return whether the session may write. True if unknown, since sync enforces the policy."""
        try:
            # Fail fast, because the agent's turn does not start until the tools are listed.
            response = self._schedule.ListSessions(ListSessionsRequest(), wait_for_ready=False)
        except UnavailableError:
            return True
        return not any(session.policy.writes == "none" for session in response.sessions)

    def handle(self, arguments: ToolArguments) -> object:
        values = arguments.model_dump(by_alias=True)
        for field in _REQUIRED_ARGUMENTS.get(arguments.action, ()):
            if not values[field]:
                raise BadInputError(f"The action {arguments.action} requires it.", field=field)
        return _compact_response(self._dispatch_action(arguments))

    def _dispatch_action(self, arguments: ToolArguments) -> object:
        schedule, name = self._schedule, RoutineName(routine=arguments.routine)
        match arguments.action:
            case "list":
                listings = schedule.ListRoutines(ListRoutinesRequest(all=arguments.all)).routines
                return [
                    serializers.serialize_routine_summary(item) | {"next": item.next[:1]}
                    for item in listings
                ]
            case "today":
                return serializers.serialize_agenda(
                    schedule.GetAgenda(GetAgendaRequest(days=arguments.days))
                )
            case "show":
                return serializers.serialize_routine(schedule.GetRoutine(name))
            case "history":
                return serializers.serialize_history(schedule.GetHistory(name))
            case "runs":
                # One extra item reveals whether there is another page.
                limit = arguments.offset + (arguments.limit or DEFAULT_LIMIT) + 1
                request = ListRunsRequest(
                    routine=arguments.routine, limit=limit, run=arguments.run_id
                )
                return [serializers.serialize_run(item) for item in schedule.ListRuns(request).runs]
        return self._apply_write(arguments)

    def _apply_write(self, arguments: ToolArguments) -> JsonObject:
        key = arguments.model_dump_json(exclude_unset=True)
        request_id = self._pending_request_ids.pop(key, os.urandom(16).hex())
        try:
            if arguments.action == "undo":
                response = self._schedule.Undo(
                    UndoRequest(request_id=request_id, token=arguments.token)
                )
            else:
                request = ApplyRequest(request_id=request_id, changes=[_build_change(arguments)])
                response = self._schedule.Apply(request)
        except UnavailableError:
            self._pending_request_ids[key] = request_id
            raise
        return serializers.serialize_write_response(response)


def _build_change(arguments: ToolArguments) -> Change:
    match arguments.action:
        case "add":
            return Change(put=build_draft(arguments.get_routine_fields()))
        case "edit":
            return Change(
                routine=arguments.routine, put=build_draft(arguments.get_routine_fields())
            )
        case "remove":
            return Change(routine=arguments.routine, remove=True)
        case "skip":
            skip = Skip(occurrence=arguments.occurrence, move_to=arguments.move_to)
            return Change(routine=arguments.routine, skip=skip)
    return Change(routine=arguments.routine, put=Draft(enabled=arguments.action == "resume"))


def _compact_response(response: Any) -> Any:
    if isinstance(response, list):
        return [_compact_response(item) for item in response]
    if not isinstance(response, dict):
        return response
    return {
        key: _compact_response(value)
        for key, value in response.items()
        if key not in _OMITTED_KEYS and value not in ("", [])
    }
