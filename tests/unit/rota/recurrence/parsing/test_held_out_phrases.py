"""A held-out set of 200 model-written phrases, with expected occurrences from dateutil."""

import json
from datetime import datetime
from pathlib import Path

import pytest

from rota.recurrence.parsing.parser import parse_schedule

CASES_PATH = Path(__file__).with_name("held_out_phrases.jsonl")
CASES = [json.loads(line) for line in CASES_PATH.read_text("utf-8").splitlines()]
OCCURRENCE_COUNT = 8


def parse_iso_ms(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["phrase"])
def test_phrase_expands_to_expected_occurrences(case):
    now_ms = parse_iso_ms("2027-03-11T14:20:00+01:00")
    schedule = parse_schedule(case["phrase"], zone="Europe/Prague", now_ms=now_ms)
    assert schedule.list_next_occurrences(now_ms, OCCURRENCE_COUNT) == list(
        map(parse_iso_ms, case["expected"])
    )
