"""Apply: stored entries, responses and errors."""

import pytest

from rota.calendar import EntryDraft
from rota.calendar.entries import builders
from rota.errors import BadInputError, ConflictError, LimitError, NotFoundError, RefusedError
from rota.model import Author
from rota.text import shorten_id
from rota_sync.routines.listings import build_listing
from rota_sync.writes import plan, writer
from tests.support.sync_harness import create_change, put_change


def get_saved_routine(applied):
    return applied.listing.standing.newest.routine


def test_save_returns_rule_next_times_and_cost(harness):
    saved = harness.session.add_routine("poll", "every 10m", prompt="Look.", max_cost_usd=0.05)
    assert saved.listing.when == "every 10 minutes"
    assert saved.listing.next[:2] == ["2027-01-04T07:10:00+01:00", "2027-01-04T07:20:00+01:00"]
    assert saved.listing.cost == (
        "Up to 144 runs a day, costing at most $7.20. The daily cap on wakes stops them after 24."
    )
    assert saved.undo == harness.get_routine_state("poll").newest.id


def test_response_matches_stored_calendar(harness):
    saved = harness.owner.add_routine(
        "a", "weekdays at 9", run="make", max_cost_usd=0.123456, enabled=False
    )
    assert saved.listing == build_listing(
        harness.calendar, harness.get_routine_state("a"), harness.now_ms
    )


@pytest.mark.parametrize(
    ("draft", "field", "hint"),
    [
        ({"zone": "Europe/Prag"}, "tz", "Europe/Prague"),
        ({"when": "2027-01-04 06:59"}, "when", "Give a later time"),
        ({"when": "FREQ=YEARLY;BYMONTH=4;BYMONTHDAY=31"}, "when", "never due"),
        ({"when": " "}, "when", "schedule is required"),
        ({"when": "x" * 40_000}, "when", "Shorten"),
        ({"title": " "}, "title", "Give the routine a name"),
        ({"prompt": "x" * 32_001}, "prompt", "Shorten"),
        ({"prompt": "a", "run": "b"}, "run", "Keep one"),
        ({"prompt": " ", "checks": ["ls"]}, "checks", "Add a prompt"),
        ({"max_cost_usd": float("nan")}, "max_cost", "must be from"),
        ({"timeout_ms": -1}, "timeout", "must be from"),
        ({"missed": "sometimes"}, "missed", "latest, skip, all"),
        ({"attendees": ["nobody"]}, "attendees", "name@example.org"),
        ({"prompt": "a", "watch": ["weather"]}, "watch", "git"),
        ({"until": "2027-01-01"}, "until", "later end"),
        ({"until": "whenever"}, "until", "whenever"),
        ({"prompt": "a", "brief": True}, "brief", "without a model"),
    ],
)
def test_invalid_input_reports_field_and_hint_and_writes_nothing(harness, draft, field, hint):
    before = harness.entry_count
    with pytest.raises(BadInputError, match=hint) as error_info:
        harness.owner.apply(
            create_change("good"), put_change(**{"title": "bad", "when": "daily at 8"} | draft)
        )
    assert error_info.value.field == field
    assert str(error_info.value).startswith("Change 2")
    assert harness.entry_count == before


@pytest.mark.parametrize(
    "changes", [[], [{}], [{"routine": "a"}], [{"routine": "a", "remove": False}]]
)
def test_request_without_action_is_rejected(harness, changes):
    harness.owner.add_routine("a")
    with pytest.raises(BadInputError):
        harness.owner.apply(*changes)
    assert harness.list_titles() == ["a"]


def test_repeated_request_returns_stored_response_after_restart(harness):
    first = harness.session.apply(create_change("once", "in 1m", prompt="p"), request_id="1")
    entry_count = harness.entry_count
    harness.restart()
    harness.advance_clock(hours=1)
    assert (
        harness.session.apply(create_change("once", "in 1m", prompt="p"), request_id="1") == first
    )
    assert harness.entry_count == entry_count


def test_request_id_is_scoped_to_caller_and_payload(harness):
    other_session = harness.add_session("shed")
    response = harness.session.apply(create_change("a"), request_id="1")
    assert (
        other_session.apply(create_change("a"), request_id="1").results[0].listing.session
        == "laptop/shed"
    )
    assert response.results[0].listing.session == "laptop/garden"
    with pytest.raises(BadInputError, match="different request"):
        harness.session.apply(create_change("b"), request_id="1")


