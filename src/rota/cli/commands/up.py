"""`rota up`: run the services."""

import os
import sys
from contextlib import suppress

import click

from rota.cli.output import terminal
from rota.host.launcher import run_sync_setup
from rota.host.paths import Home
from rota.host.services import CONSOLE_VARIABLE, IDENTITY_FILE, Service
from rota.supervisor.supervisor import supervise_services

# Exceeds the longest 24-word mnemonic.
_MAX_MNEMONIC_CHARS = 1_000

mesh_option = click.option(
    "--mesh", metavar="ADDR", help="Listen for the owner's other machines, as on 0.0.0.0:7392."
)
console_option = click.option(
    "--console", metavar="ADDR", help='Serve the web console here, or "off". [default: loopback]'
)


@click.command("up")
@mesh_option
@console_option
@click.option("--name", metavar="NAME", help="On first use: this machine's name. [default: host's]")
@click.option(
    "--words",
    "from_mnemonic",
    is_flag=True,
    help="On first use: restore an owner from its recovery phrase (prompt or standard input).",
)
@click.option("--peer", metavar="ADDR", help="With --words: a machine to replicate the fleet from.")
def run_services(
    mesh: str | None, console: str | None, name: str | None, from_mnemonic: bool, peer: str | None
) -> None:
    """Run Rota's services until stopped, restarting any that exits.

    First use creates an owner identity, unless you give --words or have run `rota join`. A line
    that starts with "ready" is printed when commands will work. Logs go to standard error.
    """
    if peer and not from_mnemonic:
        raise click.UsageError("--peer requires --words.")
    home = Home.from_environment()
    settings = {"ROTA_MESH": mesh, CONSOLE_VARIABLE: console, "ROTA_MACHINE": name}
    os.environ.update({variable: value for variable, value in settings.items() if value})
    if from_mnemonic:
        run_sync_setup("words", f"--peer={peer or ''}", secret=_read_mnemonic())
    is_first_start = not (home.get_state_directory("sync") / IDENTITY_FILE).exists()

    def print_ready_message(machine: str, services: list[Service]) -> None:
        # The parent process may have closed standard output, which must not stop the services.
        with suppress(BrokenPipeError):
            terminal.print_line(f"ready: {machine} runs {', '.join(services)} from {home.root}")
            if "console" in services:
                terminal.print_line("`rota console` opens the web console.")
            if is_first_start:
                terminal.print_line(
                    "This is a new setup. `rota recovery` shows the owner's recovery phrase."
                )
                terminal.print_line("Next, in another terminal: `rota init` in a repository.")

    supervise_services(home, print_ready_message)


def _read_mnemonic() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Recovery phrase (not shown)", hide_input=True, err=True))
    return sys.stdin.buffer.read(_MAX_MNEMONIC_CHARS).decode(errors="replace")
