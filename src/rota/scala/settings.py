"""Folds a calendar's settings: name, schema, flags, roles and invites.

Each setting stores its full history, so permissions can be queried at any sort key, and a late
entry rolls back only the settings entries that follow it.
"""

from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from rota.scala.entry import SortKey
from rota.scala.invites import has_valid_ticket_signature
from rota.scala.signing import VerifiedEntry

SETTINGS_TYPES = frozenset({"cal.meta", "member.set", "member.invite", "member.claim"})

_DEFAULTS: dict[str, Any] = {
    "name": "",
    "color": "",
    "description": "",
    "schema": [],
    "owner": "",
    "open": True,
    "collab": False,
    "rolesConfigured": False,
    "role": "",
    "invite": "",
    "spent": False,
}
_PERMISSION_SETTINGS = frozenset({"owner", "open", "collab", "role"})
_ROLE_AFTER_SET = {"editor": "editor", "admin": "editor", "viewer": "viewer", "remove": ""}
_ROLE_AFTER_INVITE = {"editor": "editor", "viewer": "viewer", "revoke": ""}

get_sort_key = attrgetter("sort_key")


class SettingChange(NamedTuple):
    """One setting that an entry changed. `subject` is a role's member or an invite's ticket."""

    setting: str
    subject: str
    before: Any
    after: Any


class CalendarSettings:
    """The current and historical values of one calendar's settings."""

    def __init__(self, calendar_id: str) -> None:
        self._calendar_id = calendar_id
        self._entries: list[VerifiedEntry] = []
        self._effects: dict[str, list[SettingChange]] = {}
        self._histories: dict[tuple[str, str], list[tuple[SortKey, Any]]] = {}
        self.roles: dict[str, str] = {}
        self.invites: dict[str, str] = {}

    def get(self, setting: str, subject: str = "", *, before: SortKey | None = None) -> Any:
        """Return the current value of `setting`, or its value just before the key `before`."""
        history = self._histories.get((setting, subject))
        if not history:
            return _DEFAULTS[setting]
        if before is None or history[-1][0] < before:
            return history[-1][1]
        index = bisect_left(history, before, key=itemgetter(0))
        return history[index - 1][1] if index else _DEFAULTS[setting]

    def is_privileged(self, author: str, sort_key: SortKey) -> bool:
        return bool(
            self.get("owner", before=sort_key) == author
            or self.get("role", author, before=sort_key) == "editor"
        )

    def may_write(self, entry: VerifiedEntry, *, creator: str, is_creation: bool) -> bool:
        """Return whether the author of `entry` could add an event, or modify one by `creator`."""
        author, sort_key = entry.author, entry.sort_key
        if self.is_privileged(author, sort_key):
            return True
        if self.get("role", author, before=sort_key) == "viewer":
            return False
        if is_creation:
            return bool(self.get("open", before=sort_key))
        return author == creator or bool(self.get("collab", before=sort_key))

    def iter_since(self, start: SortKey) -> Iterator[tuple[VerifiedEntry, list[SettingChange]]]:
        """Yield each entry from `start` on, with the setting changes that it made."""
        for entry in self._entries[bisect_left(self._entries, start, key=get_sort_key) :]:
            yield entry, self._effects[entry.id]

    def insert(self, entries: list[VerifiedEntry]) -> SortKey | None:
        """Insert sorted `entries`. Return the first sort key with changed permissions, or None."""
        start = entries[0].sort_key
        permission_changes_before = self._list_permission_changes(start)
        for entry in sorted(self._roll_back_to(start) + entries, key=get_sort_key):
            self._entries.append(entry)
            self._effects[entry.id] = []
            self._apply_entry(entry)
        return min(
            permission_changes_before ^ self._list_permission_changes(start), default=(None,)
        )[0]

    def _list_permission_changes(self, start: SortKey) -> set[tuple[SortKey, SettingChange]]:
        return {
            (entry.sort_key, effect)
            for entry, effects in self.iter_since(start)
            for effect in effects
            if effect.setting in _PERMISSION_SETTINGS
        }

    def _roll_back_to(self, start: SortKey) -> list[VerifiedEntry]:
        undone_entries = []
        while self._entries and self._entries[-1].sort_key >= start:
            entry = self._entries.pop()
            for effect in reversed(self._effects.pop(entry.id)):
                self._histories[effect.setting, effect.subject].pop()
                self._update_role_index(effect.setting, effect.subject, effect.before)
            undone_entries.append(entry)
        return undone_entries

    def _set_value(self, entry: VerifiedEntry, setting: str, value: Any, subject: str = "") -> None:
        before = self.get(setting, subject)
        # Lists are always replaced: [1] == [True] in Python, but not in JSON.
        if before != value or isinstance(value, list):
            self._histories.setdefault((setting, subject), []).append((entry.sort_key, value))
            self._effects[entry.id].append(SettingChange(setting, subject, before, value))
            self._update_role_index(setting, subject, value)

    def _update_role_index(self, setting: str, subject: str, role: Any) -> None:
        if setting in ("role", "invite"):
            role_index = self.roles if setting == "role" else self.invites
            if role:
                role_index[subject] = role
            else:
                del role_index[subject]

    def _apply_entry(self, entry: VerifiedEntry) -> None:
        if entry.type == "member.claim":
            self._apply_claim(entry)
            return
        if entry.type == "cal.meta" and not self.get("owner"):
            self._set_value(entry, "owner", entry.author)
        if entry.author != self.get("owner") and self.roles.get(entry.author) != "editor":
            return
        if entry.type == "cal.meta":
            self._apply_metadata(entry)
        elif entry.type == "member.set":
            self._apply_member_role(entry)
        else:
            self._apply_invite(entry)

    def _apply_metadata(self, entry: VerifiedEntry) -> None:
        payload = entry.payload
        for setting in ("name", "color", "description"):
            if isinstance(payload.get(setting), str):
                self._set_value(entry, setting, payload[setting])
        if isinstance(payload.get("schema"), list):
            self._set_value(entry, "schema", payload["schema"])
        if "open" in payload:
            self._set_value(entry, "open", payload["open"] is not False)
        if "collab" in payload:
            self._set_value(entry, "collab", payload["collab"] is True)

    def _apply_member_role(self, entry: VerifiedEntry) -> None:
        member, role = entry.get_text("member"), _ROLE_AFTER_SET.get(entry.get_text("role"))
        if member and member != self.get("owner"):
            self._set_value(entry, "rolesConfigured", True)
            if role is not None:
                self._set_value(entry, "role", role, member)

    def _apply_invite(self, entry: VerifiedEntry) -> None:
        ticket, role = entry.get_text("ticket"), _ROLE_AFTER_INVITE.get(entry.get_text("role"))
        if ticket and role is not None and not self.get("spent", ticket):
            self._set_value(entry, "invite", role, ticket)

    def _apply_claim(self, entry: VerifiedEntry) -> None:
        ticket = entry.get_text("ticket")
        role = self.invites.get(ticket)
        if (
            role
            and entry.author != self.get("owner")
            and has_valid_ticket_signature(self._calendar_id, entry)
        ):
            self._set_value(entry, "role", role, entry.author)
            self._set_value(entry, "invite", "", ticket)
            self._set_value(entry, "spent", True, ticket)
            self._set_value(entry, "rolesConfigured", True)
