"""Makes writes idempotent: the response is stored with the entries, under the request id."""

from hashlib import sha256
from typing import NamedTuple

from rota.errors import BadInputError
from rota.v1.owner_pb2 import NoticeActionRequest
from rota.v1.schedule_pb2 import ApplyRequest, ApplyResponse, UndoRequest
from rota_sync.routines.resolver import Caller
from rota_sync.storage.store import IdempotencyRecord, SyncStore

# A UUID has 36 characters.
MAX_REQUEST_ID_CHARS = 200


class IdempotencyKey(NamedTuple):
    """Identifies one caller's request. A request with an empty id is not deduplicated."""

    caller: str = ""
    request_id: str = ""
    digest: bytes = b""

    @classmethod
    def from_request(
        cls,
        caller: Caller,
        method_name: str,
        request: ApplyRequest | UndoRequest | NoticeActionRequest,
    ) -> "IdempotencyKey":
        if len(request.request_id) > MAX_REQUEST_ID_CHARS:
            raise BadInputError(
                f"request_id has {len(request.request_id):,} characters; the limit is "
                f"{MAX_REQUEST_ID_CHARS}. Use a UUID.",
                field="request_id",
            )
        # Scoped by calendar, so that a later session of the same name shares no responses.
        scope = f"session {caller.session.calendar_id}" if caller.session else "owner"
        digest = sha256(
            method_name.encode() + request.SerializeToString(deterministic=True)
        ).digest()
        return cls(scope, request.request_id, digest)

    def find_stored_response(self, store: SyncStore) -> ApplyResponse | None:
        record = (
            store.find_idempotency_record(self.caller, self.request_id) if self.request_id else None
        )
        if record and record.request_digest != self.digest:
            raise BadInputError(
                "request_id was already used for a different request. Use a new id for each.",
                field="request_id",
            )
        return ApplyResponse.FromString(record.response) if record else None

    def build_record(self, response: ApplyResponse) -> IdempotencyRecord | None:
        return IdempotencyRecord(*self, response.SerializeToString()) if self.request_id else None
