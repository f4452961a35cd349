"""Invites: the owner publishes a ticket's address, and its private key can claim it once."""

from rota.scala.entry import Entry, Payload
from rota.scala.signing import SigningKey, is_signed_by


def build_claim_text(calendar_id: str, ticket: str, member: str) -> bytes:
    return f"scala-invite-claim-v1|{calendar_id}|{ticket}|{member}".encode()


def build_claim_payload(calendar_id: str, ticket: SigningKey, member: str) -> Payload:
    """Return the `member.claim` payload with which `member` redeems `ticket`."""
    return {
        "ticket": ticket.address,
        "ticketPub": ticket.pub,
        "member": member,
        "ticketSig": ticket.sign_text(build_claim_text(calendar_id, ticket.address, member)),
    }


def has_valid_ticket_signature(calendar_id: str, claim: Entry) -> bool:
    """Return whether the ticket's key signed the author of `claim` and `calendar_id`."""
    ticket = claim.get_text("ticket")
    return claim.get_text("member") == claim.author and is_signed_by(
        ticket,
        build_claim_text(calendar_id, ticket, claim.author),
        pub=claim.get_text("ticketPub"),
        sig=claim.get_text("ticketSig"),
    )
