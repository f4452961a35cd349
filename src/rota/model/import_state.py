"""The metadata of a routine's last import, stored as a query string."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode


class ImportState(NamedTuple):
    origin: str  # identifies the imported file
    zone: str  # the value of --tz, if it was given
    digests: Mapping[str, str]  # of the source's values, by field; empty for a default

    @staticmethod
    def parse(text: str) -> "ImportState":
        values = dict(parse_qsl(text))
        return ImportState(values.pop("origin", ""), values.pop("tz", ""), values)

    def serialize(self) -> str:
        values = {"origin": self.origin, "tz": self.zone, **self.digests}
        return urlencode({name: value for name, value in sorted(values.items()) if value})
