"""The machine's identity: its stored secrets and the keys derived from them."""

import uuid
from functools import cached_property
from pathlib import Path
from typing import Self

from google.protobuf import json_format

from rota.errors import RefusedError, StorageError
from rota.host.files import write_durably
from rota.host.services import IDENTITY_FILE
from rota.scala import SigningKey
from rota.v1.mesh_pb2 import Invitation, StoredIdentity
from rota_sync.crypto.hpke import HpkeKeyPair
from rota_sync.crypto.key_derivation import RootKey
from rota_sync.crypto.links import CalendarLink
from rota_sync.crypto.membership_proof import MembershipProof, build_machine_message

FORMAT_VERSION = 1


def as_uuid(secret: bytes) -> str:
    return str(uuid.UUID(bytes=secret[:16], version=4))


class OwnerKeys:
    """The keys derived from the owner's `mnemonic`. They are identical on every owner device."""

    def __init__(self, mnemonic: str) -> None:
        self.mnemonic = mnemonic
        self._root_key = RootKey(mnemonic)
        self.signer = self._root_key.main_signer
        self.hpke_key = HpkeKeyPair(self._root_key.derive_secret("box"))
        self.authority_secret = self._root_key.derive_secret("authority")
        self.fleet_id = as_uuid(self._root_key.derive_secret("fleet id"))
        self.fleet_key = self._root_key.derive_secret("fleet key")

    def derive_link(
        self, calendar_id: str, *, name: str = "", with_ticket: bool = False
    ) -> CalendarLink:
        key = self._root_key.derive_secret(f"calendar key|{calendar_id}").hex()
        ticket = self.derive_ticket(calendar_id).secret.hex() if with_ticket else ""
        return CalendarLink(calendar_id, key, name, ticket)

    def derive_ticket(self, calendar_id: str) -> SigningKey:
        return SigningKey(self._root_key.derive_secret(f"ticket|{calendar_id}"))


class MachineIdentity:
    """A machine's membership and keys. `owner` is None unless it is an owner device."""

    def __init__(self, stored_identity: StoredIdentity) -> None:
        self._stored_identity = stored_identity
        self.membership = membership = stored_identity.membership
        self.machine_id = membership.machine_id
        self.root_key = RootKey(stored_identity.machine_mnemonic)
        self.signer = self.root_key.main_signer
        self.hpke_key = HpkeKeyPair(self.root_key.derive_secret("box"))
        self.owner = OwnerKeys(membership.owner_mnemonic) if membership.owner_mnemonic else None

    @classmethod
    def from_invitation(cls, invitation: Invitation, machine_mnemonic: str) -> Self:
        """Create the identity for `invitation`. The inviter never receives `machine_mnemonic`."""
        ticket = SigningKey(invitation.ticket)
        machine_message = build_machine_message(
            invitation.membership.fleet_id, RootKey(machine_mnemonic).main_signer.address
        )
        return cls(
            StoredIdentity(
                format_version=FORMAT_VERSION,
                membership=invitation.membership,
                machine_mnemonic=machine_mnemonic,
                ticket_public_key=ticket.pub,
                ticket_signature=ticket.sign_text(machine_message),
            )
        )

    @classmethod
    def load(cls, directory: Path) -> Self:
        path = directory / IDENTITY_FILE
        try:
            stored_identity = json_format.Parse(
                path.read_bytes(), StoredIdentity(), ignore_unknown_fields=True
            )
        except (json_format.ParseError, UnicodeDecodeError):
            stored_identity = StoredIdentity()
        if stored_identity.format_version > FORMAT_VERSION:
            raise StorageError(f"{path} was written by a newer Rota. Upgrade this one.")
        if not (
            stored_identity.format_version
            and stored_identity.machine_mnemonic
            and stored_identity.membership.machine_id
        ):
            raise StorageError(f"{path} is damaged. Restore it from a backup.")
        return cls(stored_identity)

    def save(self, directory: Path) -> None:
        """Write the identity file atomically. Raises FileExistsError if `directory` has one."""
        content = json_format.MessageToJson(self._stored_identity).encode()
        write_durably(directory / IDENTITY_FILE, content, replace=False)

    @cached_property
    def membership_proof(self) -> MembershipProof:
        return MembershipProof(
            self.membership.owner_public_key.hex(),
            self.membership.owner_signature.hex(),
            self._stored_identity.ticket_public_key,
            self._stored_identity.ticket_signature,
        )

    def require_owner(self) -> OwnerKeys:
        if self.owner is None:
            raise RefusedError(
                f"Only the owner may do that, and {self.membership.name} does not hold the "
                "owner's key. Run the command on an owner device."
            )
        return self.owner
