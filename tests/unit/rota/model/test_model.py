import dataclasses

import pytest

from rota import model
from rota.errors import BadInputError
from rota.model import DailyWindow, Difference, Policy, Routine, diff_routines, routine_diff
from rota.model.cost import describe_cost, forecast_cost
from rota.model.limits import validate_routine_limits
from rota.recurrence.parsing.parser import parse_schedule
from rota.rpc.convert import from_message, to_message
from rota.v1 import notice_pb2, policy_pb2, routine_pb2, run_pb2, runner_pb2
from tests.support.times import parse_ms

ZONE = "Europe/Prague"


NOW = parse_ms("2027-03-01T12:00+01:00")


def build_routine(rule="daily at 8:00", **fields):
    schedule = parse_schedule(rule, zone=ZONE, now_ms=NOW)
    return Routine(**{"title": "Digest", "prompt": "Sum up", "schedule": schedule, **fields})


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"title": " "}, "title"),
        ({"prompt": "é" * 16_001}, "prompt"),
        ({"prompt": "a\0"}, "prompt"),
        ({"run": "make"}, "run"),
        ({"checks": ("a\nb",)}, "checks"),
        ({"prompt": "", "checks": ("date",)}, "checks"),
        ({"max_cost_usd": float("nan")}, "max_cost"),
        ({"timeout_ms": 0}, "timeout"),
        ({"model": "--help"}, "model"),
        ({"attendees": ("nobody",)}, "attendees"),
        ({"remind_min": (-1,)}, "remind"),
    ],
)
def test_routine_exceeding_limit_is_rejected_with_field(fields, field):
    with pytest.raises(BadInputError) as raised:
        validate_routine_limits(build_routine(**fields))
    assert raised.value.field == field


def test_diff_covers_every_routine_field():
    covered_fields = set(routine_diff._FIELD_FORMATS) | {"id", "removed", "import_state"}
    assert {field.name for field in dataclasses.fields(Routine)} == covered_fields


def test_diff_omits_unchanged_and_default_values():
    assert diff_routines(build_routine(), build_routine(enabled=False)) == (
        Difference("enabled", "yes", "no"),
    )
    assert [difference.field for difference in diff_routines(None, build_routine())] == [
        "title",
        "when",
        "prompt",
    ]


def describe_default_cost(routine):
    return describe_cost(routine, Policy(), forecast_cost(routine, Policy(), now_ms=NOW))


def test_cost_description_names_limiting_cap():
    assert describe_default_cost(build_routine("every 10m", max_cost_usd=0.05)) == (
        "Up to 144 runs a day, costing at most $7.20. The daily cap on wakes stops them after 24."
    )
    assert "after 5 at $1.00 each" in describe_default_cost(build_routine("every 1h"))
    assert describe_default_cost(build_routine("every 10m")).endswith(
        "after 5 at $1.00 each. The daily cap on wakes stops them after 24."
    )


@pytest.mark.parametrize(
    "text", ["23:00-06:00", "23-6", "11pm to 6AM", " 23.00 – 6:00", "11-6am", "11 pm-6"]
)
def test_daily_window_accepts_format_variants(text):
    assert str(DailyWindow.parse(text)) == "23:00-06:00"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1-3pm", "13:00-15:00"),
        ("1pm-3", "13:00-15:00"),
        ("22-24", "22:00-00:00"),
        ("1-6", "01:00-06:00"),
        ("11:00-10:00", "11:00-10:00"),
    ],
)
def test_daily_window_infers_meridiem(text, expected):
    assert str(DailyWindow.parse(text)) == expected


@pytest.mark.parametrize("text", ["10-6", "10:30-6:30", "13am-6am", "23-24:30", "6-6", "late"])
def test_ambiguous_daily_window_is_rejected(text):
    with pytest.raises(BadInputError) as raised:
        DailyWindow.parse(text, field="night")
    assert raised.value.field == "night"


def test_quiet_hours_end_in_local_time_across_dst():
    policy = Policy(zone=ZONE, quiet="23:00-06:00")
    assert policy.find_quiet_end_ms(parse_ms("2027-03-27T22:59+01:00")) is None
    assert policy.find_quiet_end_ms(parse_ms("2027-03-27T23:00+01:00")) == parse_ms(
        "2027-03-28T06:00+02:00"
    )
    assert policy.find_quiet_end_ms(parse_ms("2027-03-28T05:59+02:00")) == parse_ms(
        "2027-03-28T06:00+02:00"
    )
    assert policy.find_quiet_end_ms(parse_ms("2027-03-28T06:00+02:00")) is None


def test_model_values_round_trip_through_protobuf():
    version = model.Version(
        id="v", author=model.Author.SESSION, written_ms=NOW, routine=build_routine(checks=("ls",))
    )
    notice = model.Notice(
        id="n",
        kind=model.NoticeKind.CHANGE,
        at_ms=NOW,
        title="t",
        text="x",
        differences=(Difference("a", "b", "c"),),
    )
    for value, message_type in [
        (model.RoutineState(newest=version, paused_by_owner=True), routine_pb2.Standing),
        (model.Run(id="r", routine="a", due_ms=1, outcome=model.Outcome.OK), run_pb2.Run),
        (
            model.Run(id="r", routine="a", due_ms=1, outcome=model.Outcome.OK, cost_usd=None),
            run_pb2.Run,
        ),
        (Policy(quiet="23:00-06:00"), policy_pb2.Policy),
        (model.RunRequest(id="o", routine="a", expires_ms=5), runner_pb2.RunRequest),
        (notice, notice_pb2.Notice),
    ]:
        encoded = to_message(value, message_type).SerializeToString()
        assert from_message(message_type.FromString(encoded), type(value)) == value
