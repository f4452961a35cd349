"""Ids of bridge incident notices. Even sequence numbers open an incident; odd ones close it."""

from collections.abc import Iterator
from itertools import count

from rota.calendar.entries.ids import compute_digest
from rota.host.services import BRIDGE_VARIABLES
from rota.model import NoticeKind
from rota_sync.fleet.fleet import Fleet


def build_notice_id(reporter_id: str, kind: str, subject: str, sequence_number: int) -> str:
    return compute_digest("trouble", reporter_id, kind, subject, sequence_number)


def list_incident_keys(fleet: Fleet, reporter_id: str) -> Iterator[tuple[str, str]]:
    """Yield each (kind, subject) that the machine `reporter_id` can report."""
    yield from (("broken", component) for component in BRIDGE_VARIABLES)
    for machine in fleet.machines:
        if machine.id != reporter_id:
            yield from (("away", machine.id), ("idle", machine.id))


def find_resolved_notices(fleet: Fleet) -> set[str]:
    """Return the ids of notices whose reporting machine has since closed the incident."""
    notices = fleet.list_notices()
    recorded_ids = {(machine_id, notice.id) for _, machine_id, notice in notices}
    end_kinds = NoticeKind.BACK, NoticeKind.RECOVERED
    resolved_ids = set()
    for reporter_id in {
        machine_id for _, machine_id, notice in notices if notice.kind in end_kinds
    }:
        for incident_key in list_incident_keys(fleet, reporter_id):
            for sequence_number in count(1, 2):
                if (
                    reporter_id,
                    build_notice_id(reporter_id, *incident_key, sequence_number),
                ) not in recorded_ids:
                    break
                resolved_ids.add(build_notice_id(reporter_id, *incident_key, sequence_number - 1))
    return resolved_ids
