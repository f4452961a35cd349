"""Revision metadata of an `event.put`: its changed keys and the writes that it was based on.

Scala's fold and older releases ignore it. The desktop editor preserves the top-level key, and the
phone editor the copy of the revision id under `fields`, so an app's edit also identifies its base.
"""

from typing import NamedTuple

from rota.calendar.entries import ids
from rota.calendar.entries.payload_reader import PayloadReader
from rota.calendar.entries.routine_codec import fits_in_entry
from rota.calendar.entries.signer import EntryDraft
from rota.scala import Entry

_REVISION_KEY = "revision"


class Revision(NamedTuple):
    # The latest write of the routine known to the author; the known writes' count and checksum.
    parent: str = ""
    write_count: int = 0
    checksum: int = 0
    # See `describe_edit`. None if the entry creates the routine.
    changed: dict[str, str] | None = None
    # The ids of the owner's pauses and removals that this edit clears.
    cleared_stops: tuple[str, ...] = ()
    # The entry only publishes the merge of earlier writes.
    is_merge: bool = False
    id: str = ""


def attach_revision(put_draft: EntryDraft, revision: Revision) -> EntryDraft:
    """Return `put_draft` with `revision`, or unchanged if it would exceed the size limit."""
    metadata = {
        "parent": revision.parent,
        "count": revision.write_count,
        "checksum": revision.checksum,
        "changed": revision.changed,
        "lifts": list(revision.cleared_stops),
        "merge": revision.is_merge,
    }
    metadata = {key: value for key, value in metadata.items() if value or value == {}}
    revision_id = revision.id or ids.compute_digest(put_draft.payload, metadata)[:12]
    payload = put_draft.payload | {
        _REVISION_KEY: metadata | {"id": revision_id},
        "fields": put_draft.payload["fields"] | {_REVISION_KEY: revision_id},
    }
    return EntryDraft(put_draft.type, payload) if fits_in_entry(payload) else put_draft


def parse_revision(entry: Entry) -> Revision | None:
    """Return None if `entry` was written by a Scala app or has no well-formed metadata."""
    metadata = entry.payload.get(_REVISION_KEY)
    if not isinstance(metadata, dict) or is_from_app(entry):
        return None
    reader, changed = PayloadReader(metadata), metadata.get("changed")
    revision = Revision(
        parent=reader.read_text("parent"),
        write_count=reader.read_int("count"),
        checksum=reader.read_int("checksum"),
        changed=changed if isinstance(changed, dict) else None,
        cleared_stops=tuple(map(str, reader.read_list("lifts"))),
        is_merge=reader.read_bool("merge"),
        id=reader.read_text("id"),
    )
    return None if reader.error else revision


def is_from_app(entry: Entry) -> bool:
    return not entry.id.startswith(ids.PREFIX)


def get_revision_ids(entry: Entry) -> tuple[str, str]:
    """Return the revision id at the top level and under `fields`; each is empty if absent."""
    top_level, fields = (
        PayloadReader(entry.payload.get(_REVISION_KEY)),
        PayloadReader(entry.payload.get("fields")),
    )
    return top_level.read_text("id"), fields.read_text(_REVISION_KEY)
