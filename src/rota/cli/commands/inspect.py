"""`rota inspect`: verify and fold a log, with no service running."""

import json
from typing import BinaryIO

import click

from rota import calendar
from rota.cli.options import json_option
from rota.cli.output import terminal
from rota.cli.output.terminal import StyledText
from rota.client.json_values import JsonObject
from rota.errors import BadInputError, LimitError
from rota.text import format_count

# About a million entries. Parsing holds several copies of the file in memory.
MAX_FILE_BYTES = 1024**3


@click.command("inspect")
@click.argument("file", type=click.File("rb"))
@click.option("--owner", default="", metavar="ADDR", help="Admit entries as for this owner...")
@click.option("--editor", default="", metavar="ADDR", help="...and this session.")
@json_option
def inspect_log(file: BinaryIO, owner: str, editor: str, as_json: bool) -> None:
    """Verify and fold a calendar's log, as `rota export --format log` writes it.

    With --owner and --editor, only the entries that Rota would admit are folded.
    """
    if bool(owner) != bool(editor):
        raise click.UsageError("--owner and --editor must be given together.")
    inspection = calendar.inspect_log(_read_json(file), owner=owner, editor=editor)
    if as_json:
        terminal.print_json(inspection)
    else:
        _print_inspection(inspection["state"], inspection["refused"])


def _read_json(file: BinaryIO) -> object:
    if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise LimitError(f"{file.name} is over {MAX_FILE_BYTES:,} bytes, too large to inspect.")
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise BadInputError(
            f"{file.name} is not JSON ({error}). Expected an object {{calId, log}}."
        ) from None


def _print_inspection(state: JsonObject, rejected_entries: list[JsonObject]) -> None:
    events = state.get("events") or []
    roles = [f"{role} {address}" for address, role in (state.get("roles") or {}).items()]
    fields = {
        "Name": str(state.get("name") or ""),
        "Owner": str(state.get("owner") or "none"),
        "Access": "open" if state.get("open") else "closed",
        "Roles": "\n".join(roles),
        "Holds": format_count(len(events), "event"),
    }
    terminal.print_fields(fields.items())
    if events:
        terminal.print_line()
        terminal.print_table(
            ["id", "title", "creator"],
            ([str(item.get(key, "")) for key in ("id", "title", "creatorId")] for item in events),
            truncatable=["title"],
        )
    if rejected_entries:
        terminal.print_line()
        terminal.print_table(
            ["refused entry", "reason"],
            (
                [str(item["id"]), StyledText(str(item["reason"]), "bad")]
                for item in rejected_entries
            ),
        )
