"""`rota cage`: make this container or VM a session's cage."""

from pathlib import Path

import click


@click.command("cage")
@click.option(
    "--socket",
    type=click.Path(dir_okay=False, path_type=Path),
    envvar="ROTA_SOCKET",
    default="/run/rota/socket/rota.sock",
    show_default=True,
    show_envvar=True,
    help="The session's socket. Mount its directory, not the socket alone.",
)
@click.option(
    "--dir",
    "directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The working directory for commands. [default: the current directory]",
)
def run_cage_worker(socket: Path, directory: Path) -> None:
    """Run a session's checks, commands and agent here.

    Start it inside the container or VM of a session that was added with `--cage worker`. It waits
    for Rota, attaches again after a restart, and runs until it is stopped.
    """
    import asyncio

    from rota.cage_worker import run_worker

    asyncio.run(run_worker(socket.absolute(), directory.resolve(), click.echo))
