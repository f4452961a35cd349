"""Run summaries, stored as `ext` items on their routine's event.

A calendar may gain millions per year, so no other state depends on them. An item's id is
`run:<routine>:<due>:<content hash>`, so an entry alone shows whether it creates a summary or
overwrites one, and which; and a summary's id cannot be preempted.
"""

import re
from typing import NamedTuple

import orjson

from rota.calendar.entries.ids import compute_digest
from rota.calendar.entries.payload_reader import PayloadReader
from rota.calendar.entries.signer import EntryDraft
from rota.calendar.trust_anchors import TrustAnchors
from rota.model import Outcome, Run
from rota.model.cost import to_micros
from rota.model.run import MAX_REASON_CHARS
from rota.scala import Entry, Payload
from rota.text import to_single_line

NAMESPACE = "xyz.shrooms"
# The ledger stores the full text; summaries are truncated because they are never deleted.
MAX_RESULT_CHARS = 300
# Three years of a routine that is due every second.
MAX_COUNT = 100_000_000

_ITEM_ID_PATTERN = re.compile(r"run:(.+):(\d{1,14}):[0-9a-f]{32}", re.ASCII)


def build_run_summary(summary: Run, calendar_id: str) -> EntryDraft:
    data = {
        "id": summary.id,
        "due": summary.due_ms,
        "started": summary.started_ms,
        "ended": summary.ended_ms,
        "outcome": summary.outcome.value,
        "reason": to_single_line(summary.reason, MAX_REASON_CHARS),
        "changed": summary.changed,
        "woke": summary.woke,
        # An integer, since Scala's engines print small fractions differently.
        "costMicros": None if summary.cost_usd is None else to_micros(summary.cost_usd),
        "result": to_single_line(summary.result, MAX_RESULT_CHARS),
        "late": summary.late,
        "count": summary.count,
    }
    return EntryDraft("ext", _build_item(calendar_id, summary.routine, data))


def parse_run_summary(entry: Entry, anchors: TrustAnchors) -> Run | None:
    """Return the run in an admitted `entry` that creates a summary, otherwise None.

    A `CalendarView` does not need the entries for which this returns a run.
    """
    if entry.type != "ext" or entry.author != anchors.session:
        return None
    routine_id, data = entry.get_text("target"), entry.payload.get("data")
    if not isinstance(data, dict) or entry.payload != _build_item(
        anchors.calendar_id, routine_id, data
    ):
        return None
    reader = PayloadReader(data)
    summary = Run(
        id=reader.read_text("id"),
        routine=routine_id,
        due_ms=reader.read_int("due"),
        started_ms=reader.read_int("started"),
        ended_ms=reader.read_int("ended"),
        outcome=reader.read_enum("outcome", Outcome.INCONCLUSIVE),
        reason=reader.read_text("reason")[:MAX_REASON_CHARS],
        changed=reader.read_bool("changed"),
        woke=reader.read_bool("woke"),
        cost_usd=None if data.get("costMicros") is None else reader.read_int("costMicros") / 1e6,
        result=reader.read_text("result")[:MAX_RESULT_CHARS],
        late=reader.read_bool("late"),
        count=min(reader.read_int("count", 1), MAX_COUNT),
    )
    return summary if summary.id and routine_id and not reader.error else None


class RunPreview(NamedTuple):
    """The fields of a run summary that the agenda displays."""

    id: str
    routine: str
    due_ms: int
    outcome: str
    occurrence_count: int
    reason: str
    result: str


def parse_run_preview(encoded_entry: bytes) -> RunPreview:
    """Parse an entry that `parse_run_summary` already accepted, at a tenth of its cost."""
    item = orjson.loads(encoded_entry)["payload"]
    get_field = item["data"].get
    return RunPreview(
        get_field("id"),
        item["target"],
        round(get_field("due") or 0),
        get_field("outcome") or Outcome.INCONCLUSIVE,
        round(get_field("count") or 1),
        (get_field("reason") or "")[:MAX_REASON_CHARS],
        (get_field("result") or "")[:MAX_RESULT_CHARS],
    )


def parse_run_item_id(item_id: str) -> tuple[str, int] | None:
    """Return (routine id, due time in ms) from a summary's `item_id`, or None if malformed."""
    match = _ITEM_ID_PATTERN.fullmatch(item_id)
    return (match[1], int(match[2])) if match else None


def _build_item(calendar_id: str, routine_id: str, data: Payload) -> Payload:
    item_id = f"run:{routine_id}:{data.get('due')}:{compute_digest(calendar_id, routine_id, data)}"
    return {"ns": NAMESPACE, "kind": "run", "target": routine_id, "id": item_id, "data": data}
