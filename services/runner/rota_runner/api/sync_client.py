"""The gRPC client of sync. It reopens the Watch and Serve streams after a disconnection."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

import grpc

from rota.errors import RotaError, UnavailableError
from rota.rpc.status import from_rpc_error, translate_rpc_errors
from rota.v1 import live_pb2, owner_pb2, runner_pb2, runner_pb2_grpc, session_pb2
from rota_runner.app.runner import Runner
from rota_runner.runtime.tasks import BackgroundTasks

log = logging.getLogger(__name__)

# Long enough to cover a restart of sync.
CALL_TIMEOUT_S = 30
RECONNECT_DELAY_S = 0.2
REFUSED_RECONNECT_DELAY_S = 2.0

CallHandler = Callable[[live_pb2.LiveCall], Awaitable[live_pb2.LiveReply]]


class SyncClient:
    """Sends announcements and run results; receives calendar updates and live calls."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._stub = runner_pb2_grpc.RunnerStub(channel)
        self._channel = channel
        self._initial_update_applied = asyncio.Event()
        self.announce_lock = asyncio.Lock()
        """Held from listing the sessions until sync responds, so that lists arrive in order."""

    async def announce_sessions(self, sessions: Sequence[session_pb2.Announcement]) -> None:
        with translate_rpc_errors():
            await self._send_announcement(sessions)

    async def record(self, request: runner_pb2.RecordRequest) -> None:
        with translate_rpc_errors():
            await self._stub.Record(request, timeout=CALL_TIMEOUT_S)

    async def get_brief(self) -> str:
        with translate_rpc_errors():
            brief = await self._stub.GetBrief(owner_pb2.GetBriefRequest(), timeout=CALL_TIMEOUT_S)
        return brief.text

    async def watch_updates(self, runner: Runner) -> None:
        await self._run_reconnect_loop("watch", lambda: self._consume_updates(runner))

    async def serve_live_calls(self, handle_call: CallHandler) -> None:
        tasks = BackgroundTasks(lambda error: log.error("task.crashed", exc_info=error))
        try:
            await self._run_reconnect_loop(
                "serve", lambda: self._consume_live_calls(handle_call, tasks)
            )
        finally:
            await tasks.stop()

    async def _send_announcement(self, sessions: Sequence[session_pb2.Announcement]) -> None:
        request = runner_pb2.AnnounceRequest(sessions=sessions)
        await self._stub.Announce(request, timeout=CALL_TIMEOUT_S, wait_for_ready=True)

    async def _consume_updates(self, runner: Runner) -> None:
        await self._channel.channel_ready()
        async with self.announce_lock:
            await self._send_announcement(runner.list_announcements())
        stream = self._stub.Watch(runner_pb2.WatchRequest(position=runner.position))
        # Messages are merged until `current` is set, so that no run starts from a partial calendar.
        initial_update: runner_pb2.Update | None = runner_pb2.Update()
        try:
            async for update in stream:
                if initial_update is None:
                    runner.apply_update(update)
                    continue
                if update.HasField("targets"):
                    initial_update.ClearField("targets")
                initial_update.MergeFrom(update)
                if initial_update.current:
                    runner.apply_update(initial_update)
                    initial_update = None
                    self._initial_update_applied.set()
                    log.info("sync.followed")
        finally:
            stream.cancel()

    async def _consume_live_calls(self, handle_call: CallHandler, tasks: BackgroundTasks) -> None:
        # Sync treats this stream as the runner's readiness signal.
        await self._initial_update_applied.wait()
        replies: asyncio.Queue[live_pb2.LiveReply] = asyncio.Queue()

        async def enqueue_reply(call: live_pb2.LiveCall) -> None:
            replies.put_nowait(await handle_call(call))

        async def iterate_replies() -> AsyncIterator[live_pb2.LiveReply]:
            while True:
                yield await replies.get()

        stream = self._stub.Serve(iterate_replies(), wait_for_ready=True)
        try:
            async for call in stream:
                tasks.start(enqueue_reply(call))
        finally:
            stream.cancel()

    async def _run_reconnect_loop(
        self, stream_name: str, consume_stream: Callable[[], Awaitable[None]]
    ) -> None:
        while True:
            error: RotaError = UnavailableError("Sync closed the stream.")
            try:
                await consume_stream()
            except grpc.RpcError as rpc_error:
                error = from_rpc_error(rpc_error)
            log.info("sync.lost", extra={"stream": stream_name, "reason": str(error)})
            is_unavailable = isinstance(error, UnavailableError)
            await asyncio.sleep(RECONNECT_DELAY_S if is_unavailable else REFUSED_RECONNECT_DELAY_S)
