"""The owner's commands for reading notices and approving or denying requests."""

import click

from rota.cli.options import json_option, session_option
from rota.cli.output import routine_views, terminal
from rota.cli.output.terminal import StyledText, format_local_time
from rota.cli.output.writes import prompt_for_approval, report_write
from rota.client import connection, serializers
from rota.client.json_values import JsonObject, format_iso_time, message_to_dict
from rota.errors import RefusedError
from rota.text import format_count, shorten_id, to_single_line
from rota.v1.notice_pb2 import Notice
from rota.v1.owner_pb2 import DismissRequest, GetInboxRequest, NoticeActionRequest


@click.command("inbox")
@session_option
@click.option("--all", "-a", "include_all", is_flag=True, help="Also dismissed and decided ones.")
@json_option
def show_inbox(session: str, include_all: bool, as_json: bool) -> None:
    """Show notices: changes by sessions, failures, and pending requests.

    Newest first. Pass an id to `rota approve`, `deny`, `restore` or `dismiss`.
    """
    notices = (
        connection.get_owner_stub()
        .GetInbox(GetInboxRequest(session=session, all=include_all))
        .notices
    )
    if as_json:
        terminal.print_json([_serialize_notice(notice) for notice in notices])
        return
    if not notices:
        terminal.print_line("The inbox is empty.")
    for index, notice in enumerate(notices):
        if index:
            terminal.print_line()
        terminal.print_line(
            StyledText(shorten_id(notice.id), "strong"),
            "  ",
            routine_views.style_state(to_single_line(notice.kind)),
            StyledText(
                f"  {format_local_time(notice.at_ms)}  {to_single_line(notice.session)}".rstrip(),
                "faint",
            ),
        )
        if not notice.text_has_title:
            terminal.print_block(to_single_line(notice.title), style="strong")
        terminal.print_block(notice.text)


def _serialize_notice(notice: Notice) -> JsonObject:
    return {**message_to_dict(notice), "at": format_iso_time(notice.at_ms)}


@click.command("approve")
@click.argument("notice", metavar="ID")
@click.option("--yes", "-y", is_flag=True, help="Sign without a confirmation prompt.")
@json_option
def approve_request(notice: str, yes: bool, as_json: bool) -> None:
    """Show the exact changes of a request, prompt for confirmation, and sign them."""
    preview = connection.get_owner_stub().Approve(NoticeActionRequest(notice=notice))
    if not as_json:
        routine_views.print_proposal(preview)
    elif not yes:
        results = [serializers.serialize_applied_change(result) for result in preview.results]
        terminal.print_json({**serializers.serialize_write_response(preview), "results": results})
    if not yes and (as_json or not prompt_for_approval(preview.request_reason)):
        raise RefusedError("Nothing was signed. To approve without being asked, add --yes.")
    # The full id guarantees that the signed request is the previewed one.
    response = connection.get_owner_stub().Approve(
        NoticeActionRequest(notice=preview.request or notice, confirmed=True)
    )
    report_write(response, "Approved", as_json=as_json, with_differences=False)


@click.command("deny")
@click.argument("notice", metavar="ID")
@json_option
def deny_request(notice: str, as_json: bool) -> None:
    """Deny a request."""
    denied_notice = connection.get_owner_stub().Deny(NoticeActionRequest(notice=notice))
    if as_json:
        terminal.print_json(_serialize_notice(denied_notice))
    else:
        terminal.print_line(f"Denied: {to_single_line(denied_notice.title)}")


@click.command("dismiss")
@click.argument("notices", metavar="[ID]...", nargs=-1)
@click.option("--all", "-a", "include_all", is_flag=True, help="All but open requests.")
@json_option
def dismiss_notices(notices: tuple[str, ...], include_all: bool, as_json: bool) -> None:
    """Clear notices from the inbox, on every device. `rota inbox --all` still shows them."""
    if bool(notices) == include_all:
        raise click.UsageError("Give the ids of notices, or --all.")
    response = connection.get_owner_stub().Dismiss(DismissRequest(notices=notices, all=include_all))
    if as_json:
        terminal.print_json(response)
    else:
        terminal.print_line(f"Dismissed {format_count(response.dismissed, 'notice')}.")
