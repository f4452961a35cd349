"""Join tokens: single-line credentials with which a new machine joins the fleet offline."""

import base64
import hashlib
import os
from collections.abc import Iterable

from google.protobuf.message import DecodeError

from rota.errors import BadInputError
from rota.host.paths import validate_name
from rota.scala import SigningKey
from rota.v1.mesh_pb2 import Invitation, KnownPeer, Membership
from rota_sync.crypto.membership_proof import build_ticket_message, derive_machine_id
from rota_sync.identity import OwnerKeys

_PREFIX = "rota1-"
_CHECKSUM_BYTES = 8
# A token has about 1,700 characters, plus a few dozen per peer.
MAX_TOKEN_CHARS = 16_384


def create_invitation(
    owner: OwnerKeys,
    name: str,
    *,
    address: str = "",
    peers: Iterable[KnownPeer] = (),
    as_owner: bool = False,
) -> Invitation:
    """Create the ticket, certificate and membership of a new machine called `name`."""
    # Importing X.509 costs 10 MiB, and a standalone machine needs it only at setup.
    from rota_sync.crypto.certificates import CertificateAuthority

    ticket = SigningKey.generate()
    machine_id = derive_machine_id(ticket.address)
    authority = CertificateAuthority(owner.authority_secret)
    tls_secret = os.urandom(32)
    signature = owner.signer.sign_text(build_ticket_message(owner.fleet_id, ticket.address))
    membership = Membership(
        machine_id=machine_id,
        name=validate_name(name, kind="machine"),
        address=address,
        owner_address=owner.signer.address,
        fleet_id=owner.fleet_id,
        fleet_key=owner.fleet_key,
        authority=authority.create_root_certificate(),
        certificate=authority.issue_certificate(machine_id, tls_secret),
        tls_secret=tls_secret,
        owner_public_key=bytes.fromhex(owner.signer.pub),
        owner_signature=bytes.fromhex(signature),
        peers=peers,
        owner_mnemonic=owner.mnemonic if as_owner else "",
    )
    return Invitation(membership=membership, ticket=ticket.secret)


def format_token(invitation: Invitation) -> str:
    body = invitation.SerializeToString()
    return _PREFIX + base64.urlsafe_b64encode(body + _compute_checksum(body)).decode().rstrip("=")


def parse_token(text: str) -> Invitation:
    """Decode the token `text`, ignoring whitespace inserted by a terminal or mail client."""
    token = "".join(text.split())
    if not token.startswith(_PREFIX) or len(token) > MAX_TOKEN_CHARS:
        raise BadInputError(
            f"That is not a join token, which starts {_PREFIX}. Make one on an owner device with "
            "`rota machine add NAME`.",
            field="token",
        )
    try:
        decoded_token = base64.urlsafe_b64decode(token.removeprefix(_PREFIX) + "==")
        body, checksum = decoded_token[:-_CHECKSUM_BYTES], decoded_token[-_CHECKSUM_BYTES:]
        invitation = Invitation.FromString(body)
        ticket_address = SigningKey(invitation.ticket).address
        if checksum == _compute_checksum(
            body
        ) and invitation.membership.machine_id == derive_machine_id(ticket_address):
            return invitation
    except (ValueError, DecodeError):
        pass
    raise BadInputError("The token is truncated or corrupt. Copy all of it again.", field="token")


def _compute_checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:_CHECKSUM_BYTES]
