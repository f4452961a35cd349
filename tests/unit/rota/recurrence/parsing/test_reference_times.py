"""Model-written phrases whose result depends on the current date or time, or on clause scope."""

import pytest

from rota.errors import BadInputError
from rota.recurrence.formatting.description import describe_schedule
from tests.support.times import format_next_local, parse_when

MARCH = "2027-03-11 14:20"  # a Thursday
MONTH_END = "2027-01-31 10:00"


@pytest.mark.parametrize(
    ("phrase", "now", "expected"),
    [
        ("Jan 5 at 9am", MARCH, ["2028-01-05 09:00"]),
        ("jan 5 and april 5", MARCH, ["2027-04-05 09:00", "2028-01-05 09:00"]),
        ("daily from jan 5 to jan 6", MARCH, ["2028-01-05 09:00", "2028-01-06 09:00"]),
        ("tonight at 2am", "2027-06-09 00:30", ["2027-06-09 02:00"]),
        ("tonight at 2am", "2027-06-09 08:00", ["2027-06-10 02:00"]),
        ("a week on Monday at 10am", MARCH, ["2027-03-22 10:00"]),
        ("tomorrow week", MARCH, ["2027-03-19 09:00"]),
        ("friday in two weeks", MARCH, ["2027-03-26 09:00"]),
        ("this time next week", MARCH, ["2027-03-18 14:20"]),
        ("tomorrow by 5pm", MARCH, ["2027-03-12 17:00"]),
    ],
)
def test_phrase_has_exact_occurrences(phrase, now, expected):
    assert format_next_local(parse_when(phrase, now), now) == expected


@pytest.mark.parametrize(
    ("phrase", "now", "expected_dates"),
    [
        ("monthly", MONTH_END, "02-28 03-31 04-30"),
        ("every 3 months", MONTH_END, "04-30 07-31 10-31"),
        ("monthly", "2027-01-30 10:00", "02-28 03-30 04-30"),
        ("monthly on the 31st", MONTH_END, "03-31 05-31 07-31"),
        ("every 2 weeks starting jan 5", MARCH, "03-16 03-30 04-13"),
        ("every weekday at 9am and 5pm except friday", MARCH, "03-11 03-15 03-15"),
        ("mondays at 9am and 5pm in june and july", MARCH, "06-07 06-07 06-14"),
    ],
)
def test_phrase_has_expected_first_dates(phrase, now, expected_dates):
    assert [
        due[5:10] for due in format_next_local(parse_when(phrase, now), now, 3)
    ] == expected_dates.split()


@pytest.mark.parametrize(
    ("phrase", "expected_last"),
    [
        ("every Saturday in May at 9am", "2027-05-29 09:00"),
        ("weekdays at 9am and 5pm in april except fridays", "2027-04-29 17:00"),
        ("daily at 9 in february", "2028-02-29 09:00"),
        ("daily at 9 until jan 5", "2028-01-05 09:00"),
        ("0 9 * * * until jan 5", "2028-01-05 09:00"),
    ],
)
def test_bounded_phrase_has_expected_last_occurrence(phrase, expected_last):
    assert format_next_local(parse_when(phrase, MARCH), MARCH, 400)[-1] == expected_last


@pytest.mark.parametrize("phrase", ["every day in May every year at 9am", "0 9 * 5 *"])
def test_repeating_month_is_described_as_yearly(phrase):
    assert describe_schedule(parse_when(phrase, MARCH)) == "every day in May at 09:00, every year"


@pytest.mark.parametrize(
    ("phrase", "now", "expected_message"),
    [
        ("9 June 11:50", "2027-06-09 12:00", "is in the past"),
        ("1 March", MARCH, "is in the past"),
        ("at 8:30", MARCH, "may be 08:30 or 20:30"),
        ("at 12:15", "2027-01-31 23:40", "may be 00:15 or 12:15"),
        ("starting tomorrow 08:00", MARCH, "does not say how often"),
        ("3pm for 1 hour", MARCH, "does not say how often"),
    ],
)
def test_phrase_is_rejected_at_reference_time(phrase, now, expected_message):
    with pytest.raises(BadInputError, match=expected_message):
        parse_when(phrase, now)
