"""The trusted values against which a calendar's entries are admitted and attributed."""

from dataclasses import dataclass

from rota.model import Author
from rota.scala import Entry, Stamp


@dataclass(frozen=True, slots=True)
class TrustAnchors:
    """A calendar's trusted values from the fleet log. `owner` and `session` are addresses."""

    calendar_id: str
    owner: str
    session: str
    first_stamp: Stamp
    name: str = ""

    def get_author_role(self, entry: Entry) -> Author:
        """Return the role of the author of an admitted `entry`."""
        return Author.OWNER if entry.author == self.owner else Author.SESSION


def format_session_field(name: str, calendar_id: str) -> str:
    """Return the `session` field value that binds an app-signed event to `calendar_id`."""
    return f"{name}@{calendar_id}"
