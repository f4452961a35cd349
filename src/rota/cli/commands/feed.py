"""`rota feed`: manage the read-only iCalendar feed and its secret URLs."""

import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from rota.cli.options import json_option
from rota.cli.output import terminal
from rota.client.bridge import configure_component, open_bridge_admin
from rota.client.json_values import message_to_dict
from rota.errors import UnavailableError
from rota.v1.bridge_pb2 import (
    BridgeSettings,
    FeedLinks,
    FeedLinksRequest,
    FeedSettings,
    GetBridgeStatusRequest,
)

_FILE_PATH_TYPE = click.Path(dir_okay=False)


@click.group("feed")
def feed_group() -> None:
    """Show routines and their last results in any calendar app, read-only."""


@feed_group.command("enable")
@click.option("--listen", metavar="ADDR", help="Where to listen. [default: 127.0.0.1:7394]")
@click.option("--url", metavar="URL", help="The links' base URL, such as https://rota.example.org.")
@click.option(
    "--cert", "certificate", type=_FILE_PATH_TYPE, help="Serve TLS with this PEM certificate."
)
@click.option(
    "--key", type=_FILE_PATH_TYPE, help="The certificate's key, unless it is in that file."
)
@click.option(
    "--behind-proxy/--no-behind-proxy",
    default=None,
    help="Allow plain HTTP beyond loopback, where only a proxy can reach it.",
)
@click.option(
    "--actions/--no-actions", default=None, help="Show prompts and commands. [default: no]"
)
@json_option
def enable_feed(as_json: bool, **options: Any) -> None:
    """Enable the feed, and print its links. Omitted settings and the links are unchanged.

    A non-loopback address requires --cert. An empty value, as in --cert "", clears a setting.
    """
    overrides = {name: value for name, value in options.items() if value is not None}
    # Symlinks are not resolved, because certificate renewal points them at new files.
    overrides |= {
        name: str(Path(overrides[name]).absolute())
        for name in ("certificate", "key")
        if overrides.get(name)
    }
    with open_bridge_admin() as admin:
        status = admin.GetStatus(GetBridgeStatusRequest())
        if overrides or not status.settings.HasField("feed"):
            settings = FeedSettings(**message_to_dict(status.settings.feed) | overrides)
            status = configure_component(admin, "feed", BridgeSettings(feed=settings))
        if error_message := next(
            component.problem for component in status.parts if component.name == "feed"
        ):
            raise UnavailableError(error_message)
        _print_links(admin.GetFeedLinks(FeedLinksRequest()), as_json)


@feed_group.command("rotate")
@json_option
def rotate_links(as_json: bool) -> None:
    """Replace every link. The old links stop working immediately."""
    with open_bridge_admin() as admin:
        _print_links(admin.RotateFeedLinks(FeedLinksRequest()), as_json)


@feed_group.command("disable")
@json_option
def disable_feed(as_json: bool) -> None:
    """Disable the feed, and revoke its links permanently."""
    with open_bridge_admin() as admin:
        configure_component(admin, "feed", BridgeSettings())
    if as_json:
        terminal.print_json({"enabled": False})
    else:
        terminal.print_line("The feed is off, and its links are void.")


def _print_links(links: FeedLinks, as_json: bool) -> None:
    if as_json:
        terminal.print_json(links)
        return
    is_loopback = urlsplit(links.url).hostname in ("127.0.0.1", "::1", "localhost")
    if sys.stdout.isatty() and not is_loopback:
        terminal.print_qr_code(links.url)
    # Only one URL goes to standard output, so that it can be piped to another program.
    terminal.print_line(links.url)
    terminal.print_note(
        "Subscribe to it in a calendar app. It is a secret; `rota feed rotate` voids it."
    )
    for session, url in sorted(links.sessions.items()):
        terminal.print_note(f"Only {session}: {url}")
    if is_loopback:
        terminal.print_note(
            "It opens on this machine only. For a phone, add a proxy and --url, or --cert."
        )
