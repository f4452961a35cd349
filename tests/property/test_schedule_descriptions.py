"""The description of a generated rule or cron expression parses back to the same occurrences."""

from contextlib import suppress

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from rota.errors import BadInputError
from rota.recurrence.rule import WEEKDAYS
from tests.support.schedule_round_trips import (
    assert_round_trip,
    assert_round_trip_at,
)
from tests.support.times import NOW, add_exceptions, parse_ms, parse_when

PROPERTY_SETTINGS = settings(
    max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)


def build_list_strategy(values, max_size=3):
    return st.lists(values.map(str), min_size=1, max_size=max_size, unique=True).map(",".join)


def build_signed_strategy(limit):
    return st.integers(1, limit) | st.integers(-min(limit, 4), -1)


@st.composite
def generate_rrule(draw):
    frequencies = ["SECONDLY", "MINUTELY", "HOURLY", *["DAILY", "WEEKLY", "MONTHLY", "YEARLY"] * 2]
    frequency = draw(st.sampled_from(frequencies))
    weekday = st.sampled_from(WEEKDAYS)
    numbered = st.builds("{}{}".format, build_signed_strategy(4), weekday)
    parts = {
        "INTERVAL": st.sampled_from([2, 3, 5, 7, 12, 15]),
        "COUNT": st.integers(1, 30),
        "UNTIL": st.sampled_from(["20290301", "20280505T101500Z"]),
        "BYMONTH": build_list_strategy(st.integers(1, 12), 5),
        "BYDAY": build_list_strategy(weekday, 6) | st.just("MO,TU,WE,TH,FR"),
        "BYHOUR": build_list_strategy(st.integers(0, 23), 8),
        "BYMINUTE": build_list_strategy(st.integers(0, 59), 4),
        "BYSECOND": build_list_strategy(st.integers(0, 59)),
        "BYSETPOS": build_list_strategy(build_signed_strategy(2), 2),
        "WKST": weekday,
    }
    if frequency != "WEEKLY":
        parts["BYMONTHDAY"] = build_list_strategy(build_signed_strategy(31), 5)
    if frequency in ("MONTHLY", "YEARLY"):
        parts["BYDAY"] |= build_list_strategy(weekday | numbered)
    if frequency == "YEARLY":
        parts["BYWEEKNO"] = build_list_strategy(build_signed_strategy(52))
        parts["BYYEARDAY"] = build_list_strategy(build_signed_strategy(365))
    names = draw(st.lists(st.sampled_from(sorted(parts)), max_size=4, unique=True))
    return ";".join([f"RRULE:FREQ={frequency}", *(f"{n}={draw(parts[n])}" for n in names)])


def build_cron_field_strategy(low, high):
    number = st.integers(low, high)
    value_range = st.lists(number, min_size=2, max_size=2).map(
        lambda ends: "{}-{}".format(*sorted(ends))
    )
    return st.one_of(
        st.just("*"),
        build_list_strategy(number),
        value_range,
        st.integers(2, high).map("*/{}".format),
    )


CRON_EXPRESSIONS = st.tuples(
    build_cron_field_strategy(0, 59),
    build_cron_field_strategy(0, 23),
    build_cron_field_strategy(1, 31) | st.sampled_from(["*", "L", "LW"]),
    build_cron_field_strategy(1, 12) | st.just("*"),
    build_cron_field_strategy(0, 6) | st.sampled_from(["*", "5L", "4#2"]),
).map(" ".join)


def parse_if_valid(text):
    with suppress(BadInputError):
        return parse_when(text)
    return assume(False)


@PROPERTY_SETTINGS
@given(st.lists(generate_rrule(), min_size=1, max_size=2).map(" ".join), st.booleans())
def test_rrule_description_round_trips(text, has_exceptions):
    schedule = parse_if_valid(text)
    assert_round_trip(add_exceptions(schedule) if has_exceptions else schedule, parse_ms(NOW))


@PROPERTY_SETTINGS
@given(CRON_EXPRESSIONS, st.sampled_from(["", ", 7 times", " until 2031-05-05"]))
def test_cron_description_round_trips(expression, bound):
    assert_round_trip(parse_if_valid(expression + bound), parse_ms(NOW))


@PROPERTY_SETTINGS
@given(generate_rrule(), st.sampled_from([-400, -10, 0, 10, 45]))
def test_description_round_trips_at_reference_time(text, offset_days):
    schedule = parse_if_valid(text)
    now_ms = parse_ms(NOW) + offset_days * 86_400_000
    assume(schedule.find_next_occurrence(now_ms) and not schedule.is_elapsed_interval)
    assert_round_trip_at(schedule, now_ms)
