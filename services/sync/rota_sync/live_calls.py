"""Live calls: requests that only a session's runner can serve.

`LiveCallRouter.call` routes a request to the runner of any machine. A local request uses the
runner's open stream; a remote one crosses the mesh and then uses that machine's stream.
"""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from rota.concurrency.events import wait_for_event
from rota.errors import LimitError, UnavailableError
from rota.rpc.live_errors import build_error_reply, require_success
from rota.telemetry import api
from rota.v1.live_pb2 import LiveCall, LiveReply, LogRequest
from rota_sync.fleet.state import FleetMachine

# A starting or restarting runner connects within this time.
RUNNER_CONNECT_TIMEOUT_S = 3.0
# Each open call is a pending CLI or console request.
MAX_OPEN_CALLS = 256
# These calls only read the runner's store. The others last as long as a run, a turn or a delivery.
READ_CALLS = frozenset({"list_runs", "conversation", "status", "log"})
READ_TIMEOUT_S = 30.0
# While a long call is open, a read call at this interval verifies that the runner still responds.
LIVENESS_INTERVAL_S = 10.0


class RunnerStream:
    """The local runner's bidirectional stream and the calls that await a reply on it."""

    def __init__(self, machine_name: str, clock: Callable[[], int]) -> None:
        self._machine_name = machine_name
        self._clock = clock
        self._call_ids = itertools.count(1)
        self._connected_event = asyncio.Event()
        self._call_queue: asyncio.Queue[LiveCall | None] = asyncio.Queue()
        self._pending_calls: dict[int, asyncio.Future[LiveReply]] = {}

    @property
    def is_connected(self) -> bool:
        return self._connected_event.is_set()

    async def serve(self, replies: AsyncIterator[LiveReply]) -> AsyncIterator[LiveCall]:
        """Implement `Runner.Serve`. A new stream replaces the previous one."""
        self._close_stream(self._call_queue)
        call_queue = self._call_queue = asyncio.Queue()
        self._connected_event.set()
        reader_task = asyncio.create_task(self._read_replies(replies))
        reader_task.add_done_callback(lambda _: self._close_stream(call_queue))
        try:
            while (call := await call_queue.get()) is not None:
                if call.id in self._pending_calls:
                    yield call
        finally:
            reader_task.cancel()
            self._close_stream(call_queue)

    async def call(self, call: LiveCall) -> LiveReply:
        await wait_for_event(self._connected_event, RUNNER_CONNECT_TIMEOUT_S)
        if not self.is_connected:
            raise UnavailableError(
                f"The runner on {self._machine_name} is not running. Start it with `rota up`."
            )
        if len(self._pending_calls) >= MAX_OPEN_CALLS:
            raise LimitError(
                f"The runner on {self._machine_name} is busy with {MAX_OPEN_CALLS} open calls, "
                "which is the limit. Try again later."
            )
        numbered_call = LiveCall()
        numbered_call.CopyFrom(call)
        numbered_call.id = next(self._call_ids)
        reply_future = self._pending_calls[numbered_call.id] = asyncio.Future[LiveReply]()
        try:
            self._call_queue.put_nowait(numbered_call)
            return await reply_future
        finally:
            del self._pending_calls[numbered_call.id]

    async def _read_replies(self, replies: AsyncIterator[LiveReply]) -> None:
        async for reply in replies:
            if (reply_future := self._pending_calls.get(reply.id)) and not reply_future.done():
                reply.clock_ms = self._clock()
                reply_future.set_result(reply)

    def _close_stream(self, call_queue: "asyncio.Queue[LiveCall | None]") -> None:
        call_queue.put_nowait(None)
        if call_queue is self._call_queue:
            self._connected_event.clear()
            error_message = (
                f"The runner on {self._machine_name} stopped before it answered. Try again."
            )
            for reply_future in self._pending_calls.values():
                if not reply_future.done():
                    reply_future.set_result(build_error_reply(UnavailableError(error_message)))


class LiveCallRouter:
    """Sends live calls to the local runner or, through `call_remote`, to a remote one."""

    def __init__(
        self,
        runner: RunnerStream,
        call_remote: Callable[[FleetMachine, LiveCall], Awaitable[LiveReply]],
    ) -> None:
        self.runner = runner
        self._call_remote = call_remote

    async def call(self, machine: FleetMachine, call: LiveCall) -> LiveReply:
        """Return the runner's reply, or raise its failure, or UnavailableError if it hangs."""
        call.traceparent = api.get_traceparent()
        if call.WhichOneof("call") in READ_CALLS:
            return require_success(await self._send_read(machine, call))
        reply_task = asyncio.ensure_future(self._send(machine, call))
        liveness_task = asyncio.create_task(self._monitor_liveness(machine))
        try:
            await asyncio.wait([reply_task, liveness_task], return_when=asyncio.FIRST_COMPLETED)
            if reply_task.done():
                return require_success(reply_task.result())
            raise liveness_task.result()
        finally:
            reply_task.cancel()
            liveness_task.cancel()

    def _send(self, machine: FleetMachine, call: LiveCall) -> Awaitable[LiveReply]:
        return self.runner.call(call) if machine.is_local else self._call_remote(machine, call)

    async def _send_read(self, machine: FleetMachine, call: LiveCall) -> LiveReply:
        try:
            async with asyncio.timeout(READ_TIMEOUT_S):
                return await self._send(machine, call)
        except TimeoutError:
            raise UnavailableError(
                f"The runner on {machine.name} did not respond within {READ_TIMEOUT_S:g} s. "
                "A hung runner is restarted automatically; `rota health` shows when it is back."
            ) from None

    async def _monitor_liveness(self, machine: FleetMachine) -> UnavailableError:
        """Return the error once the runner on `machine` stops responding."""
        while True:
            await asyncio.sleep(LIVENESS_INTERVAL_S)
            try:
                with suppress(LimitError):
                    await self._send_read(machine, LiveCall(log=LogRequest(limit=1)))
            except UnavailableError as error:
                return error
