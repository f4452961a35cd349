"""The proof, included in each entry that a machine signs, that the owner added that machine.

The owner signs a ticket, and the ticket signs the key that the machine generated. The machine id
is a prefix of the ticket's address. An entry can therefore be validated in isolation, before the
owner's record of that machine has been replicated.
"""

from functools import lru_cache
from typing import NamedTuple

from rota.scala import derive_address, is_signed_by


class MembershipProof(NamedTuple):
    """The signature chain owner -> ticket -> machine key. The field order is a signed format."""

    owner_public_key: str
    owner_signature: str
    ticket_public_key: str
    ticket_signature: str

    @property
    def ticket_address(self) -> str:
        return derive_address(bytes.fromhex(self.ticket_public_key))

    @property
    def machine_id(self) -> str:
        return derive_machine_id(self.ticket_address)


def derive_machine_id(ticket_address: str) -> str:
    return ticket_address.removeprefix("0x")[:16]


def build_ticket_message(fleet_id: str, ticket_address: str) -> bytes:
    return f"rota-ticket-v1|{fleet_id}|{ticket_address}".encode()


def build_machine_message(fleet_id: str, signer_address: str) -> bytes:
    return f"rota-machine-v1|{fleet_id}|{signer_address}".encode()


@lru_cache(maxsize=256)
def is_valid_proof(
    proof: MembershipProof, *, fleet_id: str, owner_address: str, signer_address: str
) -> bool:
    """Return whether `proof` links `owner_address` to `signer_address` in fleet `fleet_id`."""
    try:
        ticket_address = proof.ticket_address
    except ValueError:
        return False
    return is_signed_by(
        owner_address,
        build_ticket_message(fleet_id, ticket_address),
        pub=proof.owner_public_key,
        sig=proof.owner_signature,
    ) and is_signed_by(
        ticket_address,
        build_machine_message(fleet_id, signer_address),
        pub=proof.ticket_public_key,
        sig=proof.ticket_signature,
    )
