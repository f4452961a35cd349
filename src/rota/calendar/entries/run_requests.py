"""Entries in which the owner requests an immediate run of a routine."""

from bisect import bisect_right, insort

from rota.calendar.entries import entry_types
from rota.calendar.entries.ids import get_written_ms
from rota.calendar.entries.signer import EntryDraft
from rota.model import RunRequest
from rota.scala import Entry
from rota.units import MINUTE_MS

# Allows for mesh latency and a restart, but not for a machine that resumes hours later.
RUN_REQUEST_TTL_MS = 15 * MINUTE_MS


def build_run_request(routine_id: str, *, force: bool = False) -> EntryDraft:
    """Return a run request draft. The signed entry's id becomes `RunRequest.id`."""
    return EntryDraft(entry_types.RUN_REQUEST, {"routine": routine_id, "force": force})


class RunRequestIndex:
    """Indexes run requests by expiry time."""

    def __init__(self) -> None:
        self._by_expiry: list[RunRequest] = []

    def add(self, entry: Entry) -> None:
        run_request = RunRequest(
            id=entry.id,
            routine=entry.get_text("routine"),
            force=entry.payload.get("force") is True,
            expires_ms=get_written_ms(entry) + RUN_REQUEST_TTL_MS,
        )
        insort(self._by_expiry, run_request, key=lambda request: (request.expires_ms, request.id))

    def list_unexpired(self, now_ms: int) -> list[RunRequest]:
        first_index = bisect_right(self._by_expiry, now_ms, key=lambda request: request.expires_ms)
        return self._by_expiry[first_index:]
