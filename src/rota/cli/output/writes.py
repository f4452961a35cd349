"""Prints the result of a write, and prompts the owner to approve a resulting request."""

import sys

import click

from rota.cli.output import routine_views, terminal
from rota.client import connection, serializers
from rota.client.environment import is_in_session
from rota.errors import RefusedError
from rota.v1.schedule_pb2 import ApplyResponse


def report_write(
    response: ApplyResponse, verb: str, *, as_json: bool, with_differences: bool = True
) -> None:
    if as_json:
        terminal.print_json(serializers.serialize_write_response(response))
    elif response.request and sys.stdin.isatty() and sys.stdout.isatty() and not is_in_session():
        routine_views.print_write_result(_confirm_request(response), verb, with_differences=False)
    else:
        routine_views.print_write_result(response, verb, with_differences=with_differences)


def prompt_for_approval(reason: str) -> bool:
    terminal.print_line(reason)
    click.echo("Sign this? [y/N] ", nl=False)
    reply = sys.stdin.readline()
    if not sys.stdin.isatty() or not reply:
        terminal.print_line()
    return reply.strip().lower() in ("y", "yes")


def _confirm_request(pending_response: ApplyResponse) -> ApplyResponse:
    """Prompt the owner on the terminal, then approve or deny the request in `pending_response`."""
    from rota.v1.owner_pb2 import NoticeActionRequest

    routine_views.print_proposal(pending_response)
    if not prompt_for_approval(pending_response.request_reason):
        connection.get_owner_stub().Deny(NoticeActionRequest(notice=pending_response.request))
        raise RefusedError("Nothing was signed.")
    return connection.get_owner_stub().Approve(
        NoticeActionRequest(notice=pending_response.request, confirmed=True)
    )


def report_dry_run(response: ApplyResponse, *, as_json: bool) -> None:
    if as_json:
        results = [serializers.serialize_applied_change(result) for result in response.results]
        terminal.print_json(
            {**serializers.serialize_write_response(response), "results": results, "dry_run": True}
        )
        return
    routine_views.print_proposal(response)
    terminal.print_line(f"Nothing was saved. {response.request_reason}".strip())
