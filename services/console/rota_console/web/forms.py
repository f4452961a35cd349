"""Form fields, and detection of the values that the owner changed.

Submitting a command approves it for an uncaged session, so a command that was only displayed must
not be sent to sync. Each form therefore includes its initial values in a hidden field.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rota.errors import BadInputError
from rota.recurrence import parse_duration
from rota.text import escape_invisible, format_duration

# Fits every protobuf integer field, and exceeds each limit that sync enforces.
_MAX_NUMBER = 10**9


@dataclass(frozen=True)
class FormField:
    """Formats one message attribute as a form value, and parses the submitted value."""

    attribute: str
    format: Callable[[Any], str]
    parse: Callable[[str], Any]


FormFields = Mapping[str, FormField]


def build_line_field(attribute: str) -> FormField:
    return FormField(attribute, lambda value: " ".join(value.split()), str)


def build_text_field(attribute: str) -> FormField:
    return FormField(attribute, str, str)


def build_checkbox_field(attribute: str) -> FormField:
    return FormField(attribute, lambda value: "on" if value else "", bool)


def build_integer_field(attribute: str) -> FormField:
    return FormField(attribute, str, parse_integer)


def build_cost_field(attribute: str) -> FormField:
    return FormField(attribute, "{:g}".format, lambda text: _parse_number(text.removeprefix("$")))


def build_duration_field(attribute: str) -> FormField:
    return FormField(
        attribute,
        lambda duration_ms: format_duration(duration_ms) if duration_ms else "",
        lambda text: parse_duration(text) if text else 0,
    )


def parse_integer(text: str) -> int:
    if not (number := _parse_number(text)).is_integer():
        raise BadInputError(f"{text[:50]!r} is not a whole number. Round it.")
    return int(number)


def format_values(fields: FormFields, message: object) -> dict[str, str]:
    """Return form values for `message`, with control characters escaped for the owner's review."""
    return {
        name: _normalize_text(escape_invisible(field.format(getattr(message, field.attribute))))
        for name, field in fields.items()
    }


def parse_changed_values(fields: FormFields, form: Mapping[str, str]) -> dict[str, Any]:
    """Return message constructor arguments for the `fields` that differ from the initial values."""
    initial_values, arguments = _parse_initial_values(form), {}
    for name, field in fields.items():
        if (text := _normalize_text(form.get(name, ""))) != initial_values.get(name, ""):
            try:
                arguments[field.attribute] = field.parse(text)
            except BadInputError as error:
                raise BadInputError(str(error), field=name) from None
    return arguments


def _parse_initial_values(form: Mapping[str, str]) -> dict[str, str]:
    with suppress(ValueError, RecursionError):
        if isinstance(initial_values := json.loads(form.get("shown", "")), dict):
            return initial_values
    raise BadInputError("The form is incomplete. Load the page again.")


def _parse_number(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(text)) <= _MAX_NUMBER:
            return number
    raise BadInputError(f"{text[:50]!r} is not a number from 0 to {_MAX_NUMBER:,}. Give one.")


def _normalize_text(text: str) -> str:
    return text.replace("\r\n", "\n").strip()
