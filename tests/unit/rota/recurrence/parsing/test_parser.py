import pytest

from rota.errors import BadInputError
from rota.recurrence import get_zone, parse_duration
from rota.recurrence.formatting.advice import list_advice
from rota.recurrence.formatting.description import describe_schedule
from rota.recurrence.formatting.editable_text import format_editable_text
from rota.recurrence.parsing.parser import parse_time
from rota.recurrence.scala_codec import from_event_time, to_event_time
from tests.support.schedule_phrases import REPEATING_PHRASES
from tests.support.times import (
    NOW,
    PRAGUE,
    format_next_iso,
    format_next_local,
    parse_ms,
    parse_when,
)

ONE_OFF_PHRASES = {
    "2027-03-12 16:15": [
        *("2027-03-12T16:15", "2027-03-12 16:15:00", "2027-03-12T15:15:00Z", "2027/3/12 16:15"),
        *("2027-03-12T10:15:00.000-05:00", "20270312T151500Z", "12.3.2027 16:15", "12. 3. 16:15"),
        *("12 March 4:15pm", "March 12th, 2027 at 4:15 P.M.", "Fri, 12 Mar 2027 15:15:00 GMT"),
        *("at 16.15 on the 12th of March", "12-Mar-27 16h15", "2027-03-12 15:15 UTC"),
        *(
            "\ufeff 2027\u201303\u201312\u00a016:15 ",
            "12 march 19:15 in Asia/Dubai",
        ),
    ],
    "2027-03-25 09:00": ["25/3/2027", "3/25/2027", "3/25/27", "2027-03-25", "Mar. 25"],
    "2027-01-15 09:00": ["the 15th", "on the 15th at 9", "2027-01-15T09:00+01:00[Europe/Prague]"],
    "2027-01-03 09:00": [
        "tomorrow 9am",
        "9am tomorrow",
        "tomorrow at 9",
        "09:00",
        "sunday morning",
    ],
    "2027-01-02 20:00": ["tonight at 8", "8pm", "today 20:00", "at eight in the evening"],
    "2027-01-03 00:00": [
        *("midnight", "tonight at midnight", "12am", "today at midnight", "this evening at 12"),
        *("saturday night at midnight", "2027-01-02T18:00-05:00", "2 jan 18:00 UTC-5"),
        "2027-01-02 18:00-05:00",
    ],
    "2027-01-03 12:00": ["noon", "tomorrow at noon", "12pm"],
    "2027-01-09 10:00": ["next saturday at 10", "saturday 10:00", "in a week at 10"],
    "2027-01-02 16:20:30": ["in 20m", "in 20 minutes", "+20min", "twenty minutes from now"],
    "2027-01-02 17:30:30": ["in 1h30m", "in 1.5 hours", "in 1 hour and 30 minutes", "in 1h30"],
    "2027-01-02 16:00:32": ["in 2s"],
    "2027-04-02 16:00:30": ["in 3 months", "in 90 days"],
}


@pytest.mark.parametrize(
    ("text", "due"), [(text, due) for due in ONE_OFF_PHRASES for text in ONE_OFF_PHRASES[due]]
)
def test_one_off_phrase_parses_to_expected_instant(text, due):
    schedule = parse_when(text)
    assert schedule.list_next_occurrences(parse_ms(NOW)) == [parse_ms(due)]
    assert not schedule.repeats


# The input, the expected description, and the first two occurrences (in 2027).


@pytest.mark.parametrize(("text", "expected_description", "first", "second"), REPEATING_PHRASES)
def test_repeating_phrase_has_expected_description_and_occurrences(
    text, expected_description, first, second
):
    schedule = parse_when(text)
    assert describe_schedule(schedule) == expected_description
    assert format_next_local(schedule, count=2) == [f"2027-{first}", f"2027-{second}"]
    assert parse_when(format_editable_text(schedule), "2027-07-01") == schedule
    assert "RRULE" not in format_editable_text(schedule)


