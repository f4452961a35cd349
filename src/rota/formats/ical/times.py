"""Parse the start, duration and recurrence of a VEVENT."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from rota.errors import BadInputError
from rota.formats.ical.syntax import Component, Property
from rota.formats.ical.zones import ZoneResolver
from rota.recurrence import Schedule, get_day_bounds, get_zone, local_to_ms, to_local_time
from rota.recurrence.limits import MAX_DATES, MAX_RULES
from rota.recurrence.parsing.instants import parse_instant
from rota.recurrence.rule import (
    FREQ_KEYWORDS,
    Freq,
    Rule,
    format_ical_utc,
    parse_ical_time,
    parse_rule,
    to_instant_ms,
)
from rota.recurrence.shift import move_start
from rota.recurrence.zones import DAY_S, MAX_MS, to_naive_time
from rota.text import format_excerpt

_DURATION = re.compile(
    r"([+-]?)P(?:(\d{1,9})W)?(?:(\d{1,9})D)?T?(?:(\d{1,9})H)?(?:(\d{1,9})M)?(?:(\d{1,9})S)?"
)
# 20270312T161500Z, also with separators or with trailing parts omitted.
_LENIENT_TIMESTAMP = re.compile(
    r"(\d{4})[-/.]?(\d\d)[-/.]?(\d\d)"
    r"(?:[T ]?(\d\d)(?::?(\d\d)(?::?(\d\d))?)?(?:\.\d+)? ?(Z|[+-]\d\d(?::?\d\d)?)?|Z)?"
)
# Rule parts without effect. Some programs write an unbounded rule as COUNT=0 or COUNT=-1.
_IGNORED_RULE_PART = re.compile(r"COUNT=(?:-\d+|0)|RSCALE=GREGORIAN|SKIP=OMIT|X-.*")


class EventTimestamp(NamedTuple):
    """A DATE or DATE-TIME value, as a naive wall time and its zone."""

    local: datetime
    zone: ZoneInfo
    is_date_only: bool

    @property
    def ms(self) -> int:
        # Attaching the zone preserves `fold`, which selects the instance of a repeated hour.
        return to_instant_ms(self.local.replace(tzinfo=self.zone), self.zone)


@dataclass(frozen=True)
class EventTimeReader:
    """Parses the time properties of one calendar's events."""

    zone_resolver: ZoneResolver
    default_zone: ZoneInfo  # the importing user's zone, used for DATE values
    calendar_zone: ZoneInfo | None  # the calendar's X-WR-TIMEZONE
    now_ms: int

    def parse_timestamp(
        self, text: str, tzid: str | None, floating_zone: ZoneInfo | None = None
    ) -> EventTimestamp:
        match = _LENIENT_TIMESTAMP.fullmatch(text.strip().upper())
        if match is None:
            return self._parse_phrase(text, self._resolve_zone(tzid, floating_zone), floating_zone)
        year, month, day, hour, minute, second, offset = match.groups(default="")
        if not hour:
            return EventTimestamp(
                parse_ical_time(year + month + day), floating_zone or self.default_zone, True
            )
        time_digits = f"{hour}{minute:0>2}{second:0>2}"
        local = parse_ical_time(
            f"{year}{month}{day}T{'000000' if time_digits == '240000' else time_digits}"
        )
        local += timedelta(days=time_digits == "240000")
        if not offset:
            return EventTimestamp(local, self._resolve_zone(tzid, floating_zone), False)
        utc_offset = timedelta(
            hours=int(offset[1:3] or 0), minutes=int(offset[3:].lstrip(":") or 0)
        )
        ms = to_instant_ms(local, get_zone("UTC"))
        ms += int(utc_offset.total_seconds()) * (1000 if offset[0] == "-" else -1000)
        zone = (
            self.zone_resolver.resolve_tzid(tzid) if tzid else self.calendar_zone or get_zone("UTC")
        )
        return EventTimestamp(to_local_time(ms, zone).replace(tzinfo=None), zone, False)

    def _resolve_zone(self, tzid: str | None, floating_zone: ZoneInfo | None) -> ZoneInfo:
        return (
            self.zone_resolver.resolve_tzid(tzid)
            if tzid
            else floating_zone or self.calendar_zone or self.default_zone
        )

    def _parse_phrase(
        self, text: str, zone: ZoneInfo, floating_zone: ZoneInfo | None
    ) -> EventTimestamp:
        """Parse `text` such as "5 March 2027 9am". A year is required, for a stable result."""
        if not re.search(r"\b\d{4}\b", text):
            raise BadInputError(f"{format_excerpt(text)} is not a time such as 20270312T161500.")
        parsed = parse_instant(text, zone, self.now_ms)
        local = to_naive_time(parsed.ms, zone)
        return EventTimestamp(
            local,
            zone if parsed.has_time else floating_zone or self.default_zone,
            not parsed.has_time,
        )

    def read_timestamp(
        self, time_property: Property, floating_zone: ZoneInfo | None = None
    ) -> EventTimestamp:
        text = time_property.value.strip()
        if time_property.parameters.get("VALUE", "").upper() == "DATE":
            text = text.upper().removesuffix("Z").removesuffix("T000000")
        return self.parse_timestamp(text, time_property.parameters.get("TZID"), floating_zone)

    def read_start(self, event: Component, zone: ZoneInfo | None = None) -> EventTimestamp:
        if (time_property := event.get_property("DTSTART")) is None:
            raise BadInputError("The event has no start (DTSTART).")
        return self.read_timestamp(time_property, zone)

    def read_start_and_duration(
        self, event: Component, start: EventTimestamp
    ) -> tuple[EventTimestamp, int]:
        """Return the start and the duration in ms. If DTEND precedes `start`, they are swapped."""
        if time_property := event.get_property("DTEND"):
            end = self.read_timestamp(time_property, start.zone)
            if start.is_date_only and end.is_date_only:
                duration_ms = (end.local - start.local).days * DAY_S * 1000
            else:
                duration_ms = end.ms - start.ms
            return (start, duration_ms) if duration_ms >= 0 else (end, -duration_ms)
        if time_property := event.get_property("DURATION"):
            return start, abs(parse_duration_ms(time_property.value))
        return start, DAY_S * 1000 * start.is_date_only

    def read_date_list(
        self, event: Component, name: str, start: EventTimestamp
    ) -> list[EventTimestamp]:
        """Return the values of property `name`, RDATE or EXDATE. A PERIOD yields its start."""
        values = [
            (date_property, text)
            for date_property in event.get_properties(name)
            for text in date_property.value.split(",")
        ]
        if len(values) > 2 * MAX_DATES:
            raise BadInputError(
                f"{name} has {len(values):,} dates; the limit is {MAX_DATES}. Split the series."
            )
        return [
            self.parse_timestamp(
                text.partition("/")[0], date_property.parameters.get("TZID"), start.zone
            )
            for date_property, text in values
            if text.strip()
        ]

    def read_schedule(self, event: Component, start: EventTimestamp) -> Schedule:
        """Return the schedule of `event`, before RECURRENCE-ID overrides are applied."""
        if event.get_property("EXRULE"):
            raise BadInputError("EXRULE is not supported. List the dates in EXDATE instead.")
        rules = [
            self._parse_rule(item.text, start)
            for item in event.get_properties("RRULE")[: MAX_RULES + 1]
        ]
        rules_only = Schedule.build(start.local, start.zone, rules)
        # DTSTART is an occurrence even if no rule matches it.
        ends_before_start = bool(rules) and all(
            (rule.until_ms or start.ms) < start.ms for rule in rules
        )
        added = {
            local_to_ms(datetime.combine(item.local, start.local.time()), start.zone)
            if item.is_date_only
            else item.ms
            for item in self.read_date_list(event, "RDATE", start)
        } | (set() if ends_before_start else {start.ms})
        added = {ms for ms in added if rules_only.find_next_occurrence(ms - 1) != ms}
        without_skips = replace(rules_only, added_ms=tuple(sorted(added))).validate()
        skipped_times_ms: set[int] = set()
        for excluded in set(self.read_date_list(event, "EXDATE", start)):
            if len(skipped_times_ms) <= 2 * MAX_DATES:  # a larger set fails validation anyway
                skipped_times_ms.update(match_occurrences(without_skips, excluded, start))
        return replace(
            without_skips,
            added_ms=tuple(sorted(added - skipped_times_ms)),
            skipped_ms=tuple(sorted(skipped_times_ms - added)),
        ).validate()

    def _parse_rule(self, text: str, start: EventTimestamp) -> Rule:
        parts = []
        for part in map(str.strip, text.upper().strip().removeprefix("RRULE:").split(";")):
            if part.startswith("UNTIL="):
                parts.append(f"UNTIL={self._normalize_until(part.removeprefix('UNTIL='), start)}")
            elif not _IGNORED_RULE_PART.fullmatch(part):
                parts.append("".join(part.split()))
        rule = parse_rule(";".join(parts), start.zone)
        if start.is_date_only:
            if rule.freq < Freq.DAILY:
                raise BadInputError(
                    f"An all-day event cannot repeat with FREQ={FREQ_KEYWORDS[rule.freq]}."
                )
            return rule._replace(hours=(), minutes=(), seconds=())
        # Calendar apps count sub-daily intervals in wall time; Rota does so only with BY parts.
        uses_wall_time = Freq.SECONDLY < rule.freq < Freq.DAILY and start.zone.key != "UTC"
        return rule.to_explicit(start.local) if uses_wall_time else rule

    def _normalize_until(self, text: str, start: EventTimestamp) -> str:
        """Return UNTIL value `text` in the format of `parse_rule`, where a date is inclusive."""
        until = replace(self, calendar_zone=None).parse_timestamp(text, None, start.zone)
        day = until.local.date().isoformat().replace("-", "")
        if start.is_date_only:
            # Outlook gives the last day's local midnight in UTC, which may be the day before.
            local = to_naive_time(until.ms, start.zone)
            return local.date().isoformat().replace("-", "") if local.time() == time() else day
        if not until.is_date_only:
            return format_ical_utc(until.ms)
        # RFC 5545 forbids a date here, and implementations differ: dateutil stops at 00:00 UTC of
        # that day. That interpretation is used only for past dates, to retain future occurrences.
        is_past = get_day_bounds(until.ms, start.zone)[1] <= self.now_ms
        return f"{day}T000000Z" if is_past else day


