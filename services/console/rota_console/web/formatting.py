"""Formats timestamps, differences and user agents for display."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from zoneinfo import ZoneInfo

from rota.text import format_count
from rota.units import MINUTE_MS
from rota.v1.routine_pb2 import Difference

# Timestamps from other machines are clamped to this value, so that rendering cannot fail.
_MAX_TIMESTAMP_MS = 250_000_000_000_000
_RELATIVE_DAY_NAMES = {-1: "Yesterday", 0: "Today", 1: "Tomorrow"}
# Order matters: Edge's User-Agent contains "Chrome", Chrome's "Safari", and Android's "Linux".
_BROWSERS = {"Firefox": "Firefox", "Edg": "Edge", "Chrome": "Chrome", "Safari": "Safari"}
_OPERATING_SYSTEMS = ("iPhone", "iPad", "Android", "Mac", "Windows", "Linux")


@dataclass(frozen=True)
class TimeFormatter:
    """Formats timestamps in the owner's `zone`, relative to the request time `now_ms`."""

    now_ms: int
    zone: ZoneInfo

    @property
    def today(self) -> date:
        return self.to_local(self.now_ms).date()

    def to_local(self, timestamp_ms: int) -> datetime:
        return datetime.fromtimestamp(
            min(max(timestamp_ms, 0), _MAX_TIMESTAMP_MS) / 1000, self.zone
        )

    def format_time(self, timestamp_ms: int) -> str:
        return f"{self.to_local(timestamp_ms):%H:%M}"

    def format_date(self, day: date) -> str:
        year = "" if day.year == self.today.year else f" {day.year}"
        return (
            _RELATIVE_DAY_NAMES.get((day - self.today).days) or f"{day:%a} {day.day} {day:%b}{year}"
        )

    def format_datetime(self, timestamp: int | str, *, include_seconds: bool = False) -> str:
        """Format `timestamp`: epoch milliseconds, or ISO 8601 text, which keeps its own offset."""
        local_time = (
            self.to_local(timestamp)
            if isinstance(timestamp, int)
            else datetime.fromisoformat(timestamp)
        )
        has_other_offset = local_time.utcoffset() != local_time.astimezone(self.zone).utcoffset()
        zone_suffix = f" {local_time.tzname()}" if has_other_offset else ""
        time_format = "%H:%M:%S" if include_seconds else "%H:%M"
        return f"{self.format_date(local_time.date())}, {local_time:{time_format}}{zone_suffix}"

    def format_relative(self, timestamp_ms: int) -> str:
        if not timestamp_ms:
            return "never"
        minutes = (self.now_ms - timestamp_ms) // MINUTE_MS
        if not -1 <= minutes < 12 * 60:
            return self.format_datetime(timestamp_ms)
        if minutes < 1:
            return "just now"
        return (
            f"{minutes} min ago" if minutes < 60 else f"{format_count(minutes // 60, 'hour')} ago"
        )


def capitalize_first(text: str) -> str:
    """Uppercase the first character of `text`, and leave the rest unchanged."""
    return text[:1].upper() + text[1:]


def group_by_routine(differences: Iterable[Difference]) -> list[tuple[str, list[Difference]]]:
    """Group a notice's consecutive differences by routine title, which is empty for one routine."""
    groups: list[tuple[str, list[Difference]]] = []
    for difference in differences:
        title, field = difference.routine_title, difference.field_key or difference.field
        if not groups or groups[-1][0] != title:
            groups.append((title, []))
        groups[-1][1].append(
            Difference(field=field, before=difference.before, after=difference.after)
        )
    return groups


def describe_user_agent(user_agent: str) -> str:
    browser = next((name for token, name in _BROWSERS.items() if token in user_agent), "A program")
    system = next((name for name in _OPERATING_SYSTEMS if name in user_agent), None)
    return f"{browser} on {system}" if system else browser
