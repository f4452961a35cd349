"""`rota export`: a session's calendar, as iCalendar or as its signed log."""

from typing import BinaryIO

import click

from rota.cli.options import session_option
from rota.client import exports


@click.command("export")
@session_option
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["ics", "log"], case_sensitive=False),
    default="ics",
    show_default=True,
    help="iCalendar, or the signed log that `rota inspect` verifies.",
)
@click.option("--no-actions", is_flag=True, help="Omit prompts, commands and settings.")
@click.option(
    "--output",
    "-o",
    "file",
    type=click.File("wb", lazy=True),
    default="-",
    help="Write here instead of to standard output.",
)
def export_calendar(session: str, output_format: str, no_actions: bool, file: BinaryIO) -> None:
    """Export a session's calendar, in a format that `rota import --yes` reads."""
    if output_format == "ics":
        content = exports.export_icalendar(session, include_actions=not no_actions)
    elif no_actions:
        raise click.UsageError("--no-actions requires --format ics.")
    else:
        content = exports.export_log(session)
    file.write(content)
