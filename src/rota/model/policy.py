"""The limits that the owner sets on a session. protos/rota/v1/policy.proto describes each."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from functools import lru_cache

from rota.errors import BadInputError
from rota.recurrence import get_zone, local_to_ms
from rota.recurrence.parsing.dates import parse_time_of_day
from rota.recurrence.parsing.meridiem import parse_window
from rota.recurrence.zones import from_wall_seconds

MAX_RESPONSIBILITIES_BYTES = 16_000
MAX_DAILY_COUNT = 10_000_000
# Above this, Scala's two engines serialize some amounts differently.
MAX_DAILY_COST_USD = 9_999.0

_CLOCK_TIME, _RANGE_SEPARATOR = r"(\d{1,2}(?:[:.]\d\d)?(?: ?[ap]m)?)", r" ?(?:-|–|—|to) ?"
_WINDOW_PATTERN = re.compile(_CLOCK_TIME + _RANGE_SEPARATOR + _CLOCK_TIME)
# Matches "10-6". A leading zero indicates the 24-hour clock.
_AMBIGUOUS_MERIDIEM = re.compile(
    rf"(?:[1-9]|1[012])(?:[:.]\d\d)?{_RANGE_SEPARATOR}[1-9](?:[:.]\d\d)?"
)


class WritePolicy(StrEnum):
    """Whether a session may change its calendar: freely, with approval, or not at all."""

    FREE = "free"
    ASK = "ask"
    NONE = "none"


@dataclass(frozen=True, slots=True)
class DailyWindow:
    """A daily interval [start, end) in local time. It spans midnight if `end` < `start`."""

    start: time
    end: time

    @staticmethod
    @lru_cache(maxsize=128)  # The runner parses the same text several times per run.
    def parse(text: str, *, field: str = "quiet") -> "DailyWindow":
        normalized = " ".join(text.lower().split())
        window = _parse_window(normalized)
        if window and window.end < window.start and _AMBIGUOUS_MERIDIEM.fullmatch(normalized):
            raise BadInputError(
                f"In the {field} hours {text!r} it is not clear which time is pm. "
                "Write them as 23:00-06:00, or with am and pm.",
                field=field,
            )
        if window and window.start != window.end:
            return window
        raise BadInputError(
            f"The {field} hours {text!r} are not two different times. Write them as 23:00-06:00.",
            field=field,
        )

    def __str__(self) -> str:
        return f"{self.start:%H:%M}-{self.end:%H:%M}"

    def find_end_ms(self, at_ms: int, zone: str) -> int | None:
        """Return the end of the window that contains `at_ms`, or None if none does."""
        today = datetime.fromtimestamp(at_ms / 1000, get_zone(zone)).date()
        for day in (today - timedelta(days=1), today):
            start_ms, end_ms = self.get_bounds_ms(day, zone)
            if start_ms <= at_ms < end_ms:
                return end_ms
        return None

    def get_bounds_ms(self, day: date, zone: str) -> tuple[int, int]:
        """Return (start_ms, end_ms) of the window that starts on `day` in `zone`."""
        last_day = day + timedelta(days=self.end < self.start)
        return (
            local_to_ms(datetime.combine(day, self.start), zone),
            local_to_ms(datetime.combine(last_day, self.end), zone),
        )


def _parse_window(normalized: str) -> DailyWindow | None:
    if not (match := _WINDOW_PATTERN.fullmatch(normalized)):
        return None
    start, end = (re.sub(r"^24([:.]00)?$", "00:00", time_text) for time_text in match.groups())
    try:
        if "m" not in normalized:
            return DailyWindow(parse_time_of_day(start), parse_time_of_day(end))
        # A single am or pm may apply to both times, as in "11-6am" and "1-3pm".
        return DailyWindow(
            *(from_wall_seconds(second).time() for second in parse_window(start, end))
        )
    except BadInputError:
        return None


@dataclass(frozen=True, slots=True)
class Pause:
    """A past interval, (start_ms, end_ms], in which the session was paused."""

    start_ms: int
    end_ms: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    zone: str = "UTC"
    max_wakes: int = 24
    max_runs: int = 10_000
    max_cost_usd: float = 5.0
    quiet: str = ""
    responsibilities: str = ""
    paused: bool = False
    writes: WritePolicy = WritePolicy.FREE

    def find_quiet_end_ms(self, at_ms: int) -> int | None:
        """Return the end of the quiet hours that contain `at_ms`, or None."""
        return DailyWindow.parse(self.quiet).find_end_ms(at_ms, self.zone) if self.quiet else None

    def validate(self) -> None:
        """Raise BadInputError, naming the field, unless every value is within limits."""
        get_zone(self.zone)
        if self.quiet:
            DailyWindow.parse(self.quiet)
        for field, value, limit in (
            ("max_wakes", self.max_wakes, MAX_DAILY_COUNT),
            ("max_runs", self.max_runs, MAX_DAILY_COUNT),
            ("max_cost", self.max_cost_usd, MAX_DAILY_COST_USD),
        ):
            if not 0 <= value <= limit:
                raise BadInputError(
                    f"The {field} must be from 0 to {limit:,.0f}, not {value:,}.", field=field
                )
        if len(self.responsibilities.encode(errors="replace")) > MAX_RESPONSIBILITIES_BYTES:
            raise BadInputError(
                f"The responsibilities are over {MAX_RESPONSIBILITIES_BYTES:,} bytes long. "
                "Shorten them: they go into every prompt.",
                field="responsibilities",
            )
