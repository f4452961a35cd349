"""Resolve a calendar's TZID to an IANA zone."""

import re
from contextlib import suppress
from functools import cache
from zoneinfo import ZoneInfo

from rota.errors import BadInputError
from rota.formats.ical.syntax import Component
from rota.recurrence import get_zone, to_local_time
from rota.recurrence.text_codec import from_ical_lines
from rota.recurrence.zones import DAY_S, find_zone
from rota.text import format_excerpt

_YEAR_MS = 366 * DAY_S * 1000
# Thunderbird exports a zone's full history, which has about 100 observances.
_MAX_OBSERVANCES = 400
# Each unrecognized TZID requires a linear search of the known zones.
_MAX_UNNAMED_ZONES = 20

# A Windows display name, as in "(UTC+01:00) Amsterdam, Berlin, Rome", or an offset alone.
_DISPLAY_NAME = re.compile(r"\(?(?:utc|gmt) ?([+-]\d\d?)(?::?(\d\d))?\)?(.*)")


@cache
def _load_windows_zone_names() -> dict[str, str]:
    from icalendar.timezone.windows_to_olson import WINDOWS_TO_OLSON

    return {name.lower(): zone for name, zone in WINDOWS_TO_OLSON.items()}


def find_zone_by_tzid(name: str) -> ZoneInfo | None:
    """Return the zone for an IANA or Windows `name`, ignoring a prefix such as /mozilla.org/1/."""
    parts = name.strip().split("/")[-3:]
    for start_index in range(len(parts)):
        if zone := find_zone("/".join(parts[start_index:])):
            return zone
    # Windows variants: "Pacific Daylight Time", "Pacific Time (US & Canada)" and "... Time 1".
    name = name.strip().lower()
    base_name = re.sub(r"( (standard|daylight|summer))? time( \d| \(us .*\))?$", "", name[:100])
    iana_name = _load_windows_zone_names().get(name) or _load_windows_zone_names().get(
        f"{base_name} standard time"
    )
    return get_zone(iana_name) if iana_name else None


def _find_zone_by_display_name(name: str, now_ms: int) -> ZoneInfo | None:
    """Return the zone for the UTC offset in `name`, or for a listed city that has that offset."""
    if not (match := _DISPLAY_NAME.fullmatch(name.strip().lower()[:200])):
        return get_zone("UTC") if name.strip().upper() == "Z" else None
    offset_s = _parse_utc_offset(f"{match[1][0]}{match[1][1:]:0>2}{match[2] or '00'}")
    if not match[3].strip():
        # IANA's fixed zones have the opposite sign.
        return None if offset_s % 3600 else find_zone(f"Etc/GMT{-offset_s // 3600:+}")
    cities = {zone.rpartition("/")[2].lower(): zone for zone in _load_windows_zone_names().values()}
    for city in map(str.strip, match[3].split(",")):
        zone = find_zone_by_tzid(cities.get(city.replace(" ", "_"), city))
        sample_times_ms = now_ms, now_ms + _YEAR_MS // 3, now_ms + 2 * _YEAR_MS // 3
        if zone and any(_get_utc_offset_s(ms, zone.key) == offset_s for ms in sample_times_ms):
            return zone
    return None


class ZoneResolver:
    """Resolves one calendar's TZIDs. An unknown TZID is matched by its VTIMEZONE's offsets."""

    def __init__(self, calendar: Component, preferred_zone: str, now_ms: int) -> None:
        self._definitions = {
            child.get_text("TZID").strip().lower(): child
            for child in calendar.children
            if child.name == "VTIMEZONE"
        }
        self._preferred_zone = preferred_zone
        self._now_ms = now_ms
        self._resolved_zones: dict[str, ZoneInfo | None] = {}
        self._search_count = 0

    def resolve_tzid(self, tzid: str) -> ZoneInfo:
        if tzid not in self._resolved_zones:
            self._resolved_zones[tzid] = (
                find_zone_by_tzid(tzid)
                or self._find_zone_by_offsets(tzid)
                or _find_zone_by_display_name(tzid, self._now_ms)
            )
        if zone := self._resolved_zones[tzid]:
            return zone
        raise BadInputError(
            f"Its time zone, {format_excerpt(tzid)}, has no IANA or Windows name, and the offsets "
            "of no known zone. Replace that TZID with a name such as Europe/Prague."
        )

    def _find_zone_by_offsets(self, tzid: str) -> ZoneInfo | None:
        definition = self._definitions.get(tzid.strip().lower())
        if (
            not definition
            or len(definition.children) > _MAX_OBSERVANCES
            or self._search_count >= _MAX_UNNAMED_ZONES
        ):
            return None
        self._search_count += 1
        with suppress(BadInputError, ValueError):
            samples = self._sample_offsets(definition)
            # Prefer the cities in Outlook's TZIDs: "(UTC+01:00) Amsterdam, Berlin, Rome".
            names = sorted(
                _load_windows_zone_names().values(),
                key=lambda name: name.rpartition("/")[2] not in tzid,
            )
            for name in self._preferred_zone, *names:
                if all(_get_utc_offset_s(ms, name) == offset for ms, offset in samples):
                    return get_zone(name)
        return None

    def _sample_offsets(self, definition: Component) -> list[tuple[int, int]]:
        """Return (instant in ms, UTC offset in s) samples of `definition` for the next 2 years."""
        onsets = []
        for observance in definition.children:
            lines = [
                f"{name}:{line_property.value.strip()}"
                for name in ("DTSTART", "RRULE", "RDATE")
                for line_property in observance.get_properties(name)
            ]
            onset_schedule = from_ical_lines(" ".join(lines), get_zone("UTC"))
            old_offset, new_offset = (
                _parse_utc_offset(observance.get_keyword(name))
                for name in ("TZOFFSETFROM", "TZOFFSETTO")
            )
            future_onsets = onset_schedule.list_occurrences(
                self._now_ms, self._now_ms + 2 * _YEAR_MS, 8
            )
            last_onset = onset_schedule.find_last_occurrence(self._now_ms)
            onsets += [
                (ms - old_offset * 1000, old_offset, new_offset)
                for ms in (last_onset, *future_onsets)
                if ms is not None
            ]
        _, _, current_offset = max(onset for onset in onsets if onset[0] <= self._now_ms)
        samples = [(self._now_ms, current_offset)]
        for ms, old_offset, new_offset in onsets:
            if ms > self._now_ms:
                samples += [(ms - 1000, old_offset), (ms, new_offset)]
        if len(samples) == 1:
            samples += [
                (self._now_ms + quarter * _YEAR_MS // 4, current_offset) for quarter in (1, 2, 3)
            ]
        return samples


def _parse_utc_offset(text: str) -> int:
    seconds = int(text[1:3]) * 3600 + int(text[3:5]) * 60 + int(text[5:] or 0)
    return -seconds if text.startswith("-") else seconds


def _get_utc_offset_s(ms: int, zone: str) -> float | None:
    offset = to_local_time(ms, zone).utcoffset()
    return None if offset is None else offset.total_seconds()
