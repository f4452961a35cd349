"""Reference schedules, expanded with `zoneinfo` independently of Rota's recurrence code.

The rule is stored in the routine's description, so undo and restore preserve it.
"""

import json
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

_DAYS_PER_PERIOD = {"DAILY": 1, "WEEKLY": 7}


class ReferenceRule(NamedTuple):
    start: str
    zone: str
    frequency: str
    interval: int
    occurrence_count: int

    @classmethod
    def from_start_time(cls, at_ms, zone, *recurrence):
        return cls(f"{to_local_time(at_ms, zone):%Y-%m-%dT%H:%M}", zone, *recurrence)

    def to_draft(self):
        start = datetime.fromisoformat(self.start)
        schedule_text = f"{start:%Y-%m-%d %H:%M}"
        if self.occurrence_count > 1:
            recurrence = (
                f"FREQ={self.frequency};INTERVAL={self.interval};COUNT={self.occurrence_count}"
            )
            schedule_text = f"DTSTART:{start:%Y%m%dT%H%M%S} RRULE:{recurrence}"
        return {"when": schedule_text, "zone": self.zone, "description": json.dumps(self)}


@cache
def expand_occurrences(description):
    """Return the epoch milliseconds of each occurrence of the rule in `description`.

    Daily and weekly rules use wall-clock time; minutely rules use elapsed time. `zoneinfo` shifts
    a nonexistent time forward by the gap and selects the first instance of an ambiguous time.
    """
    rule = ReferenceRule(*json.loads(description))
    start = datetime.fromisoformat(rule.start).replace(tzinfo=ZoneInfo(rule.zone))
    steps = range(0, rule.occurrence_count * rule.interval, rule.interval)
    if rule.frequency == "MINUTELY":
        return [_to_epoch_ms(start) + minutes * 60_000 for minutes in steps]
    return [
        _to_epoch_ms(start + timedelta(days=step * _DAYS_PER_PERIOD[rule.frequency]))
        for step in steps
    ]


def to_local_time(at_ms, zone):
    return datetime.fromtimestamp(at_ms / 1000, ZoneInfo(zone))


def _to_epoch_ms(instant):
    return round(instant.timestamp()) * 1000
