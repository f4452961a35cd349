"""Parses and verifies a complete untrusted log, such as an export."""

from collections.abc import Sequence
from typing import NamedTuple

from rota.scala.canonical_json import BadEntryError
from rota.scala.entry import Entry, get_text_field
from rota.scala.signing import VerifiedEntry, verify_batch


class LogItem(NamedTuple):
    """One log item: its claimed id, and either the verified entry or an error message."""

    id: str
    result: VerifiedEntry | str


def read_log(log: Sequence[object]) -> list[LogItem]:
    parsed = [_parse_entry(value) for value in log]
    verified = iter(verify_batch(entry for entry in parsed if isinstance(entry, Entry)))
    items = []
    for value, entry in zip(log, parsed, strict=True):
        result = next(verified) if isinstance(entry, Entry) else entry
        claimed_id = get_text_field(value, "id") if isinstance(value, dict) else ""
        items.append(LogItem(claimed_id, result if isinstance(result, Entry) else str(result)))
    return items


def select_first_by_id(items: Sequence[LogItem]) -> dict[str, VerifiedEntry]:
    """Select the first item per id if it is valid. As in Scala, an invalid one shadows the rest."""
    first_results = dict(reversed(items))
    return {key: entry for key, entry in first_results.items() if isinstance(entry, VerifiedEntry)}


def _parse_entry(value: object) -> Entry | BadEntryError:
    try:
        return Entry.from_json(value)
    except BadEntryError as error:
        return error
