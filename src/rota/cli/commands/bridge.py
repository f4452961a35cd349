"""`rota bridge`: configure the transports to Scala's apps and the machine liveness monitor."""

import sys

import click

from rota.cli.options import COUNT_TYPE, json_option
from rota.cli.output import terminal
from rota.cli.output.terminal import StyledText, TextStyle
from rota.client.bridge import configure_component, open_bridge_admin
from rota.client.drafts import parse_duration_ms
from rota.v1.bridge_pb2 import (
    BridgeSettings,
    BridgeStatus,
    GetBridgeStatusRequest,
    LoamSettings,
    WakuSettings,
    WatchSettings,
)

_STATE_STYLES: dict[str, TextStyle] = {
    "off": "faint",
    "starting": "warn",
    "working": "good",
    "failing": "bad",
}

off_option = click.option("--off", is_flag=True, help="Turn it off.")


@click.group("bridge")
def bridge_group() -> None:
    """Replicate calendars to the Scala apps, and report unresponsive machines.

    Settings take effect immediately, persist, and apply to this machine only.
    """


@bridge_group.command("status")
@json_option
def show_status(as_json: bool) -> None:
    """Show each component's status. Exits with 1 only if the replica does not respond."""
    with open_bridge_admin() as admin:
        bridge_status = admin.GetStatus(GetBridgeStatusRequest())
    _print_status(bridge_status, as_json)
    if not bridge_status.healthy:
        sys.exit(1)


@bridge_group.command("loam")
@click.option("--listen", metavar="ADDR", help="An IP address that the mesh does not use.")
@click.option("--peer", "peers", multiple=True, metavar="ADDR", help="Connect to and accept it.")
@click.option(
    "--network",
    "networks",
    multiple=True,
    metavar="PREFIX",
    help="Accept peers from this network, such as fd00:1::/64, and connect back to them.",
)
@off_option
@json_option
def configure_loam(
    listen: str | None, peers: tuple[str, ...], networks: tuple[str, ...], off: bool, as_json: bool
) -> None:
    """Exchange sealed frames with Scala over Loam's TCP records. Ports default to 7392."""
    if off == bool(listen):
        raise click.UsageError("Give either --listen ADDR or --off.")
    settings = LoamSettings(listen=listen, peers=peers, networks=networks) if listen else None
    _configure_and_print("loam", BridgeSettings(loam=settings), as_json)


@bridge_group.command("waku")
@click.argument("url", required=False)
@click.option(
    "--rate",
    type=COUNT_TYPE,
    default=0,
    metavar="N",
    help="Publish at most N a second. [default: 100]",
)
@off_option
@json_option
def configure_waku(url: str | None, rate: int, off: bool, as_json: bool) -> None:
    """Exchange sealed frames with Scala over Logos Delivery, through the Waku node at URL."""
    if off == bool(url):
        raise click.UsageError("Give either the node's URL, as http://127.0.0.1:8645, or --off.")
    settings = WakuSettings(url=url, rate=rate) if url else None
    _configure_and_print("waku", BridgeSettings(waku=settings), as_json)


@bridge_group.command("watch")
@click.option(
    "--after",
    type=parse_duration_ms,
    default="2m",
    metavar="LENGTH",
    help="How long a result is overdue, or a component fails, before a notice. [default: 2m]",
)
@off_option
@json_option
def configure_watch(after: int, off: bool, as_json: bool) -> None:
    """Notify the owner when another machine stops responding. On by default on a bridge machine."""
    _configure_and_print(
        "watch", BridgeSettings(watch=WatchSettings(off=off, after_ms=after)), as_json
    )


def _configure_and_print(component: str, settings: BridgeSettings, as_json: bool) -> None:
    with open_bridge_admin() as admin:
        _print_status(configure_component(admin, component, settings), as_json)


def _print_status(bridge_status: BridgeStatus, as_json: bool) -> None:
    if as_json:
        terminal.print_json(bridge_status)
        return
    health = (
        StyledText("answers", "good")
        if bridge_status.healthy
        else StyledText("does not answer", "bad")
    )
    terminal.print_line("The replica ", health, ".")
    terminal.print_table(
        ("part", "state", "detail", "sent", "received", "last heard", "set by"),
        (
            (
                component.name,
                StyledText(component.state, _STATE_STYLES[component.state]),
                component.detail,
                f"{component.sent:,}" if component.sent else "",
                f"{component.received:,}" if component.received else "",
                terminal.format_local_time(component.last_received_ms),
                component.variable,
            )
            for component in bridge_status.parts
        ),
        truncatable=["detail"],
    )
    terminal.print_advice(
        f"{component.name}, since {terminal.format_local_time(component.failing_since_ms)}: "
        f"{component.problem}"
        for component in bridge_status.parts
        if component.problem
    )
