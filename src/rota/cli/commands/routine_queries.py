"""The commands that show routines and their runs."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import click

from rota.action import get_action
from rota.cli.options import COUNT_TYPE, json_option, session_option
from rota.cli.output import routine_views, terminal
from rota.cli.output.terminal import Cell, StyledText, format_local_time
from rota.client import connection, serializers
from rota.errors import NotFoundError
from rota.text import format_count, format_duration, format_usd, shorten_id
from rota.units import MINUTE_MS
from rota.v1.run_pb2 import RunDetail
from rota.v1.schedule_pb2 import (
    AgendaItem,
    GetAgendaRequest,
    Listing,
    ListRoutinesRequest,
    ListRunsRequest,
    RoutineName,
)

_DEFAULT_TEXT_RUN_LIMIT = 50
_DEFAULT_JSON_RUN_LIMIT = 10_000


@click.command("list")
@session_option
@click.option("--all", "-a", "include_all", is_flag=True, help="Also finished and removed ones.")
@json_option
def list_routines(session: str, include_all: bool, as_json: bool) -> None:
    """List routines, soonest first. NEXT is in this machine's time zone."""
    request = ListRoutinesRequest(session=session, all=include_all)
    listings = connection.get_schedule_stub().ListRoutines(request).routines
    if as_json:
        terminal.print_json([serializers.serialize_routine(listing) for listing in listings])
        return
    if not listings:
        terminal.print_line("No routines. Add one with `rota add`.")
        return
    format_session = routine_views.build_session_formatter(listing.session for listing in listings)
    terminal.print_table(
        ["id", "session", "title", "when", "next", "does", "last run", "note"],
        (
            [
                StyledText(shorten_id(listing.standing.newest.routine.id), "faint"),
                format_session(listing.session),
                listing.standing.newest.routine.title,
                listing.when,
                _format_next_cell(listing),
                _describe_action(listing),
                routine_views.style_state(listing.last_run.outcome),
                StyledText("not on its machine yet" if listing.undelivered else "", "warn"),
            ]
            for listing in listings
        ),
        truncatable=["title", "when"],
    )


def _format_next_cell(listing: Listing) -> Cell:
    state = serializers.get_state_name(listing)
    return (
        routine_views.format_next_times(listing, 1)
        if state == "active"
        else routine_views.style_state(state)
    )


def _describe_approval(listing: Listing) -> str:
    """Return the approval label, which applies only to a session without a cage."""
    is_uncaged = listing.standing.commands_approved and any(
        session.full_name == listing.session and session.announcement.cage == "none"
        for session in connection.list_sessions()
    )
    return "approved to run without a cage" if is_uncaged else ""


def _describe_action(listing: Listing) -> str:
    routine = listing.standing.newest.routine
    return (get_action(routine) or "event") + (" on change" if routine.checks else "")


@click.command("show")
@click.argument("name", metavar="ROUTINE")
@session_option
@json_option
def show_routine(name: str, session: str, as_json: bool) -> None:
    """Show all fields of a routine, identified by its title, id or id prefix."""
    listing = connection.get_schedule_stub().GetRoutine(RoutineName(session=session, routine=name))
    if as_json:
        terminal.print_json(serializers.serialize_routine(listing))
        return
    terminal.print_fields(_build_routine_fields(listing).items())
    if listing.undelivered:
        terminal.print_advice(["The newest version has not reached the session's machine yet."])


def _build_routine_fields(listing: Listing) -> dict[str, Cell]:
    routine_state, version, last_run = listing.standing, listing.standing.newest, listing.last_run
    routine, state = version.routine, serializers.get_state_name(listing)
    has_action = bool(get_action(routine))
    return {
        "Title": StyledText(routine.title, "strong"),
        "Id": routine.id,
        "Session": listing.session,
        "State": routine_views.style_state(
            "paused by the owner" if routine_state.paused_by_owner else state
        ),
        "Invalid": StyledText(version.invalid, "bad"),
        "When": routine_views.format_rule(listing),
        "Next": routine_views.format_next_times(listing, 5) if state == "active" else "",
        "Checks": "\n".join(routine.checks),
        "Prompt": routine.prompt,
        "Run": routine.run,
        "Notify": routine.notify + (" (and the daily brief)" if routine.brief else ""),
        "Commands": _describe_approval(listing),
        "Model": routine.model,
        "Conversation": "a new one for each wake" if routine.fresh else "",
        "Max cost": f"{format_usd(routine.max_cost_usd)} a wake" if routine.prompt else "",
        "Cost": listing.cost if has_action else "",
        "Timeout": format_duration(routine.timeout_ms) if has_action else "",
        "Missed runs": routine.missed if has_action else "",
        "Max lateness": format_duration(routine.max_late_ms) if routine.max_late_ms else "",
        "Lock group": routine.lock_group,
        "Report": routine.report if routine.prompt or routine.run else "",
        "Output": "includes standard error" if routine.run and routine.include_stderr else "",
        "Duration": "all day"
        if routine.all_day
        else _format_optional_duration(routine.duration_ms),
        "Location": routine.location,
        "Attendees": ", ".join(routine.attendees),
        "Reminders": ", ".join(
            f"{format_duration(minutes * MINUTE_MS)} before" for minutes in routine.remind_min
        ),
        "Description": routine.description,
        "Imported from": routine.source,
        "Last run": last_run.outcome
        and f"{format_local_time(last_run.due_ms)}: {last_run.outcome}",
        "Last result": last_run.reason or last_run.result,
        "Last change": f"{format_local_time(version.written_ms)}, by the {version.author}",
    }


def _format_optional_duration(duration_ms: int) -> str:
    return format_duration(duration_ms) if duration_ms else ""


