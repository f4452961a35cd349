"""Entries that create a calendar, add its session as the editor, and repair its settings."""

from rota.calendar.entries.routine_schema import build_schema
from rota.calendar.entries.signer import EntryDraft
from rota.calendar.trust_anchors import TrustAnchors, format_session_field
from rota.scala import CalendarSettings, Payload, SigningKey, build_claim_payload, encode_canonical


def build_calendar_creation(calendar_id: str, session_name: str) -> EntryDraft:
    """Return the owner's first entry, whose stamp becomes `TrustAnchors.first_stamp`."""
    return EntryDraft(
        "cal.meta", {"name": session_name, **_build_required_settings(calendar_id, session_name)}
    )


def build_invite(ticket_address: str) -> EntryDraft:
    return EntryDraft("member.invite", {"ticket": ticket_address, "role": "editor"})


def build_claim(calendar_id: str, ticket: SigningKey, member: str) -> EntryDraft:
    """Return the session's first entry, which must be stamped after the invite."""
    return EntryDraft("member.claim", build_claim_payload(calendar_id, ticket, member))


def build_repairs(settings: CalendarSettings, anchors: TrustAnchors) -> list[EntryDraft]:
    """Return the owner drafts, if any, that restore the flags, schema, roles and invites."""
    drafts = []
    required_settings = _build_required_settings(anchors.calendar_id, anchors.name)
    current_settings = {setting: settings.get(setting) for setting in required_settings}
    if encode_canonical(current_settings) != encode_canonical(required_settings):
        drafts.append(EntryDraft("cal.meta", required_settings))
    for ticket in sorted(settings.invites):
        drafts.append(EntryDraft("member.invite", {"ticket": ticket, "role": "revoke"}))
    for member in sorted(settings.roles.keys() - {anchors.session}):
        drafts.append(EntryDraft("member.set", {"member": member, "role": "remove"}))
    if anchors.session and settings.roles.get(anchors.session) != "editor":
        drafts.append(EntryDraft("member.set", {"member": anchors.session, "role": "editor"}))
    return drafts


def _build_required_settings(calendar_id: str, session_name: str) -> Payload:
    fields = build_schema(format_session_field(session_name, calendar_id))
    return {"open": False, "collab": False, "schema": fields}
