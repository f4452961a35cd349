"""Scala's fold: computes a calendar's state from its log, matching Scala including its flaws.

Scala makes one pass over the sorted log. Here each event stores its own writes and looks up the
permissions at each write, so the cost of a new entry is independent of the calendar's size and of
arrival order. Only a late permission change reprocesses the events written after it.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rota.scala.entry import Payload, SortKey
from rota.scala.settings import SETTINGS_TYPES, CalendarSettings, get_sort_key
from rota.scala.signing import VerifiedEntry

EVENT_TYPES = frozenset({"event.put", "event.del"})

_EXPORTED_SETTINGS = (
    *("name", "color", "description", "schema", "owner"),
    *("rolesConfigured", "open", "collab"),
)
_ITEM_FIELDS = ("ns", "kind", "target", "id")


@dataclass(slots=True)
class FoldUpdate:
    """The sort key from which the settings and each event were folded again by `Fold.add`."""

    settings: SortKey | None = None
    events: dict[str, SortKey] = field(default_factory=dict)
    # The number of existing entries that were processed again.
    refolded_count: int = 0


class Fold:
    """An incremental fold of one calendar's verified entries."""

    def __init__(self, calendar_id: str, entries: Iterable[VerifiedEntry] = ()) -> None:
        self.calendar_id = calendar_id
        self.settings = CalendarSettings(calendar_id)
        self.entries: dict[str, VerifiedEntry] = {}
        self._all_writes: list[VerifiedEntry] = []
        self._writes: dict[str, list[VerifiedEntry]] = {}
        self._accepted: dict[str, list[VerifiedEntry]] = {}
        self.add(entries)

    def add(self, entries: Iterable[VerifiedEntry]) -> FoldUpdate:
        """Add `entries` in any order. As in Scala, the first entry with a given id is kept."""
        new_entries = []
        for entry in entries:
            if entry.id not in self.entries:
                self.entries[entry.id] = entry
                new_entries.append(entry)
        new_entries.sort(key=get_sort_key)
        update = FoldUpdate()
        if settings := [entry for entry in new_entries if entry.type in SETTINGS_TYPES]:
            update.settings = settings[0].sort_key
            update.refolded_count += sum(1 for _ in self.settings.iter_since(update.settings))
            if permissions_changed_at := self.settings.insert(settings):
                for entry in _slice_from(self._all_writes, permissions_changed_at):
                    update.events.setdefault(entry.get_text("id"), entry.sort_key)
        for entry in new_entries:
            if entry.type in EVENT_TYPES and (event_id := entry.get_text("id")):
                sort_key = entry.sort_key
                update.refolded_count -= 1
                _insert_sorted(self._all_writes, entry, sort_key)
                _insert_sorted(self._writes.setdefault(event_id, []), entry, sort_key)
                if sort_key < update.events.setdefault(event_id, sort_key):
                    update.events[event_id] = sort_key
        for event_id, start in update.events.items():
            update.refolded_count += self._fold_event(event_id, start)
        return update

    def get_writes(self, event_id: str) -> Sequence[VerifiedEntry]:
        """Return the accepted puts of `event_id`, oldest first, followed by its delete if any."""
        return self._accepted.get(event_id, ())

    def list_events_written_since(self, start: SortKey) -> set[str]:
        return {entry.get_text("id") for entry in _slice_from(self._all_writes, start)}

    def is_deleted(self, event_id: str) -> bool:
        writes = self.get_writes(event_id)
        return bool(writes) and writes[-1].type == "event.del"

    def build_state(self) -> dict[str, Any]:
        """Return the calendar state in the JSON structure that Scala's engines return."""
        # Rota does not use RSVPs or `ext` items, so they are folded only here.
        extension_entries = sorted(
            (
                entry
                for entry in self.entries.values()
                if entry.type in ("event.rsvp", "ext", "ext.del")
            ),
            key=get_sort_key,
        )
        return {
            "id": self.calendar_id,
            **{setting: self.settings.get(setting) for setting in _EXPORTED_SETTINGS},
            "roles": dict(self.settings.roles),
            "invites": dict(self.settings.invites),
            "events": self._build_events(_fold_replies(extension_entries)),
            "ext": self._fold_items(extension_entries),
        }

    def _fold_event(self, event_id: str, start: SortKey) -> int:
        """Fold the writes of `event_id` from `start` on, and return their count."""
        accepted = self._accepted.setdefault(event_id, [])
        while accepted and accepted[-1].sort_key >= start:
            accepted.pop()
        later_writes = _slice_from(self._writes[event_id], start)
        for entry in later_writes:
            if accepted and accepted[-1].type == "event.del":
                break
            creator = accepted[0].author if accepted else ""
            is_creation = not accepted and entry.type == "event.put"
            if self.settings.may_write(entry, creator=creator, is_creation=is_creation):
                accepted.append(entry)
        return len(later_writes)

    def _build_events(self, replies: dict[str, dict[str, str]]) -> list[Payload]:
        events = []
        for event_id, writes in sorted(self._accepted.items()):
            if writes and writes[-1].type == "event.put":
                derived_fields = {"calendarId": self.calendar_id, "creatorId": writes[0].author}
                event = writes[-1].payload | derived_fields
                if replies.get(event_id):
                    event["rsvps"] = replies[event_id]
                events.append(event)
        return events

    def _fold_items(self, entries: list[VerifiedEntry]) -> dict[str, list[Payload]]:
        items: dict[str, Payload] = {}
        for entry in entries:
            if entry.type == "ext" and all(map(entry.get_text, _ITEM_FIELDS)):
                item = items.setdefault(entry.get_text("id"), _build_item(entry))
                if item["author"] == entry.author:
                    item["data"] = entry.payload.get("data")
        for entry in entries:
            deleted_item = items.get(entry.get_text("id")) if entry.type == "ext.del" else None
            if deleted_item and (
                deleted_item["author"] == entry.author
                or self.settings.is_privileged(entry.author, entry.sort_key)
            ):
                del items[deleted_item["id"]]
        by_target: dict[str, list[Payload]] = {}
        for item in items.values():
            if not self.is_deleted(item["target"]):
                by_target.setdefault(item["target"], []).append(item)
        return by_target


def fold_entries(calendar_id: str, entries: Iterable[VerifiedEntry]) -> dict[str, Any]:
    return Fold(calendar_id, entries).build_state()


def _insert_sorted(entries: list[VerifiedEntry], entry: VerifiedEntry, sort_key: SortKey) -> None:
    if entries and sort_key < entries[-1].sort_key:
        insort(entries, entry, key=get_sort_key)
    else:
        entries.append(entry)


def _slice_from(entries: list[VerifiedEntry], start: SortKey) -> list[VerifiedEntry]:
    return entries[bisect_left(entries, start, key=get_sort_key) :]


def _fold_replies(entries: list[VerifiedEntry]) -> dict[str, dict[str, str]]:
    replies: dict[str, dict[str, str]] = {}
    for entry in entries:
        if entry.type == "event.rsvp":
            statuses = replies.setdefault(entry.get_text("eventId"), {})
            if status := entry.get_text("status"):
                statuses[entry.author] = status
            else:
                statuses.pop(entry.author, None)
    return replies


def _build_item(entry: VerifiedEntry) -> Payload:
    fields = {key: entry.payload[key] for key in _ITEM_FIELDS}
    return fields | {"author": entry.author, "hlc": entry.to_json()["hlc"]}
