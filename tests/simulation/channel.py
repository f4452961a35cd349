"""A fake gRPC channel to a machine's sync service, with latency and failure on process exit."""

import asyncio
from functools import partial
from types import SimpleNamespace

import grpc

from rota.errors import RotaError
from rota.rpc.channels import SESSION_HEADER
from rota.rpc.servicers import get_service_descriptor
from rota.rpc.status import ROTA_ERROR_TRAILER, get_status_code
from tests.simulation.loop import sleep_ms

MAX_LATENCY_MS = 40
_END_OF_STREAM = object()


class SimulatedChannel:
    """A channel to the sync socket of `role`, compatible with the generated stubs."""

    def __init__(self, machine, role, session=""):
        self._machine, self._role = machine, role
        self._context = SimpleNamespace(invocation_metadata=lambda: [(SESSION_HEADER, session)])

    def unary_unary(self, path, **_):
        return partial(self._call_unary, path)

    def unary_stream(self, path, **_):
        return partial(_SimulatedStream, self, path)

    stream_stream = unary_stream

    async def channel_ready(self):
        while not self._machine.sync:
            ready_future = asyncio.get_running_loop().create_future()
            self._machine.sync_waiters.append(ready_future)
            await ready_future

    async def simulate_latency(self):
        await sleep_ms(self._machine.rng.uniform(1, MAX_LATENCY_MS))

    def dispatch_request(self, path, request, responses):
        """Run the handler for `path`, queueing into `responses`. Returns a cancel function."""
        sync = self._machine.sync
        if not sync:
            raise _build_rpc_error()
        service, method = path.rpartition(".")[2].split("/")
        servicer = next(
            instance
            for instance in sync.services[self._role]
            if get_service_descriptor(instance).name == service
        )

        async def run_handler():
            result = getattr(servicer, method)(request, self._context)
            try:
                if asyncio.iscoroutine(result):
                    responses.put_nowait(await result)
                else:
                    async for message in result:
                        sync.check_crash_point()
                        responses.put_nowait(message)
                    responses.put_nowait(_END_OF_STREAM)
            except RotaError as error:
                responses.put_nowait(_build_rpc_error(error))

        def cancel_call():
            sync.exit_callbacks.remove(fail_call)
            task.cancel()

        def fail_call():
            responses.put_nowait(_build_rpc_error())

        task = sync.start_task(run_handler())
        sync.exit_callbacks.append(fail_call)
        return cancel_call

    async def _call_unary(self, path, request, *, wait_for_ready=False, **_):
        if wait_for_ready:
            await self.channel_ready()
        stream = _SimulatedStream(self, path, request)
        try:
            return await anext(stream)
        finally:
            stream.cancel()


class _SimulatedStream:
    def __init__(self, channel, path, request, **_):
        self._channel, self._path, self._request = channel, path, request
        self._responses = asyncio.Queue()
        self._cancel_call = None

    def __aiter__(self):
        return self

    async def __anext__(self):
        caller = asyncio.get_running_loop()
        if self._cancel_call is None:
            caller.check_crash_point()
            self._cancel_call = self._channel.dispatch_request(
                self._path, self._request, self._responses
            )
        response = await self._responses.get()
        await self._channel.simulate_latency()
        caller.check_crash_point()
        if response is _END_OF_STREAM:
            raise StopAsyncIteration
        if isinstance(response, Exception):
            raise response
        return response

    def cancel(self):
        if self._cancel_call:
            self._cancel_call()
            self._cancel_call = None


def _build_rpc_error(error=None):
    code = get_status_code(error) if error else grpc.StatusCode.UNAVAILABLE
    trailers = grpc.aio.Metadata(*[(ROTA_ERROR_TRAILER, "1")] * bool(error))
    return grpc.aio.AioRpcError(code, grpc.aio.Metadata(), trailers, str(error))
