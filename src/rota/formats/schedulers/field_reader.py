"""Reads a job's fields leniently, and tracks which were read so the rest can be reported."""

import re
from collections.abc import Iterator, Mapping
from math import isfinite

from rota.errors import BadInputError
from rota.recurrence.parsing.parser import parse_time
from rota.recurrence.rule import validate_instant_ms
from rota.text import format_excerpt

_TRUE_VALUES, _FALSE_VALUES = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
# A file's timestamps use the 24-hour clock, so 4:00 after an ISO date is not ambiguous.
_UNPADDED_HOUR = re.compile(r"(?<=\d{4}-\d\d-\d\d[ T])(?=\d:[\d:]++(?!\s*[ap]\.?m))", re.IGNORECASE)


def _normalize_key(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "")


class FieldReader:
    """Typed access to a job's fields. Names ignore case; numbers and booleans may be strings."""

    def __init__(self, values: Mapping[str, object], path: str = "") -> None:
        self._path = path
        self._values = {
            _normalize_key(name): (name, value)
            for name, value in values.items()
            if value not in (None, "", [], {})
        }
        self._read_keys: set[str] = set()
        self._nested_readers: dict[str, FieldReader] = {}

    def __contains__(self, name: str) -> bool:
        return _normalize_key(name) in self._values

    def read_raw(self, name: str) -> object:
        self._read_keys.add(_normalize_key(name))
        return self._values.get(_normalize_key(name), (name, None))[1]

    def ignore(self, *names: str) -> None:
        """Mark `names` as read, so that they are not reported as dropped."""
        self._read_keys.update(map(_normalize_key, names))

    def _build_type_error(self, name: str, expected: str) -> BadInputError:
        return BadInputError(
            f"Its {self._path}{name} must be {expected}, not {format_excerpt(self.read_raw(name))}."
        )

    def read_text(self, name: str) -> str:
        value = self.read_raw(name)
        if isinstance(value, Mapping | list | bool):
            raise self._build_type_error(name, "text")
        return "" if value is None else str(value)

    def read_lowercase(self, name: str) -> str:
        return self.read_text(name).strip().lower()

    def read_keyword(self, name: str) -> str:
        """Return a normalized enum value, so that agentTurn and agent_turn are equal."""
        return _normalize_key(self.read_text(name)).replace(" ", "")

    def read_text_mapping(self, name: str) -> dict[str, str]:
        """Return the object `name` as strings, preserving key case and empty values."""
        value = self.read_raw(name) or {}
        if not isinstance(value, Mapping):
            raise BadInputError(f"Its {self._path}{name} must be a set of named values.")
        return {key: str(item) for key, item in value.items() if item is not None}

    def read_text_list(self, name: str) -> list[str]:
        value = self.read_raw(name)
        if not isinstance(value, list):
            return [self.read_text(name)] if name in self else []
        if not all(isinstance(item, str | int | float) for item in value):
            raise self._build_type_error(name, "a list of texts")
        return [str(item) for item in value]

    def read_bool(self, name: str, default: bool = False) -> bool:
        token = str(self.read_raw(name)).strip().lower()
        if name in self and token not in _TRUE_VALUES + _FALSE_VALUES:
            raise self._build_type_error(name, "true or false")
        return token in _TRUE_VALUES if name in self else default

    def read_number(self, name: str) -> float | None:
        if name not in self:
            return None
        try:
            number = float(self.read_text(name))
        except ValueError:
            raise self._build_type_error(name, "a number") from None
        if not isfinite(number) or not 0 <= number < 2**53:
            raise self._build_type_error(name, "a number from 0 up")
        return number

    def read_timestamp_ms(
        self, name: str, zone: str, now_ms: int, *, end_of_day: bool = False
    ) -> int | None:
        """Parse `name` as epoch seconds, epoch milliseconds or a date. `zone` is the default."""
        text = _UNPADDED_HOUR.sub("0", self.read_text(name).strip())
        try:
            if re.fullmatch(r"0|[0-9]{12,17}(\.[0-9]+)?", text):
                return validate_instant_ms(float(text))
            if re.fullmatch(r"[0-9]{10}(\.[0-9]+)?", text):
                return validate_instant_ms(float(text) * 1000)
            return (
                parse_time(text, zone=zone, now_ms=now_ms, end_of_day=end_of_day) if text else None
            )
        except BadInputError as error:
            raise BadInputError(f"Its {self._path}{name} is wrong. {error}") from None

    def read_object(self, name: str) -> "FieldReader":
        value = self.read_raw(name)
        if value is not None and not isinstance(value, Mapping):
            raise self._build_type_error(name, "a set of named values")
        return self._nested_readers.setdefault(
            name, FieldReader(value or {}, f"{self._path}{name}.")
        )

    def is_object(self, name: str) -> bool:
        return isinstance(self._values.get(_normalize_key(name), ("", None))[1], Mapping)

    def is_text(self, name: str) -> bool:
        return isinstance(self._values.get(_normalize_key(name), ("", None))[1], str)

    def iter_unread_fields(self) -> Iterator[str]:
        """Yield the dotted names of the fields that are set but were never read."""
        for key, (name, value) in self._values.items():
            if key not in self._read_keys and value is not False:
                yield self._path + name
        for nested_reader in self._nested_readers.values():
            yield from nested_reader.iter_unread_fields()
