"""Infer am or pm for the times in a list or a range that omit it, as in `9 to 5` or `8 and 4`."""

import re
from datetime import time
from typing import NamedTuple

from rota.errors import BadInputError
from rota.recurrence.parsing.clauses import Clause, ClauseKind, select_values, split_segments
from rota.recurrence.parsing.dates import PARTS_OF_DAY, is_past_midnight, parse_time_of_day
from rota.recurrence.rule import make_schedule_error

_NOON = 12 * 3600
_LAST_AMBIGUOUS_HOUR = 6
_PART_HOURS = {
    "morning": range(12),
    "afternoon": range(12, 19),
    "evening": (*range(16, 24), 0),
    "night": (*range(17, 24), *range(7)),
}


class TimeOfDay(NamedTuple):
    local_time: time
    is_next_day: bool  # after midnight, but qualified by the previous evening or night
    text: str  # empty for a part of the day alone


def to_seconds_of_day(time_value: time) -> int:
    return time_value.hour * 3600 + time_value.minute * 60 + time_value.second


def _check_half_of_day(time_text: str) -> None:
    """Reject an hour from 1 to 6 without am or pm, since users usually mean the afternoon."""
    time_value = parse_time_of_day(time_text)
    if _is_meridiem_ambiguous(time_text) and time_value.hour <= _LAST_AMBIGUOUS_HOUR:
        raise make_half_of_day_error(time_text)


def make_half_of_day_error(time_text: str) -> BadInputError:
    time_value = parse_time_of_day(time_text)
    hour = time_value.hour % 12
    return make_schedule_error(
        f"'{time_text}' may be {hour:02}:{time_value:%M} or {hour + 12}:{time_value:%M}. "
        f"Write '{time_text}am' or '{time_text}pm'."
    )


def _is_in_part_of_day(time_text: str, part: str) -> bool:
    return parse_time_of_day(time_text, part).hour in _PART_HOURS[part]


def _pair_parts(clauses: list[Clause]) -> list[tuple[str, str]]:
    """Return each time as (clock text, part of the day). Either may be empty."""
    time_texts, parts = (
        select_values(clauses, ClauseKind.CLOCK),
        select_values(clauses, ClauseKind.PART),
    )
    segments = [
        (select_values(segment, ClauseKind.CLOCK), select_values(segment, ClauseKind.PART))
        for segment in split_segments(clauses)
    ]
    if not (time_texts and parts):
        return [(time_text, "") for time_text in time_texts] + [("", part) for part in parts]
    if len(time_texts) == len(parts) and (
        len(time_texts) > 1 or any(all(pair) for pair in segments)
    ):
        return list(zip(time_texts, parts, strict=True))
    if len(set(parts)) > 1:
        raise make_schedule_error(
            "Give one time for each part of the day, or write 'daily at 8:00 and 20:00'."
        )
    part = parts[0]
    attached = [
        time_text
        for segment_texts, segment_parts in segments
        if segment_parts
        for time_text in segment_texts
    ]
    pairs = [
        (time_text, part if time_text in attached or _is_in_part_of_day(time_text, part) else "")
        for time_text in time_texts
    ]
    # In "at noon and in the evening", the part of the day is a time of its own.
    return pairs if any(paired_part for _, paired_part in pairs) else [*pairs, ("", part)]


def _check_list(pairs: list[tuple[str, str]], seconds: list[int]) -> None:
    """Reject a list of times in which an hour without am or pm could be in the afternoon."""
    time_texts = [time_text for time_text, _ in pairs]
    uses_24_hours = any(
        not part and not _is_twelve_hour(time_text, time_value)
        for (time_text, part), time_value in zip(pairs, seconds, strict=True)
    )
    for index, ((time_text, part), time_value) in enumerate(zip(pairs, seconds, strict=True)):
        if part:
            # Times after midnight follow the evening's in a list, although they are earlier.
            is_ambiguous = (
                time_text.isdigit() and part != "night" and time_value < max(seconds[: index + 1])
            )
        else:
            # Users list times in ascending order, and write "pm" only after the last.
            is_ambiguous = _is_meridiem_ambiguous(time_text) and (
                (time_texts[-1].endswith("pm") and time_value + _NOON < seconds[-1])
                or any(
                    time_value <= earlier < time_value + _NOON and _is_twelve_hour(other, earlier)
                    for other, earlier in zip(time_texts[:index], seconds[:index], strict=True)
                )
            )
        if is_ambiguous:
            raise make_schedule_error(
                f"In '{', '.join(time_texts)}' it is not clear which times are pm. "
                "Give each am or pm."
            )
        if not (part or uses_24_hours):
            _check_half_of_day(time_text)