def test_session_cannot_access_other_calendar(harness):
    other_result = harness.add_session("shed").add_routine("secret", prompt="p")
    with pytest.raises(RefusedError, match="no other can be reached"):
        harness.session.apply(create_change("a", session="shed"))
    with pytest.raises(NotFoundError):
        harness.session.edit_routine(get_saved_routine(other_result).id, title="mine")
    with pytest.raises(NotFoundError):
        harness.session.undo(other_result.undo)


def test_owner_must_specify_session_when_several_exist(harness):
    harness.add_session("shed")
    with pytest.raises(BadInputError, match="laptop/garden, laptop/shed"):
        harness.owner.add_routine("a")
    response = harness.owner.apply(
        create_change("a", session="garden"), create_change("b", session="laptop/shed")
    )
    assert [result.listing.session for result in response.results] == [
        "laptop/garden",
        "laptop/shed",
    ]


def test_dry_run_returns_preview_and_writes_nothing(harness):
    before = harness.entry_count
    response = harness.owner.apply(
        create_change("a", run="ls", attendees=["a@example.org"]), dry_run=True
    )
    assert response.results[0].listing.next[0] == "2027-01-04T08:00:00+01:00"
    assert (response.request, response.request_reason) == ("", "It involves attendees.")
    assert (harness.entry_count, response.results[0].undo) == (before, "")


def test_edit_keeps_omitted_fields_and_replaces_action(harness):
    harness.owner.add_routine("a", prompt="p", checks=["ls"], max_cost_usd=0.2)
    routine = get_saved_routine(harness.owner.edit_routine("A", run="make", zone="Asia/Tokyo"))
    assert (routine.prompt, routine.run, routine.checks) == ("", "make", ["ls"])
    assert routine.max_cost_usd == 0.2
    assert harness.owner.edit_routine("a", title="a").listing.next[0] == "2027-01-05T08:00:00+09:00"


def test_noop_edit_writes_nothing(harness):
    harness.session.add_routine("a", prompt="p")
    before = harness.entry_count
    assert harness.session.edit_routine("a", prompt="p").undo == ""
    assert harness.entry_count == before


def test_edit_with_stale_expected_version_is_rejected(harness):
    stale_version = harness.owner.add_routine("a", prompt="p").undo
    harness.session.edit_routine("a", prompt="q")
    with pytest.raises(ConflictError, match="The session has changed"):
        harness.owner.apply(put_change("a", prompt="r") | {"expected_version": stale_version})


def test_watch_expands_to_checks_without_duplicates(harness):
    harness.owner.add_routine("a", prompt="p", checks=["ls"], watch=["git"])
    assert get_saved_routine(harness.owner.edit_routine("a", watch=["git"])).checks == [
        "ls",
        "git ls-remote --heads --tags -- origin",
    ]


def test_source_is_deduplicated_until_removed(harness):
    job = create_change("backup", run="b", source="crontab:1")
    first, repeated = harness.owner.apply(job, job).results
    assert get_saved_routine(first).id == get_saved_routine(repeated).id
    assert harness.owner.apply(job).results[0].undo == ""
    harness.owner.undo(first.undo)
    harness.owner.apply(job)
    assert harness.list_titles() == ["backup"]


def test_session_cannot_duplicate_current_title(harness):
    existing = get_saved_routine(harness.owner.add_routine("plant report", prompt="p"))
    expected_message = f"already exists, as {shorten_id(existing.id)}: every day at 08:00"
    with pytest.raises(BadInputError, match=expected_message):
        harness.session.add_routine("Plant  report", "daily at 08:30", prompt="p")
    harness.session.add_routine("other", "in 1m", notify="n")
    with pytest.raises(BadInputError, match=expected_message):
        harness.session.edit_routine("other", title="plant report")
    with pytest.raises(BadInputError, match="already exists"):
        harness.session.apply(create_change("twin"), create_change("twin"))
    harness.advance_clock(minutes=2)
    renewed = harness.session.add_routine("other", "in 1m", notify="n")
    assert harness.get_routine_state("other").routine.id == get_saved_routine(renewed).id
    harness.session.apply(
        {"routine": "plant report", "remove": True}, create_change("plant report")
    )


