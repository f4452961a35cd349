import pytest

from rota.calendar import (
    CalendarView,
    EntryDraft,
    EntrySigner,
    RejectionReason,
    build_rejected_entry_notice,
    check_admission,
    compute_rejection_id,
    extract_adoptable_routine,
)
from rota.calendar.entries import builders
from rota.calendar.entries.entry_types import AUTHORIZED_AUTHOR
from rota.calendar.entries.ids import has_valid_id, parse_timestamp_ms
from rota.calendar.entries.signer import MAX_COUNTER, MAX_MEMBER_WALL, compute_next_stamp
from rota.errors import RefusedError
from rota.model import Author
from rota.scala import Stamp
from tests.support.calendars import NOW_MS, InMemoryCalendar, build_routine, derive_key


def test_id_is_valid_for_one_entry_in_one_log():
    entry = EntrySigner("log", derive_key("a"), by_owner=True).sign(
        EntryDraft("note", {"n": 1}), NOW_MS
    )
    assert has_valid_id("log", entry)
    assert parse_timestamp_ms(entry.id) == NOW_MS
    assert not has_valid_id("another log", entry)
    for change in (
        {"type": "other"},
        {"wall": NOW_MS + 1},
        {"ctr": 1},
        {"author": derive_key("b").address},
        {"body": {"n": 2}},
        {"id": entry.id.replace(f"{NOW_MS:x}", f"{NOW_MS + 1:x}")},
    ):
        assert not has_valid_id("log", entry._replace(**change)), change


def test_ids_sort_by_write_time():
    entry_signer = EntrySigner("log", derive_key("a"), by_owner=False)
    entry_ids = [
        entry_signer.sign(EntryDraft("note", {}), time_ms).id for time_ms in (9, 10, 4096, NOW_MS)
    ]
    assert entry_ids == sorted(entry_ids)


@pytest.mark.parametrize(
    ("highest_stamp", "by_owner", "expected"),
    [
        ((500, 3), True, (1000, 0)),
        ((2000, 3), True, (2001, 0)),
        ((500, 3), False, (500, 4)),
        ((500, MAX_COUNTER), False, (501, 0)),
        ((MAX_MEMBER_WALL, MAX_COUNTER), True, (MAX_MEMBER_WALL + 1, 0)),
    ],
)
def test_only_owner_clock_advances_stamp_wall(highest_stamp, by_owner, expected):
    assert compute_next_stamp(Stamp(*highest_stamp), 1000, by_owner=by_owner) == expected


def test_stamp_exhaustion_error_includes_remediation():
    with pytest.raises(RefusedError, match="new calendar"):
        compute_next_stamp(Stamp(MAX_MEMBER_WALL, MAX_COUNTER), NOW_MS, by_owner=False)


def test_owner_wins_concurrent_edit_despite_clock_skew():
    calendar = InMemoryCalendar()
    calendar.write_as_session(calendar.build_put())
    session_entry = calendar.sign(calendar.session, calendar.build_put(prompt="the session's"))
    calendar.now_ms = 5
    calendar.write_as_owner(calendar.build_put(prompt="the owner's"))
    calendar.receive(session_entry)
    assert calendar.get_runnable_routines()["routine"].prompt == "the owner's"


@pytest.mark.parametrize("entry_type", AUTHORIZED_AUTHOR)
def test_each_rota_entry_type_has_one_authorized_author(entry_type):
    calendar = InMemoryCalendar()
    keys_by_author = {Author.OWNER: calendar.owner, Author.SESSION: calendar.session}
    for author, signing_key in keys_by_author.items():
        rejection = check_admission(
            calendar.sign(signing_key, EntryDraft(entry_type, {})), calendar.anchors
        )
        assert rejection is (
            None if author is AUTHORIZED_AUTHOR[entry_type] else RejectionReason.WRONG_AUTHOR
        )


def test_view_ignores_session_policy_without_admission():
    calendar = InMemoryCalendar()
    calendar.view.add(
        [calendar.sign(calendar.session, EntryDraft("rota.policy", {"maxWakes": 999}))]
    )
    assert calendar.view.policy.max_wakes == 24


@pytest.mark.parametrize(
    ("entry_type", "rejection"),
    [
        ("event.del", None),
        ("ext", None),
        ("ext.del", None),
        ("event.put", RejectionReason.NO_SESSION_FIELD),
        ("cal.meta", RejectionReason.APP_TYPE),
        ("member.set", RejectionReason.APP_TYPE),
        ("rota.approval", RejectionReason.APP_TYPE),
        ("sync.req", RejectionReason.SYNC_MESSAGE),
    ],
)
def test_owner_app_entries_are_admitted_by_type(entry_type, rejection):
    calendar = InMemoryCalendar()
    assert (
        check_admission(calendar.sign_as_app((entry_type, {"id": "x"})), calendar.anchors)
        is rejection
    )


def test_app_id_with_signed_text_separator_is_rejected():
    calendar = InMemoryCalendar()
    entry = calendar.sign_as_app(calendar.build_put(), identifier='a|{"title":"')
    assert check_admission(entry, calendar.anchors) is RejectionReason.INVALID_ID


def test_duplicate_app_id_selects_lower_stamp_in_any_order():
    calendar = InMemoryCalendar()
    lower = calendar.sign_as_app(calendar.build_put("a"), identifier="same")
    higher = calendar.sign_as_app(calendar.build_put("b"), identifier="same")
    for first, second in ((lower, higher), (higher, lower)):
        view = CalendarView(calendar.anchors, [*calendar.log, first])
        assert view.add([second]).reset == (second is lower)
        assert list(view.routines) == ["a"]


def test_owner_can_adopt_event_without_session_field():
    calendar = InMemoryCalendar()
    draft = calendar.build_put("dentist", notify="Go")
    draft.payload["fields"]["session"] = ""
    entry = calendar.receive(calendar.sign_as_app(draft))
    assert calendar.get_runnable_routines() == {}

    notice = build_rejected_entry_notice(entry, calendar.anchors, NOW_MS, "UTC")
    assert notice.title == 'Rota ignored the event "dentist"'
    assert f"rota approve {compute_rejection_id(entry, calendar.anchors)}" in notice.text
    calendar.write_as_owner(
        builders.build_put(
            extract_adoptable_routine(entry, calendar.anchors, "UTC"), calendar.anchors
        )
    )
    assert calendar.get_runnable_routines() == {"dentist": build_routine("dentist", notify="Go")}


def test_event_of_other_author_or_calendar_cannot_be_adopted():
    calendar, other = InMemoryCalendar(), InMemoryCalendar("calendar-a")
    minimal_event = ("event.put", {"id": "x", "title": "\x1b[2Jx", "startTime": NOW_MS})
    for entry in (
        calendar.sign_as_app(minimal_event, signing_key=derive_key("eve")),
        other.sign_as_app(other.build_put()),
    ):
        text = build_rejected_entry_notice(entry, calendar.anchors, NOW_MS, "UTC").text
        assert "approve" not in text
        assert "\x1b" not in text
        with pytest.raises(RefusedError):
            extract_adoptable_routine(entry, calendar.anchors, "UTC")
