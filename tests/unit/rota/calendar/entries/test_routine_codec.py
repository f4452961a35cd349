"""Tests the conversion between routines and Scala events, including edits in each app."""

from dataclasses import fields, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.calendar import normalize_routine
from rota.calendar.entries import builders
from rota.calendar.entries.routine_codec import from_event, to_event
from rota.calendar.entries.routine_schema import build_schema
from rota.model import MissedRunPolicy, ReportMode, Routine, diff_routines
from rota.recurrence.parsing.parser import parse_schedule
from rota.scala import is_portable
from tests.support.calendars import NOW_MS, InMemoryCalendar, build_routine
from tests.support.json_values import json_values
from tests.support.scala_edits import (
    PHONE_PRESERVED_KEYS,
    simulate_desktop_edit,
    simulate_phone_edit,
)

FULL_ROUTINE = build_routine(
    title="Příliš 🌱",
    schedule=parse_schedule("weekdays at 08:00", zone="Europe/Prague", now_ms=NOW_MS),
    prompt="Two\nlines",
    checks=("git fetch", "gh pr list | head"),
    enabled=False,
    max_cost_usd=0.25,
    timeout_ms=1000,
    missed=MissedRunPolicy.ALL,
    max_late_ms=90_000,
    lock_group="repo",
    report=ReportMode.FAILURE,
    fresh=True,
    model="haiku",
    brief=True,
    description="About",
    location="Here",
    attendees=("a@example.org", "b@example.org"),
    duration_ms=1_800_000,
    all_day=True,
    remind_min=(0, 60),
    include_stderr=True,
    source="cron:1",
    import_state="title=0a",
)


def test_full_routine_sets_every_field():
    default_routine = Routine(title="", schedule=build_routine().schedule)
    unset = {
        field.name
        for field in fields(Routine)
        if getattr(FULL_ROUTINE, field.name) == getattr(default_routine, field.name)
    }
    assert unset == {"run", "notify", "removed"}


@pytest.mark.parametrize("edit", [dict, simulate_phone_edit, simulate_desktop_edit])
@pytest.mark.parametrize(
    "saved",
    [
        FULL_ROUTINE,
        build_routine(),
        build_routine(run="make"),
        build_routine(notify="Tea"),
        build_routine(prompt=""),
    ],
)
def test_title_edit_in_each_app_preserves_other_fields(saved, edit):
    calendar = InMemoryCalendar()
    event = calendar.write_as_session(builders.build_put(saved, calendar.anchors)).payload
    calendar.receive(calendar.sign_as_app(("event.put", edit(event) | {"title": "Renamed"})))
    newest = calendar.view.routines["routine"].newest
    assert (newest.routine, newest.invalid) == (replace(saved, title="Renamed"), "")


def test_app_event_uses_defaults_and_policy_zone():
    calendar = InMemoryCalendar()
    values = {"session": "garden@calendar-b", "notify": "Go", "maxCost": 0, "prompt": " "}
    event = {"id": "e", "title": "Dentist", "startTime": NOW_MS, "fields": values}
    calendar.receive(calendar.sign_as_app(("event.put", event)))
    decoded = calendar.get_runnable_routines()["e"]
    assert (decoded.action, decoded.max_cost_usd, decoded.timeout_ms) == ("notify", 1.0, 600_000)

    calendar.write_as_owner(builders.build_policy(replace(calendar.view.policy, zone="Asia/Tokyo")))
    assert calendar.delta.routines == {"e"}
    assert calendar.get_runnable_routines()["e"].schedule.zone == "Asia/Tokyo"


@given(st.integers(1, 86_400), st.floats(0.05, 999))
def test_timeout_and_cost_are_encoded_portably(seconds, cost):
    saved = build_routine(timeout_ms=seconds * 1000, max_cost_usd=cost)
    assert is_portable(to_event(saved, ""))
    assert normalize_routine(saved).timeout_ms == seconds * 1000
    assert normalize_routine(saved).max_cost_usd == pytest.approx(cost, abs=0.001)
    assert normalize_routine(normalize_routine(saved)) == normalize_routine(saved)


