"""`rota machine`, `rota join` and `rota recovery`."""

import subprocess
import sys
import termios
import tty

import click

from rota.cli.options import json_option
from rota.cli.output import terminal
from rota.cli.output.terminal import Cell, StyledText
from rota.client import connection
from rota.host import secret_files
from rota.host.launcher import build_module_command, run_sync_setup
from rota.text import format_count
from rota.v1 import fleet_pb2

# Bounds the read from standard input. `rota_sync.setup` enforces the exact, lower limit.
_MAX_TOKEN_BYTES = 64 * 1024


@click.group("machine")
def machine_group() -> None:
    """Add, list and remove the machines that share your calendars."""


@machine_group.command("add")
@click.argument("name")
@click.option("--address", default="", metavar="ADDR", help="Where the new machine will listen.")
@click.option("--bridge", is_flag=True, help="A relay: reads every calendar, and writes to none.")
@click.option("--owner", is_flag=True, help="An owner device: it gets your recovery phrase.")
@json_option
def add_machine(name: str, address: str, bridge: bool, owner: bool, as_json: bool) -> None:
    """Print the secret token with which a new machine joins.

    On that machine, before its first `rota up`, run `rota join < token`. One of the two must be
    able to reach the other, or both a relay: give --address, or run `rota up --mesh ADDR` here.
    """
    if bridge and owner:
        raise click.UsageError("Choose one of --bridge and --owner. An owner device also relays.")
    secret_files.protect_stdout(connection.get_home(), description="a join token")
    role = "bridge" if bridge else "owner" if owner else "agent"
    request = fleet_pb2.AddMachineRequest(name=name, address=address, role=role)
    response = connection.get_fleet_stub().AddMachine(request)
    if as_json:
        terminal.print_json(response)
        return
    click.echo(response.token)
    terminal.print_note(f"The token is a secret, and works once. On {name}, run: rota join < token")
    for advice in response.advice:
        terminal.print_note(advice)


@machine_group.command("list")
@json_option
def list_machines(as_json: bool) -> None:
    """List the machines, with their reachability and replication state."""
    machines = list(
        connection.get_fleet_stub().ListMachines(fleet_pb2.ListMachinesRequest()).machines
    )
    if as_json:
        terminal.print_json(machines)
        return
    terminal.print_table(
        ("machine", "role", "status", "last contact", "calendars", "address"),
        (
            (
                machine.name,
                machine.role,
                _format_reachability(machine),
                _format_last_contact(machine),
                _format_replication_state(machine),
                machine.address,
            )
            for machine in machines
        ),
        truncatable=["address"],
    )
    terminal.print_advice(
        f"{machine.name}: {machine.problem}" for machine in machines if machine.problem
    )


@machine_group.command("remove")
@click.argument("name")
@json_option
def remove_machine(name: str, as_json: bool) -> None:
    """Revoke a machine's certificate permanently, and close its streams."""
    response = connection.get_fleet_stub().RemoveMachine(fleet_pb2.RemoveMachineRequest(name=name))
    if as_json:
        terminal.print_json(response)
        return
    terminal.print_line(
        f"Removed {name}. Each other machine refuses it from the moment it hears of this."
    )
    terminal.print_advice(response.advice)


@click.command("join")
@json_option
def join_fleet(as_json: bool) -> None:
    """Join the owner's fleet with the token from `rota machine add`.

    The token is read from standard input. Join before the first `rota up`.
    """
    token = _prompt_for_token() if sys.stdin.isatty() else sys.stdin.buffer.read(_MAX_TOKEN_BYTES)
    name = run_sync_setup("join", secret=token.decode(errors="replace"))
    if as_json:
        terminal.print_json({"name": name})
    else:
        terminal.print_line(
            f"This machine is now {name}. Delete the token, and start Rota with `rota up`."
        )


@click.command("recovery")
def show_recovery_phrase() -> None:
    """Show the owner's twelve-word recovery phrase, on a terminal only.

    The phrase grants ownership of every calendar. `rota up --words --peer ADDR` creates a new owner
    device from it, and the Scala apps use it to sign as you.
    """
    # The setup program writes the mnemonic directly to the terminal, so this process never has it.
    if exit_code := subprocess.run(build_module_command("rota_sync.setup", "recovery")).returncode:
        sys.exit(exit_code)
    terminal.print_note("Write these down, and keep them away from any agent.")


def _prompt_for_token() -> bytes:
    # Canonical mode would truncate the token: macOS limits a line to 1,024 characters.
    terminal_attributes = termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin)
        terminal.print_note("Paste the token (it is not shown), then press Enter.")
        return sys.stdin.buffer.readline(_MAX_TOKEN_BYTES)
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, terminal_attributes)


def _format_reachability(machine: fleet_pb2.Machine) -> Cell:
    if machine.local:
        return "this machine"
    if machine.reachable:
        return StyledText("reachable by relay" if machine.relayed else "reachable", "good")
    return StyledText("unreachable" if machine.joined else "not joined yet", "warn")


def _format_last_contact(machine: fleet_pb2.Machine) -> str:
    if machine.local:
        return ""
    return (
        "now"
        if machine.reachable
        else terminal.format_local_time(machine.last_contact_ms) or "never"
    )


def _format_replication_state(machine: fleet_pb2.Machine) -> Cell:
    if machine.local or not machine.joined:
        return ""
    if machine.undelivered:
        return StyledText(f"behind by {format_count(machine.undelivered, 'change')}", "warn")
    if machine.in_sync:
        return "in sync"
    is_direct = machine.reachable and not machine.relayed
    return StyledText("behind" if is_direct else "unknown", "warn")
