"""The clause grammar: split canonical tokens into typed clauses, by longest match.

Every token must belong to a clause. The first one that does not is named in the error.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from rota.errors import BadInputError
from rota.recurrence.parsing.clauses import Clause, ClauseKind
from rota.recurrence.parsing.dates import PART_OF_DAY
from rota.recurrence.parsing.durations import CalendarDuration, parse_calendar_duration
from rota.recurrence.parsing.tokenizer import (
    DAY,
    DAY_TOKENS,
    MONTH,
    MONTH_TOKENS,
    NUMBER_WORDS,
    ORDINAL,
    SYNONYMS,
    tokenize_phrase,
)
from rota.recurrence.rule import make_schedule_error
from rota.recurrence.zones import MIN_MS
from rota.text import format_excerpt

_AND = r"(?:, and|,|and)"
_TO = r"(?:to|through)"
_UNIT = r"(?:second|minute|hour|day|week|fortnight|month|quarter|year)"
_TERM = r"(?:\d+(?:\.\d+)? ?|a )(?:ms|millisecond|second|sec|minute|min|hour|hr|day|week|wk|"
_TERM += r"fortnight|month|mo|quarter|year|yr|[smhdwy])s?"
_DURATION = rf"(?:\d+h\d\d|(?:{_TERM}(?: (?:and |, )?(?=[\da]))?)+)"
_STRICT_CLOCK = r"(?:\d\d?(?:[:.]\d\d){0,2}[ap]m|\d\d?:\d\d(?::\d\d(?:\.\d{1,9})?)?h?|\d\d?h\d\d"
_STRICT_CLOCK += r"|noon|midnight)"
_LENIENT_CLOCK = r"(?:\d\d?(?:\.\d\d|h)?|[0-2]\d[0-5]\d)"
_CLOCK = rf"(?:{_STRICT_CLOCK}|{_LENIENT_CLOCK})"
_NTH = rf"(?:{ORDINAL}(?: (?:to |from )?(?:the )?last)?|last)"
_NTHS = rf"{_NTH}(?: (?:{_AND}|{_TO}) (?:the )?{_NTH})*"
_NUMBERS = rf"\d\d?(?: (?:{_AND}|{_TO}) \d\d?(?= |$)(?! time| {MONTH}))*"
_YEAR = r"(?:19\d\d|[2-9]\d{3})"
_DAY_NUMBER = r"\d\d?(?:st|nd|rd|th|\.)?"
_PERIOD = r"(week|weekend|month|quarter|year)"
_MINUTE = r"(?::\d\d|\d\d?(?: minute)?(?: past| after)?|(?:a )?quarter (?:past|to)|half past)"
_FIELD = rf"(?:second|minute|hour) {_NUMBERS}"


def _parse_duration(text: str) -> CalendarDuration:
    duration = parse_calendar_duration(text.replace(" , ", " ")) or parse_calendar_duration(
        f"1 {text}"
    )
    if duration is None:
        raise make_schedule_error(
            f"{format_excerpt(text)} is not a duration such as 90m, 2 days or 3 months."
        )
    return duration


def _parse_interval(text: str, multiple: int = 1) -> tuple[ClauseKind, CalendarDuration]:
    duration = CalendarDuration(*(multiple * amount for amount in _parse_duration(text)))
    if not any(duration):
        raise make_schedule_error("An interval must be greater than zero. Try 'every 1m'.")
    return ClauseKind.STEP if duration.seconds else ClauseKind.INTERVAL, duration


def _expand_ranges(text: str, item: str, parse_item: Callable[[str], int]) -> list[int]:
    values: set[int] = set()
    for low, high in re.findall(rf"({item})(?: {_TO} (?:the )?({item}))?", text):
        first, last = parse_item(low), parse_item(high or low)
        if last < first:
            raise make_schedule_error(
                f"The range from {low} to {high} is reversed. Give the lower value first."
            )
        values.update(range(first, last + 1))
    return sorted(values)


def _parse_ordinal(text: str) -> int:
    number = int(re.sub(r"\D", "", text) or 1)
    return -number if text.endswith("last") else number


def _parse_ordinals(text: str) -> list[int]:
    return _expand_ranges(text, _NTH, _parse_ordinal)


def _parse_numbers(text: str) -> list[int]:
    return _expand_ranges(text, r"\d+", int)


def _expand_cycle(names: tuple[str, ...], first: str, last: str | None, base: int = 0) -> list[int]:
    """Return the numbers from name `first` to name `last`. The range may wrap around."""
    start = names.index(first)
    length = (names.index(last or first) - start) % len(names) + 1
    return [(start + step) % len(names) + base for step in range(length)]


def _parse_minutes(text: str) -> list[int]:
    for phrase, minute in ("quarter to", 45), ("quarter", 15), ("half", 30), ("bottom", 30):
        text = text.replace(phrase, str(minute))
    return sorted({int(digits) for digits in re.findall(r"\d+", text)} or {0})


def _parse_fields(text: str) -> dict[str, list[int]]:
    return {field.split()[0]: _parse_numbers(field) for field in text.split(" of ")}


def _reject_date_count(match: re.Match[str]) -> None:
    raise make_schedule_error(
        f"{format_excerpt(match[0])} gives the number of dates but not the dates. List them, as in "
        "'except 3 March and 5 April'."
    )


def _reject_weekday_interval(match: re.Match[str]) -> None:
    raise make_schedule_error(
        f"Rota cannot count weekdays alone, as {format_excerpt(match[0])} does. "
        "Name the days, as in 'mon, wed and fri', or write 'every 2 weeks on weekdays'."
    )


# Each production: a kind, its pattern, and the function from a match to the clause's value. With
# kind None, the function returns (kind, value). Of equally long matches, the first is used.
_GRAMMAR: tuple[tuple[ClauseKind | None, str, Callable[[re.Match[str]], Any] | None], ...] = (
    (None, rf"(?:once |1 time )?every ({_DURATION}|{_UNIT})", lambda m: _parse_interval(m[1])),
    (None, rf"(?:once|1 time) a ({_UNIT})", lambda m: _parse_interval(m[1])),
    (None, rf"(?:once )?every other ({_UNIT})", lambda m: _parse_interval(m[1], 2)),
    (None, rf"every (?!1st)({ORDINAL}) ({_UNIT})(?! of)",
     lambda m: _parse_interval(m[2], _parse_ordinal(m[1]))),
    (None, rf"at ({_DURATION}) intervals?|(?:at|in) intervals of ({_DURATION})",
     lambda m: _parse_interval(m[1] or m[2])),
    (None, rf"every (other|\d\d?)(?= (?:{DAY}s?|weekend)\b)",
     lambda m: _parse_interval("week", 2 if m[1] == "other" else int(m[1]))),
    (None, rf"every (other|\d\d?)(?= (?:{PART_OF_DAY}))",
     lambda m: _parse_interval("day", 2 if m[1] == "other" else int(m[1]))),
    (ClauseKind.FREQUENCY,
     r"([1-9]\d?) (?:time (?:a|every) (hour|day|week|month|year)|day a (week))",
     lambda m: (int(m[1]), m[2] or m[3])),
    (ClauseKind.FREQUENCY, r"bi(week|month)ly", lambda m: (0, m[1])),
    (ClauseKind.EVERY, r"(?:once )?every|repeat|repeating|recurring", None),
    (ClauseKind.ONCE, r"once", None),
    (ClauseKind.WEEKDAYS, rf"(?:from )?({DAY})s? {_TO} ({DAY})s?|({DAY})s?",
     lambda m: _expand_cycle(DAY_TOKENS, m[1] or m[3], m[2])),
    (ClauseKind.WEEKDAYS, r"weekday", lambda _: [0, 1, 2, 3, 4]),
    (ClauseKind.WEEKDAYS, r"(?:at |over )?(?:the )?weekend", lambda _: [5, 6]),
    (ClauseKind.RELATIVE_WEEKDAY, rf"(this|next|coming) ({DAY})",
     lambda m: (DAY_TOKENS.index(m[2]), m[1])),
    (ClauseKind.RELATIVE_WEEKDAY, rf"({DAY}) after next",
     lambda m: (DAY_TOKENS.index(m[1]), "after")),
    (ClauseKind.ORDINALS, rf"({_NTHS})(?: (day|weekday|week|{DAY})s?)?",
     lambda m: (_parse_ordinals(m[1]), m[2] or "day")),
    (ClauseKind.ORDINALS, rf"(?:on day|day|on the) ({_NUMBERS})(?! (?:of )?{MONTH})",
     lambda m: (_parse_numbers(m[1]), "day")),
    (ClauseKind.ORDINALS,
     rf"({_DURATION}|day) before (?:the )?last day(?= of (?:the |every )?month)",
     lambda m: ([-1 - _parse_whole_days(m[1])], "day")),
    (ClauseKind.SCOPE,
     r"(?:of|in) the (week|month|quarter|year)|of (?:a )?(week|month|quarter|year)",
     lambda m: m[1] or m[2]),
    (ClauseKind.MONTHS, rf"(?:from )?({MONTH}) {_TO} ({MONTH})(?! \d\d?(?:st|nd|rd|th)?(?: |$))"
     rf"|between ({MONTH}) and ({MONTH})|(?:the month of )?({MONTH})",
     lambda m: _expand_cycle(MONTH_TOKENS, m[1] or m[3] or m[5], m[2] or m[4], 1)),
    (ClauseKind.DATE, rf"{_DAY_NUMBER} (?:of )?{MONTH}(?:(?: ,)? {_YEAR})?"
     rf"(?! (?:{_AND}|{_TO}) {MONTH}(?! {_DAY_NUMBER}(?: |$)))"
     rf"|{MONTH} (?:the )?{_DAY_NUMBER}(?:(?: ,)? {_YEAR})?|\d{{4}} {MONTH} {_DAY_NUMBER}",
     lambda m: m[0].replace(" ,", "")),
    (ClauseKind.DATE, rf"\d{{4}}[-/.]\w+[-/.]\d\d?|\d{{8}}|\d\d?\.\d\d?\.\d*|\d\d?/\d\d?(?:/\d+)?"
     rf"|\d\d?[-/]\w+[-/]\d+|\d\d?-?{MONTH}(?:\d{{4}})?|{MONTH}\d\d?", lambda m: m[0]),
    (ClauseKind.YEAR, rf"(?:in |(?<={MONTH} )|(?<=of )|(?<=until )|(?<=through )|(?<=starting ))"
     r"(2[01]\d\d)", lambda m: int(m[1])),
    (ClauseKind.RELATIVE_DAY, r"yesterday|today|tomorrow|day after tomorrow",
     lambda m: {"yesterday": -1, "today": 0, "tomorrow": 1}.get(m[0], 2)),
    (ClauseKind.PERIOD, rf"(?:for )?(this|next) {_PERIOD}", lambda m: (m[2], int(m[1] == "next"))),
    (ClauseKind.PERIOD, rf"{_PERIOD} after next", lambda m: (m[1], 2)),
    (ClauseKind.PERIOD,
     r"(?:for )?the (?:rest|remainder) of (?:the |this |to)(day|week|month|year)",
     lambda m: (m[1], 0)),
    (ClauseKind.OFFSET, rf"(?:in |after |\+ ?)({_DURATION})(?:'s? time|s' time| time| from now)?"
     rf"|({_DURATION}) (?:from now|later)", lambda m: (_parse_duration(m[1] or m[2]), 1)),
    (ClauseKind.OFFSET, rf"({_DURATION}) ago", lambda m: (_parse_duration(m[1]), -1)),
    (ClauseKind.SHIFT, rf"(?:in )?({_DURATION}) (from|after|before)|(day|week) (after|before)",
     lambda m: (_parse_duration(m[1] or m[3]), -1 if m[0].endswith("before") else 1)),
    (ClauseKind.WORKDAY_OFFSET, r"in ([1-9]\d?) weekday|([1-9]\d?) weekday from now|next weekday",
     lambda m: int(m[1] or m[2] or 1)),
    (ClauseKind.NOW, r"now", None),
    (ClauseKind.SAME_TIME, r"same time", None),
    (ClauseKind.INSTANT, r"instant=(\d{1,15})", lambda m: int(m[1]) + MIN_MS),
    (ClauseKind.CLOCK, rf"at ({_CLOCK})|({_STRICT_CLOCK})", lambda m: m[1] or m[2]),
    (ClauseKind.NUMBER, _LENIENT_CLOCK, lambda m: m[0]),
    (ClauseKind.PART, rf"(?:at |this )?({PART_OF_DAY})s?|tonight|overnight(?= at)",
     lambda m: m[1] or "night"),
    (ClauseKind.VAGUE_TIME, r"(?:at |after |before )?(?:lunch ?time|lunch|breakfast|dinner|"
     r"dinnertime|bedtime|bed|eod|cob|close of business|(?:the )?(?:last|1st) day of "
     r"(?:the |every )?(?:work)?day|1st thing|early|late|later|soon|overnight|"
     r"sunrise|sunset|dawn|dusk)|(?:business|working|work|office) hour", None),
    (ClauseKind.WINDOW, rf"(?:between ({_CLOCK}) and|(?:from |at )?({_CLOCK}) (?:{_TO}|until)"
     rf"|starting (?:at |from )?({_CLOCK})(?: ,| and)? (?:until|to|through|ending at)) "
     rf"(?:at )?({_CLOCK})(?! (?:of )?{MONTH}| (?:{_UNIT}|time)\b)",
     lambda m: (m[1] or m[2] or m[3], m[4])),
    (ClauseKind.MINUTES, rf"(?:at |on )?(?:the )?(?:{_MINUTE} {_AND} )*(?:(?:xx)?:\d\d(?: past)?|"
     r"\d\d?(?: minute)? (?:past|after(?= the| every))|(?:a )?quarter (?:past|to)|half past)"
     r"(?: the hour)?", lambda m: _parse_minutes(m[0])),
    (ClauseKind.MINUTES, r"(?:starting )?on the (?:hour|clock)|(?:(?:at|on) )?(?:the )?"
     r"(?:top|bottom|1st day) of (?:the|every) hour",
     lambda m: _parse_minutes(m[0].replace("1st", ""))),
    (ClauseKind.MINUTES, r"(on the hour and (?:on )?(?:the )?|on the )30 minute",
     lambda m: [0, 30] if "hour" in m[1] else [30]),
    (ClauseKind.FIELDS, rf"at ({_FIELD}(?: of {_FIELD})*)", lambda m: _parse_fields(m[1])),
    (ClauseKind.POSITIONS, rf", only the ({_NTHS}) of these every ({_UNIT})",
     lambda m: (_parse_ordinals(m[1]), m[2])),
    (ClauseKind.WEEK_START, rf"with week starting on ({DAY})", lambda m: DAY_TOKENS.index(m[1])),
    (ClauseKind.RULE_COUNT, r"limited to (\d{1,9}) time", lambda m: int(m[1])),
    (ClauseKind.RULE_END, r"limited by (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)", lambda m: m[1]),
    (ClauseKind.COUNT, r"(?:for |ending after |until |for a of |a of |repeat |max )?"
     r"(?:the next )?([1-9]\d{0,8}) (?:more )?time", lambda m: int(m[1])),
    (ClauseKind.DAY_COUNT, rf"(?:(?:for )?(?:the )?next|for) ([1-9]\d?)"
     rf"(?= (?:{DAY}|weekday|{PART_OF_DAY})s?\b)", lambda m: int(m[1])),
    (ClauseKind.DURATION,
     rf"(?:(?:for|over|in) (?:the )?(?:next|coming)|for|ending after|the next) "
     rf"({_DURATION})|(?:for|over) the next ({_UNIT})", lambda m: _parse_duration(m[1] or m[2])),
    (ClauseKind.START, r"(starting|from|after|between|counted from)(?: from| with)?",
     lambda m: m[1]),
    (ClauseKind.END, r"(until|through|to|ending|before)(?: after(?! \d))?", lambda m: m[1]),
    (ClauseKind.EXCEPT, r"except", None),
    (ClauseKind.FILLER, r"on \d+ dates", _reject_date_count),
    (ClauseKind.FILLER, r"every (?:other|\d+) weekday", _reject_weekday_interval),
    (ClauseKind.CONDITION, r"if it is", None),
    (ClauseKind.THEN, r"then", None),
    (ClauseKind.SEPARATOR, r"(?:[,;] )?and|[,;]", None),
    (ClauseKind.FILLER, r"on|at|in|the|of|only|inclusive", None),
)  # fmt: skip

_BEFORE_BARE_HOUR = {
    ClauseKind.WEEKDAYS,
    ClauseKind.RELATIVE_WEEKDAY,
    ClauseKind.RELATIVE_DAY,
    ClauseKind.PART,
    ClauseKind.CLOCK,
}


def _parse_whole_days(text: str) -> int:
    duration = _parse_duration(text)
    if duration.months or duration.seconds:
        raise make_schedule_error(
            f"{format_excerpt(text)} is not a number of days. Write it like '3 days'."
        )
    return int(duration.days)


@cache
def _compile_production(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{pattern})(?![^ ])", re.ASCII)


def make_syntax_error(text: str, cause: str) -> BadInputError:
    return make_schedule_error(
        f"{format_excerpt(text)} is not a schedule that Rota understands: {cause} Write a time "
        "('tomorrow 9am', 'in 20m'), a phrase ('every 2h', 'weekdays at 9'), cron or an RRULE."
    )


def _make_token_error(text: str, tokens: list[str]) -> BadInputError:
    """Name the first unknown word of the unparsed `tokens`, or else the first token."""
    from difflib import get_close_matches

    sources = [*SYNONYMS, *NUMBER_WORDS, "half", *(pattern for _, pattern, _ in _GRAMMAR)]
    vocabulary = set(re.findall(r"(?<!\\)[a-z]{2,}", " ".join(sources))) | {"a"}
    unknown = next((word for word in tokens if word.isalpha() and word not in vocabulary), None)
    if unknown is None or not tokens[0].replace("'", "").isalpha():
        return make_syntax_error(
            text, f"{format_excerpt(tokens[0])} is not valid at that position."
        )
    matches = get_close_matches(unknown[:30], sorted(vocabulary), n=1, cutoff=0.72)
    suggestion = f" Did you mean '{matches[0]}'?" if matches else ""
    return make_syntax_error(text, f"the word {format_excerpt(unknown)} is unknown.{suggestion}")


def _resolve_numbers(text: str, clauses: list[Clause]) -> list[Clause]:
    """Convert each NUMBER clause to CLOCK. Reject one that its context does not make an hour."""
    resolved: list[Clause] = []
    for index, clause in enumerate(clauses):
        if clause.kind is ClauseKind.NUMBER:
            previous = next(
                (c for c in reversed(resolved) if c.kind is not ClauseKind.SEPARATOR), None
            )
            if previous is None:
                is_hour = any(c.kind is not ClauseKind.NUMBER for c in clauses[index + 1 :])
            else:
                is_hour = previous.kind in _BEFORE_BARE_HOUR or previous.text in (
                    "every day",
                    "until",
                )
            if not is_hour:
                raise make_syntax_error(
                    text, f"the number {clause.text} needs a unit, 'at', or a suffix as in '15th'."
                )
        resolved.append(
            clause._replace(kind=ClauseKind.CLOCK) if clause.kind is ClauseKind.NUMBER else clause
        )
    return resolved


def parse_clauses(text: str) -> list[Clause]:
    """Return the clauses of `text`, a normalized phrase without a zone. Fillers are dropped."""
    tokens = tokenize_phrase(text)
    clauses: list[Clause] = []
    position = 0
    while position < len(tokens):
        matches = [
            (match, kind, parse_value)
            for kind, pattern, parse_value in _GRAMMAR
            if (match := _compile_production(pattern).match(tokens, position))
        ]
        if not matches:
            raise _make_token_error(text, tokens[position:].split())
        match, kind, parse_value = max(matches, key=lambda candidate: candidate[0].end())
        value: Any = parse_value(match) if parse_value else True
        clause = Clause(kind, value, match[0]) if kind else Clause(value[0], value[1], match[0])
        clauses.append(clause)
        position = match.end() + 1
    while clauses and clauses[-1].kind is ClauseKind.SEPARATOR and clauses[-1].text in ",;":
        clauses.pop()
    if not clauses:
        raise make_syntax_error(text, "it names no time.")
    if clauses[-1].text in (
        "on",
        "at",
        "in",
        "the",
        "of",
        "every",
        "once every",
        "and",
        "except",
        "starting",
    ):
        raise make_syntax_error(text, f"nothing follows '{clauses[-1].text}'.")
    return [c for c in _resolve_numbers(text, clauses) if c.kind is not ClauseKind.FILLER]
