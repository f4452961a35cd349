"""Admission control: the rules that decide which entries a calendar stores and folds.

Scala's fold alone lets any reader backdate an event, or replay the owner's entries from another
calendar. Each verified entry is therefore checked against the trust anchors, independently of
other entries, so the result does not depend on arrival order:

1. Its author is the owner or the session, and its stamp is within that author's limit.
2. It does not sort before the calendar's first entry.
3. The session may not write `event.del`, and each Rota entry type has one authorized author.
4. A Rota id must match the entry's hash, which binds the entry to this calendar.
5. Any other id comes from a Scala app. It is admitted from the owner only: for `event.del`,
   `ext`, `ext.del`, and an `event.put` whose `session` field names this calendar.
6. Of two admitted entries with one id, the lower stamp and signed text takes precedence.

The sync service applies these rules to each entry before storing it (`rota_sync.storage.logs`).
"""

import re
from enum import StrEnum

from rota.calendar.entries import ids
from rota.calendar.entries.entry_types import AUTHORIZED_AUTHOR
from rota.calendar.entries.signer import is_within_limits
from rota.calendar.trust_anchors import TrustAnchors, format_session_field
from rota.model import Author
from rota.scala import VerifiedEntry, get_text_field

_APP_ENTRY_TYPES = frozenset({"event.put", "event.del", "ext", "ext.del"})
# The signed text joins its parts with an unescaped "|", so an id containing "|" could present
# a suffix of a signed payload as the complete payload.
_APP_ID_PATTERN = re.compile(r"[\w.:-]+", re.ASCII)


class RejectionReason(StrEnum):
    """Why an entry is not admitted, as a clause that can follow "because"."""

    UNKNOWN_AUTHOR = "its author is neither the owner nor the session"
    STAMP_OUT_OF_RANGE = "it is dated too far ahead"
    BEFORE_FIRST_ENTRY = "it is dated before the calendar was made"
    SYNC_MESSAGE = "catch-up messages are not stored"
    SESSION_DELETE = "a session may not delete an event for good"
    WRONG_AUTHOR = "its author may not write this type of entry"
    INVALID_ID = "its id was not made for this entry in this calendar"
    SESSION_APP_ID = "the session signed it outside Rota"
    APP_TYPE = "a Scala app may change only events and their comments"
    NO_SESSION_FIELD = "the event's `session` field is not set"
    OTHER_CALENDAR = "the event's `session` field names another calendar"


def check_admission(entry: VerifiedEntry, anchors: TrustAnchors) -> RejectionReason | None:
    """Return the reason to reject `entry`, or None if it is admitted."""
    if entry.author not in (anchors.owner, anchors.session):
        return RejectionReason.UNKNOWN_AUTHOR
    author, stamp = anchors.get_author_role(entry), entry.stamp
    by_owner = author is Author.OWNER
    # With a stamp equal to the first entry's, a lower address would sort first and become owner.
    if stamp < anchors.first_stamp or (stamp == anchors.first_stamp and not by_owner):
        return RejectionReason.BEFORE_FIRST_ENTRY
    if not is_within_limits(stamp, by_owner=by_owner):
        return RejectionReason.STAMP_OUT_OF_RANGE
    if entry.type == "sync.req":
        return RejectionReason.SYNC_MESSAGE
    if entry.type == "event.del" and not by_owner:
        return RejectionReason.SESSION_DELETE
    if AUTHORIZED_AUTHOR.get(entry.type, author) is not author:
        return RejectionReason.WRONG_AUTHOR
    if entry.id.startswith(ids.PREFIX):
        return None if ids.has_valid_id(anchors.calendar_id, entry) else RejectionReason.INVALID_ID
    return _check_app_entry(entry, anchors) if by_owner else RejectionReason.SESSION_APP_ID


def takes_precedence(new_entry: VerifiedEntry, existing_entry: VerifiedEntry) -> bool:
    """Return whether `new_entry` replaces `existing_entry`, an admitted entry with the same id."""
    return (new_entry.stamp, new_entry.build_signed_text()) < (
        existing_entry.stamp,
        existing_entry.build_signed_text(),
    )


def _check_app_entry(entry: VerifiedEntry, anchors: TrustAnchors) -> RejectionReason | None:
    if not _APP_ID_PATTERN.fullmatch(entry.id):
        return RejectionReason.INVALID_ID
    if entry.type not in _APP_ENTRY_TYPES:
        return RejectionReason.APP_TYPE
    if entry.type != "event.put":
        return None
    fields = entry.payload.get("fields")
    session_field = get_text_field(fields, "session") if isinstance(fields, dict) else ""
    if not session_field:
        return RejectionReason.NO_SESSION_FIELD
    return (
        None
        if session_field.endswith(format_session_field("", anchors.calendar_id))
        else RejectionReason.OTHER_CALENDAR
    )
