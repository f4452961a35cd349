"""Queries the stored runs, conversations and events."""

from rota.errors import BadInputError
from rota.rpc.convert import to_message
from rota.v1 import live_pb2, run_pb2, schedule_pb2
from rota_runner.notifications.outbox import Outbox
from rota_runner.store.conversations import ConversationMessage, ConversationRepository
from rota_runner.store.event_log import EventLog, EventRecord
from rota_runner.store.ledger import LedgerEntry, RunLedger

# Sync selects the row limit of a listing. This constant only bounds a peer's request.
MAX_LIMIT = 100_000
# A conversation response contains the newest turns, up to this many characters.
MAX_CONVERSATION_CHARS = 2_000_000


class HistoryQueries:
    """Builds protobuf responses from the records of all sessions."""

    def __init__(
        self,
        *,
        ledger: RunLedger,
        outbox: Outbox,
        conversations: ConversationRepository,
        event_log: EventLog,
    ) -> None:
        self._ledger, self._outbox = ledger, outbox
        self._conversations, self._event_log = conversations, event_log

    def list_runs(self, request: schedule_pb2.ListRunsRequest) -> schedule_pb2.ListRunsResponse:
        entries = self._ledger.list_newest(
            session=request.session,
            routine=request.routine,
            prefix=request.run,
            limit=_clamp_limit(request.limit),
        )
        if request.run and len(entries) > 1:
            raise BadInputError(
                f"Several runs have an id that starts {request.run!r}. Give more of it.",
                field="run",
            )
        # Occurrences skipped during a wait are inserted into the ledger out of due order.
        entries.sort(key=lambda entry: entry.run.due_ms)
        runs = [self._build_run_detail(entry, include_texts=bool(request.run)) for entry in entries]
        return schedule_pb2.ListRunsResponse(runs=runs)

    def has_run(self, run_id: str) -> bool:
        return self._ledger.get(run_id) is not None

    def get_run_detail(self, run_id: str) -> run_pb2.RunDetail:
        """Return the run `run_id`, which must exist, with its diff and reply."""
        entry = self._ledger.get(run_id)
        assert entry is not None
        return self._build_run_detail(entry, include_texts=True)

    def get_conversation(self, session_name: str, limit: int) -> live_pb2.Conversation:
        turns, remaining_chars = [], MAX_CONVERSATION_CHARS
        for message in reversed(self._conversations.list_newest(session_name, _clamp_limit(limit))):
            if (remaining_chars := remaining_chars - len(message.text)) < 0:
                break
            turns.append(build_turn_message(message))
        return live_pb2.Conversation(turns=reversed(turns))

    def get_log(self, request: live_pb2.LogRequest) -> live_pb2.Log:
        records = self._event_log.list_newest(
            session=request.session,
            errors_only=request.errors_only,
            limit=_clamp_limit(request.limit),
        )
        return live_pb2.Log(records=[_build_log_record(record) for record in records])

    def _build_run_detail(self, entry: LedgerEntry, *, include_texts: bool) -> run_pb2.RunDetail:
        diff, reply = self._ledger.get_texts(entry.run.id) if include_texts else ("", "")
        return run_pb2.RunDetail(
            run=to_message(entry.run, run_pb2.Run),
            session=entry.session,
            title=entry.title,
            diff=diff,
            reply=reply or (entry.run.result if include_texts else ""),
            delivery=self._outbox.get_delivery_state(entry.run.id),
            trace_id=entry.trace and entry.trace.split("-")[1],
        )


def build_turn_message(message: ConversationMessage) -> live_pb2.Turn:
    return live_pb2.Turn(
        at_ms=message.at_ms,
        role=message.role,
        text=message.text,
        cost_usd=message.cost_usd,
        run=message.run_id,
    )


def _build_log_record(record: EventRecord) -> live_pb2.LogRecord:
    return live_pb2.LogRecord(
        at_ms=record.at_ms,
        event=record.event,
        session=record.session,
        routine=record.routine,
        title=record.title,
        detail=record.detail,
        error=record.error,
    )


def _clamp_limit(requested_limit: int) -> int:
    return requested_limit if 0 < requested_limit < MAX_LIMIT else MAX_LIMIT
