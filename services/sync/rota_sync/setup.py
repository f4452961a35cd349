"""Creates a machine's identity once: for a new owner, from a mnemonic, or from a join token.

The CLI runs `python -m rota_sync.setup` for these operations, so it never handles a key. Secrets
are read from standard input, never from arguments.
"""

import argparse
import os
import re
import socket
import sys
from pathlib import Path

from rota.errors import BadInputError, RefusedError, RotaError, StorageError
from rota.host.paths import Home
from rota.host.services import IDENTITY_FILE, SYNC_STORE_FILE
from rota.v1.mesh_pb2 import Invitation, KnownPeer
from rota_sync.addresses import NetworkAddress
from rota_sync.crypto.key_derivation import generate_mnemonic, validate_mnemonic
from rota_sync.fleet.join_tokens import MAX_TOKEN_CHARS, create_invitation, parse_token
from rota_sync.identity import MachineIdentity, OwnerKeys


def ensure_identity(directory: Path) -> MachineIdentity:
    """Load the identity in `directory`, or create it from the `ROTA_*` environment variables."""
    if (directory / IDENTITY_FILE).exists():
        return MachineIdentity.load(directory)
    if (directory / SYNC_STORE_FILE).exists():
        raise StorageError(
            f"{directory / IDENTITY_FILE} is missing, and the calendars beside it cannot be used "
            "without it. Restore it from a backup, or start again in an empty state directory."
        )
    if token := _read_secret_file("ROTA_JOIN_TOKEN_FILE"):
        return join_fleet(directory, token)
    mnemonic = _read_secret_file("ROTA_WORDS_FILE") or generate_mnemonic()
    return set_up_owner_device(directory, mnemonic, peer_address=os.environ.get("ROTA_PEER", ""))


def join_fleet(directory: Path, token: str) -> MachineIdentity:
    return _accept_invitation(directory, parse_token(token))


def set_up_owner_device(
    directory: Path, mnemonic: str, *, name: str = "", peer_address: str = ""
) -> MachineIdentity:
    """Create an owner identity. `peer_address` is any fleet machine to bootstrap from."""
    peers = (
        [KnownPeer(address=str(NetworkAddress.parse_reachable(peer_address)))]
        if peer_address
        else []
    )
    owner = OwnerKeys(validate_mnemonic(mnemonic))
    return _accept_invitation(
        directory, create_invitation(owner, name or _get_default_name(), peers=peers, as_owner=True)
    )


def _accept_invitation(directory: Path, invitation: Invitation) -> MachineIdentity:
    identity = MachineIdentity.from_invitation(invitation, generate_mnemonic())
    try:
        identity.save(directory)
    except FileExistsError:
        existing_name = MachineIdentity.load(directory).membership.name
        raise RefusedError(
            f"This machine is already set up, as {existing_name}. That comes before the first "
            "`rota up`: set ROTA_HOME to an empty directory to start again."
        ) from None
    return identity


def _get_default_name() -> str:
    if configured_name := os.environ.get("ROTA_MACHINE"):
        return configured_name
    host = re.sub(r"[^A-Za-z0-9_-]", "-", socket.gethostname().partition(".")[0])
    return host.lstrip("-_")[:63] or "machine"


def _read_secret_file(variable: str) -> str:
    """Read the file that `variable` names. An empty file is an error, not a new owner's setup."""
    if not (path := os.environ.get(variable)):
        return ""
    try:
        with Path(path).open(errors="replace") as file:
            secret = file.read(2 * MAX_TOKEN_CHARS).strip()
    except OSError as error:
        raise BadInputError(
            f"{variable} names {path}, which cannot be read ({error.strerror}).", field=variable
        ) from None
    if not secret:
        raise BadInputError(
            f"This machine is not set up, and {variable} names {path}, which is empty. "
            "Fill it, or restore a backup.",
            field=variable,
        )
    return secret


def _read_recovery_mnemonic(directory: Path) -> str:
    if not sys.stdout.isatty():
        raise RefusedError(
            "The recovery phrase is shown only on a terminal, so that it is never written to a "
            "log or file. Run `rota recovery` without a pipe."
        )
    if not (directory / IDENTITY_FILE).exists():
        raise RefusedError("This machine is not set up yet. Start it once with `rota up`.")
    return MachineIdentity.load(directory).require_owner().mnemonic


def _run_command(arguments: argparse.Namespace, directory: Path) -> str:
    if arguments.command == "recovery":
        return _read_recovery_mnemonic(directory)
    if arguments.command == "ensure":
        return ensure_identity(directory).membership.name
    secret = sys.stdin.buffer.read(2 * MAX_TOKEN_CHARS).decode(errors="replace")
    if arguments.command == "join":
        return join_fleet(directory, secret).membership.name
    identity = set_up_owner_device(
        directory, secret, name=arguments.name, peer_address=arguments.peer
    )
    return identity.membership.name


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m rota_sync.setup", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("ensure", help="create the identity if missing; print the machine's name")
    commands.add_parser("join", help="read a join token; print the machine's name")
    mnemonic_parser = commands.add_parser(
        "words", help="read the recovery phrase; print the machine's name"
    )
    mnemonic_parser.add_argument("--name", default="")
    mnemonic_parser.add_argument("--peer", default="")
    commands.add_parser("recovery", help="print the recovery phrase, on a terminal only")
    try:
        print(
            _run_command(parser.parse_args(), Home.from_environment().get_state_directory("sync"))
        )
    except RotaError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