def test_removal_hides_event_in_apps_and_is_reversible():
    calendar = InMemoryCalendar()
    calendar.write_as_session(calendar.build_put())
    event = calendar.write_as_session(calendar.build_put(removed=True)).payload
    assert (event["fields"]["removed"], event["fields"]["enabled"]) == (True, False)
    assert not event.get("recur")
    assert event["startTime"] < 365 * 86_400_000
    assert calendar.get_runnable_routines() == {}

    first = calendar.view.routines.list_versions("routine")[0]
    calendar.write_as_session(builders.build_put(first.routine, calendar.anchors))
    assert calendar.get_runnable_routines() == {"routine": build_routine()}


def test_put_preserves_app_only_keys():
    calendar = InMemoryCalendar()
    extras = {"url": "https://example.org", "reminderMin": 30}
    calendar.receive(calendar.sign_as_app(("event.put", calendar.build_put().payload | extras)))
    draft = builders.build_put(
        build_routine(title="New"), calendar.anchors, calendar.view.routines.get_event("routine")
    )
    assert extras.items() <= draft.payload.items()


@pytest.mark.parametrize(
    "malformed_values", [{"url": "x" * 65_100}, {"url": 0.00001}, {"title": "x" * 65_100}]
)
def test_owner_can_remove_oversized_or_nonportable_event(malformed_values):
    calendar = InMemoryCalendar()
    event = {"id": "e", "title": "t", "startTime": NOW_MS} | malformed_values
    calendar.receive(
        calendar.sign_with_stamp(calendar.session, ("event.put", event), (calendar.now_ms, 0))
    )
    routines = calendar.view.routines
    removed = replace(routines["e"].routine, removed=True)
    calendar.write_as_owner(builders.build_put(removed, calendar.anchors, routines.get_event("e")))
    assert routines["e"].routine.removed


@pytest.mark.parametrize(
    ("top_level", "values", "reason"),
    [
        ({}, {"run": "make"}, "one action"),
        ({}, {"prompt": ["x"]}, "`prompt` must be text"),
        ({}, {"enabled": "yes"}, "`enabled` must be true or false"),
        ({}, {"maxCost": -1}, "`maxCost` must be a positive number"),
        ({}, {"timeoutMin": 10_000}, "timeout must be from"),
        ({}, {"missed": "some"}, "one of latest, skip, all"),
        ({}, {"remindMin": "soon"}, "`remindMin` must be minutes"),
        ({}, {"zone": "Mars/Olympus"}, "Mars/Olympus"),
        ({}, {"model": "--help"}, "model name is invalid"),
        ({"title": ""}, {}, "title is empty"),
        ({"id": "../bad"}, {}, "not a plain name"),
        ({"startTime": "soon"}, {}, "start"),
    ],
)
def test_invalid_event_does_not_affect_other_routines(top_level, values, reason):
    calendar = InMemoryCalendar()
    calendar.write_as_owner(calendar.build_put("good"))
    event = calendar.build_put("bad").payload | top_level
    event["fields"] |= values
    calendar.receive(calendar.sign_as_app(("event.put", event)))
    assert reason in calendar.view.routines[event["id"]].newest.invalid
    assert list(calendar.get_runnable_routines()) == ["good"]


EVENT = to_event(FULL_ROUTINE, "garden@calendar-b")


@settings(max_examples=300, deadline=None)
@given(
    st.dictionaries(st.sampled_from(sorted(PHONE_PRESERVED_KEYS)), json_values, max_size=2),
    st.dictionaries(
        st.sampled_from([field["key"] for field in build_schema("")]), json_values, max_size=3
    ),
)
def test_arbitrary_event_can_be_decoded_diffed_and_removed(top_level, values):
    decoded, validation_error = from_event(
        EVENT | {"fields": EVENT["fields"] | values} | top_level, "UTC"
    )
    diff_routines(FULL_ROUTINE, decoded)
    assert is_portable(to_event(replace(decoded, removed=True), ""))
    if not validation_error and not decoded.removed:
        assert from_event(to_event(decoded, ""), "UTC")[1] == ""