def resolve_times(clauses: list[Clause]) -> list[TimeOfDay]:
    """Return the times that the CLOCK and PART clauses name, in their order."""
    vague_clause = next(
        (clause for clause in clauses if clause.kind is ClauseKind.VAGUE_TIME), None
    )
    # A clock time may specify it, as in "at lunchtime, 12pm", but "and" makes it a second time.
    is_list = any("and" in clause.text for clause in clauses if clause.kind is ClauseKind.SEPARATOR)
    if vague_clause and (is_list or not select_values(clauses, ClauseKind.CLOCK)):
        raise make_vague_time_error(vague_clause)
    pairs = _pair_parts(clauses)
    times = [
        parse_time_of_day(time_text, part) if time_text else time(PARTS_OF_DAY[part])
        for time_text, part in pairs
    ]
    for time_text, part in pairs:
        if time_text and part and not _is_in_part_of_day(time_text, part):
            raise make_schedule_error(
                f"'{time_text}' is not a time in the {part}. Correct one of the two."
            )
    _check_list(pairs, list(map(to_seconds_of_day, times)))
    return [
        TimeOfDay(time_value, is_past_midnight(time_value, part), time_text)
        for time_value, (time_text, part) in zip(times, pairs, strict=True)
    ]


def make_vague_time_error(clause: Clause) -> BadInputError:
    text = re.sub("last day of", "end of", clause.text).replace("1st day of", "start of")
    return make_schedule_error(
        f"'{text}' names no exact time. Give one, as in 'at 17:00' or 'from 9 to 5 on weekdays'."
    )


def resolve_window(start: str, end: str, part: str | None) -> tuple[int, int]:
    """Return the result of `parse_window`, or raise BadInputError if am or pm is ambiguous."""
    if part:
        if not _is_in_part_of_day(start, part):
            raise make_schedule_error(
                f"'{start}' is not a time in the {part}. Correct one of the two."
            )
        start_time = parse_time_of_day(start, part)
        start = f"{start_time:%I:%M:%S}{'ap'[start_time.hour // 12]}m"
    first, last = parse_window(start, end)
    if _is_meridiem_ambiguous(start):
        if end in ("midnight", "12am") and first > 0:
            raise make_half_of_day_error(start)
        if _is_meridiem_ambiguous(end) or end == "12":
            _check_half_of_day(start)
    if end == "12" and first > _NOON:
        last = 0
    if _is_meridiem_ambiguous(end) and start.endswith("pm") and last < first and last > 9 * 3600:
        raise make_half_of_day_error(end)
    return first, last


def parse_window(start: str, end: str) -> tuple[int, int]:
    """Return `start` and `end` as seconds of the day, choosing the shortest possible window."""
    first, last = (
        to_seconds_of_day(parse_time_of_day(start)),
        to_seconds_of_day(parse_time_of_day(end)),
    )
    is_overnight = end.endswith("am") and last < first
    if _is_meridiem_ambiguous(start) and (
        is_overnight or (end.endswith("pm") and first + _NOON < last)
    ):
        first += _NOON  # "from 2 to 6pm", "from 10 to 6am"
    elif (
        _is_meridiem_ambiguous(end)
        and last <= first < last + _NOON
        and _is_twelve_hour(start, first)
    ):
        last += _NOON  # "from 9 to 5"
    return first, last


def _is_twelve_hour(time_text: str, second: int) -> bool:
    """Return whether `time_text` may use the 12-hour clock. `20:00` implies the 24-hour clock."""
    return second < _NOON + 3600 or time_text.endswith("pm")


def _is_meridiem_ambiguous(time_text: str) -> bool:
    """Return whether `time_text` may be am or pm. A leading zero implies the 24-hour clock."""
    hour = re.fullmatch(r"([1-9]|1[01])(?:[:.]\d\d)?", time_text)
    return hour is not None
