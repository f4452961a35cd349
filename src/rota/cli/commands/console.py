"""`rota console`: log a browser in to the web console."""

import click

from rota.cli.options import json_option
from rota.cli.output import terminal
from rota.client import connection
from rota.client.sockets import is_listening
from rota.errors import UnavailableError
from rota.text import format_count
from rota.units import MINUTE_MS
from rota.v1.console_pb2 import CreateLoginLinkRequest, EndLoginsRequest, LoginLink
from rota.v1.console_pb2_grpc import ConsoleStub


@click.command("console")
@click.option("--logout", is_flag=True, help="Log every browser out instead.")
@json_option
def manage_console_logins(logout: bool, as_json: bool) -> None:
    """Print a link that logs one browser in to the web console; for a phone, with a QR code."""
    stub = _create_console_stub()
    if logout:
        ended_count = stub.EndLogins(EndLoginsRequest()).ended
        if as_json:
            terminal.print_json({"ended": ended_count})
        else:
            terminal.print_line(f"Logged out {format_count(ended_count, 'browser')}.")
        return
    link = stub.CreateLoginLink(CreateLoginLinkRequest())
    if as_json:
        terminal.print_json({"url": link.url})
    else:
        _print_login_link(link)


def _create_console_stub() -> ConsoleStub:
    home = connection.get_home()
    socket = home.get_service_socket("console")
    if not is_listening(socket) and is_listening(home.get_sync_socket("owner")):
        raise UnavailableError(
            "Rota is running without its console. `rota up` starts it on an owner device, unless "
            "--console is off or its address is in use. See the log of `rota up`."
        )
    return ConsoleStub(connection.get_channel(socket))


def _print_login_link(link: LoginLink) -> None:
    # Only the URL goes to standard output, so that it can be piped to a browser.
    if not link.loopback:
        terminal.print_qr_code(link.url, err=True)
    terminal.print_line(link.url)
    terminal.print_note(
        f"The link works once, within {format_count(link.lifetime_ms // MINUTE_MS, 'minute')}."
    )
    if link.loopback:
        terminal.print_note(
            "It opens on this machine only. For a phone's QR code, set ROTA_CONSOLE_URL."
        )
