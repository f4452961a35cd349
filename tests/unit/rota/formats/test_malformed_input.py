"""Imports the samples with varied encodings, line endings and syntax, and random corruption."""

import re
from textwrap import indent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.errors import RotaError
from rota.model.limits import validate_routine_limits
from rota.recurrence.text_codec import deserialize_schedule, serialize_schedule
from tests.support.imports import (
    SAMPLES,
    build_icalendar,
    get_routines_by_title,
    get_single_routine,
    import_content,
)
from tests.support.times import NOW, format_next_local, parse_ms

SAMPLE_FILES = sorted(path for path in SAMPLES.rglob("*") if path.is_file())
TRANSFORMS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "CR CR LF": lambda text: text.replace("\n", "\r\r\n").encode(),
    "blank lines around": lambda text: f"\n \n{text}\n\n".encode(),
    "copied from a chat": lambda text: f"```text\n{text}```\n".encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "names in upper case": lambda text: re.sub(
        r'(?m)^[a-z-]+(?=:)|"[a-z_]+"(?=: ["{\[tf\dn])', lambda name: name[0].upper(), text
    ).encode(),
    "names in lower case": lambda text: re.sub(
        r"(?m)^(BEGIN|END|RRULE|DT\w+|STATUS)[:;].*", lambda line: line[0].lower(), text
    ).encode(),
}


@pytest.mark.parametrize("transform_name", TRANSFORMS)
@pytest.mark.parametrize("path", SAMPLE_FILES, ids=lambda path: path.name)
def test_transformed_sample_yields_same_routines(path, transform_name):
    assert get_routines_by_title(
        import_content(TRANSFORMS[transform_name](path.read_text("utf-8")), path)
    ) == get_routines_by_title(import_content(path))


@pytest.mark.parametrize("path", SAMPLE_FILES, ids=lambda path: path.name)
def test_format_is_detected_without_path(path):
    from_stdin, from_path = (
        get_routines_by_title(collector).values()
        for collector in (import_content(path.read_bytes()), import_content(path))
    )
    assert [routine.schedule for routine in from_stdin] == [
        routine.schedule for routine in from_path
    ]


@pytest.mark.parametrize(
    "start", ["2027-03-12T16:15:00", "2027-03-12 16:15", "20270312T1715+02:00"]
)
def test_nonstandard_calendar_dates_are_parsed(start):
    assert format_next_local(
        get_single_routine(import_content(build_icalendar(f"DTSTART:{start}"))).schedule
    ) == ["2027-03-12 16:15"]


def test_indented_calendar_is_imported():
    text = (SAMPLES / "choir.ics").read_text("utf-8")
    assert get_routines_by_title(import_content(indent(text, "    "))) == get_routines_by_title(
        import_content(text)
    )


def test_line_folded_inside_multibyte_character_is_decoded():
    data = build_icalendar("SUMMARY:é\nDTSTART:20270312").encode().replace(b"\xc3", b"\xc3\r\n ")
    assert get_single_routine(import_content(data)).title == "é"


def test_json_with_comments_and_leading_log_line_is_parsed():
    text = (
        '[plugins] loaded\n{"jobs": [ // mine\n{"schedule": "0 9 * * *", "text": "a, ] // b",},]}'
    )
    assert get_single_routine(import_content(text)).prompt == "a, ] // b"


FUZZ_TOKENS = [
    *("", "\n", ":", "- ", "[", "{", '"', "*", "&a ", "!!set ", "? ", "%", "\\ud800", "\0", "٣"),
    *("null", "[]", "{}", "true", "-1", "0", "1e999", "9" * 30, "99991231T235959Z", "00010101"),
]


@settings(max_examples=300, deadline=None)
@given(
    st.sampled_from(SAMPLE_FILES),
    st.lists(st.tuples(st.integers(0, 9999), st.sampled_from(FUZZ_TOKENS)), min_size=1, max_size=3),
)
def test_corrupted_file_is_rejected_or_yields_valid_routines(path, mutations):
    tokens = re.findall(r'"[^"]*"|\w+|\W', path.read_text("utf-8"))
    for index, replacement in mutations:
        tokens[index % len(tokens)] = replacement
    try:
        collector = import_content("".join(tokens), path)
    except RotaError:
        return
    for routine, *_ in collector.jobs.values():
        validate_routine_limits(routine)
        assert deserialize_schedule(serialize_schedule(routine.schedule)) == routine.schedule


@pytest.mark.parametrize(
    "start",
    [
        ":2027-7-5 15:00",
        ":5 July 2027 3pm",
        ":20270705150000",
        ":2027-07-05T14:00+01",
        ";TZID=Eastern Daylight Time:20270705T090000",
        ";TZID=Central Europe Standard Time 1:20270705T150000",
        ';TZID="(GMT-05:00) Eastern Time (US & Canada)":20270705T090000',
        ";TZID=(UTC+01:00) Amsterdam, Berlin, Rome:20270705T150000",
        ";TZID=UTC+03:00:20270705T160000",
        ";TZID=GMT+11:20270705T240000",
    ],
)
def test_equivalent_start_formats_yield_same_instant(start):
    assert get_single_routine(
        import_content(build_icalendar(f"DTSTART{start}"))
    ).schedule.start_ms == parse_ms("2027-07-05 15:00")


