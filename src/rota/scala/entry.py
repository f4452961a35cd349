"""A log entry, with its wire format and signed text. Signatures are verified in `signing`."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import orjson

from rota.scala.canonical_json import MAX_SAFE_INTEGER, BadEntryError, encode_canonical

# Older Scala peers fragment frames above about 70 KB, and no peer reassembles them.
MAX_SIGNED_BYTES = 64 * 1024
# `MAX_SIGNED_BYTES` plus an allowance for the envelope, whitespace and escapes.
MAX_ENTRY_BYTES = 96 * 1024
# The deepest entry that Rota or the apps write, a request, has seven levels.
MAX_NESTING = 32
# Ids have about 50 characters, addresses 42 and signatures 128.
MAX_ENVELOPE_FIELD_CHARS = 200

Payload = dict[str, Any]
SortKey = tuple[int, int, str, str]


class Stamp(NamedTuple):
    """A hybrid logical clock value. `wall` is used only for ordering, not as a time."""

    wall: int
    ctr: int


class Entry(NamedTuple):
    """A well-formed entry. Treat `body` as read-only: folds share it."""

    id: str
    type: str
    wall: int
    ctr: int
    author: str
    body: Payload | list[Any]
    pub: str = ""
    sig: str = ""

    @classmethod
    def parse(cls, raw: bytes | str, *, max_bytes: int = MAX_ENTRY_BYTES) -> "Entry":
        """Parse the wire format `raw`, or raise BadEntryError."""
        if len(raw) > max_bytes:
            raise BadEntryError(
                f"An entry may have at most {max_bytes} bytes; this has {len(raw)}."
            )
        try:
            value = orjson.loads(raw)
        except orjson.JSONDecodeError as error:
            raise BadEntryError(f"An entry must be JSON in UTF-8: {error}.") from error
        return cls.from_json(value)

    @staticmethod
    def from_json(value: object) -> "Entry":
        """Read an entry from parsed JSON, or raise `BadEntryError`. Absent fields are empty."""
        if not isinstance(value, dict) or not isinstance(hlc := value.get("hlc", {}), dict):
            raise BadEntryError("An entry and its `hlc` must be JSON objects.")
        wall, ctr = hlc.get("wall", 0), hlc.get("ctr", 0)
        for number in (wall, ctr):
            if type(number) is not int or abs(number) > MAX_SAFE_INTEGER:
                raise BadEntryError("An entry's `wall` and `ctr` must be integers below 2^53.")
        entry_id, entry_type = value.get("id", ""), value.get("type", "")
        author = hlc.get("dev") or value.get("dev", "")
        pub, sig = value.get("pub", ""), value.get("sig", "")
        for text in (entry_id, entry_type, author, pub, sig):
            if type(text) is not str or len(text) > MAX_ENVELOPE_FIELD_CHARS:
                raise BadEntryError(
                    "An entry's `id`, `type`, `dev`, `pub` and `sig` must be strings of at most "
                    f"{MAX_ENVELOPE_FIELD_CHARS} characters."
                )
        body = value.get("payload")
        if not isinstance(body, dict | list):
            body = {}
        _check_nesting(body, MAX_NESTING)
        return Entry(entry_id, entry_type, wall, ctr, author, body, pub, sig)

    @classmethod
    def _from_wire(cls, wire: bytes) -> Self:
        """Invert `to_wire` without validation."""
        value = orjson.loads(wire)
        hlc = value["hlc"]
        envelope = value["id"], value["type"], hlc["wall"], hlc["ctr"], hlc["dev"]
        return cls(*envelope, value["payload"], value["pub"], value["sig"])

    @property
    def payload(self) -> Payload:
        """`body` if it is a JSON object, otherwise an empty dict."""
        return self.body if isinstance(self.body, dict) else {}

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.wall, self.ctr)

    @property
    def sort_key(self) -> SortKey:
        """Scala's sort key, plus the id to break ties that Scala leaves unspecified."""
        return (self.wall, self.ctr, self.author, self.id)

    def get_text(self, key: str) -> str:
        """Return the payload field `key`, or "" if it is absent or not a string."""
        return get_text_field(self.payload, key)

    def build_signed_text(self) -> bytes:
        return self._build_signed_prefix() + encode_canonical(self.body)

    def _build_signed_prefix(self) -> bytes:
        return f"scala-sig-v1|{self.type}|{self.wall}|{self.ctr}|{self.author}|{self.id}|".encode()

    def to_json(self) -> dict[str, Any]:
        return {
            "v": 1,
            "id": self.id,
            "type": self.type,
            "hlc": {"wall": self.wall, "ctr": self.ctr, "dev": self.author},
            "dev": self.author,
            "payload": self.body,
            "pub": self.pub,
            "sig": self.sig,
        }

    def to_wire(self) -> bytes:
        """Return the JSON encoding that is encrypted, transmitted and stored."""
        return orjson.dumps(
            self.to_json() | {"payload": orjson.Fragment(encode_canonical(self.body))}
        )


def get_text_field(fields: Mapping[str, Any], key: str) -> str:
    """Return `fields[key]`, or "" if it is absent or not a string, as Scala does."""
    value = fields.get(key)
    return value if isinstance(value, str) else ""


def _check_nesting(value: Payload | list[Any], remaining_depth: int) -> None:
    if not remaining_depth:
        raise BadEntryError(f"An entry's payload may be nested at most {MAX_NESTING} levels deep.")
    for item in value.values() if isinstance(value, dict) else value:
        if type(item) is dict or type(item) is list:
            _check_nesting(item, remaining_depth - 1)
