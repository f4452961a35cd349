"""`rota backup`: back up or restore this machine's state."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

import click

from rota.backup import create, output_file
from rota.backup.restore import restore_backup
from rota.cli.options import json_option
from rota.cli.output import terminal
from rota.errors import RefusedError
from rota.host import secret_files
from rota.host.backup_paths import record_backup_path
from rota.host.clock import get_now_ms
from rota.host.paths import Home
from rota.text import format_count

_STDIO_ARGUMENT = "-"


@click.command("backup")
@click.argument("file", required=False)
@click.option("--restore", metavar="FILE", help="Restore this backup. Rota must be stopped.")
@click.option("--replace", is_flag=True, help="With --restore: move existing state aside.")
@click.option("--no-homes", is_flag=True, help="Exclude the agents' logins and transcripts.")
@json_option
def run_backup(
    file: str | None, restore: str | None, replace: bool, no_homes: bool, as_json: bool
) -> None:
    """Save this machine's keys, calendars, ledger, settings and cages' homes in one new FILE.

    It is safe while Rota runs. The file is not encrypted, so no session may be able to read it.
    FILE defaults to backups/ in the state directory, and may be - for standard output.
    """
    os.umask(0o077)
    home = Home.from_environment()
    if restore is not None:
        if file:
            raise click.UsageError("Give either FILE or --restore FILE, not both.")
        _restore_from_file(
            home, restore, include_homes=not no_homes, replace=replace, as_json=as_json
        )
    elif replace:
        raise click.UsageError("--replace requires --restore. A backup never replaces a file.")
    elif as_json and file == _STDIO_ARGUMENT:
        raise click.UsageError("--json and the backup cannot share standard output.")
    else:
        _create_backup(home, file, include_homes=not no_homes, as_json=as_json)


def _create_backup(home: Home, file: str | None, *, include_homes: bool, as_json: bool) -> None:
    create.check_backup_preconditions(home)
    file = file or str(output_file.build_default_path(home))
    if file == _STDIO_ARGUMENT and sys.stdout.isatty():
        raise RefusedError("A backup holds keys. Send it to a file or a pipe, not to a terminal.")
    if file == _STDIO_ARGUMENT:
        path = secret_files.protect_stdout(home, description="a backup")
    else:
        secret_files.protect_path(home, path := Path(file), description="a backup")
    with (
        nullcontext(sys.stdout.buffer)
        if file == _STDIO_ARGUMENT
        else output_file.create_file_atomically(Path(file)) as output
    ):
        if path:
            try:
                record_backup_path(home, path)
            except OSError as error:  # The backup must still work when the state disk is full.
                terminal.print_note(
                    f"Sessions are not kept from {path}: recording it failed: {error}"
                )
        result = create.write_backup(home, output, include_homes=include_homes, now_ms=get_now_ms())
    _print_backup_result(result, file, as_json=as_json)


def _print_backup_result(result: create.BackupResult, file: str, *, as_json: bool) -> None:
    if as_json:
        terminal.print_json(
            {
                "file": str(Path(file).absolute()),
                "files": result.file_count,
                "homes": result.home_names,
                "left_out": result.omitted_paths,
            }
        )
        return
    if file != _STDIO_ARGUMENT:
        terminal.print_line(file)
    for omitted_path in result.omitted_paths:
        terminal.print_note(
            f"Not saved, as it is unreadable, changing, or past a home's limits: {omitted_path}"
        )
    terminal.print_note(
        f"Saved {format_count(result.file_count, 'file')}, with this machine's keys, unencrypted. "
        "Keep a copy on another disk, where no agent can read it."
    )


def _restore_from_file(
    home: Home, file: str, *, include_homes: bool, replace: bool, as_json: bool
) -> None:
    with (
        nullcontext(sys.stdin.buffer)
        if file == _STDIO_ARGUMENT
        else Path(file).open("rb") as source
    ):
        result = restore_backup(home, source, include_homes=include_homes, replace=replace)
    if file != _STDIO_ARGUMENT:
        record_backup_path(home, Path(file))
    if as_json:
        terminal.print_json(
            {
                "made_ms": result.created_ms,
                "homes": result.home_names,
                "set_aside": result.replaced_directories,
                "logins_ended": result.logins_ended,
                "feed_links_replaced": result.feed_links_replaced,
            }
        )
        return
    terminal.print_line(f"Restored the backup of {terminal.format_local_time(result.created_ms)}.")
    for directory in result.replaced_directories:
        terminal.print_line(f"What was there before is in {directory}")
    terminal.print_line("Start Rota again. Nothing that was due before then will run.")
    if result.logins_ended:
        terminal.print_line("Every console login has ended. Log in again with `rota console`.")
    if result.feed_links_replaced:
        terminal.print_line(
            "The feed's links were replaced. `rota feed enable` shows the new ones."
        )
    terminal.print_advice(
        [
            "Never run this and the machine that it was saved from at the same time.",
            "A machine or notification target that was removed after the backup stays removed only "
            "if a peer or the replaced state has the removal. Check `rota machine list` and "
            "`rota notify list`.",
        ]
    )