def test_owner_duplicate_title_requires_lookup_by_id(harness):
    first, second = harness.owner.add_routine("a"), harness.owner.add_routine("a")
    assert "already exists" in second.advice[0]
    with pytest.raises(BadInputError, match=shorten_id(get_saved_routine(first).id)):
        harness.get_routine_state("a")
    assert harness.get_routine_state(get_saved_routine(second).id[:6]).newest.id == second.undo


def test_title_cannot_shadow_routine_id(harness):
    target = get_saved_routine(harness.owner.add_routine("a")).id
    harness.session.apply(create_change(target), create_change(shorten_id(target)))
    assert harness.get_routine_state(target).routine.title == "a"
    with pytest.raises(BadInputError, match="more than one"):
        harness.get_routine_state(shorten_id(target))


@pytest.mark.parametrize(
    "when", ["every 59s", "FREQ=DAILY;BYHOUR=8;BYMINUTE=0;BYSECOND=0,30", "FREQ=SECONDLY"]
)
def test_subminute_interval_requires_owner(harness, when):
    with pytest.raises(BadInputError, match="one minute apart"):
        harness.session.add_routine("quick", when, run="true")
    harness.owner.add_routine("quick", when, run="true")
    with pytest.raises(BadInputError, match="one minute apart"):
        harness.session.edit_routine("quick", run="false")
    assert not harness.session.edit_routine("quick", enabled=False).listing.enabled


def test_session_move_cannot_create_subminute_interval(harness):
    harness.session.add_routine("a", "every 1m", run="true")
    with pytest.raises(BadInputError, match="one minute apart"):
        harness.session.apply({"routine": "a", "skip": {"move_to": "2027-01-04 07:02:30"}})


def test_scheduling_brief_requires_owner(harness):
    with pytest.raises(RefusedError, match="only the owner"):
        harness.session.add_routine("spy", notify="n", brief=True)
    assert get_saved_routine(harness.owner.add_routine("brief", brief=True)).notify == "brief"
    assert not get_saved_routine(harness.session.edit_routine("brief", prompt="p")).brief
    with pytest.raises(RefusedError, match="only the owner"):
        harness.session.apply({"routine": "brief", "restore": ""})


def test_read_only_session_cannot_write(harness_factory):
    harness = harness_factory(writes="none")
    harness.owner.add_routine("a")
    for change in create_change("b"), put_change("a", title="b"), {"routine": "a", "remove": True}:
        with pytest.raises(RefusedError, match="read-only"):
            harness.session.apply(change)
    assert (harness.list_titles(), harness.list_notices()) == (["a"], [])


@pytest.mark.parametrize(
    ("skip", "expected_times"),
    [
        ({}, ["01-05T08:00", "01-06T08:00"]),
        ({"occurrence": "tomorrow"}, ["01-04T08:00", "01-06T08:00"]),
        ({"occurrence": "2027-01-05 08:00", "move_to": "10:30"}, ["01-04T08:00", "01-05T10:30"]),
        ({"move_to": "2027-01-04 21:00"}, ["01-04T21:00", "01-05T08:00"]),
    ],
)
def test_skip_omits_or_moves_one_occurrence(harness, skip, expected_times):
    harness.session.add_routine("a", prompt="p")
    next_times = harness.session.apply({"routine": "a", "skip": skip}).results[0].listing.next
    assert [iso_time[5:16] for iso_time in next_times[:2]] == expected_times


@pytest.mark.parametrize(
    ("skip", "message"),
    [
        ({"occurrence": "2027-01-05 09:00"}, "no coming occurrence .* 2027-01-05T20:00"),
        ({"occurrence": "tomorrow"}, "more than once"),
        ({"move_to": "2027-01-03 09:00"}, "in the past"),
    ],
)
def test_skip_requires_exactly_one_future_occurrence(harness, skip, message):
    harness.owner.add_routine("a", "daily at 8:00 and 20:00", prompt="p")
    with pytest.raises(BadInputError, match=message):
        harness.owner.apply({"routine": "a", "skip": skip})


