"""Extract a phrase's time zone: an IANA name, an abbreviation, a city or a UTC offset."""

import re
from datetime import datetime, timedelta, timezone
from functools import cache
from zoneinfo import ZoneInfo

from rota.recurrence.rule import make_schedule_error, to_instant_ms
from rota.recurrence.zones import MIN_MS, get_zone, list_zone_names
from rota.text import format_excerpt

# An abbreviation selects its region's zone, so "7am PST" stays 07:00 there in summer.
_ALIASES = {
    "UTC": "utc|gmt|zulu|universal|coordinated universal|greenwich mean",
    "America/Los_Angeles": "pt|pst|pdt|pacific|us pacific|west coast|california|san francisco|"
    "seattle|la|sf",
    "America/Denver": "mt|mst|mdt|mountain|us mountain",
    "America/Chicago": "ct|cdt|central|us central|dallas|houston|austin",
    "America/New_York": "et|est|edt|eastern|us eastern|east coast|nyc|ny|boston|miami|atlanta",
    "America/Phoenix": "arizona",
    "America/Anchorage": "akst|akdt|alaska",
    "America/Halifax": "adt|atlantic",
    "America/Sao_Paulo": "brt|são paulo",
    "Pacific/Honolulu": "hst|hawaii",
    "Pacific/Auckland": "nzst|nzdt|nzt|nz|new zealand|wellington",
    "Europe/London": "bst|uk|british|british summer",
    "Europe/Dublin": "ireland|irish",
    "Europe/Lisbon": "wet|western european|portugal",
    "Europe/Paris": "cet|cest|central european|central european summer|france|french",
    "Europe/Berlin": "germany|german|munich|frankfurt",
    "Europe/Madrid": "spain|barcelona",
    "Europe/Rome": "italy|milan",
    "Europe/Athens": "eet|eest|eastern european",
    "Europe/Moscow": "msk",
    "Africa/Johannesburg": "sast|south africa|cape town",
    "Africa/Lagos": "wat",
    "Asia/Jerusalem": "israel|idt|tel aviv",
    "Asia/Karachi": "pkt|pakistan",
    "Asia/Kolkata": "india|indian|delhi|new delhi|mumbai|bangalore|bengaluru",
    "Asia/Jakarta": "wib",
    "Asia/Bangkok": "ict",
    "Asia/Singapore": "sgt",
    "Asia/Hong_Kong": "hkt",
    "Asia/Manila": "pht",
    "Asia/Shanghai": "china|beijing",
    "Asia/Seoul": "kst|korea",
    "Asia/Tokyo": "jst|japan",
    "Australia/Perth": "awst",
    "Australia/Adelaide": "acst|acdt",
    "Australia/Sydney": "aest|aedt|aet|australian eastern",
}
_AMBIGUOUS = {
    "cst": ("America/Chicago", "Asia/Shanghai", "America/Havana"),
    "ist": ("Asia/Kolkata", "Europe/Dublin", "Asia/Jerusalem"),
    "ast": ("America/Halifax", "Asia/Riyadh"),
    "gst": ("Asia/Dubai", "Atlantic/South_Georgia"),
    "sst": ("Pacific/Pago_Pago", "Asia/Singapore"),
}
# IANA has Etc zones for whole hours only. These zones keep the other offsets all year.
_FRACTIONAL_OFFSET_MINUTES = {
    -570: "Pacific/Marquesas",
    210: "Asia/Tehran",
    270: "Asia/Kabul",
    330: "Asia/Kolkata",
    345: "Asia/Kathmandu",
    390: "Asia/Yangon",
    525: "Australia/Eucla",
    570: "Australia/Darwin",
}
_AREAS = "africa|america|antarctica|arctic|asia|atlantic|australia|europe|indian|pacific"
_IANA_NAME = re.compile(
    rf"(?:\bin |[(\[])?\b((?:{_AREAS}|etc|us|canada|brazil|chile|mexico)(?:/[\w+-]+){{1,2}})[)\]]?"
)
_OFFSET_VALUE = r"(?:z\b|([+-]) ?(\d\d?)(?::?([0-5]\d))?(?![\w:.]))"
_OFFSET = re.compile(
    r"(?:(?:\bin |\()?(?:utc|gmt) ?|(?<=\d:\d\d) ?|(?<=[ap]m) ?)"
    rf"{_OFFSET_VALUE}\)?"
)
_TIMESTAMP = re.compile(
    r"(?P<local>\d{4}-\d\d-\d\d[t _]\d\d:\d\d(?::\d\d(?:[.,]\d{1,9})?)?|\d{8}t\d{4}(?:\d\d)?)"
    r" ?(?:z\b|[+-]\d\d(?::?[0-5]\d)?(?![\w:.]))"
)
# Names of IANA locations that are ordinary words in a schedule.
_NOT_CITIES = {"christmas", "easter", "wake", "center", "midway", "reunion", "troll"}
_SUFFIX = re.compile(r"(?: (?:standard|daylight))?(?: time ?zone| time\b| tz\b)?\)?")
_PREFIX = re.compile(r"(?:\bin (?:the )?|\b(?:time ?zone|tz):? |\()?$")


