"""`rota health`, `rota log` and `rota brief`."""

import sys

import click

from rota.cli.options import json_option, limit_option, session_option
from rota.cli.output import routine_views, terminal
from rota.cli.output.terminal import StyledText, format_local_time
from rota.cli.output.writes import report_write
from rota.client import connection, daily_brief, serializers
from rota.client.json_values import format_iso_time, message_to_dict
from rota.v1.live_pb2 import LogRequest
from rota.v1.owner_pb2 import GetBriefRequest, GetHealthRequest


@click.command("health")
@session_option
@json_option
def show_health(session: str, as_json: bool) -> None:
    """Show the health of each routine. Exits with 1 for a defect, but not for advice."""
    response = connection.get_owner_stub().GetHealth(GetHealthRequest(session=session))
    if as_json:
        terminal.print_json(response)
        sys.exit(not response.healthy)
    format_session = routine_views.build_session_formatter(
        routine.session for routine in response.routines
    )
    if response.routines:
        terminal.print_table(
            ["session", "routine", "state", "last run", "reason"],
            (
                [
                    format_session(routine.session),
                    routine.title,
                    routine_views.style_state(routine.state),
                    format_local_time(routine.last_run.due_ms),
                    routine.reason,
                ]
                for routine in response.routines
            ),
            truncatable=["routine"],
        )
    for failure in response.defects:
        terminal.print_block(
            failure,
            first_prefix=StyledText("Defect: ", "bad"),
            continuation_prefix=" " * len("Defect: "),
        )
    terminal.print_advice(response.advice)
    terminal.print_line(
        StyledText("Healthy.", "good") if response.healthy else StyledText("Not healthy.", "bad")
    )
    sys.exit(not response.healthy)


@click.command("log")
@session_option
@click.option("--errors", is_flag=True, help="Show only errors.")
@limit_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, one object per line.")
def show_log(session: str, errors: bool, limit: int, as_json: bool) -> None:
    """Show the runner's decisions, oldest first, including those to do nothing."""
    request = LogRequest(session=session, errors_only=errors, limit=limit)
    records = connection.get_owner_stub().GetLog(request).records
    if as_json:
        for record in records:
            terminal.print_json(
                {"at": format_iso_time(record.at_ms), **message_to_dict(record)},
                single_line=True,
            )
    elif records:
        format_session = routine_views.build_session_formatter(record.session for record in records)
        terminal.print_table(
            ["time", "event", "session", "routine", "detail"],
            (
                [
                    format_local_time(record.at_ms, show_seconds=True),
                    StyledText(record.event, "bad" if record.error else ""),
                    format_session(record.session),
                    record.title,
                    record.detail,
                ]
                for record in records
            ),
            truncatable=["routine"],
        )
    else:
        terminal.print_line("No errors are logged." if errors else "Nothing is logged yet.")


@click.command("brief")
@session_option
@click.option("--daily", metavar="TIME|off", help="Send it daily at TIME, such as 08:00, or stop.")
@json_option
def show_brief(session: str, daily: str | None, as_json: bool) -> None:
    """Summarize the day: due routines, runs and their cost, and pending requests.

    --daily stores a reminder titled "Daily brief" in a session's calendar. It wakes no model.
    """
    if daily == "off":
        report_write(daily_brief.cancel_daily_brief(session), "Removed", as_json=as_json)
        return
    if daily:
        write_response = daily_brief.schedule_daily_brief(session, daily)
        report_write(write_response, "Scheduled", as_json=as_json, with_differences=False)
        return
    response = connection.get_owner_stub().GetBrief(GetBriefRequest(session=session))
    if as_json:
        runs = [serializers.serialize_run(detail) for detail in response.runs]
        terminal.print_json(
            {
                **message_to_dict(response),
                "agenda": serializers.serialize_agenda(response.agenda),
                "runs": runs,
            }
        )
    else:
        terminal.print_line(response.text.rstrip())