def test_removed_routine_allows_restore_but_not_edit(harness):
    saved = get_saved_routine(harness.owner.add_routine("a", prompt="p"))
    harness.session.apply({"routine": "a", "remove": True})
    with pytest.raises(RefusedError, match="rota restore"):
        harness.owner.edit_routine("a", prompt="q")
    assert (
        get_saved_routine(harness.owner.apply({"routine": "a", "restore": ""}).results[0]) == saved
    )


def test_restore_accepts_short_version_id(harness):
    first = harness.owner.add_routine("a", prompt="one").undo
    for prompt in "two", "three":
        harness.owner.edit_routine("a", prompt=prompt)
    harness.advance_clock(days=30)
    harness.owner.apply({"routine": "a", "restore": shorten_id(first)})
    assert harness.get_routine_state("a").routine.prompt == "one"


def test_routine_deleted_by_app_is_restored_with_new_id(harness):
    old = get_saved_routine(harness.owner.add_routine("a", prompt="p"))
    harness.writer.append_entries(
        [(harness.calendar.log, EntryDraft("event.del", {"id": old.id}))], Author.OWNER
    )
    restored = get_saved_routine(harness.owner.apply({"routine": "a", "restore": ""}).results[0])
    assert restored.id != old.id
    assert harness.get_routine_state("a").enabled


def test_edit_of_invalid_routine_requires_new_schedule(harness):
    harness.owner.add_routine("a", prompt="p")
    event = builders.build_put(
        harness.get_routine_state("a").routine, harness.calendar.log.anchors
    ).payload
    event["fields"]["rule"] = "FREQ=WEEKLY;INTERVAL=0"
    harness.sign_as_session(EntryDraft("event.put", event))
    with pytest.raises(BadInputError, match="is invalid"):
        harness.owner.edit_routine("a", title="b")
    assert harness.owner.edit_routine("a", when="daily at 9").listing.enabled


def test_save_warns_about_quiet_hours_caps_and_short_months(harness_factory):
    harness = harness_factory(quiet="23:00-06:00", max_wakes=30, paused=True)
    assert (
        "only inside quiet hours"
        in harness.owner.add_routine("night", "daily at 2am", run="x").advice[-1]
    )
    assert (
        harness.owner.add_routine("hourly", "every 1h", prompt="p", max_cost_usd=0.05).advice == []
    )
    assert (
        "cannot wake the model"
        in harness.owner.add_routine("dear", prompt="p", max_cost_usd=6).advice[0]
    )
    assert (
        "last day of the month"
        in harness.owner.add_routine("rent", "monthly on the 31st").advice[0]
    )
    pause_advice, load_advice = harness.owner.apply(
        create_change("more", "every 2h", prompt="p")
    ).advice
    assert "rota session resume garden" in pause_advice
    assert "37 times a day, for up to $19.20" in load_advice


def test_session_routine_count_is_limited(harness, monkeypatch):
    monkeypatch.setattr(plan, "MAX_ROUTINES_PER_SESSION", 3)
    harness.session.apply(create_change("a"), create_change("b"))
    with pytest.raises(LimitError, match="Remove some"):
        harness.session.apply(create_change("c"), create_change("d"))
    harness.session.apply({"routine": "a", "remove": True})
    harness.session.apply(create_change("c"), create_change("d"))
    harness.owner.add_routine("e")
    with pytest.raises(LimitError, match="1,000 changes"):
        harness.session.apply(*[put_change("b", title="b")] * 1_001)


def test_write_rate_limit_applies_per_session(harness_factory, monkeypatch):
    monkeypatch.setattr(writer, "WRITE_BURST", 5)
    harness = harness_factory()
    harness.session.apply(*map(create_change, "abcdefg"))
    with pytest.raises(LimitError, match="Try again in 5s"):
        harness.session.add_routine("h")
    harness.owner.add_routine("i")
    harness.add_session("shed").add_routine("j")
    harness.advance_clock(seconds=5)
    harness.session.add_routine("h")


def test_save_warns_about_past_reminder(harness):
    advice = harness.owner.add_routine("dentist", "in 20m", remind_min=[30, 10]).advice
    assert advice == ["It is due in less than 30m, so that reminder is not sent this time."]
