"""The Owner servicer. owner.proto documents its RPCs."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from dataclasses import dataclass

from rota.rpc.convert import to_message
from rota.rpc.server import RpcContext
from rota.v1 import live_pb2 as live
from rota.v1 import owner_pb2 as api
from rota.v1.notice_pb2 import Notice
from rota.v1.owner_pb2_grpc import OwnerServicer
from rota.v1.schedule_pb2 import ApplyResponse, RoutineName
from rota.v1.session_pb2 import Session
from rota_sync.advice_messages import add_advice
from rota_sync.fleet.state import FleetSession
from rota_sync.mesh.network import MeshNetwork
from rota_sync.notices.inbox import InboxReader
from rota_sync.reports.brief import BriefReporter
from rota_sync.reports.health import HealthReporter
from rota_sync.reports.log_export import iter_export_chunks
from rota_sync.reports.runner_queries import normalize_limit
from rota_sync.reports.status import StatusReporter
from rota_sync.routines.resolver import OWNER, CalendarResolver
from rota_sync.storage.replica import Replica
from rota_sync.writes.conversations import ConversationRelay
from rota_sync.writes.inbox_actions import InboxActions
from rota_sync.writes.policy_update import PolicyUpdater, build_initial_policy
from rota_sync.writes.restore import RestoreHandler
from rota_sync.writes.runner_commands import RunnerCommands

# Limits how often a console page that redraws on every message is redrawn.
MIN_CHANGE_INTERVAL_S = 0.2


@dataclass(kw_only=True, eq=False)
class OwnerService(OwnerServicer):
    """Implements the RPCs that are available only on the owner's socket."""

    resolver: CalendarResolver
    policy_updater: PolicyUpdater
    runner_commands: RunnerCommands
    conversations: ConversationRelay
    inbox: InboxReader
    inbox_actions: InboxActions
    restore_handler: RestoreHandler
    health_reporter: HealthReporter
    brief_reporter: BriefReporter
    status_reporter: StatusReporter
    replica: Replica
    network: MeshNetwork
    describe_session: Callable[[FleetSession], Session]

    async def SetPolicy(
        self, request: api.SetPolicyRequest, _: RpcContext
    ) -> api.SetPolicyResponse:
        session, advice = await self.policy_updater.set_policy(request)
        return add_advice(api.SetPolicyResponse(session=self.describe_session(session)), advice)

    async def ValidatePolicy(
        self, request: api.SetPolicyRequest, _: RpcContext
    ) -> api.ValidatePolicyResponse:
        build_initial_policy(request)
        return api.ValidatePolicyResponse()

    async def RunNow(self, request: api.RunNowRequest, _: RpcContext) -> api.RunNowResponse:
        return await self.runner_commands.request_run(request)

    async def GetInbox(self, request: api.GetInboxRequest, _: RpcContext) -> api.Inbox:
        notices = self.inbox.list_notices(request.session, include_closed=request.all)
        return api.Inbox(notices=[to_message(notice, Notice) for notice in notices])

    async def Approve(self, request: api.NoticeActionRequest, _: RpcContext) -> ApplyResponse:
        return self.inbox_actions.approve(request)

    async def Deny(self, request: api.NoticeActionRequest, _: RpcContext) -> Notice:
        return to_message(self.inbox_actions.deny(request), Notice)

    async def Revert(self, request: api.NoticeActionRequest, _: RpcContext) -> ApplyResponse:
        return self.inbox_actions.revert(request)

    async def Restore(self, request: api.RestoreRequest, _: RpcContext) -> api.RestoreResponse:
        return await self.restore_handler.restore(request)

    async def Dismiss(self, request: api.DismissRequest, _: RpcContext) -> api.DismissResponse:
        return api.DismissResponse(dismissed=self.inbox_actions.dismiss(request))

    async def GetHealth(self, request: api.GetHealthRequest, _: RpcContext) -> api.Health:
        return await self.health_reporter.get_health(request.session)

    async def GetBrief(self, request: api.GetBriefRequest, _: RpcContext) -> api.Brief:
        return await self.brief_reporter.get_brief(request.session)

    async def ExportLog(
        self, request: api.ExportLogRequest, _: RpcContext
    ) -> AsyncIterator[api.LogChunk]:
        for chunk in iter_export_chunks(self.resolver.resolve_calendar(OWNER, request.session).log):
            yield api.LogChunk(json=chunk)

    async def WatchChanges(
        self, request: api.WatchChangesRequest, _: RpcContext
    ) -> AsyncIterator[api.ChangeEvent]:
        changed = asyncio.Event()
        with ExitStack() as subscriptions:
            subscriptions.callback(self.replica.subscribe(lambda _: changed.set()))
            subscriptions.callback(self.network.subscribe(changed.set))
            subscriptions.callback(self.conversations.subscribe(changed.set))
            while True:
                changed.clear()
                yield api.ChangeEvent()
                await asyncio.sleep(MIN_CHANGE_INTERVAL_S)
                await changed.wait()

    async def Say(self, request: live.SayRequest, _: RpcContext) -> live.Turn:
        return await self.conversations.send_message(request)

    async def GetConversation(
        self, request: live.ConversationRequest, _: RpcContext
    ) -> live.Conversation:
        request.limit = normalize_limit(request.limit)
        return await self.conversations.get_conversation(request)

    async def TryChecks(self, request: RoutineName, _: RpcContext) -> live.TryChecksResponse:
        return await self.runner_commands.try_checks(request)

    async def GetStatus(self, request: live.StatusRequest, _: RpcContext) -> live.Status:
        return await self.status_reporter.get_status(request)

    async def GetLog(self, request: live.LogRequest, _: RpcContext) -> live.Log:
        return await self.status_reporter.get_log(request)

    async def RunTick(self, request: live.TickRequest, _: RpcContext) -> live.TickResult:
        return await self.runner_commands.run_tick(request)

    async def TestTargets(
        self, request: live.TestTargetsRequest, _: RpcContext
    ) -> live.TestTargetsResponse:
        return await self.runner_commands.test_targets(request)
