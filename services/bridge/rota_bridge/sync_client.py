"""The bridge's gRPC client of sync."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import grpc

from rota.errors import RotaError
from rota.rpc.status import translate_rpc_errors
from rota.v1 import bridge_pb2
from rota.v1.bridge_pb2_grpc import BridgeStub

SYNC_UNAVAILABLE_MESSAGE = (
    "The replica does not respond. Check that this machine's sync service is running."
)
# Long enough for sync to restart, or to finish a large import.
_RPC_TIMEOUT_S = 30.0
# Shorter than the timeout of a health check, so that the check receives a response.
_HEALTH_TIMEOUT_S = 3.0

CallT = TypeVar("CallT", bound=grpc.aio.Call)


class IncidentReport(NamedTuple):
    """The start or, if `is_resolved`, the end of an incident."""

    kind: str
    subject: str
    is_resolved: bool
    title: str
    text: str


class SyncClient:
    """Wraps the `Bridge` stub, and raises RotaError for failed RPCs."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._stub: Any = BridgeStub(channel)

    async def get_overview(self, timeout_s: float | None = _RPC_TIMEOUT_S) -> bridge_pb2.Overview:
        with translate_rpc_errors(unavailable_message=SYNC_UNAVAILABLE_MESSAGE):
            overview: bridge_pb2.Overview = await self._stub.GetOverview(
                bridge_pb2.GetOverviewRequest(), timeout=timeout_s, wait_for_ready=True
            )
        return overview

    async def is_available(self) -> bool:
        try:
            await self.get_overview(_HEALTH_TIMEOUT_S)
        except RotaError:
            return False
        return True

    async def watch_overview(self) -> AsyncIterator[bridge_pb2.Overview]:
        with _manage_stream(self._stub.WatchOverview(bridge_pb2.GetOverviewRequest())) as call:
            async for overview in call:
                yield overview

    async def get_view_pages(
        self, request: bridge_pb2.GetViewsRequest
    ) -> list[bridge_pb2.ViewPage]:
        call = self._stub.GetViews(request, timeout=_RPC_TIMEOUT_S, wait_for_ready=True)
        with _manage_stream(call):
            return [page async for page in call]

    async def report_incident(self, report: IncidentReport) -> None:
        with translate_rpc_errors(unavailable_message=SYNC_UNAVAILABLE_MESSAGE):
            request = bridge_pb2.ReportRequest(
                kind=report.kind,
                subject=report.subject,
                ended=report.is_resolved,
                title=report.title,
                text=report.text,
            )
            await self._stub.Report(request, timeout=_RPC_TIMEOUT_S, wait_for_ready=True)

    async def exchange_frames(
        self, requests: AsyncIterator[bridge_pb2.ExchangeFramesRequest]
    ) -> AsyncIterator[bridge_pb2.ExchangeFramesResponse]:
        with _manage_stream(self._stub.ExchangeFrames(requests)) as call:
            async for response in call:
                yield response


@contextmanager
def _manage_stream(call: CallT) -> Iterator[CallT]:
    try:
        with translate_rpc_errors(unavailable_message=SYNC_UNAVAILABLE_MESSAGE):
            yield call
    finally:
        call.cancel()
