"""Builds `Advice` messages, and adds them to responses. advice.proto lists the codes."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from google.protobuf.internal.containers import (
    RepeatedCompositeFieldContainer,
    RepeatedScalarFieldContainer,
)

from rota.v1.advice_pb2 import Advice


class _AdviceResponse(Protocol):
    @property
    def advice(self) -> RepeatedScalarFieldContainer[str]: ...

    @property
    def advice_details(self) -> RepeatedCompositeFieldContainer[Advice]: ...


_Response = TypeVar("_Response", bound=_AdviceResponse)


def build_advice(code: Advice.Code.ValueType, text: str, **parameters: object) -> Advice:
    values = {name: _format_parameter(value) for name, value in parameters.items()}
    return Advice(code=code, text=text, parameters=values)


def add_advice(response: _Response, advice: Iterable[Advice]) -> _Response:
    """Append each item to `response.advice_details` and its text to `response.advice`."""
    for item in advice:
        response.advice.append(item.text)
        response.advice_details.append(item)
    return response


def _format_parameter(value: object) -> str:
    """Format a float, which is a dollar amount, to microdollars without trailing zeros."""
    return f"{value:.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)