@pytest.mark.parametrize(
    ("text", "expected_description"),
    [
        ("every other morning", "every 2 days at 09:00"),
        ("every morning and evening", "every day at 09:00 and 18:00"),
        ("mornings and evenings at 7 and 7", "every day at 07:00 and 19:00"),
        ("monday mornings", "every Monday at 09:00"),
        ("mon wed fri 9am", "every Monday, Wednesday and Friday at 09:00"),
        ("nightly at 05:30", "every day at 05:30"),
        ("daily at 9 and 5pm", "every day at 09:00 and 17:00"),
        ("daily at 20:00 and 8:00", "every day at 08:00 and 20:00"),
        ("every 30m from 9:30 to 5:30", "every 30 minutes from 09:30 to 17:30"),
        ("hourly from nine to five", "every hour from 09:00 to 17:00"),
        ("hourly from 9am until 5pm", "every hour from 09:00 to 17:00"),
        ("hourly from 2-6pm", "every hour from 14:00 to 18:00"),
        ("hourly from 1pm to 5", "every hour from 13:00 to 17:00"),
        ("every 4h from 22 to 6", "every day at 02:00, 06:00 and 22:00"),
        ("every 7h from 20:00 to 10:00", "every day at 03:00, 10:00 and 20:00"),
        ("every 4h from 10 to 6am", "every day at 02:00, 06:00 and 22:00"),
        ("every morning at 12:30", "every day at 00:30"),
        ("every first monday", "every month on the first Monday at 09:00"),
        ("every other month on the 1st", "every 2 months on the 1st at 09:00"),
        ("last day of month", "every month on the last day at 09:00"),
        ("* 2,4 * * *", "every day every minute at hours 2 and 4"),
    ],
)
def test_informal_phrase_has_expected_description(text, expected_description):
    assert describe_schedule(parse_when(text)) == expected_description


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("first day of every quarter", ["04-01", "07-01"]),
        ("quarterly on the first monday", ["04-05", "07-05"]),
        ("end of every quarter", ["03-31", "06-30"]),
    ],
)
def test_quarterly_phrase_uses_calendar_quarters(text, days):
    for now in "2027-01-20", "2027-02-20":
        assert format_next_local(parse_when(text, now), now, 2) == [
            f"2027-{day} 09:00" for day in days
        ]


@pytest.mark.parametrize(
    "text",
    [
        "daily at 9 until 5 January",
        "daily at 9, 3 times",
        "daily at 9 for 3 days",
        "0 9 * * * until 2027-01-05",
        "FREQ=DAILY;BYHOUR=9;COUNT=3",
        "FREQ=DAILY;BYHOUR=9;UNTIL=20270105",
        "DTSTART;TZID=Europe/Prague:20270103T090000\r\nRRULE:FREQ=DAILY;UNTIL=20270105T080000Z",
        "DTSTART:20270102T090000 RRULE:FREQ=DAILY;COUNT=3 EXDATE:20270102 RDATE:20270105T090000",
    ],
)
def test_end_notations_produce_same_occurrences(text):
    assert format_next_local(parse_when(text), "2027-01-01") == [
        f"2027-01-0{day} 09:00" for day in (3, 4, 5)
    ]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("3/4/2027 10:00", "3 April 2027 or 4 March 2027"),
        ("20m", "'in 20m' or 'every 20m'"),
        ("2027-02-30 09:00", "no date 2027-02-30"),
        ("tomorrow 25:00", "not a time of day"),
        ("Monday 12 March", "is a Friday, not a Monday"),
        ("today 11:00", "in the past"),
        ("daily at 9 until yesterday", "never due"),
        ("every 0m", "greater than zero"),
        ("every 0.0001s on mondays", "at least one"),
        ("every 500ms", "whole number of seconds"),
        ("every 2h at 09:00", "no time of day"),
        ("every second monday", "may count weeks"),
        ("daily at 8 and 9pm", "which times are pm"),
        ("weekdays at 9 and 5", "which times are pm"),
        ("daily at 8am, 1pm and 5:30", "which times are pm"),
        ("nightly at 5", "05:00 or 17:00"),
        ("tomorrow 9:00-10:00", "range of hours"),
        ("12 March 9am-10", "range of hours"),
        ("friday at midnight", "'2027-01-08 00:00' or '2027-01-09 00:00'"),
        ("every friday night at 1", "the next day"),
        ("this saturday at 9", "in the past"),
        ("every march", "once in the month or on each"),
        ("every other weekday", "cannot count weekdays"),
        ("every 3M", "minutes or months"),
        ("twice a day", "does not say when"),
        ("*/90 * * * *", "every 90 minutes"),
        ("daily at 9 unless it rains", "not a schedule"),
        ("tomorrow 9am XST", "the word .xst. is unknown"),
        ("", "not a schedule"),
        ("x" * 100_000, "600 characters"),
        ("61 * * * *", "Bad minute"),
        ("0 12 7 * * *", "five fields"),
        ("0 0 30 2 *", "never due"),
        ("@reboot", "not a time"),
        ("FREQ=WEEKLY;INTERVAL=0", "INTERVAL must be"),
        ("FREQ=YEARLY;BYMONTH=4;BYMONTHDAY=31", "never due"),
        ("FREQ=MONTHLY;BYMONTHDAY=10;BYSETPOS=2", "never due"),
        ("FREQ=YEARLY;RSCALE=HEBREW", "RSCALE"),
        ("FREQ=WEEKLY;BYDAY=2TH", "numbered BYDAY"),
        ("FREQ=SECONDLY;INTERVAL=86399;BYHOUR=3", "INTERVAL"),
        ("RRULE:FREQ=DAILY EXRULE:FREQ=WEEKLY", "EXRULE"),
    ],
    ids=lambda value: value[:30],
)
def test_parse_error_contains_cause(text, expected_message):
    with pytest.raises(BadInputError, match=expected_message) as error_info:
        parse_when(text)
    assert error_info.value.field == "when"


