"""The `rota` entry point: imports only the requested command, and formats errors."""

import os
import signal
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import click

from rota.cli.command_registry import COMMANDS, SECTIONS
from rota.cli.output import terminal
from rota.client.environment import build_owner_only_error, is_in_session
from rota.errors import BadInputError, RotaError
from rota.host.gc_tuning import raise_gc_threshold

# Maps `BadInputError.field` to the option name, where they differ.
_OPTION_OF_FIELD = {
    "zone": "tz",
    "checks": "check",
    "attendees": "attendee",
    "folder": "dir",
    "shares": "share",
    "secrets": "secret",
    "agent_command": "agent-cmd",
    "move_to": "to",
}
# Command names of other tools, for which fuzzy matching would suggest nothing or a wrong command.
_SYNONYMS = {"remove": "rm", "delete": "rm", "status": "health", "start": "up", "create": "add"}


class _LazyCommandGroup(click.Group):
    """Resolves commands from the registry, importing each module only when it is invoked."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [
            name
            for name, spec in COMMANDS.items()
            if spec.allowed_in_session or not is_in_session()
        ]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, attribute = COMMANDS[cmd_name].import_path.split(":")
        command: click.Command = getattr(import_module(f"rota.cli.commands.{module}"), attribute)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, available_names = args[0], self.list_commands(ctx)
        if name not in available_names and not ctx.resilient_parsing:
            if name in COMMANDS:
                raise build_owner_only_error(f"`rota {name}`")
            ctx.fail(f"No such command {name!r}. {_suggest_command(name, available_names)}".strip())
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        available_names = self.list_commands(ctx)
        width = max(map(len, available_names))
        for heading, section in SECTIONS.items():
            names = [name for name in section if name in available_names]
            if names:
                with formatter.section(heading):
                    formatter.write_dl(
                        [
                            (command_name.ljust(width), section[command_name].summary)
                            for command_name in names
                        ]
                    )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BadInputError as error:
            option = "--" + _OPTION_OF_FIELD.get(error.field, error.field.replace("_", "-"))
            if option in _iterate_option_names(self.get_command(ctx, ctx.invoked_subcommand or "")):
                raise BadInputError(f"{option}: {error}") from error
            raise
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)


def _suggest_command(name: str, available_names: list[str]) -> str:
    from difflib import get_close_matches

    if name in ("stop", "down") and "up" in available_names:
        return "End `rota up` with Ctrl-C, or run `rota service uninstall`."
    if name == "help":
        return ""  # The usage line already mentions --help.
    canonical_name = _SYNONYMS.get(name, name)
    return "".join(
        f"Did you mean {suggestion!r}?"
        for suggestion in get_close_matches(canonical_name, available_names, 1)
    )


def _iterate_option_names(command: click.Command | None) -> Iterator[str]:
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            yield from _iterate_option_names(subcommand)
    for parameter in command.params if command else ():
        yield from parameter.opts


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rota", message="rota %(version)s")
def root_group() -> None:
    """Run AI agents' routines from a calendar that you and the agent share.

    See `rota COMMAND --help` for details. ROTA_HOME sets the state directory.
    """


def main() -> None:
    # gRPC core logs to standard error by default, for example on every fork.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    raise_gc_threshold()
    try:
        for argument in sys.argv[1:]:
            _check_encoding(argument)
        root_group(prog_name="rota", max_content_width=100)
    except Exception as error:
        if not isinstance(error, RotaError) and os.environ.get("ROTA_LOG", "").lower() == "debug":
            raise
        terminal.print_error(_format_error(error))
        sys.exit(1)


def _check_encoding(argument: str) -> None:
    try:
        argument.encode()
    except UnicodeEncodeError:
        raise BadInputError(f"The argument {argument[:50]!a} is not UTF-8. Convert it.") from None


def _format_error(error: Exception) -> str:
    if isinstance(error, RotaError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."

    import grpc

    from rota.rpc.status import from_rpc_error

    if isinstance(error, grpc.RpcError):
        return str(from_rpc_error(error))
    return (
        f"Rota had an internal error ({type(error).__name__}). "
        "Run the command again with ROTA_LOG=debug for the traceback."
    )
