"""The cage `worker`: sends commands through the toolgate to a `rota cage` process."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING

import grpc

from rota.errors import RefusedError
from rota.host.process.base import Process, SpawnError
from rota.host.process.output_buffer import CHUNK_BYTES, OutputBuffer
from rota.rpc.channels import open_async_channel
from rota.rpc.status import from_rpc_error
from rota.v1.cage_pb2 import CageCommand, CommandInput, CommandOutput
from rota.v1.cage_pb2_grpc import CagesStub
from rota_runner.cages.base import Cage, ExecSpec, NoWorkerError, WorkerLostError

if TYPE_CHECKING:
    from rota.v1.cage_pb2_grpc import CagesAsyncStub

# Timeout for a worker to start or kill a command, which normally takes far less.
RESPONSE_TIMEOUT_S = 10.0
MAX_REASON_CHARS = 500
KILLED_EXIT_CODE = 128 + 9


class WorkerCage(Cage):
    """Runs commands in the worker that is attached to the session's socket."""

    @functools.cached_property
    def _toolgate(self) -> "CagesAsyncStub":
        # The channel closes when the cage and its last command are garbage-collected.
        return CagesStub(open_async_channel(self.spec.workers_socket))

    async def _start_process(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        process = _RemoteProcess(self.spec.session, self._toolgate)
        await process.start(CageCommand(argv=argv, env={**self.spec.secrets, **env}))
        return process

    def build_exec_spec(self, argv: Sequence[str]) -> ExecSpec:
        raise RefusedError(
            f"{self.spec.session} runs in a worker, and Rota has no terminal there. Use the "
            "container's own tools, such as `docker compose exec`, to run the command in it."
        )


class _RemoteProcess(Process):
    """A command running in a worker. The worker is caged, so its messages are untrusted."""

    def __init__(self, session: str, toolgate: "CagesAsyncStub") -> None:
        self._session = session
        self._resume_events = {"stdout": asyncio.Event(), "stderr": asyncio.Event()}
        self.stdout, self.stderr = (
            OutputBuffer(resume_event.set) for resume_event in self._resume_events.values()
        )
        self._exit_code: int | None = None
        self._killed = False
        # A queue, because cancelling a write to a gRPC call would end the call.
        self._inputs: asyncio.Queue[CommandInput] = asyncio.Queue()
        self._input_sent = asyncio.Event()
        self._call = toolgate.Spawn(self._generate_inputs())
        self._outputs = aiter(self._call)

    async def start(self, command: CageCommand) -> None:
        try:
            await self._wait_for_worker()
            self._inputs.put_nowait(CommandInput(command=command))
            await self._wait_until_started()
        except BaseException:
            self._call.cancel()
            raise
        self._receive_task = asyncio.create_task(self._receive_outputs())

    async def write(self, data: bytes) -> None:
        for offset in range(0, len(data), CHUNK_BYTES):
            if self._receive_task.done():
                return
            self._input_sent.clear()
            self._inputs.put_nowait(CommandInput(stdin=data[offset : offset + CHUNK_BYTES]))
            await self._input_sent.wait()

    async def close_stdin(self) -> None:
        self._inputs.put_nowait(CommandInput(close_stdin=True))

    async def wait(self) -> int:
        await asyncio.wait([self._receive_task])
        if self._exit_code is None:
            raise self._build_worker_lost_error()
        return self._exit_code

    async def kill(self) -> None:
        if self._receive_task.done():
            return
        self._killed = True
        self._inputs.put_nowait(CommandInput(kill=True))
        for resume_event in self._resume_events.values():
            resume_event.set()
        # A timer, so that the call also ends if this coroutine is cancelled.
        cancel_timer = asyncio.get_running_loop().call_later(
            RESPONSE_TIMEOUT_S, self._receive_task.cancel
        )
        await asyncio.wait([self._receive_task])
        cancel_timer.cancel()

    async def _generate_inputs(self) -> AsyncIterator[CommandInput]:
        yield CommandInput(session=self._session)
        while True:
            yield await self._inputs.get()
            self._input_sent.set()

    async def _wait_for_worker(self) -> None:
        unavailable_message = (
            f"The toolgate is down, so the worker of {self._session} is unreachable."
        )
        try:
            if await anext(self._outputs, None) is None:
                raise NoWorkerError(unavailable_message)
        except grpc.RpcError as error:
            raise NoWorkerError(
                str(from_rpc_error(error, unavailable_message=unavailable_message))
            ) from error

    async def _wait_until_started(self) -> None:
        response = CommandOutput()
        with contextlib.suppress(grpc.RpcError, TimeoutError):
            async with asyncio.timeout(RESPONSE_TIMEOUT_S):
                response = await anext(self._outputs, response)
        if response.not_started:
            raise SpawnError(response.not_started[:MAX_REASON_CHARS])
        if not response.started:
            raise self._build_worker_lost_error()

    async def _receive_outputs(self) -> None:
        try:
            with contextlib.suppress(grpc.RpcError):
                async for message in self._outputs:
                    kind = message.WhichOneof("output")
                    if kind == "exit_code":
                        self._exit_code = message.exit_code
                        break
                    if kind in self._resume_events and not self._killed:
                        await self._feed_output(kind, getattr(message, kind))
        finally:
            if self._killed and self._exit_code is None:
                self._exit_code = KILLED_EXIT_CODE
            self.stdout.feed_eof()
            self.stderr.feed_eof()
            self._call.cancel()
            self._input_sent.set()

    async def _feed_output(self, stream: str, chunk: bytes) -> None:
        output = self.stdout if stream == "stdout" else self.stderr
        if not output.feed(chunk):
            self._resume_events[stream].clear()
            await self._resume_events[stream].wait()

    def _build_worker_lost_error(self) -> WorkerLostError:
        return WorkerLostError(
            f"The worker of {self._session} disconnected during a command. See its container's log."
        )
