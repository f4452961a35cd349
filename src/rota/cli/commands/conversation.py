"""`rota say` and `rota conversation`."""

import sys

import click

from rota.cli.options import json_option, limit_option
from rota.cli.output import terminal
from rota.cli.output.terminal import StyledText, format_local_time
from rota.client import connection
from rota.client.json_values import JsonObject, format_iso_time, message_to_dict
from rota.text import format_usd, to_single_line
from rota.v1.live_pb2 import ConversationRequest, SayRequest, Turn


@click.command("say")
@click.argument("session")
@click.argument("tokens", metavar="TEXT", nargs=-1, required=True)
@json_option
def send_message(session: str, tokens: tuple[str, ...], as_json: bool) -> None:
    """Send a session's agent a message, and show its reply. TEXT "-" is standard input."""
    text = (
        sys.stdin.buffer.read().decode(errors="replace") if tokens == ("-",) else " ".join(tokens)
    )
    reply = connection.get_owner_stub().Say(SayRequest(session=session, text=text))
    if as_json:
        terminal.print_json(_serialize_turn(reply))
    else:
        terminal.print_line(reply.text.rstrip())


@click.command("conversation")
@click.argument("session")
@limit_option
@json_option
def show_conversation(session: str, limit: int, as_json: bool) -> None:
    """Show the messages of the owner, routines and the agent in a session, oldest first."""
    request = ConversationRequest(session=session, limit=limit)
    turns = connection.get_owner_stub().GetConversation(request).turns
    if as_json:
        terminal.print_json([_serialize_turn(turn) for turn in turns])
        return
    if not turns:
        terminal.print_line("Nothing has been said yet.")
    for index, turn in enumerate(turns):
        cost = f"  about {format_usd(turn.cost_usd)}" if turn.HasField("cost_usd") else ""
        if index:
            terminal.print_line()
        time_text = format_local_time(turn.at_ms, show_seconds=True)
        terminal.print_line(
            StyledText(to_single_line(turn.role), "strong"),
            StyledText(f"  {time_text}{cost}", "faint"),
        )
        terminal.print_block(turn.text.rstrip())


def _serialize_turn(turn: Turn) -> JsonObject:
    return {"at": format_iso_time(turn.at_ms), **message_to_dict(turn)}
