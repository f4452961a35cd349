"""Converts between model dataclasses and protobuf messages that have the same field names."""

import dataclasses
import typing
from collections.abc import Callable
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, TypeVar

from google.protobuf.message import Message

from rota.errors import BadInputError
from rota.recurrence import Schedule
from rota.recurrence.text_codec import deserialize_schedule, serialize_schedule

MessageT = TypeVar("MessageT", bound=Message)
ValueT = TypeVar("ValueT")
Converter = Callable[[Any], Any]


def to_message(value: object, message_type: type[MessageT]) -> MessageT:
    """Convert `value` to `message_type`, such as `model.Routine` to `routine_pb2.Routine`."""
    return message_type(**to_fields(value))


def to_fields(value: object) -> dict[str, Any]:
    """Convert `value` to a dict that protobuf constructors accept for a message field."""
    return {
        name: encode(getattr(value, name)) if encode else getattr(value, name)
        for name, encode in _get_field_encoders(type(value))  # type: ignore[arg-type]
    }


def from_message(message: Message, value_type: type[ValueT]) -> ValueT:
    """Convert `message` to `value_type`, such as `routine_pb2.Routine` to `model.Routine`."""
    return value_type(**{name: decode(message) for name, decode in _get_field_decoders(value_type)})  # type: ignore[arg-type]


def parse_enum(enum_type: type[ValueT], value: str, *, field: str) -> ValueT:
    """Return the member of `enum_type` for `value`, or raise BadInputError with the choices."""
    assert issubclass(enum_type, Enum)
    try:
        return enum_type(value)
    except ValueError:
        choices = ", ".join(member.value for member in enum_type)
        raise BadInputError(
            f"The {field} cannot be {value[:50]!r}. Choose from: {choices}.", field=field
        ) from None


@cache
def _get_field_encoders(value_type: type) -> list[tuple[str, Converter | None]]:
    return [
        (name, _build_encoder(type_hint))
        for name, type_hint in typing.get_type_hints(value_type).items()
    ]


def _build_encoder(type_hint: Any) -> Converter | None:
    if type_hint is Schedule:
        return serialize_schedule
    if dataclasses.is_dataclass(type_hint):
        return to_fields
    if typing.get_origin(type_hint) is tuple and (
        encode := _build_encoder(typing.get_args(type_hint)[0])
    ):
        return lambda values: [encode(value) for value in values]
    return None


@cache
def _get_field_decoders(value_type: type) -> list[tuple[str, Converter]]:
    return [
        (name, _build_field_decoder(name, type_hint))
        for name, type_hint in typing.get_type_hints(value_type).items()
    ]


def _build_field_decoder(name: str, type_hint: Any) -> Converter:
    if isinstance(type_hint, UnionType):
        return lambda message: getattr(message, name) if message.HasField(name) else None
    decode = _build_decoder(name, type_hint)
    return lambda message: decode(getattr(message, name))


def _build_decoder(name: str, type_hint: Any) -> Converter:
    if type_hint is Schedule:
        return deserialize_schedule
    if typing.get_origin(type_hint) is tuple:
        decode = _build_decoder(name, typing.get_args(type_hint)[0])
        return lambda values: tuple(map(decode, values))
    if issubclass(type_hint, Enum):
        return lambda value: parse_enum(type_hint, value, field=name)
    if isinstance(type_hint, type) and dataclasses.is_dataclass(type_hint):
        return lambda message: from_message(message, type_hint)
    return typing.cast(Converter, type_hint)
