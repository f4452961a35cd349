"""Incident entries, written by a session's machine, and the owner's dismissals of notices."""

from collections.abc import Iterable

from rota.calendar.entries import entry_types, ids
from rota.calendar.entries.payload_reader import PayloadReader
from rota.calendar.entries.signer import EntryDraft
from rota.model import Notice, NoticeKind
from rota.scala import Entry

# Sufficient for a cause and a remediation, and keeps an incident within the entry size limit.
MAX_TITLE_CHARS = 500
MAX_TEXT_CHARS = 8_000
# About 27 KB of ids.
MAX_DISMISSALS_PER_ENTRY = 500

# Notices of these kinds are derived from the log, so a session may not write them.
_DERIVED_KINDS = frozenset(
    {NoticeKind.CHANGE, NoticeKind.REQUEST, NoticeKind.REFUSED_ENTRY, NoticeKind.CONFLICT}
)


def build_incident(notice: Notice) -> EntryDraft:
    payload = {
        "id": notice.id,
        "kind": notice.kind.value,
        "routine": notice.routine,
        "at": notice.at_ms,
        "title": notice.title[:MAX_TITLE_CHARS],
        "text": notice.text[:MAX_TEXT_CHARS],
    }
    return EntryDraft(entry_types.INCIDENT, payload)


def parse_incident(entry: Entry) -> Notice | None:
    reader = PayloadReader(entry.payload)
    notice = Notice(
        id=reader.read_text("id"),
        kind=reader.read_enum("kind", NoticeKind.CHANGE),
        routine=reader.read_text("routine"),
        at_ms=reader.read_int("at"),
        title=reader.read_text("title")[:MAX_TITLE_CHARS],
        text=reader.read_text("text")[:MAX_TEXT_CHARS],
    )
    # With an entry's id, dismissing the incident would also dismiss that entry's notice.
    uses_entry_id = ids.parse_timestamp_ms(notice.id) is not None
    if reader.error or not notice.id or uses_entry_id or notice.kind in _DERIVED_KINDS:
        return None
    return notice


def build_resolutions(notice_ids: Iterable[str]) -> list[EntryDraft]:
    """Mark incidents as resolved. The payload has no `id`, so it never parses as an incident."""
    return _build_batches(entry_types.INCIDENT, "resolved", notice_ids)


def parse_resolution(entry: Entry) -> set[str]:
    return _parse_ids(entry, "resolved")


def build_dismissals(notice_ids: Iterable[str]) -> list[EntryDraft]:
    return _build_batches(entry_types.DISMISSAL, "notices", notice_ids)


def parse_dismissal(entry: Entry) -> set[str]:
    return _parse_ids(entry, "notices")


def _build_batches(entry_type: str, key: str, notice_ids: Iterable[str]) -> list[EntryDraft]:
    sorted_ids = sorted(set(notice_ids))
    return [
        EntryDraft(entry_type, {key: sorted_ids[start : start + MAX_DISMISSALS_PER_ENTRY]})
        for start in range(0, len(sorted_ids), MAX_DISMISSALS_PER_ENTRY)
    ]


def _parse_ids(entry: Entry, key: str) -> set[str]:
    return {item for item in PayloadReader(entry.payload).read_list(key) if isinstance(item, str)}
