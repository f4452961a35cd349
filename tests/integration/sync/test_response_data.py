"""Responses carry codes and numbers beside their text."""

import pytest

from rota.model import Difference
from rota.recurrence.formatting.advice import WarningKind
from rota.rpc.convert import from_message
from rota.v1 import routine_pb2
from rota.v1.advice_pb2 import Advice
from rota.v1.owner_pb2 import SetPolicyRequest
from rota.v1.runner_pb2 import RecordRequest
from rota.v1.schedule_pb2 import CostForecast
from rota_sync import live_calls
from tests.support.scala_edits import receive_owner_app_event
from tests.support.sync_harness import create_change

ATTENDEES = ["guest@example.org"]


def get_parameters_by_code(response):
    """Check that `advice_details` matches `advice`, and map each code to its parameters."""
    assert [advice.text for advice in response.advice_details] == list(response.advice)
    return {advice.code: dict(advice.parameters) for advice in response.advice_details}


def test_every_schedule_warning_has_advice_code():
    assert {kind.name for kind in WarningKind} <= set(Advice.Code.keys())


@pytest.mark.parametrize(
    ("when", "fields", "code", "parameters"),
    [
        ("monthly on the 31st", {}, Advice.SHORT_MONTHS, {"day": "31"}),
        ("*/45 * * * *", {}, Advice.UNEVEN_STEP, {"step": "45", "unit": "m"}),
        (
            "0 9 1-7 * 1",
            {},
            Advice.CRON_DAY_UNION,
            {"suggested_rule": "FREQ=MONTHLY;BYDAY=1MO;BYHOUR=9;BYMINUTE=0"},
        ),
        ("in 20m", {"remind_min": [30]}, Advice.REMINDER_PAST, {"lead_ms": "1800000"}),
        (
            "daily at 8",
            {"prompt": "Look.", "max_cost_usd": 6},
            Advice.WAKE_EXCEEDS_CAPS,
            {"wake_cost_usd": "6", "max_wakes": "24", "max_cost_usd": "5"},
        ),
    ],
)
def test_routine_advice_has_code_and_parameters(harness, when, fields, code, parameters):
    result = harness.owner.add_routine("a", when, **fields)
    assert get_parameters_by_code(result) == {code: parameters}


def test_write_advice_has_code_and_parameters(harness_factory):
    harness = harness_factory(paused=True)
    response = harness.session.apply(create_change("a", notify="Go.", attendees=ATTENDEES))
    assert get_parameters_by_code(response) == {
        Advice.APPROVAL_REQUIRED: {"request": response.request},
        Advice.SESSION_PAUSED: {"session": "laptop/garden"},
        Advice.NO_TARGETS: {},
    }


def test_commands_id_parameter_approves_commands(harness_factory):
    harness = harness_factory(cage="none")
    parameters = get_parameters_by_code(harness.session.add_routine("a", run="make"))
    harness.approve(parameters[Advice.COMMANDS_UNAPPROVED]["commands_id"])
    assert harness.get_routine_state("a").commands_approved


async def test_policy_and_health_advice_have_codes(harness, monkeypatch):
    monkeypatch.setattr(live_calls, "RUNNER_CONNECT_TIMEOUT_S", 0)
    harness.owner.add_routine("a", "every 6h", prompt="Look.")
    _, [advice] = await harness.components.policy_updater.set_policy(SetPolicyRequest(max_wakes=3))
    assert (advice.code, dict(advice.parameters)) == (
        Advice.LOAD_EXCEEDS_CAPS,
        {"wakes": "4", "max_wakes": "3", "cost_usd": "4", "max_cost_usd": "5"},
    )
    health = await harness.components.health_reporter.get_health("")
    assert get_parameters_by_code(health) == {Advice.NO_TARGETS: {}}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, CostForecast(max_cost_usd=0)),
        ({"run": "make"}, CostForecast(max_runs=48, max_cost_usd=0, run_cap_runs=40)),
        (
            {"prompt": "Look.", "max_cost_usd": 0.5},
            CostForecast(max_runs=48, max_cost_usd=24, cost_cap_runs=10, wake_cap_runs=24),
        ),
    ],
)
def test_listing_has_cost_forecast(harness_factory, fields, expected):
    listing = harness_factory(max_runs=40).owner.add_routine("a", "every 30m", **fields).listing
    assert (listing.cost_forecast, listing.most_runs_per_day) == (expected, 48)


def test_difference_has_routine_title_and_field_key(harness):
    harness.owner.apply(create_change("a: b"), create_change("c"))
    harness.session.edit_routine("a: b", location="Shed")
    [notice] = harness.list_notices()
    assert notice.differences == (Difference("location", "", "Shed", "", "location"),)
    harness.session.edit_routine("c", description="Notes")
    [notice] = harness.list_notices()
    assert notice.differences == (
        Difference("a: b: location", "", "Shed", "a: b", "location"),
        Difference("c: description", "", "Notes", "c", "description"),
    )


def test_difference_without_field_key_defaults_to_field():
    assert from_message(routine_pb2.Difference(field="when"), Difference).field_key == "when"


def test_text_has_title_matches_notice_text(harness_factory):
    harness = harness_factory(cage="none")
    routine_id = harness.session.add_routine("a", run="make").listing.standing.newest.routine.id
    harness.session.apply(create_change("b", attendees=ATTENDEES))
    receive_owner_app_event(harness, "c")
    incident = {"id": "incident", "kind": "cap", "title": "A cap", "text": "It was reached."}
    harness.components.record_writer.write_records(
        RecordRequest(session="garden", incidents=[incident], unapproved=[routine_id])
    )
    notices = harness.list_notices()
    assert sorted((notice.kind, notice.text_has_title) for notice in notices) == [
        ("cap", False),
        ("change", True),
        ("refused_entry", True),
        ("request", False),
        ("request", True),
    ]
    for notice in notices:
        assert notice.text_has_title == (notice.title in notice.text.splitlines()[0])
