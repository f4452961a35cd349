"""Records the bridge's incidents as notices in the fleet log.

An incident's notices are numbered: even indexes open it and odd indexes close it. The log alone
therefore shows what the owner was notified of, and a restart cannot duplicate a notice.
"""

import logging
from itertools import count, takewhile

from rota.errors import BadInputError
from rota.model import Notice, NoticeKind
from rota.text import to_single_line
from rota.v1.bridge_pb2 import OpenIncident, ReportRequest
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.incident_ids import build_notice_id, list_incident_keys
from rota_sync.fleet.writer import FleetWriter

logger = logging.getLogger(__name__)

# The notice kinds that open and close each kind of incident.
_NOTICE_KINDS = {
    "away": (NoticeKind.SILENT, NoticeKind.BACK),
    "idle": (NoticeKind.SILENT, NoticeKind.BACK),
    "broken": (NoticeKind.MACHINE, NoticeKind.RECOVERED),
}
# Sufficient for a few sentences.
_MAX_TEXT_CHARS = 1_000


def record_incident(writer: FleetWriter, request: ReportRequest) -> None:
    """Append a notice if `request` opens a closed incident or closes an open one."""
    fleet = writer.fleet
    incident = request.kind, request.subject
    if incident not in list_incident_keys(fleet, fleet.local_machine.id):
        raise BadInputError(
            "The bridge can report only on another machine or its own components; kind is "
            f"{to_single_line(request.kind, 40)!r} and subject is "
            f"{to_single_line(request.subject, 80)!r}.",
            field="subject",
        )
    notice_count = len(_list_notice_ids(fleet, *incident))
    if request.ended == bool(notice_count % 2):
        notice = Notice(
            id=build_notice_id(fleet.local_machine.id, *incident, notice_count),
            kind=_NOTICE_KINDS[request.kind][request.ended],
            at_ms=fleet.replica.clock(),
            title=to_single_line(request.title),
            text=to_single_line(request.text, _MAX_TEXT_CHARS),
        )
        writer.record_notices([notice])
        event_name = "trouble.ended" if request.ended else "trouble.begun"
        logger.info(event_name, extra={"kind": request.kind, "subject": request.subject})


def list_open_incidents(fleet: Fleet) -> list[OpenIncident]:
    open_incidents = {
        notice_ids[-1]: incident
        for incident in list_incident_keys(fleet, fleet.local_machine.id)
        if len(notice_ids := _list_notice_ids(fleet, *incident)) % 2
    }
    return [
        OpenIncident(
            kind=open_incidents[notice.id][0],
            subject=open_incidents[notice.id][1],
            notified_ms=notice.at_ms,
        )
        for _, machine_id, notice in (fleet.list_notices() if open_incidents else ())
        if notice.id in open_incidents and machine_id == fleet.local_machine.id
    ]


def _list_notice_ids(fleet: Fleet, kind: str, subject: str) -> list[str]:
    signer_address = fleet.identity.signer.address
    candidate_ids = (
        build_notice_id(fleet.local_machine.id, kind, subject, index) for index in count()
    )
    return list(
        takewhile(
            lambda notice_id: fleet.log.state.has_notice(signer_address, notice_id), candidate_ids
        )
    )