def test_yearless_date_resolves_to_nearest_year():
    with pytest.raises(BadInputError, match="in the past"):
        parse_when("9 June 11:50", "2027-06-09 12:00")
    assert format_next_local(parse_when("5 January 08:00", "2027-12-20"), "2027-12-20") == [
        "2028-01-05 08:00"
    ]


def test_cron_day_fields_form_union_and_advice_suggests_intersection():
    schedule = parse_when("0 11 8-14 * 4")
    assert schedule.count_occurrences(parse_ms("2027-04-01"), parse_ms("2027-05-01")) == 11
    (advice,) = list_advice(schedule)
    assert "either is enough" in advice
    suggested_rule = advice.rpartition(" ")[2]
    assert "BYDAY=2TH" in suggested_rule
    assert format_next_local(parse_when(suggested_rule), "2027-04-01", 2) == [
        "2027-04-08 11:00",
        "2027-05-13 11:00",
    ]


@pytest.mark.parametrize("text", ["monthly on the 31st", "0 9 31 * *"])
def test_day_31_skips_short_months_with_advice(text):
    schedule = from_event_time(*to_event_time(parse_when(text)), "UTC")
    assert format_next_local(schedule, count=3) == [
        "2027-01-31 09:00",
        "2027-03-31 09:00",
        "2027-05-31 09:00",
    ]
    (advice,) = list_advice(schedule)
    assert "only in months that have a 31st" in advice
    assert "last day of the month" in advice


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("*/45 * * * *", "one gap is 15m"),
        ("every 24h", "elapsed hours"),
        ("daily at 02:20", "28 March 2027 the clocks skip 02:20"),
        ("yearly on 29 February", "only in leap years"),
    ],
)
def test_advice_reports_irregular_schedule(text, expected_message):
    assert [expected_message in message for message in list_advice(parse_when(text))] == [True]
    assert list_advice(parse_when("weekdays at 9")) == []


def test_zone_in_phrase_overrides_default_zone():
    assert format_next_iso(parse_when("daily at 9 in america/new_york"), count=1) == [
        "2027-01-03T09:00:00-05:00"
    ]
    assert parse_when("CRON_TZ=Asia/Tokyo 0 9 * * *").zone == "Asia/Tokyo"


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("Europe/Prage", "Europe/Prague"), ("tokyo", "Asia/Tokyo"), ("../x", "IANA"), ("", "IANA")],
)
def test_unknown_zone_error_includes_suggestion(name, expected_message):
    with pytest.raises(BadInputError, match=expected_message) as error_info:
        get_zone(name)
    assert error_info.value.field == "tz"


def test_instants_and_durations_parse_to_milliseconds():
    assert parse_time("2020-05-01", zone=PRAGUE, now_ms=parse_ms(NOW)) == parse_ms("2020-05-01")
    assert parse_time("today", zone=PRAGUE, now_ms=parse_ms(NOW), end_of_day=True) == parse_ms(
        "2027-01-02 23:59:59"
    )
    assert parse_time("2h ago", zone=PRAGUE, now_ms=parse_ms(NOW)) == parse_ms(
        "2027-01-02 14:00:30"
    )
    assert [parse_duration(text) for text in ("45s", "1H 30M", "0.5d", "500ms")] == [
        45_000, 5_400_000, 43_200_000, 500,
    ]  # fmt: skip
    for text in "", "10", "-5m", "1 month":
        with pytest.raises(BadInputError):
            parse_duration(text)
