"""Serializes responses for `--json` and the schedule tool. docs/cli.md lists the keys."""

from rota.action import get_action
from rota.client.json_values import JsonObject, format_iso_time, message_to_dict
from rota.rpc.costs import get_cost_fields
from rota.v1.run_pb2 import RunDetail
from rota.v1.schedule_pb2 import (
    Agenda,
    Applied,
    ApplyResponse,
    History,
    Listing,
)


def get_state_name(listing: Listing) -> str:
    """Return `listing.state` as it is printed, such as "active"."""
    return Listing.State.Name(listing.state).removeprefix("STATE_").lower()


def serialize_routine_summary(listing: Listing) -> JsonObject:
    routine = listing.standing.newest.routine
    return {
        "id": routine.id,
        "title": routine.title,
        "session": listing.session,
        "enabled": listing.enabled,
        "next": list(listing.next),
        "state": get_state_name(listing),
        "when": listing.when,
        "zone": listing.zone,
        "action": get_action(routine).value,
        "last_outcome": listing.last_run.outcome,
        "undelivered": listing.undelivered,
    }


def serialize_routine(listing: Listing) -> JsonObject:
    routine_state, version = listing.standing, listing.standing.newest
    fields = message_to_dict(version.routine)
    del fields["schedule"]
    last_run = RunDetail(run=listing.last_run, session=listing.session, title=version.routine.title)
    return {
        **fields,
        **serialize_routine_summary(listing),
        "when_text": listing.when_text,
        "cost": listing.cost,
        "most_runs_per_day": listing.most_runs_per_day,
        "version": version.id,
        "author": version.author,
        "invalid": version.invalid,
        "paused_by_owner": routine_state.paused_by_owner,
        "commands_approved": routine_state.commands_approved,
        "last_run": serialize_run(last_run) if listing.HasField("last_run") else None,
    }


def serialize_write_response(response: ApplyResponse) -> JsonObject:
    """Put the first change's keys at the top level and, unless there is just one, add `results`."""
    messages = [*(text for result in response.results for text in result.advice), *response.advice]
    advice = list(dict.fromkeys(messages))
    if response.request or response.request_reason:
        return {"request": response.request, "reason": response.request_reason, "advice": advice}
    results = [serialize_applied_change(result) for result in response.results]
    return {
        **(results[0] if results else {}),
        **({"results": results} if len(results) != 1 else {}),
        "advice": advice,
    }


def serialize_applied_change(result: Applied) -> JsonObject:
    return {
        **serialize_routine_summary(result.listing),
        "undo": result.undo,
        "cost": result.listing.cost,
        "differences": [message_to_dict(difference) for difference in result.differences],
    }


def serialize_run(detail: RunDetail) -> JsonObject:
    run = detail.run
    return {
        "routine": run.routine,
        "due": format_iso_time(run.due_ms),
        "outcome": run.outcome,
        "reason": run.reason,
        "changed": run.changed,
        "woke": run.woke,
        **get_cost_fields(run),
        "result": run.result,
        "id": run.id,
        "title": detail.title,
        "session": detail.session,
        "late": run.late,
        "count": run.count,
        "due_ms": run.due_ms,
        "started_ms": run.started_ms,
        "ended_ms": run.ended_ms,
        "delivery": detail.delivery,
        "trace_id": detail.trace_id,
        "diff": detail.diff,
        "reply": detail.reply,
    }


def serialize_history(response: History) -> list[JsonObject]:
    return [
        {
            "version": revision.version.id,
            "author": revision.version.author,
            "at": format_iso_time(revision.version.written_ms),
            "removed": revision.version.routine.removed,
            "differences": [message_to_dict(difference) for difference in revision.differences],
        }
        for revision in response.revisions
    ]


def serialize_agenda(response: Agenda) -> list[JsonObject]:
    return [
        {"start": format_iso_time(item.start_ms), **message_to_dict(item)}
        for item in response.items
    ]
