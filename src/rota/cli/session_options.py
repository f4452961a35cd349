"""Session options, and their conversion to a `SessionSetup` and policy fields."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from rota.cli.options import COUNT_TYPE, combine_options, parse_amount_usd, read_secret
from rota.errors import BadInputError
from rota.v1.admin_pb2 import SessionSetup
from rota.v1.owner_pb2 import SetPolicyRequest

setup_options = combine_options(
    click.option(
        "--agent",
        type=click.Choice(["claude", "codex", "acp", "command"]),
        help="[default: claude; with --agent-cmd alone, command]",
    ),
    click.option(
        "--agent-cmd",
        metavar="CMD",
        help="For `command`, a shell command that reads a prompt and prints a reply. "
        "For the others, their program and its arguments.",
    ),
    click.option(
        "--cage",
        type=click.Choice(["bwrap", "worker", "none"]),
        help="`none` gives the agent your user's full permissions. [default: bwrap]",
    ),
    click.option(
        "--share",
        "shares",
        metavar="PATH[:rw]",
        multiple=True,
        help="Let the cage read, or write, another path. Repeatable.",
    ),
    click.option(
        "--secret",
        "secrets",
        metavar="NAME",
        multiple=True,
        help="Give the cage this variable, from your environment, a prompt or standard input. "
        "Repeatable.",
    ),
    click.option("--jobs", metavar="DIR", help="A job card directory, within the session's."),
)
policy_options = combine_options(
    click.option("--tz", "zone", metavar="ZONE", help="Your zone. [default: this machine's]"),
    click.option("--max-wakes", type=COUNT_TYPE, metavar="N", help="Per day. [default: 24]"),
    click.option("--max-runs", type=COUNT_TYPE, metavar="N", help="Per day. [default: 10000]"),
    click.option(
        "--max-cost",
        "max_cost_usd",
        type=parse_amount_usd,
        metavar="USD",
        help="Per day. [default: 5]",
    ),
    click.option("--quiet", metavar="HOURS", help='Hold work, as in 23:00-06:00; or "off".'),
    click.option("--responsibilities", metavar="TEXT", help="Goes into every routine's prompt."),
    click.option(
        "--writes",
        type=click.Choice(["free", "ask", "none"]),
        help="Whether the session may change its schedule, or must ask first. [default: free]",
    ),
    click.option("--read-only", is_flag=True, help="The same as --writes none."),
)


def build_policy_request(options: dict[str, Any]) -> SetPolicyRequest:
    """Return a request with the policy fields that `options` sets, and no session."""
    fields = {
        field: value
        for field, value in options.items()
        if field in SetPolicyRequest.DESCRIPTOR.fields_by_name and value is not None
    }
    if options["read_only"] and fields.setdefault("writes", "none") != "none":
        raise click.UsageError("--read-only contradicts --writes.")
    return SetPolicyRequest(**fields)


def apply_setup_options(setup: SessionSetup, options: dict[str, Any]) -> SessionSetup:
    """Update `setup` in place with the `options` that were given, and return it."""
    if options.get("directory"):
        setup.folder = resolve_path(options["directory"])
    if options["agent"] and options["agent"] != setup.agent:
        setup.agent, setup.agent_command = options["agent"], ""
    for option, field in ("agent_cmd", "agent_command"), ("cage", "cage"), ("jobs", "jobs"):
        if options[option] is not None:
            setattr(setup, field, options[option])
    setup.agent = setup.agent or ("command" if setup.agent_command else "claude")
    for share in options["shares"]:
        path = resolve_share_path(share)
        other_shares = [
            existing_share
            for existing_share in setup.shares
            if resolve_share_path(existing_share) != path
        ]
        setup.shares[:] = [*other_shares, f"{path}:rw" if share.endswith(":rw") else path]
    setup.secrets.update(_read_secrets(options["secrets"]))
    return setup


def resolve_path(path: str) -> str:
    return os.path.realpath(Path(path).expanduser())


def resolve_share_path(share: str) -> str:
    return resolve_path(share.removesuffix(":rw").removesuffix(":ro"))


def _read_secrets(names: Iterable[str]) -> dict[str, str]:
    secrets = {}
    for name, _, inline_value in (argument.partition("=") for argument in names):
        secrets[name] = inline_value or os.environ.get(name) or read_secret(f"The value of {name}")
        if not secrets[name]:
            raise BadInputError(
                f"{name} has no value. Export it, or pipe it into this command.", field="secret"
            )
    return secrets
