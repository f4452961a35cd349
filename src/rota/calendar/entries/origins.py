"""Records which owner entries from earlier calendars a new calendar already includes.

An owner device that stores any other entry of an earlier calendar copies it to the new one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rota.calendar.entries import entry_types, ids
from rota.calendar.entries.payload_reader import PayloadReader
from rota.calendar.entries.signer import EntryDraft
from rota.scala import Entry

# About 30 KB.
MAX_HASHES_PER_ENTRY = 2_000


def hash_id(identifier: str) -> str:
    return ids.compute_digest(identifier)[:12]


@dataclass
class Origin:
    """An earlier calendar, with the hashes of the entries that were migrated from it."""

    calendar_id: str
    # Whether its policy was copied to the new calendar.
    has_policy: bool
    # `hash_id` of each included owner entry, and of each routine id known at migration time.
    included_hashes: set[str] = field(default_factory=set)

    def build_drafts(self) -> list[EntryDraft]:
        hashes = sorted(self.included_hashes)
        header = {"calendar": self.calendar_id, "policy": self.has_policy}
        return [
            EntryDraft(
                entry_types.ORIGIN,
                header | {"included": hashes[start : start + MAX_HASHES_PER_ENTRY]},
            )
            for start in range(0, len(hashes), MAX_HASHES_PER_ENTRY)
        ]


class OriginIndex:
    """Indexes `rota.origin` entries by the id of the earlier calendar."""

    def __init__(self) -> None:
        self._origins: dict[str, Origin] = {}
        # By earlier calendar: its first `rota.origin` entry, which follows the copied routines.
        self._first_entries: dict[str, Entry] = {}

    def add(self, entry: Entry) -> None:
        reader, calendar_id = PayloadReader(entry.payload), entry.get_text("calendar")
        origin = self._origins.setdefault(calendar_id, Origin(calendar_id, has_policy=False))
        origin.has_policy |= reader.read_bool("policy")
        origin.included_hashes.update(map(str, reader.read_list("included")))
        if entry.sort_key < self._first_entries.setdefault(calendar_id, entry).sort_key:
            self._first_entries[calendar_id] = entry

    def list_oldest_first(self) -> Iterable[Origin]:
        return sorted(self._origins.values(), key=self.get_move_wall)

    def get_move_wall(self, origin: Origin) -> int:
        return self._first_entries[origin.calendar_id].wall
