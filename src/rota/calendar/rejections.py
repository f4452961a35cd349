"""Notices for validly signed entries that failed admission. The Scala apps may display them."""

from rota.calendar.admission import RejectionReason, check_admission
from rota.calendar.changes import MAX_NAME_CHARS
from rota.calendar.entries.ids import compute_digest
from rota.calendar.entries.routine_codec import from_event
from rota.calendar.trust_anchors import TrustAnchors
from rota.errors import RefusedError
from rota.model import Difference, Notice, NoticeKind, Routine, diff_routines
from rota.scala import VerifiedEntry
from rota.text import quote_text, to_single_line


def compute_rejection_id(entry: VerifiedEntry, anchors: TrustAnchors) -> str:
    """Return the notice id for `entry`. It is not `entry.id`, which a valid entry may share."""
    return "refused-" + compute_digest(anchors.calendar_id, entry.build_signed_text().decode())


def build_rejected_entry_notice(
    entry: VerifiedEntry, anchors: TrustAnchors, at_ms: int, default_zone: str
) -> Notice:
    """Return the owner's notice for an `entry` that failed admission at `at_ms`."""
    rejection = check_admission(entry, anchors)
    notice_id = compute_rejection_id(entry, anchors)
    author = {anchors.owner: "you", anchors.session: "the session"}.get(entry.author, entry.author)
    if entry.type == "event.put":
        subject = f"the event {quote_text(entry.get_text('title'), MAX_NAME_CHARS)}"
    else:
        subject = f"an entry of type {to_single_line(entry.type, MAX_NAME_CHARS)}"
    field_differences: tuple[Difference, ...] = ()
    if rejection is RejectionReason.NO_SESSION_FIELD:
        remediation = (
            f"Set that field in the app, or adopt the event with `rota approve {notice_id}`."
        )
        field_differences = diff_routines(None, from_event(entry.payload, default_zone)[0])
    elif entry.author == anchors.owner:
        remediation = "If you meant it, make the change with Rota."
    else:
        remediation = (
            "Someone may hold a key to this calendar; adding the session anew makes a new one."
        )
    return Notice(
        id=notice_id,
        kind=NoticeKind.REFUSED_ENTRY,
        at_ms=at_ms,
        title=f"Rota ignored {subject}",
        text_has_title=True,
        text=(
            f"Rota ignored {subject}, signed by {author}, because {rejection}. "
            f"The Scala apps may still show it. {remediation}"
        ),
        differences=field_differences,
    )


def extract_adoptable_routine(
    entry: VerifiedEntry, anchors: TrustAnchors, default_zone: str
) -> Routine:
    """Return the routine to re-sign for an owner event that lacks only its `session` field."""
    if check_admission(entry, anchors) is not RejectionReason.NO_SESSION_FIELD:
        raise RefusedError(
            "Only an event of your own that lacks its `session` field can be adopted. "
            "Dismiss this notice instead."
        )
    routine, validation_error = from_event(entry.payload, default_zone)
    if validation_error:
        raise RefusedError(f"This event cannot be adopted as it is. {validation_error}")
    return routine
