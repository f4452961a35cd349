import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.errors import BadInputError
from rota.recurrence.formatting.description import describe_schedule
from rota.recurrence.formatting.editable_text import format_editable_text
from rota.recurrence.scala_codec import from_event_time, to_event_time
from rota.recurrence.text_codec import deserialize_schedule, serialize_schedule
from tests.support.times import (
    NOW,
    PRAGUE,
    format_next_iso,
    format_next_local,
    parse_ms,
    parse_when,
)

MINUTE_MS, HOUR_MS, DAY_MS = 60_000, 3_600_000, 86_400_000


def round_trip_event(schedule):
    return from_event_time(*to_event_time(schedule), "UTC")


def simulate_app_edit(schedule, *, start=None, **recur):
    event = to_event_time(schedule)
    start_ms = parse_ms(start) if start else event.start_ms
    return from_event_time(start_ms, event.recur | recur, event.fields, "UTC")


@pytest.mark.parametrize(
    ("text", "recur"),
    [
        ("tomorrow 9am", None),
        ("0 8 * * *", {"freq": "daily", "interval": 1}),
        ("every other monday", {"freq": "weekly", "interval": 2}),
        ("monthly on the 28th", {"freq": "monthly", "interval": 1}),
        ("yearly on 31 May", {"freq": "yearly", "interval": 1}),
        (
            "daily at 8 until 9 Jan",
            {"freq": "daily", "interval": 1, "until": parse_ms("2027-01-09 23:59:59")},
        ),
    ],
)
def test_representable_schedule_is_stored_as_recur_only(text, recur):
    schedule = parse_when(text)
    assert to_event_time(schedule) == (
        schedule.find_next_occurrence(parse_ms(NOW)),
        recur,
        {"zone": PRAGUE},
    )
    assert round_trip_event(schedule) == schedule


@pytest.mark.parametrize(
    ("text", "freq"),
    [
        ("weekdays at 9", "daily"),
        ("hourly", "daily"),
        ("daily at 02:20", "daily"),
        ("mon and thu at 9", "weekly"),
        ("monthly on the 31st", "monthly"),
    ],
)
def test_complex_schedule_is_stored_as_rule_with_approximate_recur(text, freq):
    event = to_event_time(parse_when(text))
    assert event.recur == {"freq": freq, "interval": 1}
    assert "\n" not in event.fields["rule"]
    assert round_trip_event(parse_when(text)) == parse_when(text)


@pytest.mark.parametrize(
    ("text", "start", "expected_description"),
    [
        ("weekdays at 9", "2027-01-05 10:30", "every weekday at 10:30"),
        ("mon and thu at 9", "2027-01-05 09:00", "every Tuesday and Friday at 09:00"),
        ("daily at 8:00 and 20:45", "2027-01-02 21:15", "every day at 08:30 and 21:15"),
        ("daily at 02:20", "2027-01-03 07:00", "every day at 07:00"),
        ("monthly on the 31st", "2027-01-30 09:00", "every month on the 30th at 09:00"),
        (
            "first monday of the month",
            "2027-01-12 09:00",
            "every month on the second Tuesday at 09:00",
        ),
        ("10 * * * *", "2027-01-02 16:25", "every hour at :25"),
        ("every 90m", "2027-01-04 06:00", "every 90 minutes"),
    ],
)
def test_edited_start_shifts_rule(text, start, expected_description):
    moved = simulate_app_edit(parse_when(text), start=start)
    assert describe_schedule(moved) == expected_description
    assert format_next_local(moved, count=1) == [start]


def test_edited_recur_replaces_rule_and_edited_until_truncates_rule():
    weekdays = parse_when("weekdays at 9")
    assert describe_schedule(simulate_app_edit(weekdays, freq="weekly")) == "every Monday at 09:00"
    assert describe_schedule(simulate_app_edit(weekdays, interval=2)) == "every 2 days at 09:00"
    assert not from_event_time(
        weekdays.start_ms, None, to_event_time(weekdays).fields, "UTC"
    ).repeats
    ended = simulate_app_edit(weekdays, until=parse_ms("2027-01-11 23:59"))
    assert format_next_local(ended, "2027-01-08") == ["2027-01-08 09:00", "2027-01-11 09:00"]


@pytest.mark.parametrize(
    "rule",
    [
        "FREQ=WEEKLY;INTERVAL=0",
        "FREQ=YEARLY;BYMONTH=4;BYMONTHDAY=31",
        "FREQ=MONTHLY;BYMONTHDAY=10;BYSETPOS=2",
        "FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30",
        " ".join(f"FREQ=DAILY;BYMINUTE={minute}" for minute in range(13)),
        "FREQ=DAILY " * 100_000,
        ["FREQ=DAILY"],
    ],
    ids=lambda rule: str(rule)[:40],
)
def test_invalid_synced_rule_is_rejected(rule):
    with pytest.raises(BadInputError):
        from_event_time(parse_ms(NOW), None, {"rule": rule}, PRAGUE)


JSON_VALUES = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=5), st.just([])
)


