"""`Owner.Restore`, which resolves its name to either an inbox item or a routine."""

import re
from contextlib import suppress

from rota.errors import NotFoundError
from rota.v1.owner_pb2 import NoticeActionRequest, RestoreRequest, RestoreResponse
from rota.v1.schedule_pb2 import ApplyRequest, Change
from rota_sync.routines.resolver import OWNER
from rota_sync.writes.coordinator import WriteCoordinator
from rota_sync.writes.inbox_actions import InboxActions

# Excludes shorter prefixes, so that a title such as "face" never selects an inbox item.
_NOTICE_ID_PATTERN = re.compile(r"[0-9a-f]{8,}|r1-[0-9a-f-]+")


class RestoreHandler:
    """Reverts the changes of a notice, or restores an earlier version of a routine."""

    def __init__(self, inbox_actions: InboxActions, coordinator: WriteCoordinator) -> None:
        self._inbox_actions = inbox_actions
        self._coordinator = coordinator

    async def restore(self, request: RestoreRequest) -> RestoreResponse:
        # Notices take precedence, or a session could block a revert by using its id as a title.
        if not request.version and _NOTICE_ID_PATTERN.fullmatch(request.name):
            revert_request = NoticeActionRequest(
                # A distinct id, so that a retry does not conflict with a stored `Apply` response.
                request_id=request.request_id and f"{request.request_id}/revert",
                notice=request.name,
                confirmed=request.confirmed,
            )
            with suppress(NotFoundError):
                response = self._inbox_actions.revert(revert_request)
                return RestoreResponse(write=response, is_notice_revert=True)
        change = Change(session=request.session, routine=request.name, restore=request.version)
        apply_request = ApplyRequest(
            request_id=request.request_id, changes=[change], confirmed=request.confirmed
        )
        return RestoreResponse(
            write=await self._coordinator.apply_cooperatively(OWNER, apply_request)
        )
