"""The typed clauses of a phrase, and queries over a list of them."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Any, NamedTuple

from rota.errors import BadInputError
from rota.recurrence.rule import make_schedule_error
from rota.text import format_excerpt


class ClauseKind(Enum):
    """The type of a clause. Each member's comment gives the type of `Clause.value`."""

    INTERVAL = auto()  # CalendarDuration of days or months
    STEP = auto()  # CalendarDuration shorter than a day, or of elapsed hours
    FREQUENCY = auto()  # (count, unit), as in "twice a day"; count 0 for "biweekly"
    EVERY = auto()
    ONCE = auto()
    WEEKDAYS = auto()  # list of weekday numbers
    RELATIVE_WEEKDAY = auto()  # (weekday number, modifier)
    ORDINALS = auto()  # (numbers, noun); negative numbers count from the end
    SCOPE = auto()  # the unit that ordinals count in
    MONTHS = auto()  # list of month numbers
    YEAR = auto()  # int
    DATE = auto()  # text for `parse_calendar_date`
    RELATIVE_DAY = auto()  # days from today
    PERIOD = auto()  # (unit, periods from the current one)
    OFFSET = auto()  # (CalendarDuration, sign), from now
    SHIFT = auto()  # (CalendarDuration, sign), from the date that follows
    WORKDAY_OFFSET = auto()  # int
    NOW = auto()
    SAME_TIME = auto()  # the current time of day; `parse_phrase` converts it to CLOCK
    INSTANT = auto()  # milliseconds since the epoch
    CLOCK = auto()  # text for `parse_time_of_day`
    NUMBER = auto()  # digits without "at"; `_resolve_numbers` converts it to CLOCK
    PART = auto()  # a key of PARTS_OF_DAY
    VAGUE_TIME = auto()
    WINDOW = auto()  # (start text, end text)
    MINUTES = auto()  # list of minutes past the hour
    FIELDS = auto()  # {unit: values}, as in "at minute 5 of hours 1 to 9"
    POSITIONS = auto()  # (numbers, unit), BYSETPOS
    WEEK_START = auto()  # weekday number
    RULE_COUNT = auto()  # int, the COUNT of one rule among several
    RULE_END = auto()  # ISO 8601 text, the UNTIL of one rule among several
    COUNT = auto()  # int
    DAY_COUNT = auto()  # int, as in "the next 3 Mondays"
    DURATION = auto()  # CalendarDuration
    START = auto()  # the keyword
    END = auto()  # the keyword
    EXCEPT = auto()
    CONDITION = auto()  # "if it is": a day must match the clauses on both sides
    THEN = auto()
    SEPARATOR = auto()
    FILLER = auto()


class Clause(NamedTuple):
    """One grammar match: its kind, its parsed value and the tokens that it matched."""

    kind: ClauseKind
    value: Any
    text: str


def select_values(clauses: Iterable[Clause], kind: ClauseKind) -> list[Any]:
    return [clause.value for clause in clauses if clause.kind is kind]


def select_value(clauses: Iterable[Clause], kind: ClauseKind) -> Any:
    """Return the value of the clauses of `kind`, or None. Raise BadInputError if they differ."""
    matches = [clause for clause in clauses if clause.kind is kind]
    for other in matches[1:]:
        if other.value != matches[0].value:
            raise make_conflict_error(matches[0], other)
    return matches[0].value if matches else None


def pair_with_next(clauses: list[Clause]) -> Iterable[tuple[Clause, Clause | None]]:
    return zip(clauses, [*clauses[1:], None], strict=False)


def split_segments(clauses: list[Clause]) -> list[list[Clause]]:
    """Split `clauses` before each separator. Segments with only separators are dropped."""
    segments: list[list[Clause]] = [[]]
    for clause in clauses:
        if clause.kind is ClauseKind.SEPARATOR:
            segments.append([])
        segments[-1].append(clause)
    return [
        segment for segment in segments if any(c.kind is not ClauseKind.SEPARATOR for c in segment)
    ]


def make_conflict_error(first: Clause, second: Clause) -> BadInputError:
    return make_schedule_error(
        f"{format_excerpt(first.text)} conflicts with {format_excerpt(second.text)}. "
        "Remove one of them, or "
        "give each rule its days and times, as in 'weekdays at 8am and weekends at 10am'."
    )
