"""Reads typed values from an untrusted JSON payload."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, TypeVar

from rota.calendar.entries.ids import MAX_TIME_MS

_Value = TypeVar("_Value")
_Choice = TypeVar("_Choice", bound=StrEnum)


class PayloadReader:
    """Returns the default for an unset or invalid field, and stores the first error in `error`.

    Absent, null, "" and 0 all mean unset, because the Scala apps write them to unedited fields.
    """

    def __init__(self, fields: object) -> None:
        self._fields: Mapping[str, Any] = fields if isinstance(fields, dict) else {}
        self.error = ""

    def read_text(self, key: str) -> str:
        value = self._fields.get(key) or ""
        return value if isinstance(value, str) else self.record_error(key, "text", "")

    def read_bool(self, key: str, default: bool = False) -> bool:
        value = self._fields.get(key)
        if value is None or value == "":
            return default
        return value if isinstance(value, bool) else self.record_error(key, "true or false", False)

    def read_number(self, key: str, default: float = 0) -> float:
        value = self._fields.get(key) or default
        # Every stored amount, count and timestamp is in [0, MAX_TIME_MS].
        if type(value) in (int, float) and 0 <= value <= MAX_TIME_MS:
            return value
        return self.record_error(key, "a positive number", default)

    def read_int(self, key: str, default: int = 0) -> int:
        return round(self.read_number(key, default))

    def read_enum(self, key: str, default: _Choice) -> _Choice:
        enum_type = type(default)
        try:
            return enum_type(self.read_text(key) or default)
        except ValueError:
            return self.record_error(key, f"one of {', '.join(enum_type)}", default)

    def read_list(self, key: str) -> list[Any]:
        value = self._fields.get(key) or []
        return value if isinstance(value, list) else self.record_error(key, "a list", [])

    def record_error(self, key: str, expected: str, default: _Value) -> _Value:
        self.error = self.error or f"The field `{key}` must be {expected}. Set it again."
        return default
