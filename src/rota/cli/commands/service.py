"""`rota service`: install Rota as a systemd or launchd user service."""

import sys

import click

from rota.cli.commands.up import console_option, mesh_option
from rota.cli.options import json_option
from rota.cli.output import terminal
from rota.host import wakeup_pipe
from rota.host.paths import Home
from rota.supervisor import installation

_manager_option = click.option(
    "--manager",
    type=click.Choice(["systemd", "launchd"]),
    default="launchd" if sys.platform == "darwin" else "systemd",
    help="[default: this system's]",
)


@click.group("service")
def service_group() -> None:
    """Start Rota at login, and again if it fails: a systemd user unit, or a launchd agent."""


@service_group.command("install")
@mesh_option
@console_option
@_manager_option
@click.option("--print", "print_only", is_flag=True, help="Print the file, and install nothing.")
@json_option
def install_service(
    mesh: str | None, console: str | None, manager: str, print_only: bool, as_json: bool
) -> None:
    """Install the service and start it.

    It stores your current PATH, and your proxy, certificate and OTEL_* variables, in a file that
    only you can read. Install again to update them.
    """
    home = Home.from_environment()
    unit = installation.create_unit(manager, home)
    address_options = [
        f"--{name}={address}" for name, address in (("mesh", mesh), ("console", console)) if address
    ]
    definition = installation.render_definition(unit, home, address_options)
    if print_only:
        click.echo(definition, nl=False)
        return
    error_message = installation.install_unit(unit, home, definition)
    if as_json:
        terminal.print_json(
            {"path": str(unit.path), "started": not error_message, "problem": error_message}
        )
        return
    terminal.print_line(f"Wrote {unit.path}.")
    if error_message:
        terminal.print_advice([f"The service is not started. {error_message}"])
    else:
        terminal.print_line(f"Rota is started, and starts at every login. {unit.get_log_hint()}")


@service_group.command("uninstall")
@_manager_option
@json_option
def uninstall_service(manager: str, as_json: bool) -> None:
    """Stop the service and remove it. The state directory is unchanged."""
    unit = installation.create_unit(manager, Home.from_environment())
    is_installed = unit.path.exists()
    error_message = installation.uninstall_unit(unit)
    if as_json:
        terminal.print_json(
            {"path": str(unit.path), "removed": is_installed, "problem": error_message}
        )
    else:
        terminal.print_line(
            f"Removed {unit.path}." if is_installed else "The service is not installed."
        )
        terminal.print_advice(filter(None, [error_message]))


@service_group.command("status")
@_manager_option
@json_option
def show_status(manager: str, as_json: bool) -> None:
    """Show whether the service is installed, and whether Rota is running."""
    home = Home.from_environment()
    unit = installation.create_unit(manager, home)
    is_installed, is_running = unit.path.exists(), wakeup_pipe.is_supervisor_running(home)
    is_active = is_installed and installation.is_unit_active(unit)
    if as_json:
        fields = {"installed": is_installed, "active": is_active, "running": is_running}
        terminal.print_json({"path": str(unit.path), **fields})
        return
    running_text = "yes, as the service" if is_active else "yes, started by hand"
    terminal.print_fields(
        [
            ("Installed", str(unit.path) if is_installed else "no: run `rota service install`"),
            ("Running", running_text if is_running else "no"),
            ("State", str(home.root)),
        ]
    )
