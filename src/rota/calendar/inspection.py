"""Folds an exported log and lists its rejected entries, for `rota inspect`."""

from typing import Any

from rota.calendar.admission import check_admission, takes_precedence
from rota.calendar.entries.ids import has_valid_id
from rota.calendar.entries.signer import ZERO_STAMP
from rota.calendar.trust_anchors import TrustAnchors
from rota.errors import BadInputError
from rota.scala import (
    LogItem,
    Stamp,
    VerifiedEntry,
    fold_entries,
    get_text_field,
    read_log,
    select_first_by_id,
)

_DUPLICATE_ID_REASON = "another entry with its id counts"


def inspect_log(document: object, *, owner: str = "", editor: str = "") -> dict[str, Any]:
    """Return `{state, refused}` for the JSON `{calId, log}`.

    Without `owner` and `editor`, `state` is the result of Scala's fold. With both addresses, it
    is Rota's: the fold of the admitted entries only.
    """
    if (
        not isinstance(document, dict)
        or not get_text_field(document, "calId")
        or not document["calId"].isprintable()
        or not isinstance(document.get("log"), list)
    ):
        raise BadInputError(
            'The file must be JSON such as {"calId": "...", "log": [...]}. '
            "`rota export --format log` writes one.",
            field="file",
        )
    if bool(owner) != bool(editor):
        raise BadInputError(
            "Give both the owner's and the editor's address, or neither.",
            field="editor" if owner else "owner",
        )
    calendar_id, items = document["calId"], read_log(document["log"])
    if owner:
        owner, editor = owner.lower(), editor.lower()
        anchors = TrustAnchors(
            calendar_id, owner, editor, _find_first_stamp(calendar_id, owner, items)
        )
        items = [LogItem(entry_id, _apply_admission(result, anchors)) for entry_id, result in items]
    selected = _select_lowest_by_id(items) if owner else select_first_by_id(items)
    rejections = [
        {"id": entry_id, "reason": result if isinstance(result, str) else _DUPLICATE_ID_REASON}
        for entry_id, result in items
        if isinstance(result, str) or not _is_copy(result, selected.get(entry_id))
    ]
    return {"state": fold_entries(calendar_id, selected.values()), "refused": rejections}


def _find_first_stamp(calendar_id: str, owner: str, items: list[LogItem]) -> Stamp:
    """Infer the first stamp, which an export omits, from the earliest `cal.meta` by `owner`."""
    stamps = (
        entry.stamp
        for _, entry in items
        if isinstance(entry, VerifiedEntry)
        and (entry.type, entry.author) == ("cal.meta", owner)
        and has_valid_id(calendar_id, entry)
    )
    return min(stamps, default=ZERO_STAMP)


def _apply_admission(result: VerifiedEntry | str, anchors: TrustAnchors) -> VerifiedEntry | str:
    rejection = check_admission(result, anchors) if isinstance(result, VerifiedEntry) else None
    return rejection.value if rejection else result


def _select_lowest_by_id(items: list[LogItem]) -> dict[str, VerifiedEntry]:
    lowest_by_id: dict[str, VerifiedEntry] = {}
    for entry_id, entry in items:
        if isinstance(entry, VerifiedEntry) and (
            entry_id not in lowest_by_id or takes_precedence(entry, lowest_by_id[entry_id])
        ):
            lowest_by_id[entry_id] = entry
    return lowest_by_id


def _is_copy(entry: VerifiedEntry, selected: VerifiedEntry | None) -> bool:
    return entry is selected or (
        selected is not None and entry.build_signed_text() == selected.build_signed_text()
    )
