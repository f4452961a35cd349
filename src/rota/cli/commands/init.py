"""`rota init`: create a session for this repository and register its tool with Claude Code."""

import re
import shlex
from pathlib import Path
from typing import Any

import click

from rota.cli import session_options
from rota.cli.options import json_option
from rota.cli.output import terminal
from rota.cli.output.session_views import print_login_hint
from rota.cli.output.terminal import StyledText
from rota.client import sessions
from rota.errors import RefusedError
from rota.mcp_server import registration
from rota.v1.admin_pb2 import SessionSetup
from rota.v1.session_pb2 import Session


@click.command("init")
@click.option("--name", metavar="NAME", help="The session's name. [default: the directory's]")
@session_options.setup_options
@session_options.policy_options
@json_option
def init_repository(name: str | None, as_json: bool, **options: Any) -> None:
    """Create a session for this repository, and connect your own Claude Code to its schedule.

    Then "do that every morning" works in your conversations here. Claude Code acts as the session,
    never as you. The command is idempotent, and writes nothing in the repository.
    """
    directory = registration.find_repository_root(Path.cwd().resolve())
    session = _create_or_update_session(directory, name or _derive_session_name(directory), options)
    command = registration.build_registration_command(session.announcement.name)
    is_connected = registration.register_with_claude(command, directory)
    if as_json:
        terminal.print_json(
            {"session": session.full_name, "folder": str(directory), "connected": is_connected}
        )
        return
    terminal.print_line(
        "The session of this directory is ", StyledText(session.full_name, "strong"), "."
    )
    if is_connected:
        terminal.print_line(
            'Claude Code is connected. Start it here and say "do that every morning".'
        )
    else:
        terminal.print_line(
            "Claude Code is not on your PATH. Once it is, run `rota init` again, or:"
        )
        terminal.print_block(shlex.join(command))
    if session.state == "announced":
        terminal.print_line(f"On an owner device, run `rota session grant {session.full_name}`.")
    print_login_hint(session)


def _derive_session_name(directory: Path) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", directory.name).lstrip("._-")[:63] or "session"


def _create_or_update_session(directory: Path, name: str, options: dict[str, Any]) -> Session:
    policy = session_options.build_policy_request(options)
    if not (setup := sessions.find_local_setup(name)):
        setup = SessionSetup(name=name, folder=str(directory))
        return sessions.create_session(session_options.apply_setup_options(setup, options), policy)
    if Path(setup.folder) != directory:
        raise RefusedError(
            f"The session {name} belongs to {setup.folder}. Choose another name with --name."
        )
    sessions.update_setup(
        session_options.apply_setup_options(setup, options), pending_policy=policy
    )
    return sessions.ensure_schedule(name, policy, sessions.get_local_machine())
