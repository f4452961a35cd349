"""The Runner servicer. runner.proto documents its RPCs."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from rota.concurrency.events import wait_for_event
from rota.rpc.server import RpcContext
from rota.v1 import runner_pb2 as api
from rota.v1.live_pb2 import LiveCall, LiveReply
from rota.v1.owner_pb2 import Brief, GetBriefRequest
from rota.v1.runner_pb2_grpc import RunnerServicer
from rota_sync.api.runner_subscription import RunnerSubscription
from rota_sync.fleet.reconciler import FleetReconciler
from rota_sync.live_calls import RunnerStream
from rota_sync.reports.brief import BriefReporter
from rota_sync.storage.replica import Replica
from rota_sync.writes.runner_records import RunnerRecordWriter
from rota_sync.writes.secret_check import SecretChecker


@dataclass(kw_only=True, eq=False)
class RunnerService(RunnerServicer):
    """Implements the RPCs that this machine's runner calls."""

    create_subscription: Callable[[int], RunnerSubscription]
    record_writer: RunnerRecordWriter
    secret_checker: SecretChecker
    brief_reporter: BriefReporter
    runner_stream: RunnerStream
    reconciler: FleetReconciler
    replica: Replica

    async def Watch(self, request: api.WatchRequest, _: RpcContext) -> AsyncIterator[api.Update]:
        subscription = self.create_subscription(request.position)
        unsubscribe = self.replica.subscribe(subscription.handle_log_change)
        try:
            while True:
                subscription.changed.clear()
                for update in subscription.drain_updates():
                    yield update
                await wait_for_event(subscription.changed, subscription.get_timeout_s())
        finally:
            unsubscribe()

    async def Announce(self, request: api.AnnounceRequest, _: RpcContext) -> api.AnnounceResponse:
        self.reconciler.announce_sessions(request.sessions)
        self.secret_checker.update_local_sessions(request.sessions)
        return api.AnnounceResponse()

    async def Record(self, request: api.RecordRequest, _: RpcContext) -> api.RecordResponse:
        self.record_writer.write_records(request)
        return api.RecordResponse()

    def Serve(self, replies: AsyncIterator[LiveReply], _: RpcContext) -> AsyncIterator[LiveCall]:
        return self.runner_stream.serve(replies)

    async def GetBrief(self, request: GetBriefRequest, _: RpcContext) -> Brief:
        return await self.brief_reporter.get_brief(request.session)
