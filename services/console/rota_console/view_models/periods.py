"""The date range that a calendar view displays."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal, Self

from rota.errors import BadInputError

CalendarViewName = Literal["day", "week", "month", "agenda"]

AGENDA_DAYS = 14
_SUPPORTED_YEARS = range(1971, 9000)


@dataclass(frozen=True)
class CalendarPeriod:
    """The dates of one calendar view, and the anchors of the adjacent periods."""

    view: CalendarViewName
    # The requested date, which is preserved when the view changes.
    anchor: date
    days: tuple[date, ...]
    previous_anchor: date
    next_anchor: date

    @classmethod
    def from_anchor(cls, anchor: date, view: CalendarViewName) -> Self:
        if view == "month":
            first_day = anchor.replace(day=1)
            next_month = (first_day + timedelta(31)).replace(day=1)
            start = _get_week_start(first_day)
            days = _list_dates(start, (_get_week_start(next_month + timedelta(6)) - start).days)
            return cls(view, anchor, days, (first_day - timedelta(1)).replace(day=1), next_month)
        day_count = {"day": 1, "week": 7, "agenda": AGENDA_DAYS}[view]
        days = _list_dates(_get_week_start(anchor) if view == "week" else anchor, day_count)
        return cls(view, anchor, days, anchor - timedelta(day_count), anchor + timedelta(day_count))

    @property
    def title(self) -> str:
        """The date range as a heading, without the year."""
        first_day, last_day = self.days[0], self.days[-1]
        if self.view == "month":
            return f"{self.anchor:%B}"
        if self.view == "day":
            return f"{first_day:%a} {first_day.day} {first_day:%B}"
        if first_day.month == last_day.month:
            return f"{first_day.day} – {last_day.day} {last_day:%B}"
        return f"{first_day.day} {first_day:%b} – {last_day.day} {last_day:%b}"

    @property
    def year(self) -> int:
        return self.anchor.year if self.view == "month" else self.days[-1].year


def parse_date(text: str) -> date:
    with suppress(ValueError):
        if (day := date.fromisoformat(text)).year in _SUPPORTED_YEARS:
            return day
    raise BadInputError(
        f"The calendar has no such day: {text[:50]!r}. Write it as 2027-03-28.", field="day"
    )


def _get_week_start(day: date) -> date:
    return day - timedelta(day.weekday())


def _list_dates(first_day: date, day_count: int) -> tuple[date, ...]:
    return tuple(first_day + timedelta(offset) for offset in range(day_count))
