"""Time zone lookup, and conversion between instants and wall times.

A wall time is a local date and time. As an integer, it is seconds since local 1970-01-01 00:00.
"""

from bisect import bisect_left
from datetime import datetime, timedelta
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from rota.errors import BadInputError
from rota.text import format_excerpt

Zone = ZoneInfo | str

DAY_S = 86_400
SECOND = timedelta(seconds=1)
EPOCH = datetime.fromisoformat("1970-01-01")

# Rules are expanded only within these years, which bounds the cost of any rule.
FIRST_YEAR, END_YEAR = 1900, 2200
FIRST_WALL_S = (EPOCH.replace(FIRST_YEAR) - EPOCH) // SECOND
END_WALL_S = (EPOCH.replace(END_YEAR) - EPOCH) // SECOND

# The range that `datetime` can represent in every zone: the years 2 to 9998.
MIN_MS = (EPOCH.replace(2) - EPOCH) // SECOND * 1000
MAX_MS = (EPOCH.replace(9999) - EPOCH) // SECOND * 1000

# No zone has had two offset transitions within six days.
_SAMPLE_INTERVAL_S = 6 * DAY_S


@cache
def _load_zone_names() -> dict[str, str]:
    from importlib.resources import files

    names = files("tzdata").joinpath("zones").read_text("ascii").split()
    return {name.lower(): name for name in names}


def list_zone_names() -> list[str]:
    return list(_load_zone_names().values())


def find_zone(name: str) -> ZoneInfo | None:
    """Return the IANA zone for the case-insensitive `name`, or None."""
    key = _load_zone_names().get(name.strip().lower().replace(" ", "_"))
    return ZoneInfo(key) if key else None


@lru_cache(maxsize=128)
def get_zone(name: Zone) -> ZoneInfo:
    """Return the IANA zone for `name`, or raise BadInputError with suggestions."""
    if zone := name if isinstance(name, ZoneInfo) else find_zone(name):
        return zone
    hint = _suggest_zone(str(name).strip().lower().replace(" ", "_"))
    raise BadInputError(f"Unknown time zone {format_excerpt(name)}. {hint}", field="tz")


def _suggest_zone(requested_name: str) -> str:
    from difflib import get_close_matches

    cities = {
        key.rpartition("/")[2]: name for key, name in _load_zone_names().items() if "/" in key
    }
    matches = get_close_matches(requested_name.rpartition("/")[2][:30], cities, n=3, cutoff=0.75)
    if matches:
        return f"Did you mean {' or '.join(cities[city] for city in matches)}?"
    return "Use an IANA name, such as Europe/Prague, America/New_York or UTC."


def to_local_time(ms: int, zone: Zone) -> datetime:
    """Return `ms` as an aware datetime in `zone`, truncated to seconds."""
    return datetime.fromtimestamp(ms // 1000, get_zone(zone))


def to_naive_time(ms: int, zone: Zone) -> datetime:
    local = to_local_time(ms, zone)
    # Several times faster than `replace`.
    return datetime(local.year, local.month, local.day, local.hour, local.minute, local.second)  # noqa: DTZ001


def format_iso(ms: int, zone: Zone) -> str:
    """Format `ms` as ISO 8601 with the UTC offset of `zone`, truncated to seconds."""
    return to_local_time(ms, zone).isoformat()


def local_to_ms(naive: datetime, zone: Zone) -> int:
    """Return the instant of the wall time `naive` in `zone`, in milliseconds since the epoch.

    A time in a gap shifts forward by the gap's length; a repeated time maps to its first instance.
    """
    return round(naive.replace(tzinfo=get_zone(zone), fold=0).timestamp() * 1000)


def get_day_bounds(ms: int, zone: Zone) -> tuple[int, int]:
    """Return the start and the exclusive end, in ms, of the day in `zone` that contains `ms`."""
    midnight = to_naive_time(ms, zone).replace(hour=0, minute=0, second=0)
    return local_to_ms(midnight, zone), local_to_ms(midnight + timedelta(days=1), zone)


def to_wall_seconds(naive: datetime) -> int:
    return (naive - EPOCH) // SECOND


def from_wall_seconds(wall_s: int) -> datetime:
    return EPOCH + SECOND * wall_s


class OffsetPeriod(NamedTuple):
    """A time range with a constant UTC offset. All fields are in seconds."""

    start: int
    offset: int
    offset_change: int  # `offset` minus the previous period's offset


@cache  # there are only some 600 zones
def list_offset_periods(zone: ZoneInfo) -> tuple[OffsetPeriod, ...]:
    """Return the offset periods of `zone` in order. `zoneinfo` hides them, so they are sampled."""

    def get_offset(wall_s: int) -> int:
        return (zone.utcoffset(from_wall_seconds(wall_s)) or timedelta()) // SECOND

    sample_times_s = range(FIRST_WALL_S, END_WALL_S + _SAMPLE_INTERVAL_S, _SAMPLE_INTERVAL_S)
    samples = map(from_wall_seconds, sample_times_s)
    periods = [OffsetPeriod(MIN_MS // 1000, get_offset(FIRST_WALL_S), 0)]
    transition_times: dict[int, int] = {}
    for wall_s, (earlier_offset, later_offset) in zip(
        sample_times_s, pairwise(map(zone.utcoffset, samples)), strict=False
    ):
        if earlier_offset == later_offset:
            continue
        old_offset, new_offset = periods[-1].offset, get_offset(wall_s + _SAMPLE_INTERVAL_S)
        # Try the time of day of the last transition to this offset first; it usually matches.
        search_range = range(
            wall_s + transition_times.get(new_offset, 0), wall_s + _SAMPLE_INTERVAL_S + DAY_S, DAY_S
        )
        transition = search_range[
            bisect_left(
                search_range,
                True,
                hi=len(search_range) - 1,
                key=lambda w: get_offset(w) != old_offset,
            )
        ]
        if get_offset(transition - 1) != old_offset:
            search_range = range(transition - DAY_S, transition + 1)
            transition = search_range[
                bisect_left(search_range, True, key=lambda w: get_offset(w) != old_offset)
            ]
            transition_times[new_offset] = transition % DAY_S
        periods.append(
            OffsetPeriod(
                transition - max(old_offset, new_offset), new_offset, new_offset - old_offset
            )
        )
    return tuple(periods)