@cache
def _index_zone_words() -> dict[str, str]:
    cities = {
        name.rpartition("/")[2].lower().replace("_", " "): name
        for name in list_zone_names()
        if re.match(rf"(?:{_AREAS})/", name.lower())
    }
    cities = {city: name for city, name in cities.items() if city not in _NOT_CITIES}
    for direction in "north", "south", "west":
        cities.pop(direction, None)
    return cities | {word: name for name, words in _ALIASES.items() for word in words.split("|")}


def _remove_range(text: str, start: int, end: int) -> str:
    return " ".join(f"{text[:start]} {text[end:]}".split()).strip(" ,")


def _is_offset(text: str, match: re.Match[str]) -> bool:
    """Return whether `match` is a UTC offset, and not the end of a range such as `9:00-10:00`."""
    if match[1] != "-" or re.search("utc|gmt", match[0]):
        return True
    before = text[: match.start()]
    if timestamp := re.fullmatch(r"\d{4}-\d\d-\d\d (\d\d):\d\d", before):
        return match[2].startswith("0") and match[2] <= timestamp[1]
    is_timestamp = re.search(r"\dt\d\d:?\d\d|:\d\d:\d\d[.,\d]*$", before)
    return bool(is_timestamp or re.fullmatch(r" -[01]\d[03]0", match[0]))


def _parse_offset(match: re.Match[str]) -> timezone:
    offset = timedelta(hours=int(match[2] or 0), minutes=int(match[3] or 0))
    if offset > timedelta(hours=14):
        raise make_schedule_error(
            f"{format_excerpt(match.string)} has an offset from UTC that no zone has."
        )
    return timezone(-offset if match[1] == "-" else offset)


def _find_offset_zone(offset: timezone) -> str:
    """Return the name of an IANA zone that has this offset all year."""
    minutes = offset.utcoffset(None) // timedelta(minutes=1)
    if minutes % 60 == 0 and minutes >= -12 * 60:
        return f"Etc/GMT{-minutes // 60:+}" if minutes else "UTC"  # the sign is POSIX's
    if minutes not in _FRACTIONAL_OFFSET_MINUTES:
        raise make_schedule_error(
            f"No zone has the offset {offset} all year. Name a zone, such as Asia/Tokyo."
        )
    return _FRACTIONAL_OFFSET_MINUTES[minutes]


def _replace_timestamp(match: re.Match[str]) -> str:
    """Return an `instant=` token for an ISO 8601 timestamp whose offset fixes the instant."""
    offset = re.compile(f" ?{_OFFSET_VALUE}").match(match.string, match.end("local"))
    if offset is None or not _is_offset(match.string, offset):
        return match[0]
    try:
        local = datetime.fromisoformat(match["local"]).replace(microsecond=0)
    except ValueError:
        raise make_schedule_error(
            f"{format_excerpt(match['local'])} is not a valid date and time. Check it."
        ) from None
    timestamp = local.replace(tzinfo=_parse_offset(offset))
    return f"instant={to_instant_ms(timestamp, get_zone('UTC')) - MIN_MS}"


def _extract_first_zone(text: str) -> tuple[str | None, str]:
    if match := re.match(r"""(?:cron_)?tz ?= ?["']?([^\s"']+)["']? """, text):
        return match[1], text[match.end() :]
    if match := _IANA_NAME.search(text):
        return match[1], _remove_range(text, *match.span())
    if offset := next((m for m in _OFFSET.finditer(text) if _is_offset(text, m)), None):
        return _find_offset_zone(_parse_offset(offset)), _remove_range(text, *offset.span())
    zones = _index_zone_words()
    words = list(re.finditer(r"[^\W\d]+", text))
    for index, first in enumerate(words):
        if first[0] in _AMBIGUOUS:
            raise make_schedule_error(
                f"The zone {first[0].upper()} may be {' or '.join(_AMBIGUOUS[first[0]])}. "
                "Write one of those names."
            )
        for last in reversed(words[index : index + 3]):
            if name := zones.get(text[first.start() : last.end()]):
                prefix = _PREFIX.search(text, 0, first.start())
                suffix = _SUFFIX.match(text, last.end())
                assert prefix and suffix  # both patterns match the empty string
                return name, _remove_range(text, prefix.start(), suffix.end())
    return None, text


def extract_zone(text: str) -> tuple[ZoneInfo | None, str]:
    """Return the zone that `text` names, if any, and the text without it."""
    zone = None
    text = _TIMESTAMP.sub(_replace_timestamp, text)
    while (extracted := _extract_first_zone(text))[0] is not None:
        name, text = extracted
        named_zone = get_zone(name or "")
        if zone and named_zone.key != zone.key:
            raise make_schedule_error(
                f"A schedule has one zone, but this names {zone} and {named_zone}. Remove one."
            )
        zone = named_zone
    return zone, text
