"""`rota import`: convert other schedulers' jobs and iCalendar events to routines."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click

from rota.cli.options import json_option, session_option
from rota.cli.output import import_report
from rota.client.imports.importer import ImportOptions, collect_jobs, save_jobs
from rota.client.imports.inputs import load_inputs
from rota.client.imports.routing import SessionRouter


@click.command("import")
@click.argument("paths", metavar="FILE...", nargs=-1, type=click.Path(allow_dash=True))
@session_option
@click.option(
    "--map",
    "mappings",
    metavar="AGENT=SESSION",
    multiple=True,
    help="Give the jobs of one OpenClaw agent, Hermes profile or cron user to this session.",
)
@click.option("--tz", "zone", metavar="ZONE", help="The zone of times that name none.")
@click.option("--dry-run", is_flag=True, help="Show what would be imported, and write nothing.")
@click.option(
    "--yes",
    "-y",
    is_flag=True,
    help="As the owner, accept events' prompts, commands and attendees.",
)
@click.option("--skip-bad", is_flag=True, help="Skip the jobs that cannot be parsed.")
@click.option("--encoding", default="", metavar="NAME", help="For files that are not Unicode.")
@click.option(
    "--user-column/--no-user-column",
    default=None,
    help="Whether a crontab names a user before each command. By default it is detected.",
)
@click.option(
    "--prefer",
    type=click.Choice(["source", "rota"]),
    help="Which value to keep if a field changed both in the source and in Rota.",
)
@json_option
def import_routines(
    paths: Sequence[str],
    session: str,
    mappings: Sequence[str],
    zone: str | None,
    dry_run: bool,
    yes: bool,
    skip_bad: bool,
    encoding: str,
    user_column: bool | None,
    prefer: str | None,
    as_json: bool,
) -> None:
    """Import the jobs of OpenClaw, Hermes, beebox or cron, or an iCalendar file's events.

    The format is detected. Importing again updates the routines, and keeps edits made in Rota.
    A failed import writes nothing.

    \b
    openclaw cron list --all --json | rota import --dry-run
    rota import ~/.hermes/cron/jobs.json --tz Europe/Prague
    rota import box/_config/schedules
    crontab -l | rota import --session ops
    rota import calendar.ics --yes
    """
    if not paths and sys.stdin.isatty():
        raise click.UsageError("Name the files to import, or pipe one in.")
    session_by_agent = _parse_mappings(mappings)
    options = ImportOptions(
        zone=zone,
        encoding=encoding,
        user_column=user_column,
        skip_bad=skip_bad,
        confirmed=yes,
        dry_run=dry_run,
        prefer=prefer or "",
    )
    router = SessionRouter.load(session, session_by_agent, dry_run)
    inputs = [input_file for path in paths or ["-"] for input_file in load_inputs(path)]
    with _show_progress() as on_progress:
        collector = collect_jobs(inputs, router, options, on_progress)
        result = save_jobs(collector, router, options)
    import_report.print_import_report(result, collector, as_json=as_json)


def _parse_mappings(mappings: Sequence[str]) -> dict[str, str]:
    parts = [mapping.partition("=") for mapping in mappings]
    if not all(agent and session for agent, _, session in parts):
        raise click.UsageError("Write --map as AGENT=SESSION.")
    return {agent: session for agent, _, session in parts}


@contextmanager
def _show_progress() -> Iterator[Callable[[int, int], None]]:
    """Yield a callback `(completed_count, total)` that updates a progress bar on a terminal."""
    if not sys.stderr.isatty():
        yield lambda completed_count, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = "{task.description}", BarColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        read_task = progress.add_task("Reading", total=None)
        save_task = progress.add_task("Saving", total=None, visible=False)

        def update_progress(completed_count: int, total: int) -> None:
            progress.update(
                read_task,
                completed=completed_count,
                total=total,
                description=f"Read {completed_count:,} of {total:,}",
            )
            progress.update(save_task, visible=completed_count == total)

        yield update_progress
