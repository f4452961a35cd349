"""The editor's draft contains only the changed fields."""

import json

import pytest

from rota.errors import BadInputError
from rota.v1.schedule_pb2 import Draft, Listing
from rota_console.view_models import routine_form


def submit_form(routine, **edited_values):
    """Return the draft of a form submitted with `edited_values` and CRLF line endings."""
    routine = {"title": "Tidy", "max_cost_usd": 0.25, "timeout_ms": 90_000} | routine
    listing = Listing(when_text="daily at 08:00", standing={"newest": {"routine": routine}})
    initial_values = routine_form.get_form_values(listing)
    form = {name: value.replace("\n", "\r\n") for name, value in initial_values.items()}
    kind = routine_form.get_routine_kind(listing.standing.newest.routine)
    return routine_form.parse_draft(
        form | {"shown": json.dumps(initial_values), "kind": kind} | edited_values
    )


@pytest.mark.parametrize("command", ["make", "a\nb", "\n a \n", "a\r\nb", "a\rb", "a\u202eb\x1b"])
def test_unchanged_command_is_not_sent(command):
    routine = {"run": command, "checks": [" ls ", "date"]}
    assert submit_form(routine, title="Tidy up") == Draft(title="Tidy up")


def test_control_characters_in_command_are_escaped():
    listing = Listing(standing={"newest": {"routine": {"run": "ls\u202e"}}})
    assert routine_form.get_form_values(listing)["run"] == "ls\\u202e"


def test_only_selected_action_is_sent():
    assert submit_form({"prompt": "Hi"}, kind="notify", notify="Go", run="ls") == Draft(notify="Go")


def test_checkbox_of_other_routine_kind_is_not_sent():
    assert submit_form({}, kind="prompt", prompt="Hi", brief="on") == Draft(prompt="Hi")


def test_switch_to_event_clears_action_and_checks():
    assert submit_form({"run": "ls", "checks": ["date"]}, kind="event") == Draft(run="", checks={})


def test_numbers_durations_and_lists_are_parsed():
    draft = submit_form(
        {"prompt": "Hi", "fresh": True}, max_cost="$2", timeout="1h", remind="10, 60", fresh=""
    )
    assert draft == Draft(
        max_cost_usd=2, timeout_ms=3_600_000, remind_min={"values": [10, 60]}, fresh=False
    )


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("max_cost", "nan"),
        ("remind", "1e30"),
        ("remind", "1.5"),
        ("timeout", "soon"),
        ("prompt", " "),
    ],
)
def test_invalid_value_error_names_field(field, value):
    with pytest.raises(BadInputError) as exc_info:
        submit_form({"prompt": "Hi"}, **{field: value})
    assert exc_info.value.field == field
