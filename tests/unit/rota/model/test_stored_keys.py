"""The model's attribute names match their protobuf messages and their stored keys."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, get_args, get_type_hints

import pytest

from rota.model import Notice, Policy, Routine, RoutineState, Run, RunRequest
from rota.model.policy import Pause
from rota.model.stored_keys import ROUTINE_KEYS, RUN_KEYS
from rota.recurrence import Schedule
from rota.serialization import Key, RecordCodec
from rota.v1 import notice_pb2, policy_pb2, routine_pb2, run_pb2, runner_pb2
from rota_runner.notifications.messages import NotificationTarget


def assert_fields_match(model_type, descriptor):
    hints = get_type_hints(model_type)
    assert set(hints) == set(descriptor.fields_by_name)
    for name, hint in hints.items():
        for nested_type in (hint, *get_args(hint)):
            if is_dataclass(nested_type) and nested_type is not Schedule:
                assert_fields_match(nested_type, descriptor.fields_by_name[name].message_type)


@pytest.mark.parametrize(
    ("model_type", "message_type"),
    [
        (RoutineState, routine_pb2.Standing),
        (Run, run_pb2.Run),
        (Notice, notice_pb2.Notice),
        (NotificationTarget, notice_pb2.Target),
        (Policy, policy_pb2.Policy),
        (RunRequest, runner_pb2.RunRequest),
        (Pause, runner_pb2.Pause),
    ],
)
def test_model_fields_match_message_fields(model_type, message_type):
    assert_fields_match(model_type, message_type.DESCRIPTOR)


@pytest.mark.parametrize(("model_type", "keys"), [(Routine, ROUTINE_KEYS), (Run, RUN_KEYS)])
def test_stored_keys_match_model_fields(model_type, keys):
    assert keys == tuple(field.name for field in fields(model_type))


@dataclass
class SampleRecord:
    retry_count: Annotated[int, Key("n")]
    label: Annotated[str, Key("text")] = ""


def test_codec_uses_keys_instead_of_attribute_names():
    codec = RecordCodec(SampleRecord)
    assert codec.to_dict(SampleRecord(3, "a")) == {"n": 3, "text": "a"}
    assert codec.from_dict({"n": 3}) == SampleRecord(3)


@pytest.mark.parametrize("values", [{}, {"n": 1, "label": ""}, [], None])
def test_codec_rejects_malformed_values(values):
    with pytest.raises(TypeError):
        RecordCodec(SampleRecord).from_dict(values)


@pytest.mark.parametrize("hint", [int, Annotated[int, Key("n")]])
def test_codec_rejects_missing_or_duplicate_key(hint):
    @dataclass
    class Extended(SampleRecord):
        extra: hint = 0

    with pytest.raises(TypeError, match=r"Extended\.extra needs"):
        RecordCodec(Extended)
