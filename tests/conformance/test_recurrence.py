"""Compare rule expansion with libical, Scala, dateutil and cronsim."""

import json
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim
from dateutil.rrule import rrulestr
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from rota.errors import BadInputError
from rota.recurrence.formatting.editable_text import format_editable_text
from rota.recurrence.parsing.parser import parse_schedule
from rota.recurrence.scala_codec import from_event_time, to_event_time
from rota.recurrence.text_codec import deserialize_schedule, from_ical_lines, serialize_schedule
from rota.recurrence.zones import MAX_MS, MIN_MS, list_offset_periods
from tests.support.conformance_data import get_shared_data_path
from tests.support.times import parse_ms

# The libical rules that Rota rejects, and the rule part that each error message contains.
REJECTED_RULES = {"FREQ=DAILY;BYMINUTE=1,2,3,4;INTERVAL=2;COUNT=3": "BYMINUTE"}


def load_libical_cases():
    for block in get_shared_data_path("libical/icalrecur_test.txt").read_text().split("\n\n"):
        case = dict(line.split(":", 1) for line in block.splitlines() if line[:1] not in ("", "#"))
        if case:
            yield case


def test_expansion_matches_libical():
    rejected, mismatches, cases = {}, [], list(load_libical_cases())
    for case in cases:
        try:
            schedule = from_ical_lines(
                f"DTSTART:{case['DTSTART']} RRULE:{case['RRULE']}", ZoneInfo("UTC")
            )
        except BadInputError as error:
            rejected[case["RRULE"]] = str(error)
            continue
        if "UNIMPLEMENTED" in case["INSTANCES"]:
            expected = [
                int(due.timestamp()) * 1000
                for due in rrulestr(
                    case["RRULE"] + "T000000Z",
                    dtstart=datetime.fromisoformat(case["DTSTART"] + "T000000Z"),
                )
            ]
        else:
            expected = [
                parse_ms(instance, "UTC")
                for instance in case["INSTANCES"].split(",")
                if instance.strip()
            ]
        after = parse_ms(case["START-AT"], "UTC") - 1 if "START-AT" in case else MIN_MS
        expected_after = [due for due in expected if due > after]
        if (
            schedule.list_next_occurrences(MIN_MS, 1000),
            schedule.list_next_occurrences(after, 1000),
        ) != (expected, expected_after):
            mismatches.append(case)
        assert schedule.count_occurrences(after, parse_ms("2100-01-01")) == len(expected_after), (
            case
        )
        assert schedule.find_last_occurrence(MAX_MS) == max(expected, default=None), case
    assert len(cases) == 146
    assert mismatches == []
    assert rejected.keys() == REJECTED_RULES.keys()
    assert all(name in rejected[rule] for rule, name in REJECTED_RULES.items())


def test_recur_expansion_matches_scala():
    recorded = json.loads(get_shared_data_path("scala/recurrence.json").read_text())

    def expand_case(case):
        event = case["event"]
        schedule = from_event_time(event["startTime"], event.get("recur"), {}, case["tz"])
        assert from_event_time(*to_event_time(schedule), "UTC") == schedule
        assert "rule" not in to_event_time(schedule).fields
        return schedule.list_occurrences(case["from"] - 1, case["to"] - 1, 1000)

    assert len(recorded["cases"]) == 146
    for case in recorded["cases"]:
        assert expand_case(case) == case["expected"], case["name"]
    # Rota has no limit of 500 or 5,000 occurrences; in the other cases it matches one of the apps.
    for case in recorded["divergent"]:
        if "5000th" in case["name"]:
            assert expand_case(case)[:3] == case["desktop"]
        else:
            assert expand_case(case) in (case["desktop"], case["phone"]), case["name"]


def build_list_strategy(values, max_size=3):
    return st.lists(st.sampled_from(list(values)), min_size=1, max_size=max_size, unique=True).map(
        lambda selected: ",".join(map(str, selected))
    )


DAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
DAY_PARTS = {
    "HOURLY": [{"BYDAY": build_list_strategy(DAYS)}],
    "DAILY": [
        {},
        {"BYDAY": build_list_strategy(DAYS)},
        {"BYMONTHDAY": build_list_strategy([1, 15, 31, -1])},
    ],
    "WEEKLY": [{}, {"BYDAY": build_list_strategy(DAYS), "WKST": st.sampled_from(DAYS)}],
    "MONTHLY": [
        {},
        {"BYDAY": build_list_strategy(["1MO", "2TH", "-1FR", "5SU", "-2WE"])},
        {"BYMONTHDAY": build_list_strategy([1, 15, 29, 31, -1, -30])},
        {"BYDAY": build_list_strategy(DAYS), "BYSETPOS": build_list_strategy([1, 2, -1, -3])},
    ],
    "YEARLY": [
        {},
        {"BYDAY": build_list_strategy(["1MO", "20TH", "-1FR"])},
        {
            "BYMONTH": build_list_strategy(range(1, 13)),
            "BYDAY": build_list_strategy(["1MO", "-1FR"]),
        },
        {"BYYEARDAY": build_list_strategy([1, 60, 366, -1])},
        {"BYWEEKNO": build_list_strategy([2, 20, 51]), "BYDAY": build_list_strategy(DAYS)},
    ],
}


@st.composite
def generate_rrule(draw):
    freq = draw(st.sampled_from(list(DAY_PARTS)))
    parts = draw(
        st.fixed_dictionaries(
            draw(st.sampled_from(DAY_PARTS[freq])),
            optional={
                "INTERVAL": st.sampled_from([2, 3, 5]),
                "COUNT": st.integers(1, 30),
                "BYMINUTE": build_list_strategy(range(60)),
            },
        )
    )
    return ";".join(f"{name}={value}" for name, value in {"FREQ": freq, **parts}.items())


STARTS = st.integers(0, 10**9).map(
    lambda second: datetime(2000, 1, 1, tzinfo=UTC) + timedelta(seconds=second)
)


@settings(max_examples=200, deadline=None)
@given(generate_rrule(), STARTS)
def test_expansion_matches_dateutil(rule, start):
    try:
        schedule = from_ical_lines(f"DTSTART:{start:%Y%m%dT%H%M%S} RRULE:{rule}", ZoneInfo("UTC"))
    except BadInputError as error:
        assert "never due" in str(error)
        assume(False)
    reference = islice(rrulestr(rule, dtstart=start), 25)
    expected = [int(due.timestamp()) * 1000 for due in reference if due.year < 2200]
    assert schedule.list_next_occurrences(MIN_MS, 25) == expected
    assert schedule.count_occurrences(MIN_MS, expected[-1]) == len(expected)
    assert [schedule.find_last_occurrence(due - 1) for due in expected] == [None, *expected[:-1]]
    assert from_event_time(*to_event_time(schedule), "Asia/Tokyo") == schedule
    assert deserialize_schedule(serialize_schedule(schedule)) == schedule
    assert (
        parse_schedule(format_editable_text(schedule), zone="UTC", now_ms=expected[0] - 1)
        == schedule
    )


@settings(max_examples=150, deadline=None)
@given(
    st.tuples(
        st.sampled_from(["*", "*/15", "7", "10,40", "5-20/5"]),
        st.sampled_from(["*", "2", "9-17", "0,12"]),
        st.sampled_from(["*", "*", "1", "8-14", "*/2", "L", "15,31"]),
        st.sampled_from(["*", "*", "3", "jan-jun", "*/4"]),
        st.sampled_from(["*", "*", "1-5", "sun", "7", "*/2", "5#2", "1L"]),
    ).map(" ".join),
    STARTS,
)
def test_cron_expansion_matches_cronsim(expression, start):
    now_ms = int(start.timestamp()) * 1000
    schedule = parse_schedule(expression, zone="UTC", now_ms=now_ms)
    expected = [int(due.timestamp()) * 1000 for due in islice(CronSim(expression, start), 20)]
    assert schedule.list_next_occurrences(now_ms, 20) == expected
    assert parse_schedule(format_editable_text(schedule), zone="UTC", now_ms=now_ms) == schedule


def test_offset_periods_match_zoneinfo_around_every_transition():
    for name in "Europe/Prague", "Australia/Lord_Howe", "Pacific/Apia", "Africa/Casablanca":
        zone = ZoneInfo(name)
        assert len(list_offset_periods(zone)) > 10
        for period in list_offset_periods(zone)[1:]:
            before, after = (datetime.fromtimestamp(period.start + step, zone) for step in (-1, 0))
            assert after.utcoffset() == timedelta(seconds=period.offset)
            assert after.utcoffset() - before.utcoffset() == timedelta(seconds=period.offset_change)
