"""Index of the calendar changes whose author is not the owner.

A change is the difference between the states immediately before and after one entry, in log
order. It is independent of the writing program and of arrival order, and an edit that is
reverted immediately is still reported.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rota.calendar.entries.ids import get_written_ms
from rota.calendar.entries.run_summaries import parse_run_item_id
from rota.calendar.routines import RoutineIndex
from rota.calendar.trust_anchors import TrustAnchors
from rota.model import Difference, Version, diff_routines
from rota.scala import (
    EVENT_TYPES,
    Fold,
    FoldUpdate,
    SettingChange,
    SortKey,
    VerifiedEntry,
    encode_canonical,
)
from rota.text import to_single_line

# Any payload key or value may be up to 64 KB; notices truncate them to these lengths.
MAX_NAME_CHARS = 80
_MAX_VALUE_CHARS = 2_000

_KEY_LEAK_WARNING = "Rota never does this, so the session's key may have leaked."
_ITEM_TYPES = frozenset({"ext", "ext.del", "event.rsvp"})
_SETTING_LABELS = {
    "name": "calendar name",
    "color": "calendar color",
    "description": "calendar description",
    "schema": "calendar fields",
    "owner": "calendar owner",
    "open": "open to any reader",
    "collab": "editable by any reader",
    "role": "role of",
    "invite": "invite",
}
_SETTINGS_TITLES = {
    "cal.meta": "The session changed the calendar's settings",
    "member.set": "The session changed a role",
    "member.invite": "The session changed an invite",
    "member.claim": "The session claimed an invite",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionChange:
    """The change made by one entry. `before` and `after` are set for a routine that has them."""

    id: str
    at_ms: int
    title: str
    text: str = ""
    differences: tuple[Difference, ...] = ()
    routine: str = ""
    before: Version | None = None
    after: Version | None = None
    # The due time of the run whose result was modified. Only the store has the previous result.
    run_due_ms: int | None = None


class ChangeIndex(Mapping[str, SessionChange]):
    """Maps entry id to `SessionChange`, in log order. Values are built on access."""

    def __init__(self, fold: Fold, anchors: TrustAnchors, routines: RoutineIndex) -> None:
        self._fold = fold
        self._anchors = anchors
        self._routines = routines
        self._entries_by_id: dict[str, VerifiedEntry] = {}
        self._entries_by_event: dict[str, list[VerifiedEntry]] = {}
        self._effects: dict[str, list[SettingChange]] = {}

    def __getitem__(self, entry_id: str) -> SessionChange:
        entry = self._entries_by_id[entry_id]
        if entry.type in _ITEM_TYPES:
            return _build_item_change(entry)
        if entry.type in EVENT_TYPES and (after := self._routines.get_version(entry_id)):
            return _build_routine_change(self._routines.get_previous_version(entry_id), after)
        return _build_settings_change(entry, self._effects[entry_id], self._anchors)

    def __contains__(self, entry_id: object) -> bool:
        return entry_id in self._entries_by_id

    def __iter__(self) -> Iterator[str]:
        return (
            entry.id
            for entry in sorted(self._entries_by_id.values(), key=lambda entry: entry.sort_key)
        )

    def __len__(self) -> int:
        return len(self._entries_by_id)

    def get_entry(self, entry_id: str) -> VerifiedEntry:
        """Return the entry for `entry_id` without building its `SessionChange`."""
        return self._entries_by_id[entry_id]

    def refresh(self, added_entries: list[VerifiedEntry], update: FoldUpdate) -> list[str]:
        """Apply a fold `update`. Return the ids of the new changes, in log order."""
        new_entries = [
            entry
            for entry in added_entries
            if entry.type in _ITEM_TYPES and entry.author != self._anchors.owner
        ]
        self._entries_by_id.update((entry.id, entry) for entry in new_entries)
        if update.settings:
            new_entries += self._refresh_settings(update.settings)
        for event_id, start in update.events.items():
            new_entries += self._refresh_event(event_id, start)
        return [entry.id for entry in sorted(new_entries, key=lambda entry: entry.sort_key)]

    def _refresh_settings(self, start: SortKey) -> list[VerifiedEntry]:
        new_entries = []
        for entry, effects in self._fold.settings.iter_since(start):
            was_indexed = self._entries_by_id.pop(entry.id, None)
            self._effects.pop(entry.id, None)
            reportable_effects = [effect for effect in effects if _is_reportable(effect)]
            if (
                reportable_effects
                and entry.author != self._anchors.owner
                and not self._is_session_join(entry, reportable_effects)
            ):
                self._entries_by_id[entry.id], self._effects[entry.id] = entry, reportable_effects
                if not was_indexed:
                    new_entries.append(entry)
        return new_entries

    def _is_session_join(self, entry: VerifiedEntry, effects: list[SettingChange]) -> bool:
        """Return whether `entry` is the session's claim of an editor invite, which is expected."""
        return (
            entry.type == "member.claim"
            and entry.author == self._anchors.session
            and any(effect.setting == "invite" and effect.before == "editor" for effect in effects)
        )

    def _refresh_event(self, event_id: str, start: SortKey) -> list[VerifiedEntry]:
        event_entries = self._entries_by_event.setdefault(event_id, [])
        previous_ids = set()
        while event_entries and event_entries[-1].sort_key >= start:
            previous_ids.add(self._entries_by_id.pop(event_entries.pop().id).id)
        writes = self._fold.get_writes(event_id) if event_id in self._routines else ()
        new_entries = []
        for index in range(
            bisect_left(writes, start, key=lambda entry: entry.sort_key), len(writes)
        ):
            entry = writes[index]
            if entry.author != self._anchors.owner and not (
                index and _is_duplicate_write(writes[index - 1], entry)
            ):
                event_entries.append(entry)
                self._entries_by_id[entry.id] = entry
                if entry.id not in previous_ids:
                    new_entries.append(entry)
        return new_entries


