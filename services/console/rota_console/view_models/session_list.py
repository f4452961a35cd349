"""The list of sessions, with the display name and colour of each."""

import zlib
from collections import Counter
from collections.abc import Sequence

from rota.errors import NotFoundError
from rota.session_name import SessionName
from rota.v1.session_pb2 import Session

# static/base.css defines one class per colour.
COLOUR_COUNT = 8


class SessionList:
    """All sessions, sorted by name. `scheduled` lists those that have a calendar."""

    def __init__(self, sessions: Sequence[Session] = ()) -> None:
        self.sessions = sorted(sessions, key=lambda item: (item.announcement.name, item.machine))
        self.scheduled = [session for session in self.sessions if session.calendar_id]
        name_counts = Counter(session.announcement.name for session in self.sessions)
        self._display_names = {
            session.full_name: session.announcement.name
            for session in self.sessions
            if name_counts[session.announcement.name] == 1
        }
        self._colour_classes = _assign_colours([session.full_name for session in self.sessions])

    @property
    def zone(self) -> str:
        """The most common time zone of the scheduled sessions, or an empty string."""
        zone_counts = Counter(session.policy.zone for session in self.scheduled)
        return zone_counts.most_common(1)[0][0] if zone_counts else ""

    def get_display_name(self, full_name: str) -> str:
        """Return `full_name` without the machine, unless the session name is ambiguous."""
        return self._display_names.get(full_name, full_name)

    def get_colour_class(self, full_name: str) -> str:
        return self._colour_classes.get(full_name, "")

    def find(self, name: str) -> Session:
        """Return the session with the full or unique short `name`, or raise NotFoundError."""
        query = SessionName.parse(name)
        matches = [
            session
            for session in self.sessions
            if query.matches(session.machine, session.announcement.name)
        ]
        if len(matches) == 1 or (matches and query.machine):
            return matches[0]
        raise NotFoundError(
            f"There is no such session: {name[:80]!r}. The Machines page lists them all."
        )


def _assign_colours(names: Sequence[str]) -> dict[str, str]:
    """Map `names` to CSS classes by hash, for stability. A colour repeats only if all are used."""
    colour_classes, unused_indexes = {}, set[int]()
    for name in names:
        unused_indexes = unused_indexes or set(range(COLOUR_COUNT))
        name_hash = zlib.crc32(name.encode())
        colour_index = next(
            candidate
            for offset in range(COLOUR_COUNT)
            if (candidate := (name_hash + offset) % COLOUR_COUNT) in unused_indexes
        )
        unused_indexes.remove(colour_index)
        colour_classes[name] = f"colour-{colour_index}"
    return colour_classes
