"""`rota mcp`: the schedule tool, over MCP."""

import click

from rota.client import connection
from rota.client.environment import get_session_socket
from rota.host.paths import validate_name


@click.command("mcp")
@click.option("--session", "-s", metavar="NAME", help="A session of this machine. Implied in one.")
def run_mcp_server(session: str | None) -> None:
    """Serve a session's `schedule` tool on standard input and output.

    The tool always acts as the session, even when the owner starts it.
    """
    if not (socket := get_session_socket()):
        if not session:
            raise click.UsageError("Outside a session, name one with --session.")
        socket = connection.get_home().get_session_socket(validate_name(session, kind="session"))

    import asyncio

    from rota.mcp_server.server import serve_stdio

    asyncio.run(serve_stdio(connection.get_session_schedule_stub(socket)))
