"""Handles the live calls that sync forwards to this runner. See protos/rota/v1/live.proto."""

import asyncio
from typing import assert_never

from rota.errors import BadInputError, UnavailableError
from rota.host.paths import Home
from rota.model.run import compute_run_id
from rota.rpc.live_errors import build_error_reply
from rota.rpc.server import to_rota_error
from rota.telemetry import api
from rota.v1 import live_pb2, run_pb2, schedule_pb2
from rota_runner.api.service_health import list_service_problems
from rota_runner.app.recovery import StorageFaultRecovery
from rota_runner.reports.history import build_turn_message

# A run request is replicated separately from the `await_run` call, so it can arrive later.
RUN_REQUEST_TIMEOUT_S = 30


class LiveCallHandler:
    """Dispatches each case of `LiveCall.call` to the current runner."""

    def __init__(self, recovery: StorageFaultRecovery, home: Home | None = None) -> None:
        """`home` locates the other services' health sockets. It is None in a simulation."""
        self._recovery, self._home = recovery, home

    async def handle_call(self, call: live_pb2.LiveCall) -> live_pb2.LiveReply:
        kind = call.WhichOneof("call")
        try:
            if kind is None:
                raise BadInputError("The runner does not support this call. Upgrade its Rota.")
            with api.start_span(f"live {kind}", parent=call.traceparent):
                reply = await self._dispatch_call(call)
        except Exception as error:
            reply = build_error_reply(to_rota_error(error, operation=f"the live call {kind}"))
        reply.id = call.id
        return reply

    async def _dispatch_call(self, call: live_pb2.LiveCall) -> live_pb2.LiveReply:
        kind = call.WhichOneof("call")
        assert kind is not None
        match kind:
            case "list_runs":
                return live_pb2.LiveReply(
                    list_runs=self._recovery.runner.history.list_runs(call.list_runs)
                )
            case "conversation":
                return live_pb2.LiveReply(conversation=self.get_conversation(call.conversation))
            case "say":
                return live_pb2.LiveReply(say=await self.send_owner_message(call.say))
            case "try_checks":
                return live_pb2.LiveReply(try_checks=await self.try_checks(call.try_checks))
            case "status":
                return live_pb2.LiveReply(status=await self.get_status(call.status))
            case "log":
                return live_pb2.LiveReply(log=self._recovery.runner.history.get_log(call.log))
            case "tick":
                return live_pb2.LiveReply(tick=await self.run_tick(call.tick))
            case "await_run":
                return live_pb2.LiveReply(await_run=await self.await_run(call.await_run))
            case "test_targets":
                return live_pb2.LiveReply(test_targets=await self.test_targets(call.test_targets))
            case "find_secret":
                return live_pb2.LiveReply(find_secret=self.find_secret(call.find_secret))
        assert_never(kind)

    def get_conversation(self, request: live_pb2.ConversationRequest) -> live_pb2.Conversation:
        runner = self._recovery.runner
        session = runner.get_runtime(request.session).session
        return runner.history.get_conversation(session.name, request.limit)

    async def send_owner_message(self, request: live_pb2.SayRequest) -> live_pb2.Turn:
        runtime = self._recovery.runner.get_runtime(request.session)
        return build_turn_message(await runtime.run_owner_turn(request.text))

    async def try_checks(self, request: schedule_pb2.RoutineName) -> live_pb2.TryChecksResponse:
        return await self._recovery.runner.get_runtime(request.session).try_checks(request.routine)

    async def get_status(self, request: live_pb2.StatusRequest) -> live_pb2.Status:
        problems = (
            await list_service_problems(self._home) if request.check_services and self._home else []
        )
        if self._recovery.fault_message:
            return live_pb2.Status(defects=[self._recovery.fault_message, *problems])
        runner, name = self._recovery.runner, request.session
        runtimes = [runner.get_runtime(name)] if name else list(runner.runtimes.values())
        backlog = runner.outbox.get_backlog()
        return live_pb2.Status(
            sessions=[runtime.status_builder.build_status(request.days) for runtime in runtimes],
            deliveries_pending=backlog.pending_count,
            deliveries_failed=backlog.failed_count,
            delivery_error=backlog.last_error,
            defects=problems,
        )

    async def run_tick(self, _: live_pb2.TickRequest) -> live_pb2.TickResult:
        runner, result = self._recovery.runner, live_pb2.TickResult()
        builders = [runtime.status_builder for runtime in runner.runtimes.values()]
        snapshots = {builder: builder.snapshot_last_runs() for builder in builders}
        await runner.run_tick()
        for builder, snapshot in snapshots.items():
            result.routines.extend(builder.build_tick_records(snapshot))
        return result

    async def await_run(self, request: live_pb2.AwaitRunRequest) -> run_pb2.RunDetail:
        runner, run_id = self._recovery.runner, compute_run_id(request.session, request.request_id)
        try:
            async with asyncio.timeout(RUN_REQUEST_TIMEOUT_S):
                await runner.wait_for_claim(run_id)
        except TimeoutError:
            raise UnavailableError(
                f"The run request has not reached {request.session} in {RUN_REQUEST_TIMEOUT_S} s, "
                "or had expired by its machine's clock. See `rota runs` before you repeat it."
            ) from None
        return await runner.wait_for_result(request.session, run_id)

    async def test_targets(
        self, request: live_pb2.TestTargetsRequest
    ) -> live_pb2.TestTargetsResponse:
        runner = self._recovery.runner
        errors = await runner.delivery_pool.send_test_messages(request.name, runner.machine_name)
        return live_pb2.TestTargetsResponse(errors=errors)

    def find_secret(self, request: live_pb2.FindSecretRequest) -> live_pb2.SecretMatch:
        redactor = self._recovery.runner.get_runtime(request.session).session.redactor
        for index, text in enumerate(request.texts):
            if name := redactor.find_secret_name(text):
                return live_pb2.SecretMatch(name=name, text_index=index)
        return live_pb2.SecretMatch()