@settings(max_examples=300, deadline=None)
@given(
    st.one_of(JSON_VALUES, st.integers(-(10**14), 3 * 10**14), st.integers(0, 10**13)),
    st.one_of(
        JSON_VALUES,
        st.fixed_dictionaries(
            {"freq": st.sampled_from(["daily", "monthly", "yearly", "hourly", []])},
            optional={"interval": JSON_VALUES, "until": JSON_VALUES},
        ),
    ),
    st.sampled_from(
        ["", 0, "weekdays at 9", "20 2 31 * *", "every 7h", "last weekday of the month"]
    ),
    st.sampled_from(["", 0, 7, PRAGUE, "Mars/Base"]),
)
def test_arbitrary_event_is_rejected_or_expands(start, recur, text, zone):
    rule = to_event_time(parse_when(text)).fields["rule"] if text else text
    try:
        schedule = from_event_time(start, recur, {"rule": rule, "zone": zone}, PRAGUE)
    except BadInputError:
        return
    occurrences = schedule.list_next_occurrences(parse_ms(NOW))
    assert occurrences == sorted(set(occurrences))
    assert describe_schedule(schedule) and format_editable_text(schedule)
    assert round_trip_event(schedule).list_next_occurrences(parse_ms(NOW)) == occurrences


def test_skip_and_move_change_single_occurrence():
    daily = parse_when("daily at 8")
    changed = daily.skip_occurrence(parse_ms("2027-01-04 08:00")).move_occurrence(
        parse_ms("2027-01-05 08:00"), parse_ms("2027-01-05 14:00")
    )
    assert format_next_local(changed, count=3) == [
        "2027-01-03 08:00",
        "2027-01-05 14:00",
        "2027-01-06 08:00",
    ]
    assert changed.find_last_occurrence(parse_ms("2027-01-05 13:00")) == parse_ms(
        "2027-01-03 08:00"
    )
    assert changed.count_occurrences(parse_ms(NOW), parse_ms("2027-01-07")) == 3
    assert (
        round_trip_event(changed)
        == deserialize_schedule(serialize_schedule(changed))
        == parse_when(format_editable_text(changed))
        == changed
    )
    assert "also on Tuesday 5 January 2027 at 14:00" in describe_schedule(changed)
    restored = changed.move_occurrence(parse_ms("2027-01-05 14:00"), parse_ms("2027-01-05 08:00"))
    assert restored == daily.skip_occurrence(parse_ms("2027-01-04 08:00"))
    with pytest.raises(BadInputError, match=r"Nothing is due .* 2027-01-04T08:00"):
        daily.skip_occurrence(parse_ms("2027-01-04 07:00"))


def test_move_supports_last_occurrence_and_one_off():
    bounded = parse_when("daily at 8 until 3 January")
    assert format_next_local(
        bounded.move_occurrence(parse_ms("2027-01-03 08:00"), parse_ms("2027-01-09"))
    ) == ["2027-01-09 00:00"]
    one_off = parse_when("tomorrow 9am")
    assert one_off.move_occurrence(one_off.start_ms, parse_ms("2027-01-09 10:00")) == parse_when(
        "9 Jan 10:00"
    )
    assert (
        round_trip_event(one_off.skip_occurrence(one_off.start_ms)).find_next_occurrence(0) is None
    )


def test_with_end_and_with_zone_update_occurrences():
    daily = parse_when("daily at 8")
    assert len(format_next_local(daily.with_end(parse_ms("2027-01-04 08:00")))) == 2
    assert parse_when("daily at 8, 2 times").with_end(None) == daily
    assert format_next_iso(daily.with_zone("Asia/Tokyo"), count=1) == ["2027-01-03T08:00:00+09:00"]
    assert parse_when("every 5m").with_zone("UTC").start_ms == parse_when("every 5m").start_ms


@pytest.mark.parametrize(
    ("text", "max_per_day", "min_gap_ms"),
    [
        ("in 1h", 1, None),
        ("every 10m", 144, 10 * MINUTE_MS),
        ("every 7h", 4, 7 * HOUR_MS),
        ("every 1s, 3 times", 3, 1000),
        ("*/45 * * * *", 48, 15 * MINUTE_MS),
        ("daily at 0:05 and 23:55", 2, 10 * MINUTE_MS),
        ("mon and thu at 9", 1, 3 * DAY_MS),
        ("FREQ=YEARLY;BYMONTH=12;BYMONTHDAY=24;BYSECOND=0,5", 2, 5000),
        ("FREQ=DAILY;BYHOUR=8 RDATE:20270601T080010", 2, 10_000),
    ],
)
def test_max_per_day_and_min_gap_match_expected_values(text, max_per_day, min_gap_ms):
    schedule = parse_when(text)
    assert (schedule.get_max_per_day(parse_ms(NOW)), schedule.get_min_gap_ms(parse_ms(NOW))) == (
        max_per_day,
        min_gap_ms,
    )


def test_min_gap_includes_distant_rules_and_added_dates():
    distant_rule = parse_when(
        "FREQ=YEARLY;BYHOUR=8 FREQ=YEARLY;INTERVAL=20;BYMONTH=1;BYMONTHDAY=1;BYSECOND=1,2"
    )
    assert distant_rule.get_min_gap_ms(parse_ms(NOW)) == 1000
    dates = ",".join(f"2028{month:02}{day:02}T120000" for month in (1, 2) for day in range(1, 29))
    assert (
        parse_when(f"FREQ=DAILY;BYHOUR=8 RDATE:{dates},20290101T080002").get_min_gap_ms(
            parse_ms(NOW)
        )
        == 2000
    )


def test_dense_rules_are_counted_without_enumeration():
    five_minute_schedule = parse_when(
        "DTSTART:19700101T000000 RRULE:FREQ=MINUTELY;INTERVAL=5", zone="UTC"
    )
    assert five_minute_schedule.count_occurrences(0, 20_000 * DAY_MS) == 20_000 * 288
    secondly_schedule = parse_when(
        "DTSTART:20000103T000000 RRULE:FREQ=SECONDLY;BYDAY=MO;COUNT=900000000", zone="UTC"
    )
    assert secondly_schedule.count_occurrences(0, parse_ms("2001-01-01", "UTC") - 1) == 52 * 86_400
