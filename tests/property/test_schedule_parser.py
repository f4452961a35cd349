"""Generated and mutated phrases either parse or raise BadInputError."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.errors import BadInputError
from rota.recurrence.formatting.advice import list_advice
from rota.recurrence.formatting.description import describe_schedule
from rota.recurrence.formatting.editable_text import format_editable_text
from rota.recurrence.parsing.parser import parse_time
from rota.recurrence.scala_codec import from_event_time, to_event_time
from rota.recurrence.text_codec import deserialize_schedule, serialize_schedule
from tests.support.schedule_phrases import REPEATING_PHRASES, THURSDAY, load_cases
from tests.support.times import (
    NOW,
    PRAGUE,
    format_next_iso,
    parse_ms,
    parse_when,
)

FUZZ_TOKENS = """
    every other daily weekly monthly yearly at on the of and , - from to until starting for
    times in ago except last first 2nd 31st 0th 99th weekday weekends mon friday june february day
    days month months year 0 1 9 13 30 999999999 1s 90m 7h 2d 1.5d 0.0001s 9:30 24:00 8pm noon night
    :15 tomorrow now 2027-03-28 9998-12-31 0002-01-01 1/2 29.2. +05:00 utc * */7 L 1-5 @daily ٣ ²
    FREQ=DAILY FREQ=SECONDLY;BYHOUR=1 FREQ=YEARLY;COUNT=999999999 DTSTART:00020101 EXDATE:20270105
    DTSTART:99991231T235959Z DTSTART:20270328T023000 RDATE:20280101 X-STEPPED:1""".split()  # noqa: SIM905


@settings(max_examples=1500, deadline=None)
@given(
    st.one_of(
        st.text(max_size=30),
        st.lists(st.sampled_from(FUZZ_TOKENS), max_size=6).map(" ".join),
        st.builds(
            "{} {}".format,
            st.sampled_from([text for text, *_ in REPEATING_PHRASES] + ["every", "in"]),
            st.lists(st.sampled_from(FUZZ_TOKENS), max_size=3).map(" ".join),
        ),
    )
)
def test_arbitrary_text_is_rejected_or_round_trips(text):
    try:
        schedule = parse_when(text)
    except BadInputError as error:
        assert error.field in ("when", "tz")
        return
    assert describe_schedule(schedule) and schedule.get_max_per_day(parse_ms(NOW)) > 0
    list_advice(schedule), schedule.get_min_gap_ms(parse_ms(NOW))
    assert deserialize_schedule(serialize_schedule(schedule)) == schedule
    assert format_next_iso(from_event_time(*to_event_time(schedule), "UTC")) == format_next_iso(
        schedule
    )
    assert format_next_iso(
        parse_when(format_editable_text(schedule), zone=schedule.zone)
    ) == format_next_iso(schedule)


PHRASES = [case.values[0] for case in load_cases("=")]
WORDS = sorted({word for phrase in PHRASES for word in phrase.split()})
WORD_INDEXES = st.integers(0, 12)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.sampled_from(PHRASES), WORD_INDEXES)
def test_unknown_word_is_never_ignored(phrase, index):
    words = phrase.split()
    words.insert(index, "zebra")
    with pytest.raises(BadInputError):
        parse_when(" ".join(words), THURSDAY)


@settings(max_examples=600, deadline=None, derandomize=True)
@given(
    st.sampled_from(PHRASES),
    WORD_INDEXES,
    WORD_INDEXES,
    st.lists(st.sampled_from(WORDS), max_size=3),
)
def test_edited_phrase_raises_only_bad_input_error(phrase, start, end, replacement):
    words = phrase.split()
    words[start:end] = replacement
    with suppress(BadInputError):
        describe_schedule(parse_when(" ".join(words), THURSDAY))
    with suppress(BadInputError):
        parse_time(" ".join(words), zone=PRAGUE, now_ms=parse_ms(THURSDAY))
