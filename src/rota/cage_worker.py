"""Implements `rota cage`: executes locally the commands received on a session's socket."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path

import grpc

from rota.host.installation import build_session_environment
from rota.host.process.base import SpawnError
from rota.host.process.local import LocalProcess
from rota.host.process.output_buffer import OutputBuffer
from rota.rpc.channels import open_async_channel
from rota.rpc.status import from_rpc_error
from rota.v1.cage_pb2 import AttachRequest, CommandInput, CommandOutput
from rota.v1.cage_pb2_grpc import WorkerStub

RECONNECT_DELAY_S = 0.5


async def run_worker(
    socket: Path, working_directory: Path, print_status: Callable[[str], None]
) -> None:
    """Execute jobs from `socket` until SIGTERM or SIGINT, reconnecting after each disconnect."""
    serve_task = asyncio.create_task(_serve_jobs(socket, working_directory, print_status))
    for signal_number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(signal_number, serve_task.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await serve_task


async def _serve_jobs(
    socket: Path, working_directory: Path, print_status: Callable[[str], None]
) -> None:
    print_status(f"Waiting for Rota on {socket}")
    last_error = ""
    async with open_async_channel(socket) as channel, asyncio.TaskGroup() as jobs:
        stub = WorkerStub(channel)
        while True:
            try:
                async for offer in stub.Attach(AttachRequest(), wait_for_ready=True):
                    if offer.job_id:
                        env = build_session_environment(offer.session, socket)
                        jobs.create_task(
                            _WorkerJob(stub.Work()).execute(offer.job_id, env, working_directory)
                        )
                    else:
                        print_status(f"ready: working for {offer.session} in {working_directory}")
                        last_error = ""
            except grpc.RpcError as rpc_error:
                error = from_rpc_error(
                    rpc_error, unavailable_message="The toolgate is unreachable. Reconnecting."
                )
                if str(error) != last_error:
                    print_status(last_error := str(error))
            await asyncio.sleep(RECONNECT_DELAY_S)


class _WorkerJob:
    def __init__(self, call: "grpc.aio.StreamStreamCall[CommandOutput, CommandInput]") -> None:
        self._call = call
        self._send_lock = asyncio.Lock()

    async def execute(self, job_id: str, env: Mapping[str, str], working_directory: Path) -> None:
        inputs = self._read_inputs()
        try:
            await self._send_output(CommandOutput(job_id=job_id))
            if not (command := (await anext(inputs, CommandInput())).command).argv:
                return
            try:
                child = LocalProcess(list(command.argv), {**env, **command.env}, working_directory)
            except SpawnError as error:
                await self._send_output(CommandOutput(not_started=str(error)))
                await anext(inputs, None)  # The runner closes the call after reading the error.
                return
            async with child:
                await self._supervise_child(child, inputs)
        finally:
            self._call.cancel()

    async def _supervise_child(
        self, child: LocalProcess, inputs: AsyncIterator[CommandInput]
    ) -> None:
        # Queued, so that a kill never waits behind input that the command does not read.
        stdin: asyncio.Queue[bytes] = asyncio.Queue()
        tasks = (
            asyncio.create_task(self._report_output(child)),
            asyncio.create_task(_write_stdin(child, stdin)),
        )
        try:
            async for message in inputs:
                if message.kill:
                    await child.kill()
                else:
                    stdin.put_nowait(message.stdin)  # Empty for `close_stdin`.
        finally:
            for task in tasks:
                task.cancel()

    async def _report_output(self, child: LocalProcess) -> None:
        await self._send_output(CommandOutput(started=True))
        await asyncio.gather(
            self._relay_stream(child.stdout, lambda chunk: CommandOutput(stdout=chunk)),
            self._relay_stream(child.stderr, lambda chunk: CommandOutput(stderr=chunk)),
        )
        await self._send_output(CommandOutput(exit_code=await child.wait()))

    async def _relay_stream(
        self, output: OutputBuffer, build_message: Callable[[bytes], CommandOutput]
    ) -> None:
        while chunk := await output.read():
            await self._send_output(build_message(chunk))

    async def _send_output(self, message: CommandOutput) -> None:
        # A failed call also ends `_read_inputs`, which handles the failure.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            async with self._send_lock:
                await self._call.write(message)

    async def _read_inputs(self) -> AsyncIterator[CommandInput]:
        with contextlib.suppress(grpc.RpcError):
            async for message in self._call:
                yield message


async def _write_stdin(child: LocalProcess, stdin: asyncio.Queue[bytes]) -> None:
    while chunk := await stdin.get():
        await child.write(chunk)
    await child.close_stdin()
