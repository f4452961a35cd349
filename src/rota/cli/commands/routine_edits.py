"""The commands that change routines."""

from typing import Any

import click

from rota.action import ACTION_FIELDS
from rota.cli.options import (
    combine_options,
    json_option,
    parse_amount_usd,
    session_option,
    yes_option,
)
from rota.cli.output.writes import report_dry_run, report_write
from rota.client import connection
from rota.client.drafts import build_draft, parse_duration_ms
from rota.client.routines import apply_changes, create_routine, restore_by_name
from rota.v1.schedule_pb2 import Change, Draft, Skip, UndoRequest

_WHEN_HELP = '"tomorrow 9am", "weekdays at 9", "every 2h", cron or an RRULE. See `rota when`.'


def _validate_duration(text: str) -> str:
    """Validate `text` as a duration, so that a malformed one is a usage error before any RPC."""
    parse_duration_ms(text)
    return text


_write_options = combine_options(session_option, yes_option, json_option)
_routine_options = combine_options(
    click.option("--tz", metavar="ZONE", help="As Europe/Prague. [default: the session's]"),
    click.option("--until", metavar="DATE", help="The last date or time at which it is due."),
    click.option("--prompt", metavar="TEXT", help="Wake the model with this."),
    click.option("--run", metavar="CMD", help="Run this command, without a model."),
    click.option("--notify", metavar="TEXT", help="Send the owner this, without a model."),
    click.option(
        "--check",
        "checks",
        metavar="CMD",
        multiple=True,
        help="Act only if this command's output has changed. Repeatable.",
    ),
    click.option(
        "--watch",
        metavar="WHAT",
        multiple=True,
        help="A preset check: git[:REMOTE], github, prs or issues[:OWNER/REPO], url:URL, "
        "feed:URL, files[:PATH]. The options of `rota watch url` or `feed` may follow a URL, "
        "in the same argument. Repeatable.",
    ),
    click.option(
        "--max-cost", type=parse_amount_usd, metavar="USD", help="For one wake. [default: 1]"
    ),
    click.option(
        "--timeout", type=_validate_duration, metavar="LENGTH", help="For one run. [default: 10m]"
    ),
    click.option(
        "--missed",
        type=click.Choice(["latest", "skip", "all"]),
        help="Which missed occurrences run after sleep or downtime. [default: latest]",
    ),
    click.option(
        "--max-late", type=_validate_duration, metavar="LENGTH", help="Never start later than this."
    ),
    click.option("--lock-group", metavar="NAME", help="Routines of a group never run at once."),
    click.option(
        "--report",
        type=click.Choice(["always", "failure", "never"]),
        help="When the owner is sent the reply or output. [default: always; for --run, failure]",
    ),
    click.option("--fresh/--no-fresh", default=None, help="A new conversation for each wake."),
    click.option("--model", metavar="NAME", help="[default: the agent's own]"),
    click.option("--brief/--no-brief", default=None, help="Follow --notify with the daily brief."),
    click.option("--enabled/--paused", default=None, help="[default: enabled]"),
    click.option("--description", metavar="TEXT"),
    click.option("--location", metavar="TEXT"),
    click.option(
        "--attendee",
        "attendees",
        metavar="EMAIL",
        multiple=True,
        help="Changes then need the owner's confirmation. Repeatable.",
    ),
    click.option("--duration", type=_validate_duration, metavar="LENGTH", help="Of an event."),
    click.option("--all-day/--no-all-day", default=None),
    click.option(
        "--remind",
        type=_validate_duration,
        metavar="LENGTH",
        multiple=True,
        help="Send a reminder this long before. Repeatable.",
    ),
    click.option("--dry-run", is_flag=True, help="Show what would be saved, and save nothing."),
)


def _build_draft_from_options(fields: dict[str, Any]) -> Draft:
    if sum(bool(fields[action]) for action in ACTION_FIELDS) > 1:
        raise click.UsageError("A routine has one action: --prompt, --run or --notify.")
    return build_draft({name: value for name, value in fields.items() if value != ()})


@click.command("add")
@click.argument("title")
@click.option("--when", required=True, metavar="WHEN", help=_WHEN_HELP)
@_routine_options
@_write_options
def add_routine(session: str, yes: bool, as_json: bool, dry_run: bool, **fields: Any) -> None:
    """Add a routine or, without --prompt, --run or --notify, a plain event.

    Without --session it uses the only session, or else the one that has the current directory.

    \b
    rota add "PR review" --when "weekdays at 9" --watch prs --prompt "Review what is new."
    rota add "Dentist" --when "12 March 14:00" --duration 1h --remind 30m
    """
    actions = {f"--{name}": fields[name] for name in ACTION_FIELDS if fields[name] is not None}
    if actions and not any(actions.values()):
        # The usual cause is an unset shell variable.
        raise click.UsageError(f"{' and '.join(actions)}: give its text, or leave it out.")
    draft = _build_draft_from_options(fields)
    response = create_routine(draft, session, confirmed=yes, dry_run=dry_run)
    if dry_run:
        report_dry_run(response, as_json=as_json)
    else:
        report_write(response, "Added", as_json=as_json, with_differences=False)


