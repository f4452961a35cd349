"""Notification types, and their size and rate limits."""

from dataclasses import dataclass, field
from enum import StrEnum

from rota.model import DailyWindow, Notice
from rota.text import escape_invisible, to_single_line, truncate_to_bytes

# With a link, this stays within the 4,096 bytes that ntfy shows as text.
MAX_BODY_BYTES = 3_600
MAX_TITLE_CHARS = 120


class NotificationKind(StrEnum):
    """Category of a notification. Each has its own hourly limit."""

    REPLY = "reply"
    NOTICE = "notice"
    REMINDER = "reminder"
    """Written by the session."""
    OWNERS_REMINDER = "owners_reminder"
    OVERFLOW = "overflow"


# Per session. Each kind is counted separately, so that many replies cannot suppress a notice.
MAX_MESSAGES_PER_HOUR = {
    NotificationKind.REPLY: 30,
    NotificationKind.NOTICE: 30,
    NotificationKind.REMINDER: 30,
    NotificationKind.OWNERS_REMINDER: 600,
    NotificationKind.OVERFLOW: 1,
}
REMINDER_KINDS = (NotificationKind.REMINDER, NotificationKind.OWNERS_REMINDER)


@dataclass(frozen=True, slots=True, kw_only=True)
class Notification:
    """A message for the owner, which is sent to every target."""

    id: str
    """Posting an id again sends nothing. A run's message has the run's id."""
    kind: NotificationKind
    session: str = ""
    routine: str = ""
    title: str
    body: str = field(repr=False)
    page: str = ""
    """Its path in the console."""


@dataclass(frozen=True, slots=True, kw_only=True)
class NotificationTarget:
    """An Apprise URL with optional quiet hours (`night`, in the time zone `zone`)."""

    name: str
    url: str = field(repr=False)
    night: str = ""
    zone: str = ""

    def get_quiet_hours_end_ms(self, now_ms: int) -> int | None:
        if not self.night:
            return None
        return DailyWindow.parse(self.night).find_end_ms(now_ms, self.zone or "UTC")


def build_notice_notification(notice: Notice, session: str) -> Notification:
    return Notification(
        # The id is the latest version, so a burst that has grown is notified again.
        id=f"notice/{notice.versions[-1] if notice.versions else notice.id}",
        kind=NotificationKind.NOTICE,
        session=session,
        routine=notice.routine,
        title=notice.title,
        body=notice.text,
        page=f"inbox/{notice.id}",
    )


def sanitize_title(title: str) -> str:
    return to_single_line(title, MAX_TITLE_CHARS)


def sanitize_body(body: str) -> str:
    text = escape_invisible(body[: MAX_BODY_BYTES + 1]).strip()
    if len(text.encode()) <= MAX_BODY_BYTES and len(body) <= MAX_BODY_BYTES:
        return text
    return truncate_to_bytes(text, MAX_BODY_BYTES) + "… [cut]"
