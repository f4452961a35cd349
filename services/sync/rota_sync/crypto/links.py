"""`scala://join` links, which contain a calendar's key and optionally an invite ticket."""

import base64
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, urlencode

from rota.errors import BadInputError
from rota.scala.signing import GROUP_ORDER

_PREFIX = "scala://join?"
# A link must fit in a QR code, whose capacity is under 3,000 bytes.
MAX_LINK_CHARS = 4096


@dataclass(frozen=True)
class CalendarLink:
    """The fields of a `scala://join` link."""

    calendar_id: str
    key: str = field(repr=False)
    name: str = ""
    # The invite's private key in hex. Empty in a read-only link.
    ticket: str = field(default="", repr=False)


def format_link(link: CalendarLink) -> str:
    key = base64.urlsafe_b64encode(link.key.encode()).decode().rstrip("=")
    query = {"id": link.calendar_id, "key": key, "name": link.name}
    if link.ticket:
        query["inv"] = link.ticket
    return _PREFIX + urlencode(query, quote_via=quote)


def parse_link(text: str) -> CalendarLink:
    """Parse the link `text`. As in the Scala apps, an invalid ticket yields a read-only link."""
    text = text.strip()
    if not text.startswith(_PREFIX) or len(text) > MAX_LINK_CHARS:
        raise _build_link_error()
    query = dict(parse_qsl(text.removeprefix(_PREFIX), keep_blank_values=True))
    try:
        key = base64.urlsafe_b64decode(query.get("key", "") + "==").decode()
    except ValueError:
        raise _build_link_error() from None
    if not key or not query.get("id"):
        raise _build_link_error()
    ticket = query.get("inv", "").lower()
    is_ticket_valid = re.fullmatch("[0-9a-f]{64}", ticket) and 0 < int(ticket, 16) < GROUP_ORDER
    return CalendarLink(query["id"], key, query.get("name", ""), ticket if is_ticket_valid else "")


def _build_link_error() -> BadInputError:
    return BadInputError(
        f"Invalid calendar link: it must start with {_PREFIX}, contain an id and a key, and have "
        f"at most {MAX_LINK_CHARS:,} characters.",
        field="link",
    )
