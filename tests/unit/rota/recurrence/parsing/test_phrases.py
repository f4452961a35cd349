"""The model-written phrases in tests/support/schedule_phrases.txt, with their expected results."""

import time
from contextlib import suppress

import pytest

from rota.errors import BadInputError
from tests.support.schedule_phrases import THURSDAY, load_cases
from tests.support.times import PRAGUE, format_next_local, parse_when


def expand_times(items):
    expanded, day = [], ""
    for item in items:
        day = item.rpartition(" ")[0] or day
        expanded.append(f"{day if len(day) == 10 else f'2027-{day}'} {item[-5:]}")
    return expanded


@pytest.mark.parametrize(("phrase", "expectation"), load_cases("="))
def test_phrase_has_expected_occurrences(phrase, expectation):
    items = expectation.split(", ")
    expected_zone = items.pop(0)[1:] if items[0].startswith("@") else PRAGUE
    expected = expand_times(item for item in items if item != "end")
    schedule = parse_when(phrase, THURSDAY)
    assert schedule.zone == expected_zone
    assert format_next_local(schedule, f"{THURSDAY}+01:00", len(items)) == expected


@pytest.mark.parametrize(("phrase", "expected_message"), load_cases("!"))
def test_phrase_is_rejected_with_cause(phrase, expected_message):
    with pytest.raises(BadInputError) as error_info:
        parse_when(phrase, THURSDAY)
    assert expected_message in str(error_info.value)


@pytest.mark.parametrize(
    "fragment",
    [
        "1",
        "1 ",
        "1s",
        "1m ",
        "1st and ",
        "1 and ",
        ":15 , ",
        "mon ",
        "at ",
        "it ",
        "jan 1, ",
        "pst ",
    ],
)
def test_longest_repetitive_phrase_takes_bounded_cpu_time(fragment):
    start = time.process_time()
    with suppress(BadInputError):
        parse_when(f"every {fragment * (590 // len(fragment))}x", THURSDAY)
    assert time.process_time() - start < 1