def match_occurrences(
    schedule: Schedule, timestamp: EventTimestamp, start: EventTimestamp
) -> list[int]:
    """Return the occurrences matching an EXDATE or RECURRENCE-ID. A date matches its whole day."""
    if timestamp.is_date_only or start.is_date_only:
        midnight_ms = local_to_ms(datetime.combine(timestamp.local, time()), schedule.zone)
        first_ms, end_ms = get_day_bounds(midnight_ms, schedule.zone)
        return schedule.list_occurrences(first_ms - 1, end_ms - 1, MAX_DATES + 1)
    return schedule.list_occurrences(timestamp.ms - 1, timestamp.ms, 1)


def split_series(schedule: Schedule, at_ms: int, to_ms: int) -> tuple[Schedule, Schedule]:
    """Split `schedule` before `at_ms`, and shift the second part so that it starts at `to_ms`."""
    zone, rules_only = schedule.zone, replace(schedule, added_ms=(), skipped_ms=())
    old_local, new_local = to_naive_time(at_ms, zone), to_naive_time(to_ms, zone)
    has_day_interval = all(rule.is_plain and rule.freq <= Freq.WEEKLY for rule in schedule.rules)
    if not (
        len(schedule.rules) == 1
        and rules_only.find_next_occurrence(at_ms - 1) == at_ms
        and (has_day_interval or old_local.date() == new_local.date())
    ):
        raise BadInputError(
            "RANGE=THISANDFUTURE cannot move this kind of series. In the calendar app, end the "
            "series there and begin a new one."
        )

    def shift_instants(instants: Iterable[int]) -> tuple[int, ...]:
        return tuple(
            local_to_ms(to_naive_time(ms, zone) + (new_local - old_local), zone)
            for ms in instants
            if ms >= at_ms
        )

    rule = schedule.rules[0]
    has_end = rule.limit is not None or schedule.until_ms is not None
    last_ms = (rules_only.find_last_occurrence(MAX_MS) or at_ms) if has_end else None
    remainder = replace(
        move_start(Schedule(at_ms, zone, (rule._replace(limit=None),)), to_ms),
        until_ms=None if last_ms is None else shift_instants([last_ms])[0],
        added_ms=shift_instants(schedule.added_ms),
        skipped_ms=shift_instants(schedule.skipped_ms),
    )
    return schedule.with_end(at_ms - 1), remainder.validate()


def parse_duration_ms(text: str) -> int:
    match = _DURATION.fullmatch(text.strip().upper())
    if match is None:
        raise BadInputError(f"{format_excerpt(text)} is not a duration such as PT1H30M.")
    sign, *amounts = match.groups(default="0")
    units = (7 * DAY_S, DAY_S, 3600, 60, 1)
    seconds = sum(int(amount) * unit for amount, unit in zip(amounts, units, strict=True))
    return seconds * (-1000 if sign == "-" else 1000)
