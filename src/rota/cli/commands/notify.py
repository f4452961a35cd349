"""`rota notify`: manage notification targets."""

import re
import sys
from itertools import count

import click

from rota.cli.options import json_option, read_secret
from rota.cli.output import terminal
from rota.cli.output.terminal import StyledText
from rota.client import connection
from rota.errors import NotFoundError
from rota.host.clock import get_local_zone
from rota.v1.fleet_pb2 import ListTargetsRequest, ListTargetsResponse, RemoveTargetRequest
from rota.v1.live_pb2 import TestTargetsRequest
from rota.v1.notice_pb2 import Target

_NO_TARGETS_MESSAGE = (
    "Notifications go nowhere. Add a target, as in `rota notify add ntfy://HOST/TOPIC`."
)


@click.group("notify")
def notify_group() -> None:
    """Choose where replies, reminders and notices are sent, for all your machines."""


@notify_group.command("add")
@click.argument("arguments", metavar="[NAME] URL", nargs=-1)
@click.option("--name", default="", metavar="NAME", help="[default: the URL's scheme]")
@click.option("--night", default="", metavar="HOURS", help="As 22:00-07:00: only reminders then.")
@click.option("--tz", metavar="ZONE", help="The zone of --night. [default: this machine's]")
@json_option
def add_target(
    arguments: tuple[str, ...], name: str, night: str, tz: str | None, as_json: bool
) -> None:
    """Add a target, or replace the one with the same name. URL is any Apprise URL.

    A URL often contains a secret. If omitted, it is read from a prompt or standard input.
    """
    urls = [argument for argument in arguments if "://" in argument] or list(arguments[1:])
    names = [argument for argument in (*arguments, name) if argument and argument not in urls]
    if len(urls) > 1 or len(names) > 1:
        raise click.UsageError("Give one URL, and at most one name.")
    url = urls[0] if urls else read_secret("The URL")
    if "://" not in url:
        raise click.UsageError("Give a URL such as ntfy://HOST/TOPIC or mailto://USER:PASS@HOST.")
    name = names[0] if names else _generate_target_name(url)
    target = Target(name=name, url=url, night=night, zone=tz or get_local_zone())
    _print_targets(connection.get_fleet_stub().PutTarget(target), as_json)
    if not as_json:
        terminal.print_line(f"Try it with `rota notify test {name}`.")


def _generate_target_name(url: str) -> str:
    existing_names = {
        target.name
        for target in connection.get_fleet_stub().ListTargets(ListTargetsRequest()).targets
    }
    scheme = re.sub(r"[^a-z0-9]", "", url.partition("://")[0].lower())[:20] or "target"
    names = (scheme if number == 1 else f"{scheme}-{number}" for number in count(1))
    return next(name for name in names if name not in existing_names)


@notify_group.command("list")
@json_option
def list_targets(as_json: bool) -> None:
    """List the targets, without their secrets."""
    _print_targets(connection.get_fleet_stub().ListTargets(ListTargetsRequest()), as_json)


@notify_group.command("remove")
@click.argument("name")
@json_option
def remove_target(name: str, as_json: bool) -> None:
    """Stop sending to a target."""
    _print_targets(
        connection.get_fleet_stub().RemoveTarget(RemoveTargetRequest(name=name)), as_json
    )


@notify_group.command("test")
@click.argument("name", default="")
@json_option
def send_test_message(name: str, as_json: bool) -> None:
    """Send a test message to one target, or to all. Exits with 1 if a delivery fails."""
    errors = dict(connection.get_owner_stub().TestTargets(TestTargetsRequest(name=name)).errors)
    if not errors:
        raise NotFoundError(_NO_TARGETS_MESSAGE)
    if as_json:
        terminal.print_json(
            [
                {"name": target_name, "sent": not error, "error": error}
                for target_name, error in errors.items()
            ]
        )
    else:
        terminal.print_fields(
            (target_name, StyledText(error, "bad") if error else StyledText("sent", "good"))
            for target_name, error in sorted(errors.items())
        )
    sys.exit(any(errors.values()))


def _print_targets(response: ListTargetsResponse, as_json: bool) -> None:
    if as_json:
        terminal.print_json(list(response.targets))
    elif response.targets:
        terminal.print_table(
            ["name", "url", "night"],
            (
                [target.name, target.url, target.night and f"{target.night} {target.zone}"]
                for target in response.targets
            ),
        )
    else:
        terminal.print_line(_NO_TARGETS_MESSAGE)
