"""Refuses to start a Compose deployment whose `sync` or `runner` volume was removed.

Docker replaces a removed volume with an empty one, which its service cannot distinguish from a
first start. compose.yaml runs this program before those services, with every state volume mounted.
"""

import argparse
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from rota.backup import archive_format
from rota.host.files import write_durably
from rota.host.paths import Home
from rota.host.services import OPTIONAL_SERVICES, RUNNER_STORE_FILE, SYNC_STORE_FILE, Service

_ACCEPTED_MARKER = f"{archive_format.SCRATCH_PREFIX}loss-accepted"
_ACCEPT_COMMAND = "docker compose run --rm check-volumes --accept-loss"
_DESCRIPTIONS: dict[Service, tuple[str, str]] = {
    "sync": (
        "this machine's keys and calendars",
        'The machine then needs a new identity: see docs/deploy.md, under "A lost volume".',
    ),
    "runner": (
        "the sessions' setups and secrets, and the ledger",
        'Then add the sessions again: see docs/deploy.md, under "A lost volume".',
    ),
}


def find_lost_volumes(home: Home) -> list[Service]:
    """Return the volumes that are empty although another volume contains state."""
    sync_store = home.get_state_directory("sync") / SYNC_STORE_FILE
    runner_store = home.get_state_directory("runner") / RUNNER_STORE_FILE
    has_sync_state = home.has_state("sync")
    lost_volumes: list[Service] = []
    if runner_store.exists():
        # The runner creates its store even if sync fails at its first start.
        if not has_sync_state and _has_attached_to_sync(runner_store):
            lost_volumes.append("sync")
    elif sync_store.exists() or any(map(home.has_state, OPTIONAL_SERVICES)):
        lost_volumes += ["runner"] if has_sync_state else ["sync", "runner"]
    return [
        service
        for service in lost_volumes
        if not (home.get_state_directory(service) / _ACCEPTED_MARKER).exists()
    ]


def _has_attached_to_sync(runner_store: Path) -> bool:
    query = "SELECT 1 FROM facts WHERE name = 'position' UNION SELECT 1 FROM setups"
    try:
        with closing(sqlite3.connect(f"{runner_store.as_uri()}?mode=ro", uri=True)) as database:
            return bool(database.execute(query).fetchone())
    except sqlite3.DatabaseError:
        return True


def _describe_loss(service: Service) -> str:
    contents, next_step = _DESCRIPTIONS[service]
    return (
        f"Error: The volume `{service}` is empty, but the other volumes show that this is not a "
        f"first start. It held {contents}.\n"
        "To restore a backup: `docker compose stop`, then "
        "`deploy/rota backup --restore FILE --replace`.\n"
        f"To continue without one: `{_ACCEPT_COMMAND}`. {next_step}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="check-volumes", description=__doc__)
    parser.add_argument("--accept-loss", action="store_true", help="allow empty volumes to start")
    accept_loss = parser.parse_args().accept_loss
    home = Home.from_environment()
    lost_volumes = find_lost_volumes(home)
    if lost_volumes and not accept_loss:
        sys.exit("\n".join(map(_describe_loss, lost_volumes)))
    for service in lost_volumes:
        write_durably(home.get_state_directory(service) / _ACCEPTED_MARKER, b"")
        print(f"The volume `{service}` will start empty. {_DESCRIPTIONS[service][1]}")


if __name__ == "__main__":
    main()
