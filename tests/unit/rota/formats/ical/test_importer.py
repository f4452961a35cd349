from dataclasses import replace

import pytest

from rota.errors import BadInputError, LimitError
from rota.formats.ical.exporter import ExportedRoutine, write_calendar
from rota.formats.import_collector import MAX_ROUTINES
from rota.model import MissedRunPolicy, ReportMode, Routine
from rota.recurrence.scala_codec import from_event_time
from tests.support.imports import (
    SAMPLES,
    build_icalendar,
    get_routines_by_title,
    get_single_routine,
    import_content,
)
from tests.support.times import (
    NOW,
    PRAGUE,
    SAMPLE_PHRASES,
    add_exceptions,
    format_next_iso,
    format_next_local,
    parse_ms,
    parse_when,
)

DAY_MS = 86_400_000


def test_import_reads_exceptions_attendees_and_alarms():
    collector = import_content(SAMPLES / "choir.ics")
    rehearsal, dress_rehearsal, tour = get_routines_by_title(collector).values()
    assert rehearsal.title == "Zkouška, sál 2"
    assert rehearsal.description == "Bring the blue book.\nAnd a pencil."
    assert format_next_iso(rehearsal.schedule) == [
        "2027-03-16T18:30:00+01:00",
        "2027-03-30T18:30:00+02:00",
        "2027-05-01T10:00:00+02:00",
    ]
    assert (rehearsal.attendees, rehearsal.remind_min) == (("altos@example.org",), (45,))
    assert (format_next_local(dress_rehearsal.schedule), dress_rehearsal.duration_ms) == (
        ["2027-04-14 17:00"],
        3 * 3_600_000,
    )
    assert (tour.all_day, tour.duration_ms) == (True, 3 * DAY_MS)
    assert format_next_local(tour.schedule, count=2) == ["2027-03-27 00:00", "2028-03-27 00:00"]
    assert collector.dropped == ['"Zkouška, sál 2": URL']


def test_time_only_override_is_merged_into_series():
    series = "UID:a\nSUMMARY:Walk\nDTSTART:20270110T090000\nRRULE:FREQ=DAILY;COUNT=2"
    moved = "UID:a\nSUMMARY:Walk\nRECURRENCE-ID:20270111T090000\nDTSTART:20270111T150000"
    assert format_next_local(
        get_single_routine(import_content(build_icalendar(moved, series))).schedule
    ) == [
        "2027-01-10 09:00",
        "2027-01-11 15:00",
    ]


def test_thisandfuture_override_splits_series():
    series = "UID:a\nSUMMARY:Walk\nDTSTART:20270104T090000\nRRULE:FREQ=WEEKLY;BYDAY=MO,TH;COUNT=4"
    range_override = (
        "UID:a\nSUMMARY:Run\nRECURRENCE-ID;RANGE=THISANDFUTURE:20270111T090000\nDTSTART:"
    )
    walk, run = get_routines_by_title(
        import_content(build_icalendar(series, range_override + "20270111T070000"))
    ).values()
    assert format_next_local(walk.schedule) == ["2027-01-04 09:00", "2027-01-07 09:00"]
    assert format_next_local(run.schedule) == ["2027-01-11 07:00", "2027-01-14 07:00"]
    assert (
        "THISANDFUTURE"
        in import_content(build_icalendar(series, range_override + "20270112T070000")).errors[0]
    )


CUSTOM_ZONE = """BEGIN:VTIMEZONE
TZID:Customized Time Zone
BEGIN:STANDARD
DTSTART:16010101T020000
TZOFFSETFROM:-0400
TZOFFSETTO:-0500
RRULE:FREQ=YEARLY;BYDAY=1SU;BYMONTH=11
END:STANDARD
BEGIN:DAYLIGHT
DTSTART:16010101T020000
TZOFFSETFROM:-0500
TZOFFSETTO:-0400
RRULE:FREQ=YEARLY;BYDAY=2SU;BYMONTH=3
END:DAYLIGHT
END:VTIMEZONE"""


@pytest.mark.parametrize(
    "tzid",
    [
        "Eastern Standard Time",
        "america/new_york",
        "/mozilla.org/20070129_1/America/New_York",
        '"Customized Time Zone"',
    ],
)
def test_tzid_variants_resolve_to_same_zone(tzid):
    event = f"DTSTART;TZID={tzid}:20270313T090000\nRRULE:FREQ=DAILY"
    schedule = get_single_routine(
        import_content(build_icalendar(event, header=CUSTOM_ZONE))
    ).schedule
    assert format_next_iso(schedule, count=2) == [
        "2027-03-13T09:00:00-05:00",
        "2027-03-14T09:00:00-04:00",
    ]