@pytest.mark.parametrize(
    ("start", "end"),
    [
        (":20270110T090000", "UNTIL=20270111"),
        (";TZID=America/New_York:20270110T210000", "UNTIL=2027/01/11"),
        (":20270110T090000", "UNTIL=2027-01-11T09:00:00+01:00"),
        (";VALUE=DATE:20270110", "UNTIL=20270110T230000Z"),
        (";VALUE=DATE:20270110T000000", "UNTIL=20270111T235959Z"),
        (":20270110T090000", "X-EVOLUTION-ENDDATE=20270111T080000Z;COUNT=2"),
    ],
)
def test_series_includes_until_day(start, end):
    collector = import_content(build_icalendar(f"DTSTART{start}\nRRULE:FREQ=DAILY;{end}"))
    assert [
        time_text[:10] for time_text in format_next_local(get_single_routine(collector).schedule)
    ] == ["2027-01-10", "2027-01-11"]
    assert collector.dropped == []


def test_truncated_past_until_day_is_reported():
    def list_dropped(frequency):
        return import_content(
            build_icalendar(f"DTSTART:20260110T090000\nRRULE:{frequency};UNTIL=20260111")
        ).dropped

    assert "UNTIL has no time" in list_dropped("FREQ=DAILY")[0]
    assert list_dropped("FREQ=WEEKLY") == []


EVENT_A, EVENT_B = "UID:1\nSUMMARY:a\nDTSTART:20270305", "UID:2\nSUMMARY:b\nDTSTART:20270306"


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(
            f"\ufeff{build_icalendar(EVENT_A)}\ufeff{build_icalendar(EVENT_B)}\x1a", id="joined"
        ),
        pytest.param(
            build_icalendar(EVENT_A, EVENT_B.replace("UID:2", "UID:1")), id="copied with its UID"
        ),
        pytest.param(
            build_icalendar(indent(EVENT_A, "  "), indent(EVENT_B, "\t")), id="indented properties"
        ),
        pytest.param(
            re.sub(
                r"(?m)^(?!\w+:VCAL|VERSION)",
                "  ",
                build_icalendar(EVENT_A, EVENT_B, header="VERSION:2.0"),
            ),
            id="indented events",
        ),
        pytest.param(
            re.sub(".*VCALENDAR", "", build_icalendar(EVENT_A, EVENT_B)), id="no calendar around"
        ),
        pytest.param("\ufeff# a\n# ---\n@daily x\n\ufeff## b ##\n@daily y\n\x1a", id="crontabs"),
    ],
)
def test_both_jobs_are_imported_from_malformed_file(text):
    assert list(get_routines_by_title(import_content(text))) == ["a", "b"]


@pytest.mark.parametrize(
    "text",
    [
        build_icalendar(EVENT_A, EVENT_B, header="METHOD:CANCEL") + build_icalendar(EVENT_A),
        build_icalendar(EVENT_A, f"{EVENT_B}\nSTATUS:Canceled"),
        build_icalendar(EVENT_A, EVENT_A.replace(":a", ":b")),
    ],
)
def test_skipped_event_is_reported(text):
    collector = import_content(text)
    assert list(get_routines_by_title(collector)) == ["a"]
    assert '"b" is left out' in collector.dropped[-1]


@pytest.mark.parametrize(
    "property_text",
    [":Café\nat noon", ";CHARSET=cp1252;ENCODING=QUOTED-PRINTABLE:Caf=E9=0D=0Aat =\nnoon"],
)
def test_multiline_description_is_decoded(property_text):
    assert (
        get_single_routine(
            import_content(build_icalendar(f"{EVENT_A}\nDESCRIPTION{property_text}"))
        ).description
        == "Café\nat noon"
    )


def test_outlook_all_day_event_is_detected():
    event = "DTSTART;TZID=GMT Standard Time:20270305T000000\nX-MICROSOFT-CDO-ALLDAYEVENT:TRUE"
    assert get_single_routine(import_content(build_icalendar(event))).all_day


@pytest.mark.parametrize(
    "text",
    [
        "cron: @daily # at midnight\nnotify: Call Zoë",
        "cron:\t“0 0 * * *”\nruns: true",
        '[{"prompt": "p", "schedule": "0 0 * * *", "repeat": 2}]',
        '[{"text": "p", "schedule": {"expr": "0 0 * * *", "tz": "W. Europe Standard Time"}}]',
        '[{"text": "p", "schedule": {"at": 1798930800}}]',
    ],
)
def test_nonstandard_job_syntax_is_accepted(text):
    assert get_single_routine(import_content(text)).schedule.find_next_occurrence(
        parse_ms(NOW)
    ) == parse_ms("2027-01-03 00:00")


def test_stored_time_with_foreign_offset_requires_zone_option():
    def build_jobs(cron):
        return [{"prompt": "p", "schedule": cron, "next_run_at": "2027-02-01T09:00:00-05:00"}]

    assert "--tz" in import_content(build_jobs("0 9-17 * * *")).errors[0]
    assert get_single_routine(
        import_content(build_jobs("0 9-17 * * *"), zone="America/New_York")
    ).enabled
    assert get_single_routine(import_content(build_jobs("*/5 * * * *"))).enabled


def test_crontab_home_sets_directory_and_percent_sign_warns():
    assert get_single_routine(import_content("HOME=/srv\n@daily ./go")).run.endswith(
        "cd /srv || exit; ./go"
    )
    assert "first % ends the command" in import_content("@daily echo $(date +%F)").dropped[0]
