"""Explicit serialization keys for record fields, so attributes can be renamed safely."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, get_origin, get_type_hints

T = TypeVar("T")


class Key(NamedTuple):
    """The key of a field in its serialized form, as in `count: Annotated[int, Key("n")]`."""

    name: str


class RecordCodec(Generic[T]):
    """Converts a dataclass or NamedTuple to and from a dict. Values are not converted."""

    def __init__(self, record_type: type[T]) -> None:
        """Raise TypeError unless each field of `record_type` has exactly one unique `Key`."""
        self._record_type = record_type
        self._attributes_by_key: dict[str, str] = {}
        self.types_by_key: dict[str, Any] = {}
        for attribute, hint in get_type_hints(record_type, include_extras=True).items():
            if get_origin(hint) is ClassVar:
                continue
            keys = [item for item in getattr(hint, "__metadata__", ()) if isinstance(item, Key)]
            if len(keys) != 1 or keys[0].name in self.types_by_key:
                raise TypeError(
                    f"{record_type.__name__}.{attribute} needs exactly one unique key. "
                    'Declare its type as Annotated[TYPE, Key("KEY")].'
                )
            self._attributes_by_key[keys[0].name] = attribute
            self.types_by_key[keys[0].name] = hint.__origin__
        self._getters = [(key, attrgetter(name)) for key, name in self._attributes_by_key.items()]

    def to_dict(self, record: T) -> dict[str, Any]:
        return {key: get_value(record) for key, get_value in self._getters}

    def from_dict(self, values: Mapping[str, Any]) -> T:
        """Raise TypeError if `values` is no mapping, has an unknown key or lacks a required one."""
        try:
            arguments = {self._attributes_by_key[key]: value for key, value in values.items()}
        except (KeyError, AttributeError) as error:
            raise TypeError(f"Not a serialized {self._record_type.__name__}: {error}") from error
        return self._record_type(**arguments)
