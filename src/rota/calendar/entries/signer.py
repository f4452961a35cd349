"""Stamps and signs new entries, for a calendar or any other log with one owner.

Stamps are logical timestamps. Only the owner's clock advances `wall`, so a member's clock skew
has no effect, and the owner wins concurrent edits.
"""

from typing import NamedTuple

from rota.calendar.entries.ids import MAX_TIME_MS, compute_entry_id
from rota.errors import RefusedError
from rota.scala import BadEntryError, Payload, SigningKey, Stamp, VerifiedEntry, is_portable

# The start of 2200. Below `MAX_OWNER_WALL`, so the owner can always exceed a member's stamp.
MAX_MEMBER_WALL = 7_258_118_400_000
MAX_OWNER_WALL = MAX_TIME_MS
# Fits a signed 32-bit integer, which another engine may use for the counter.
MAX_COUNTER = 2**31 - 1

ZERO_STAMP = Stamp(0, 0)


class EntryDraft(NamedTuple):
    """The type and payload of an entry before it is stamped and signed."""

    type: str
    payload: Payload


def is_within_limits(stamp: Stamp, *, by_owner: bool) -> bool:
    max_wall = MAX_OWNER_WALL if by_owner else MAX_MEMBER_WALL
    return 0 <= stamp.wall <= max_wall and 0 <= stamp.ctr <= MAX_COUNTER


def compute_next_stamp(highest_stamp: Stamp, now_ms: int, *, by_owner: bool) -> Stamp:
    """Return a stamp above `highest_stamp`. Raise RefusedError if it exceeds the author's limit."""
    if by_owner:
        stamp = Stamp(max(now_ms, highest_stamp.wall + 1), 0)
    elif highest_stamp.ctr < MAX_COUNTER:
        stamp = Stamp(highest_stamp.wall, highest_stamp.ctr + 1)
    else:
        stamp = Stamp(highest_stamp.wall + 1, 0)
    if not is_within_limits(stamp, by_owner=by_owner):
        raise RefusedError(
            "An entry's timestamp is at the limit, so no entry can follow it. A key may "
            "have leaked. Remove the session and add it again, which makes a new calendar."
        )
    return stamp


class EntrySigner:
    """Signs drafts for one author in one log, with strictly increasing stamps."""

    def __init__(
        self,
        log_id: str,
        signing_key: SigningKey,
        *,
        by_owner: bool,
        highest_stamp: Stamp = ZERO_STAMP,
    ) -> None:
        self._log_id = log_id
        self._signing_key = signing_key
        self._by_owner = by_owner
        self.highest_stamp = highest_stamp

    def sign(self, draft: EntryDraft, now_ms: int) -> VerifiedEntry:
        """Stamp and sign `draft`. Raise BadEntryError if it is non-portable or exceeds a limit."""
        if not is_portable(draft.payload):
            raise BadEntryError(
                f"The {draft.type} payload has a number or key that Scala's apps would sign "
                "differently. Use ASCII keys, and fewer decimals."
            )
        stamp = compute_next_stamp(self.highest_stamp, now_ms, by_owner=self._by_owner)
        identifier = compute_entry_id(
            self._log_id, now_ms, self._signing_key.address, stamp, *draft
        )
        entry = self._signing_key.sign(identifier, draft.type, stamp, draft.payload)
        self.highest_stamp = stamp
        return entry
