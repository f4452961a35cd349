"""Every description that Rota prints parses back to the same occurrences."""

import pytest

from rota.errors import BadInputError
from rota.recurrence.formatting.description import describe_schedule
from tests.support.schedule_round_trips import assert_round_trip, assert_round_trip_at
from tests.support.times import NOW, PRAGUE, SAMPLE_PHRASES, add_exceptions, parse_ms, parse_when


@pytest.mark.parametrize("text", SAMPLE_PHRASES)
def test_sample_phrase_description_round_trips(text):
    schedule = parse_when(text, zone="America/New_York")
    assert_round_trip(schedule, parse_ms(NOW, schedule.zone))
    assert_round_trip(add_exceptions(parse_when(text)), parse_ms(NOW, PRAGUE))


@pytest.mark.parametrize(
    "text",
    [
        *("every other monday", "every 3 days", "every 2 months on the 5th", "0 9 * 5 6"),
        *("daily at 9 starting 1 June", "every 2h starting 1 June", "daily at 9, 30 times"),
        *("every saturday in may", "monthly starting 30 January", "0 9 * 5 6 starting 2029-01-01"),
    ],
)
@pytest.mark.parametrize("printed_at", [NOW, "2027-01-06 12:00", "2027-01-20 12:00"])
def test_description_preserves_start_and_phase(text, printed_at):
    assert_round_trip_at(parse_when(text), parse_ms(printed_at))


def test_description_omits_redundant_start():
    assert (
        describe_schedule(parse_when("daily at 9 starting tomorrow"), parse_ms(NOW))
        == "every day at 09:00"
    )
    assert describe_schedule(parse_when("every 2h"), parse_ms(NOW)) == "every 2 hours"


def test_description_with_date_count_is_rejected():
    schedule = parse_when("daily at 9 except 5 January, 7 January and 9 January")
    with pytest.raises(BadInputError, match="number of dates but not the dates"):
        parse_when(describe_schedule(schedule))
