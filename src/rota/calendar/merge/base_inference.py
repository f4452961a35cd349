"""Infers the base version and changed keys of a write that has no `revision` metadata.

Such writes come from the Scala apps, and from owner devices that predate the metadata.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from rota.calendar.entries.payload_reader import PayloadReader
from rota.calendar.entries.revisions import get_revision_ids, is_from_app, parse_revision
from rota.calendar.merge.field_values import (
    FieldValues,
    describe_edit,
    list_changed_keys,
    split_routine,
)
from rota.model import ReportMode, Version
from rota.scala import Entry, VerifiedEntry


class WriteHistory:
    """Decodes one routine's `writes` by index, and infers their missing metadata."""

    def __init__(
        self, writes: Sequence[VerifiedEntry], read_version: Callable[[int], Version], owner: str
    ) -> None:
        self._writes = writes
        self._read_version = read_version
        self._owner = owner

    def infer_base_index(self, index: int) -> int:
        """Return the index of the write on which one without metadata was based.

        An app copies the revision id of the event that it edits, so its base is its own previous
        edit with that id, or else the write that has the id. Unversioned owner edits have no
        id, so their base is inferred from the values.
        """
        write = self._writes[index]
        if self.is_unversioned_owner_edit(index) and parse_revision(self._writes[index - 1]):
            candidates = self._list_candidate_bases(index)
            closest_index = _find_closest_base(write, self.read_values(index), candidates)
            return index - 1 if closest_index is None else closest_index
        if write.type == "event.del" or not is_from_app(write):
            return index - 1
        revision_ids = get_revision_ids(write)
        for earlier_index in reversed(range(index)):
            earlier = self._writes[earlier_index]
            earlier_ids = get_revision_ids(earlier)
            if earlier_ids == revision_ids:
                return earlier_index
            if is_from_app(earlier):
                # An edit in one app and then the other loses both copies of the id.
                if not any(revision_ids):
                    return earlier_index
            elif earlier_ids[0] and earlier_ids[0] in revision_ids:
                return earlier_index
        return index - 1

    def infer_changes(self, index: int, base_index: int) -> dict[str, str]:
        base = self.read_values(self.find_valid_index(base_index))
        values = self.read_values(index)
        if self.is_unversioned_owner_edit(index):
            values = _restore_unknown_fields(self._writes[index], values, base)
        return describe_edit(base, values)

    def is_unversioned_owner_edit(self, index: int) -> bool:
        """Return whether the write at `index` is an owner edit in Rota without `revision`."""
        write = self._writes[index]
        is_owner_edit = index > 0 and write.author == self._owner
        return is_owner_edit and not is_from_app(write) and parse_revision(write) is None

    def _list_candidate_bases(self, index: int) -> Iterator[tuple[int, FieldValues]]:
        """Yield valid writes before `index`, newest first, through the first without metadata.

        Stopping there keeps the replay linear, and leaves logs without metadata unaffected.
        """
        for earlier_index in reversed(range(index)):
            version = self._read_version(earlier_index)
            if not version.invalid:
                yield earlier_index, split_routine(version.routine)
            if parse_revision(self._writes[earlier_index]) is None:
                return

    def drops_fields(self, index: int) -> bool:
        """Return whether the write at `index` omits fields that its writer does not support."""
        if not (self.is_unversioned_owner_edit(index) and parse_revision(self._writes[index - 1])):
            return False
        values, base = self.read_values(index), self.read_values(index - 1)
        return _restore_unknown_fields(self._writes[index], values, base) != values

    def find_valid_index(self, index: int) -> int:
        """Return `index` or, if that write is invalid, its nearest valid base; at least 0."""
        while index > 0 and self._read_version(index).invalid:
            index = self.infer_base_index(index)
        return index

    def read_values(self, index: int) -> FieldValues:
        return split_routine(self._read_version(index).routine)


def _restore_unknown_fields(write: Entry, values: FieldValues, base: FieldValues) -> FieldValues:
    """Return the `values` of `write`, with the fields that its author drops taken from `base`."""
    restored = values | {
        key: values[key] or base[key] for key in ("include_stderr", "import_state")
    }
    # Without `sendOutput`, a command's stored `always` reads as the default.
    stored_report = PayloadReader(write.payload.get("fields")).read_text("report")
    _, base_command, *_ = base["action"]
    if (
        base_command
        and base["report"] is ReportMode.ALWAYS
        and stored_report == ReportMode.ALWAYS.value
    ):
        restored["report"] = ReportMode.ALWAYS
    return restored


def _find_closest_base(
    write: Entry, values: FieldValues, candidates: Iterable[tuple[int, FieldValues]]
) -> int | None:
    """Return the index of the candidate from which `write` is the smallest edit.

    `candidates` are newest first. An older one is preferred only if its changed keys are a strict
    subset. The search stops at a candidate equal to `values`, which indicates a resume or an undo.
    """
    closest_index, closest_keys = None, None
    for index, base in candidates:
        keys = list_changed_keys(base, _restore_unknown_fields(write, values, base))
        if not keys:
            break
        if closest_keys is None or keys < closest_keys:
            closest_index, closest_keys = index, keys
    return closest_index
