"""`rota session`: create and configure sessions, and run commands in their cages."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from rota.cli.options import json_option
from rota.cli.output import session_views, terminal
from rota.cli.session_options import (
    apply_setup_options,
    build_policy_request,
    policy_options,
    resolve_share_path,
    setup_options,
)
from rota.client import connection, sessions
from rota.errors import NotFoundError, RefusedError
from rota.host import secret_files
from rota.v1.admin_pb2 import PrepareExecRequest, SessionName, SessionSetup
from rota.v1.fleet_pb2 import GetLinkRequest, GrantRequest, RevokeRequest
from rota.v1.owner_pb2 import SetPolicyRequest

# A cage has no keyring, so gh stores its token in a file. `setup-git` makes git use that token.
_GH_LOGIN_COMMAND = "gh auth login --web --git-protocol https && gh auth setup-git"
_TERMINAL_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR")
_SETUP_OPTIONS = ("directory", "agent", "agent_cmd", "cage", "shares", "secrets", "jobs")

_name_argument = click.argument("name")


@click.group("session")
def session_group() -> None:
    """A session is an agent's conversation, with a working directory, a cage and a calendar."""


@session_group.command("add")
@_name_argument
@click.option(
    "--dir", "directory", default=".", metavar="DIR", help="Working directory. [default: .]"
)
@setup_options
@policy_options
@click.option("--if-absent", is_flag=True, help="If this machine has it already, change nothing.")
@json_option
def add_session(name: str, if_absent: bool, as_json: bool, **options: Any) -> None:
    """Add a session on this machine and, on an owner device, give it a schedule."""
    if if_absent and sessions.find_local_setup(name):
        session_views.print_session_detail(
            sessions.find_session(name, prefer_local=True), "Session", as_json=as_json
        )
        return
    policy = build_policy_request(options)
    setup = apply_setup_options(SessionSetup(name=name), options)
    session = sessions.create_session(setup, policy)
    session_views.print_session_detail(session, "Added", as_json=as_json)
    if not as_json:
        session_views.warn_if_agent_missing(session, setup.agent_command)
        session_views.print_login_hint(session)


@session_group.command("set")
@_name_argument
@policy_options
@click.option("--dir", "directory", metavar="DIR", help="Working directory.")
@setup_options
@click.option("--unshare", metavar="PATH", multiple=True, help="Remove a share.")
@click.option("--unsecret", metavar="NAME", multiple=True, help="Remove a secret.")
@json_option
def update_session(
    name: str, unshare: Sequence[str], unsecret: Sequence[str], as_json: bool, **options: Any
) -> None:
    """Change a session's limits, from any owner device, or its setup, on its own machine."""
    policy = build_policy_request(options)
    changes_setup = (
        unshare or unsecret or any(options[option] not in (None, ()) for option in _SETUP_OPTIONS)
    )
    changes_policy = bool(policy.ListFields())
    if not changes_policy and not changes_setup:
        raise click.UsageError("Give at least one option to change, such as --max-cost or --share.")
    name = sessions.find_session(name, prefer_local=bool(changes_setup)).full_name
    advice: Sequence[str] = ()
    if changes_setup:
        setup = connection.get_admin_stub().GetSession(SessionName(name=_resolve_local_name(name)))
        _remove_shares_and_secrets(setup, unshare, unsecret)
        sessions.update_setup(apply_setup_options(setup, options), pending_policy=policy)
    if changes_policy:
        policy.session = name
        advice = connection.get_owner_stub().SetPolicy(policy).advice
    session_views.print_session_detail(
        sessions.find_session(name), "Changed", as_json=as_json, advice=advice
    )


def _remove_shares_and_secrets(
    setup: SessionSetup, shares: Sequence[str], secrets: Sequence[str]
) -> None:
    for path in map(resolve_share_path, shares):
        remaining_shares = [share for share in setup.shares if resolve_share_path(share) != path]
        if len(remaining_shares) == len(setup.shares):
            raise NotFoundError(f"{path} is not shared. `rota session show` lists what is.")
        setup.shares[:] = remaining_shares
    for secret in secrets:
        if secret not in setup.secrets:
            raise NotFoundError(f"There is no secret {secret}. `rota session show` lists them.")
        del setup.secrets[secret]


@session_group.command("list")
@json_option
def list_sessions(as_json: bool) -> None:
    """List the sessions of all your machines."""
    all_sessions = connection.list_sessions()
    if as_json:
        terminal.print_json([session_views.serialize_session(session) for session in all_sessions])
    elif all_sessions:
        session_views.print_session_table(all_sessions)
    else:
        terminal.print_line("No sessions. Add one with `rota init` or `rota session add`.")


@session_group.command("show")
@_name_argument
@json_option
def show_session(name: str, as_json: bool) -> None:
    """Show a session's limits and, on its own machine, its setup."""
    session_views.print_session_detail(sessions.find_session(name), "Session", as_json=as_json)