@pytest.mark.parametrize(
    ("event", "expected_message"),
    [
        ("DTSTART;TZID=Narnia:20270313T090000", "Narnia"),
        ("DTSTART:03/04/2027", "may be 3 April 2027 or 4 March"),
        ("DTSTART:tomorrow", "not a time"),
        ("DTSTART:20270230T090000", "not a time"),
        ("SUMMARY:x", "no start"),
        ("DTSTART:20270313T090000\nRRULE:FREQ=DAILY\nEXRULE:FREQ=WEEKLY", "EXRULE"),
        ("DTSTART:20270313T090000\nRRULE:FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30", "never due"),
    ],
)
def test_invalid_event_error_includes_line_number(event, expected_message):
    (problem,) = import_content(build_icalendar(event)).errors
    assert "(line 3)" in problem and expected_message in problem


def test_malformed_or_oversized_calendar_is_rejected():
    with pytest.raises(BadInputError, match="truncated"):
        import_content(build_icalendar("DTSTART:20270313").removesuffix("END:VCALENDAR\n"))
    with pytest.raises(BadInputError, match="nested"):
        import_content("BEGIN:VCALENDAR\n" * 1000)
    with pytest.raises(LimitError, match="20,000"):
        import_content(build_icalendar(*(f"UID:{number}" for number in range(MAX_ROUTINES + 1))))


def test_untrusted_import_drops_actions():
    text = build_icalendar("SUMMARY:Party\nDTSTART:20270313\nX-ROTA-RUN:rm -r ~\nX-ROTA-CHECKS:id")
    collector = import_content(text)
    assert (get_single_routine(collector).run, get_single_routine(collector).checks) == ("", ())
    assert "--yes" in collector.dropped[0]
    assert get_single_routine(import_content(text, trusted=True)).run == "rm -r ~"


def test_untrusted_import_drops_notify_with_checks():
    message = "SUMMARY:Disk\nDTSTART:20270313T080000\nX-ROTA-NOTIFY:It is full."
    assert get_single_routine(import_content(build_icalendar(message))).notify == "It is full."
    assert (
        get_single_routine(import_content(build_icalendar(f"{message}\nX-ROTA-CHECKS:df"))).notify
        == ""
    )


def test_utc_time_selects_second_instance_of_repeated_hour():
    text = build_icalendar("DTSTART:20271031T013000Z", header=f"X-WR-TIMEZONE:{PRAGUE}")
    assert format_next_iso(get_single_routine(import_content(text)).schedule) == [
        "2027-10-31T02:30:00+01:00"
    ]


def round_trip_routine(routine):
    text = write_calendar([ExportedRoutine(routine)], name="x", now_ms=parse_ms(NOW))
    collector = import_content(text, zone="Asia/Tokyo", trusted=True)
    assert collector.dropped == []
    return replace(get_single_routine(collector), id=routine.id, source=routine.source)


@pytest.mark.parametrize("text", SAMPLE_PHRASES)
def test_every_schedule_type_round_trips(text):
    for schedule in (
        parse_when(text),
        add_exceptions(parse_when(text)),
        parse_when(text, zone="UTC"),
    ):
        routine = Routine(id="r", title="t", schedule=schedule)
        assert round_trip_routine(routine) == routine


def test_every_routine_field_round_trips():
    routine = Routine(
        id="r",
        title="All; of, it",
        schedule=from_event_time(parse_ms("2027-01-31 09:00"), {"freq": "monthly"}, {}, PRAGUE),
        run="printf 'a\\n,;\r\x1b' \n  true ",
        checks=("date +%F", "ls"),
        enabled=False,
        max_cost_usd=0.25,
        timeout_ms=90_000,
        missed=MissedRunPolicy.ALL,
        max_late_ms=60_000,
        lock_group="nas",
        report=ReportMode.NEVER,
        fresh=True,
        model="haiku",
        description="two\nlines",
        location="Brno",
        attendees=("a+b@example.org", "ž%41@example.org"),
        duration_ms=61_000,
        remind_min=(0, 1440),
    )
    assert round_trip_routine(routine) == routine
    holiday = parse_when("yearly on 1 May at 0:00 until 2040-01-01")
    all_day_routine = Routine(
        id="h", title="May", schedule=holiday, all_day=True, duration_ms=DAY_MS
    )
    assert round_trip_routine(all_day_routine) == all_day_routine
