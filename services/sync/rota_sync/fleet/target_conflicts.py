"""Resolves concurrent edits of a notification target: a removal wins, otherwise the later edit."""

from itertools import pairwise

from rota.calendar.merge.conflicts import compute_conflict_id
from rota.model import Notice, NoticeKind
from rota.scala import Entry
from rota.v1.notice_pb2 import Target
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.records import TARGET_PURPOSE, TargetEditRecord
from rota_sync.fleet.targets import redact_target
from rota_sync.fleet.writer import FleetWriter


def resolve_target_conflicts(writer: FleetWriter) -> None:
    """Report each conflict whose later write is this owner device's, so that only one does."""
    fleet = writer.fleet
    for name, entries in list(fleet.log.state.target_entries.items()):
        stored_ids = {"", *(entry.id for entry in entries)}
        for earlier_entry, later_entry in pairwise(list(entries)):
            is_concurrent = later_entry.get_text("replaces") in stored_ids - {earlier_entry.id}
            if is_concurrent and later_entry.get_text("machine") == fleet.local_machine.id:
                _resolve_conflict(writer, name, earlier_entry, later_entry)


def _resolve_conflict(
    writer: FleetWriter, name: str, earlier_entry: Entry, later_entry: Entry
) -> None:
    fleet = writer.fleet
    notice_id = compute_conflict_id(later_entry)
    if fleet.log.state.has_notice(fleet.identity.signer.address, notice_id):
        return
    discarded_target = _decrypt_target(fleet, earlier_entry)
    retained_target = _decrypt_target(fleet, later_entry)
    if discarded_target == retained_target:
        return
    if discarded_target is None:
        discarded_target, retained_target = retained_target, None
        if fleet.log.state.targets[name].entry_id == later_entry.id:
            writer.append_records(
                [TargetEditRecord(name, "", later_entry.id, fleet.local_machine.id)]
            )
    title = f"Concurrent edits of the notification target {name} conflict"
    text = (
        f"Discarded: {_describe_target(discarded_target)}. Kept: "
        f"{_describe_target(retained_target)}. "
        "`rota notify test` shows where messages go, and `rota notify add` sets the target again."
    )
    # Not CONFLICT: older releases reject a fleet record with an unknown notice kind.
    kind, now_ms = NoticeKind.MACHINE, fleet.replica.clock()
    writer.record_notices([Notice(id=notice_id, kind=kind, at_ms=now_ms, title=title, text=text)])


def _decrypt_target(fleet: Fleet, entry: Entry) -> Target | None:
    ciphertext = bytes.fromhex(entry.get_text("box"))
    secret = fleet.identity.require_owner().hpke_key.decrypt(ciphertext, TARGET_PURPOSE)
    return Target.FromString(secret) if secret else None


def _describe_target(target: Target | None) -> str:
    if target is None:
        return "its removal"
    night_description = (
        f"night hours {target.night} ({target.zone})" if target.night else "no night hours"
    )
    return f"{redact_target(target).url} with {night_description}"