@click.command("edit")
@click.argument("routine")
@click.option("--title", metavar="TEXT")
@click.option("--when", metavar="WHEN", help=_WHEN_HELP)
@_routine_options
@_write_options
def edit_routine(
    routine: str, session: str, yes: bool, as_json: bool, dry_run: bool, **fields: Any
) -> None:
    """Change a routine, identified by its title, id or id prefix.

    Omitted fields are unchanged. --check, --attendee and --remind replace the whole list, --watch
    adds to the checks, and an empty value, as in --check "", clears a field. --when keeps the end
    date and the skipped dates that still apply; --until "" removes the end date.
    """
    if not (draft := _build_draft_from_options(fields)).ListFields():
        raise click.UsageError("Give at least one option to change, such as --when or --prompt.")
    change = Change(session=session, routine=routine, put=draft)
    response = apply_changes([change], confirmed=yes, dry_run=dry_run)
    if dry_run:
        report_dry_run(response, as_json=as_json)
    else:
        report_write(response, "Changed", as_json=as_json)


def _build_batch_command(
    name: str, verb: str, description: str, **change_fields: Any
) -> click.Command:
    @click.command(name, help=description)
    @click.argument("routines", metavar="ROUTINE...", nargs=-1, required=True)
    @_write_options
    def apply_to_routines(
        routines: tuple[str, ...], session: str, yes: bool, as_json: bool
    ) -> None:
        changes = [
            Change(session=session, routine=routine, **change_fields) for routine in routines
        ]
        report_write(
            apply_changes(changes, confirmed=yes), verb, as_json=as_json, with_differences=False
        )

    return apply_to_routines


remove_routines = _build_batch_command(
    "rm", "Removed", "Remove routines. `rota restore` brings one back.", remove=True
)
pause_routines = _build_batch_command(
    "pause", "Paused", "Stop routines from running.", put=Draft(enabled=False)
)
resume_routines = _build_batch_command(
    "resume", "Resumed", "Let paused routines run again.", put=Draft(enabled=True)
)


@click.command("skip")
@click.argument("routine")
@click.argument("occurrence", default="")
@click.option("--to", default="", metavar="TIME", help="Run it then instead.")
@_write_options
def skip_occurrence(
    routine: str, occurrence: str, to: str, session: str, yes: bool, as_json: bool
) -> None:
    """Skip the next occurrence, or the one at the time or on the date OCCURRENCE."""
    change = Change(session=session, routine=routine, skip=Skip(occurrence=occurrence, move_to=to))
    report_write(
        apply_changes([change], confirmed=yes),
        "Moved one of" if to else "Skipped one of",
        as_json=as_json,
    )


@click.command("move")
@click.argument("routine")
@click.argument("occurrence", default="")
@click.option("--to", required=True, metavar="TIME", help="When it runs instead.")
@_write_options
@click.pass_context
def move_occurrence(context: click.Context, /, **_: Any) -> None:
    """Move the next occurrence, or the one at the time or on the date OCCURRENCE."""
    context.forward(skip_occurrence)


@click.command("undo")
@click.argument("token")
@yes_option
@json_option
def undo_change(token: str, yes: bool, as_json: bool) -> None:
    """Revert a change, identified by the undo token that it printed.

    The token is valid for ten minutes, unless the routine has changed again. After that, use
    `rota restore`.
    """
    response = connection.get_schedule_stub().Undo(UndoRequest(token=token, confirmed=yes))
    report_write(response, "Undid the change to", as_json=as_json)


@click.command("restore")
@click.argument("name", metavar="ROUTINE|NOTICE")
@click.argument("version", default="")
@_write_options
def restore_routine(name: str, version: str, session: str, yes: bool, as_json: bool) -> None:
    """Restore an earlier version of a routine, or revert all the changes of an inbox notice.

    VERSION is an id from `rota history`. The default is the second newest version, which also
    restores a removed routine.
    """
    response, is_notice = restore_by_name(name, version, session=session, confirmed=yes)
    report_write(response, "Took back the change to" if is_notice else "Restored", as_json=as_json)
