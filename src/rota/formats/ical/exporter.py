"""Serialize routines as an iCalendar file, for `rota export` and the feed."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote

from rota.formats.ical.export_series import ExportSeries, build_export_series
from rota.formats.ical.extension_properties import (
    PART_OF_PROPERTY,
    UID_SUFFIX,
    WHEN_PROPERTY,
    ZONE_PROPERTY,
    write_fields,
)
from rota.formats.ical.syntax import escape_text, fold_line
from rota.model import Routine
from rota.recurrence import get_zone, local_to_ms
from rota.recurrence.rule import Freq, format_ical_time, format_ical_utc
from rota.recurrence.text_codec import to_ical_lines
from rota.recurrence.zones import DAY_S, from_wall_seconds, list_offset_periods, to_naive_time

# VTIMEZONE lists transitions up to this horizon, for clients that do not recognize the TZID.
_ZONE_HORIZON_S = 20 * 366 * DAY_S


class ExportedRoutine(NamedTuple):
    """A routine to export, with extra text for its DESCRIPTION."""

    routine: Routine
    note: str = ""  # appended to the description, such as the last run's result


def write_calendar(
    routines: Iterable[ExportedRoutine], *, name: str, now_ms: int, include_actions: bool = True
) -> str:
    """Return iCalendar text that contains every occurrence of `routines`.

    With `include_actions`, `rota import` restores the same routines from it. Otherwise it contains
    no prompt, command, message or setting.
    """
    events: list[str] = []
    first_years: dict[str, int] = {}
    for routine, note in routines:
        series_list = build_export_series(routine.schedule, now_ms)
        for series in series_list:
            first_years[series.zone] = min(series.start.year, first_years.get(series.zone, 9999))
        events += _format_events(routine, note, series_list, now_ms, include_actions)
    first_years.pop("UTC", None)
    lines = [
        "BEGIN:VCALENDAR",
        "VERSION:2.0",
        "PRODID:-//Rota//Rota//EN",
        f"X-WR-CALNAME:{escape_text(name)}",
        "REFRESH-INTERVAL;VALUE=DURATION:PT15M",
        "X-PUBLISHED-TTL:PT15M",
        *(
            line
            for zone, year in first_years.items()
            for line in _format_vtimezone(zone, year, now_ms)
        ),
        *events,
        "END:VCALENDAR",
    ]
    return "".join(map(fold_line, lines))


def _format_events(
    routine: Routine, note: str, series_list: list[ExportSeries], now_ms: int, include_actions: bool
) -> Iterator[str]:
    schedule = routine.schedule
    all_day = routine.all_day and all(map(_is_midnight_aligned, series_list))
    uid = escape_text(routine.id) + UID_SUFFIX
    for index, series in enumerate(series_list):
        yield "BEGIN:VEVENT"
        yield f"UID:{f'{index + 1}.' if index else ''}{uid}"
        yield f"DTSTAMP:{format_ical_utc(now_ms)}"
        yield from _format_time_properties(series, all_day, routine.duration_ms)
        yield from _format_detail_properties(routine, note)
        if include_actions and index:
            yield f"{PART_OF_PROPERTY}:{uid}"
        elif include_actions:
            if all_day or series.zone == "UTC":
                yield f"{ZONE_PROPERTY}:{schedule.zone}"
            if not _is_fully_representable(series_list, routine):
                start = format_ical_time(series.start)[: 8 if all_day else None]
                schedule_text = escape_text(" ".join(to_ical_lines(schedule)))
                yield f"{WHEN_PROPERTY};X-START={start}:{schedule_text}"
            yield from write_fields(routine)
        for minutes in routine.remind_min:
            yield from (
                "BEGIN:VALARM",
                "ACTION:DISPLAY",
                f"DESCRIPTION:{escape_text(routine.title)}",
            )
            yield from (f"TRIGGER:-PT{minutes}M", "END:VALARM")
        yield "END:VEVENT"


def _is_fully_representable(series_list: list[ExportSeries], routine: Routine) -> bool:
    """Return whether RFC 5545 properties alone round-trip to the schedule of `routine`."""
    schedule, series = routine.schedule, series_list[0]
    return (
        len(series_list) == 1
        and not (
            schedule.is_stepped
            or schedule.is_elapsed_interval
            or (routine.all_day and schedule.until_ms)
        )
        and (series.zone, series.start)
        == (schedule.zone, to_naive_time(schedule.start_ms, series.zone))
        and local_to_ms(series.start, series.zone) // 1000 == schedule.start_ms // 1000
        and (series.added_ms, series.skipped_ms) == (schedule.added_ms, schedule.skipped_ms)
        and [rule.limit for rule in series.rules] == [rule.limit for rule in schedule.rules]
    )


def _is_midnight_aligned(series: ExportSeries) -> bool:
    local_times = [series.start, *(to_naive_time(ms, series.zone) for ms in series.added_ms)]
    return not any(local.hour or local.minute or local.second for local in local_times) and not any(
        rule.freq < Freq.DAILY or rule.hours or rule.minutes or rule.seconds
        for rule in series.rules
    )


def _format_time_properties(series: ExportSeries, all_day: bool, duration_ms: int) -> Iterator[str]:
    is_utc = series.zone == "UTC"
    parameters = ";VALUE=DATE" if all_day else "" if is_utc else f";TZID={series.zone}"

    def format_value(text: str) -> str:
        return text[:8] if all_day else text + "Z" * is_utc

    yield f"DTSTART{parameters}:{format_value(format_ical_time(series.start))}"
    if all_day:
        yield f"DURATION:P{max(round(duration_ms / 1000 / DAY_S), 1)}D"
    else:
        minutes, seconds = divmod(duration_ms // 1000, 60)
        yield f"DURATION:PT{minutes}M{seconds}S"
    for rule in series.rules:
        if all_day and rule.until_ms is not None:
            last_day = format_value(format_ical_time(to_naive_time(rule.until_ms, series.zone)))
            yield f"RRULE:{rule._replace(until_ms=None)};UNTIL={last_day}"
        else:
            yield f"RRULE:{rule}"
    for name, dates in ("RDATE", series.added_ms), ("EXDATE", series.skipped_ms):
        for ms in dates:
            timestamp = format_ical_time(to_naive_time(ms, series.zone))
            yield f"{name}{parameters}:{format_value(timestamp)}"


def _format_detail_properties(routine: Routine, note: str) -> Iterator[str]:
    description = "\n\n".join(filter(None, (routine.description, note)))
    texts = {"SUMMARY": routine.title, "DESCRIPTION": description, "LOCATION": routine.location}
    yield from (f"{name}:{escape_text(text)}" for name, text in texts.items() if text)
    yield from (f"ATTENDEE:mailto:{quote(address, safe='@+')}" for address in routine.attendees)
    if routine.action:
        yield "TRANSP:TRANSPARENT"  # an action does not count as the owner's busy time


def _format_vtimezone(name: str, first_year: int, now_ms: int) -> Iterator[str]:
    """Yield a VTIMEZONE with every transition, starting at the last one before `first_year`."""
    periods = list_offset_periods(get_zone(name))
    earlier_periods = [
        period for period in periods[1:] if from_wall_seconds(period.start).year < first_year
    ]
    onsets_by_offsets: dict[tuple[int, int], list[str]] = {}
    for period in periods[len(earlier_periods) :]:
        if period.start < now_ms // 1000 + _ZONE_HORIZON_S:
            old_offset = period.offset - period.offset_change
            onset = (
                format_ical_time(from_wall_seconds(period.start + old_offset))
                if period.offset_change
                else "16010101T000000"
            )
            onsets_by_offsets.setdefault((old_offset, period.offset), []).append(onset)
    yield from ("BEGIN:VTIMEZONE", f"TZID:{name}")
    for (old_offset, new_offset), (first_onset, *later_onsets) in onsets_by_offsets.items():
        observance = (
            "DAYLIGHT"
            if new_offset > old_offset and (new_offset, old_offset) in onsets_by_offsets
            else "STANDARD"
        )
        yield from (f"BEGIN:{observance}", f"DTSTART:{first_onset}")
        yield from (
            f"TZOFFSETFROM:{_format_utc_offset(old_offset)}",
            f"TZOFFSETTO:{_format_utc_offset(new_offset)}",
        )
        yield from (f"RDATE:{onset}" for onset in later_onsets)
        yield f"END:{observance}"
    yield "END:VTIMEZONE"


def _format_utc_offset(seconds: int) -> str:
    minutes, remainder_s = divmod(abs(seconds), 60)
    text = f"{'-' if seconds < 0 else '+'}{minutes // 60:02}{minutes % 60:02}"
    return f"{text}{remainder_s:02}" if remainder_s else text