@session_group.command("grant")
@_name_argument
@policy_options
@click.option("--new-calendar", is_flag=True, help="Move to a new one, after a key was lost.")
@click.option(
    "--from",
    "from_session",
    default="",
    metavar="SESSION",
    help="Take over the routines of this session, even one that was removed or lost.",
)
@json_option
def grant_session(
    name: str, new_calendar: bool, from_session: str, as_json: bool, **options: Any
) -> None:
    """Grant a session a schedule or, if it has one, repair its roles, invites and schema."""
    request = GrantRequest(
        session=name,
        new_calendar=new_calendar or bool(from_session),
        from_session=from_session,
        policy=build_policy_request(options),
    )
    session = sessions.grant_schedule(request)
    session_views.print_session_detail(session, "Granted a schedule to", as_json=as_json)


@session_group.command("pause")
@_name_argument
@json_option
def pause_session(name: str, as_json: bool) -> None:
    """Stop all of a session's routines from running."""
    response = connection.get_owner_stub().SetPolicy(SetPolicyRequest(session=name, paused=True))
    session_views.print_session_summary(
        response.session, "Paused", as_json=as_json, advice=response.advice
    )


@session_group.command("resume")
@_name_argument
@json_option
def resume_session(name: str, as_json: bool) -> None:
    """Let a paused session's routines run again."""
    response = connection.get_owner_stub().SetPolicy(SetPolicyRequest(session=name, paused=False))
    session_views.print_session_summary(
        response.session, "Resumed", as_json=as_json, advice=response.advice
    )


@session_group.command("remove")
@_name_argument
@json_option
def remove_session(name: str, as_json: bool) -> None:
    """Remove a session, and stop its runs. Its working directory and calendar are not deleted.

    For a session on another machine, only the schedule is revoked: its setup cannot be changed
    remotely.
    """
    session = sessions.find_session(name)
    if session.local:
        connection.get_admin_stub().RemoveSession(SessionName(name=session.announcement.name))
        takeover_hint = (
            f"`rota session grant SESSION --from {session.full_name}` takes over its routines."
        )
        session_views.print_session_summary(
            session, "Removed", as_json=as_json, advice=[takeover_hint] * bool(session.calendar_id)
        )
    else:
        revoked_session = connection.get_fleet_stub().Revoke(
            RevokeRequest(session=session.full_name)
        )
        removal_hint = f"To remove the session itself, run this command on {session.machine}."
        session_views.print_session_summary(
            revoked_session,
            "Took the schedule from",
            as_json=as_json,
            advice=[*revoked_session.advice, removal_hint],
        )


@session_group.command("exec")
@_name_argument
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
def execute_command(name: str, command: tuple[str, ...]) -> None:
    """Run a command, by default a shell, as the session's checks and agent would run."""
    _exec_in_cage(name, command or ["/bin/sh"])


@session_group.command("login")
@_name_argument
@click.option("--gh", is_flag=True, help="Log GitHub's `gh` in, not the agent.")
def log_in_agent(name: str, gh: bool) -> None:
    """Log the agent in, inside its cage. On a headless machine, open the link elsewhere."""
    _exec_in_cage(name, ["/bin/sh", "-c", _GH_LOGIN_COMMAND] if gh else [])


def _exec_in_cage(name: str, argv: Sequence[str]) -> NoReturn:
    exec_spec = connection.get_admin_stub().PrepareExec(
        PrepareExecRequest(session=_resolve_local_name(name), argv=argv)
    )
    terminal_env = {
        variable: os.environ[variable] for variable in _TERMINAL_VARIABLES if variable in os.environ
    }
    os.chdir(exec_spec.cwd)
    # Python ignores these signals, and exec would inherit SIG_IGN, which breaks pipelines.
    for signal_number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(signal_number, signal.SIG_DFL)
    try:
        os.execvpe(exec_spec.argv[0], list(exec_spec.argv), {**exec_spec.env, **terminal_env})
    except OSError as error:
        raise RefusedError(f"{exec_spec.argv[0]} cannot be run: {error.strerror}.") from None


@session_group.command("link")
@_name_argument
@json_option
def show_link(name: str, as_json: bool) -> None:
    """Show the link, and its QR code, that opens a session's calendar in the Scala apps."""
    secret_files.protect_stdout(connection.get_home(), description="a calendar link")
    url = connection.get_fleet_stub().GetLink(GetLinkRequest(session=name)).url
    if as_json:
        terminal.print_json({"url": url})
    else:
        if sys.stdout.isatty():
            terminal.print_qr_code(url)
        terminal.print_line(url)
    terminal.print_note(
        "This link is a secret: it grants permanent read access to the whole calendar."
    )


def _resolve_local_name(name: str) -> str:
    """Resolve `name` to a local session. Setup and cage operations are not available remotely."""
    if not (session := sessions.find_session(name, prefer_local=True)).local:
        raise RefusedError(f"{name} is on another machine. Run this command on {session.machine}.")
    return session.announcement.name