def _is_json_equal(before: Any, after: Any) -> bool:
    # In Python 1 == True; in JSON they differ.
    return bool(before == after) and encode_canonical([before]) == encode_canonical([after])


def _is_duplicate_write(before: VerifiedEntry, after: VerifiedEntry) -> bool:
    return before.type == after.type and _is_json_equal(before.payload, after.payload)


def _is_reportable(effect: SettingChange) -> bool:
    return effect.setting in _SETTING_LABELS and not _is_json_equal(effect.before, effect.after)


def _build_routine_change(before: Version | None, after: Version) -> SessionChange:
    field_differences = diff_routines(before.routine if before else None, after.routine)
    if after.invalid:
        text = f"It is invalid, and does not run: {to_single_line(after.invalid, _MAX_VALUE_CHARS)}"
    else:
        text = "" if field_differences else "Nothing that decides how it runs is different."
    title = to_single_line(after.routine.title, MAX_NAME_CHARS)
    return SessionChange(
        id=after.id,
        at_ms=after.written_ms,
        title=f'The session {_get_change_verb(before, after, field_differences)} "{title}"',
        text=text,
        differences=field_differences,
        routine=after.routine.id,
        before=before,
        after=after,
    )


def _get_change_verb(
    before: Version | None, after: Version, field_differences: tuple[Difference, ...]
) -> str:
    if after.routine.removed:
        return "removed"
    if before is None:
        return "added"
    if before.routine.removed:
        return "restored"
    if len(field_differences) == 1 and before.routine.enabled != after.routine.enabled:
        return "resumed" if after.routine.enabled else "paused"
    return "changed"


def _build_settings_change(
    entry: VerifiedEntry, effects: list[SettingChange], anchors: TrustAnchors
) -> SessionChange:
    return SessionChange(
        id=entry.id,
        at_ms=get_written_ms(entry),
        title=_SETTINGS_TITLES[entry.type],
        text=(
            f"{_KEY_LEAK_WARNING} `rota session grant {anchors.name or 'NAME'}` puts roles, "
            "invites, flags and fields right."
        ),
        differences=tuple(map(_build_setting_difference, effects)),
    )


def _build_setting_difference(effect: SettingChange) -> Difference:
    label = f"{_SETTING_LABELS[effect.setting]} {to_single_line(effect.subject, MAX_NAME_CHARS)}"
    before, after = effect.before, effect.after
    if effect.setting == "schema":
        # Show only the differing fields, or the full schema if only their order differs.
        declared_fields = [{_format_value(field) for field in fields} for fields in (before, after)]
        if declared_fields[0] != declared_fields[1]:
            before = " ".join(sorted(declared_fields[0] - declared_fields[1]))
            after = " ".join(sorted(declared_fields[1] - declared_fields[0]))
    return Difference(label.strip(), _format_value(before), _format_value(after))


def _build_item_change(entry: VerifiedEntry) -> SessionChange:
    """Describe `entry` without context: its target may be a run summary that is not loaded."""
    routine_id, text = entry.get_text("target"), _KEY_LEAK_WARNING
    due_ms, is_delete = None, entry.type == "ext.del"
    after = "deleted" if is_delete else _format_value(entry.payload.get("data"))
    if entry.type == "event.rsvp":
        routine_id, action_text = entry.get_text("eventId"), "answered an invitation"
        difference = Difference("answer", "", _format_value(entry.get_text("status")))
    elif run := parse_run_item_id(entry.get_text("id")):
        routine_id, due_ms = run
        action_text = "deleted a run result" if is_delete else "rewrote a run result"
        difference = Difference("result", "", after)
        text += " The Scala apps follow it; `rota runs` still shows what was recorded."
    else:
        action_text = "deleted a comment" if is_delete else "posted a comment"
        difference = Difference(
            f"comment {to_single_line(entry.get_text('id'), MAX_NAME_CHARS)}", "", after
        )
    return SessionChange(
        id=entry.id,
        at_ms=get_written_ms(entry),
        title=f"The session {action_text}",
        text=text,
        differences=(difference,),
        routine=to_single_line(routine_id, MAX_NAME_CHARS),
        run_due_ms=due_ms,
    )


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = value if isinstance(value, str) else encode_canonical([value])[1:-1].decode()
    return to_single_line(text, _MAX_VALUE_CHARS)