@click.command("today")
@session_option
@click.option("--from", "first_day", default="", metavar="DATE", help="Start on 2027-03-28.")
@click.option("--days", type=COUNT_TYPE, default=1, metavar="N", help="Show this many days.")
@json_option
def show_agenda(session: str, first_day: str, days: int, as_json: bool) -> None:
    """Show the day's events and routines, with the outcomes of past occurrences."""
    request = GetAgendaRequest(session=session, from_day=first_day, days=days)
    agenda = connection.get_schedule_stub().GetAgenda(request)
    if as_json:
        terminal.print_json(serializers.serialize_agenda(agenda))
        return
    if not agenda.items:
        terminal.print_line("Nothing is due.")
        return
    format_session = routine_views.build_session_formatter(item.session for item in agenda.items)
    terminal.print_table(
        ["day", agenda.zone, "session", "title", "does", "where", "outcome", "result"],
        (
            [
                f"{(day := date.fromisoformat(item.day)):%a} {day.day} {day:%b}",
                _format_time_range(item, ZoneInfo(agenda.zone)),
                format_session(item.session),
                item.title,
                item.action or "event",
                item.location,
                routine_views.style_state(item.outcome or ("" if item.enabled else "paused")),
                item.result,
            ]
            for item in agenda.items
        ),
        truncatable=["title", "where", "result"],
    )


def _format_time_range(item: AgendaItem, zone: ZoneInfo) -> str:
    if item.all_day:
        return "all day"
    timestamps_ms = dict.fromkeys(filter(None, (item.start_ms, item.end_ms)))
    time_range = "-".join(
        f"{datetime.fromtimestamp(timestamp_ms / 1000, zone):%H:%M}"
        for timestamp_ms in timestamps_ms
    )
    return f"{time_range}, {format_count(item.count, 'time')}" if item.count > 1 else time_range


@click.command("history")
@click.argument("name", metavar="ROUTINE")
@session_option
@json_option
def show_history(name: str, session: str, as_json: bool) -> None:
    """Show a routine's versions, oldest first. Authors are verified by their signatures."""
    response = connection.get_schedule_stub().GetHistory(RoutineName(session=session, routine=name))
    if as_json:
        terminal.print_json(serializers.serialize_history(response))
        return
    was_removed = None
    for revision in response.revisions:
        version, is_removed = revision.version, revision.version.routine.removed
        verb = {None: "added", True: "restored", False: "changed"}[was_removed]
        terminal.print_line(
            StyledText(shorten_id(version.id), "strong"),
            f"  {format_local_time(version.written_ms, show_seconds=True)}  ",
            f"{'removed' if is_removed else verb} by the {version.author}",
        )
        if not is_removed:
            routine_views.print_differences(revision.differences)
        was_removed = is_removed


@click.command("runs")
@click.argument("routine", default="")
@session_option
@click.option("--run", "run_id", default="", metavar="ID", help="One run, with its diff and reply.")
@click.option(
    "--limit",
    "-n",
    type=COUNT_TYPE,
    metavar="N",
    help=f"The newest N. [default: {_DEFAULT_TEXT_RUN_LIMIT}; "
    f"with --json, {_DEFAULT_JSON_RUN_LIMIT}]",
)
@json_option
def list_runs(routine: str, session: str, run_id: str, limit: int | None, as_json: bool) -> None:
    """Show the outcomes of past occurrences, oldest first. Costs are the agent's estimates.

    --json omits a run that has no outcome yet.
    """
    limit = limit or (_DEFAULT_JSON_RUN_LIMIT if as_json else _DEFAULT_TEXT_RUN_LIMIT)
    request = ListRunsRequest(session=session, routine=routine, run=run_id, limit=limit)
    response = connection.get_schedule_stub().ListRuns(request)
    if run_id and not response.runs:
        raise NotFoundError(f"There is no run {run_id!r}. `rota runs` lists them.")
    if as_json:
        terminal.print_json(
            [
                serializers.serialize_run(detail)
                for detail in response.runs
                if detail.run.outcome != "running"
            ]
        )
    elif run_id:
        routine_views.print_run_detail(response.runs[-1])
    elif response.runs:
        _print_runs_table(list(response.runs))
    else:
        terminal.print_line("Nothing has run yet.")
    for name, timestamp_ms in sorted(response.as_of_ms.items()):
        as_of = f", as of {format_local_time(timestamp_ms)}" if timestamp_ms else ""
        terminal.print_note(f"{name} is unreachable: these are its calendar's summaries{as_of}.")


def _print_runs_table(details: list[RunDetail]) -> None:
    format_session = routine_views.build_session_formatter(detail.session for detail in details)
    show_seconds = any(detail.run.due_ms % MINUTE_MS for detail in details)
    terminal.print_table(
        ["run", "due", "session", "routine", "outcome", "est. cost", "delivery", "result"],
        (
            [
                StyledText(shorten_id(detail.run.id), "faint"),
                format_local_time(detail.run.due_ms, show_seconds=show_seconds),
                format_session(detail.session),
                detail.title,
                _format_outcome(detail),
                routine_views.format_run_cost(detail.run),
                detail.delivery,
                ": ".join(filter(None, (_get_visible_reason(detail), detail.run.result))),
            ]
            for detail in details
        ),
        truncatable=["routine", "result"],
    )


def _get_visible_reason(detail: RunDetail) -> str:
    """Return the run's reason, or "" for an `ok` run whose result needs the column width."""
    return "" if detail.run.outcome == "ok" and detail.run.result else detail.run.reason


def _format_outcome(detail: RunDetail) -> StyledText:
    run = detail.run
    suffix = (f" ×{run.count}" if run.count > 1 else "") + (", late" if run.late else "")
    return StyledText(run.outcome + suffix, routine_views.style_state(run.outcome).style)
