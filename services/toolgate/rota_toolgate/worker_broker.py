"""Routes the runner's commands to the workers that execute them."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import TypeVar

import grpc

from rota.concurrency.token_bucket import TokenBucket
from rota.errors import NotFoundError, RefusedError, UnavailableError
from rota.rpc.server import RpcContext
from rota.v1 import cage_pb2
from rota.v1.cage_pb2 import CommandInput, CommandOutput, JobOffer
from rota.v1.cage_pb2_grpc import CagesServicer, WorkerServicer

log = logging.getLogger(__name__)

MessageT = TypeVar("MessageT")


# Long enough for a worker to reconnect after the toolgate, or its own container, has restarted.
OFFER_TIMEOUT_S = 5.0
# Maximum concurrent commands in one worker. Further commands are queued.
MAX_JOBS = 128
# Rate limit on one worker's output messages: tens of MB per second, and a fraction of one core.
OUTPUTS_PER_SECOND = 1000
OUTPUT_BURST = 5000


@dataclass(frozen=True, slots=True)
class _Job:
    inputs: AsyncIterator[CommandInput]
    outputs: asyncio.Future[AsyncIterator[CommandOutput]]


class WorkerService(WorkerServicer):
    """The `Worker` servicer on one session's socket."""

    def __init__(self, session: str) -> None:
        self._session = session
        self._attached = False
        self._offered_jobs: dict[str, _Job] = {}
        self._job_added = asyncio.Event()
        self._job_semaphore = asyncio.Semaphore(MAX_JOBS)
        self._token_bucket = TokenBucket(rate_per_s=OUTPUTS_PER_SECOND, burst=OUTPUT_BURST)

    async def Attach(self, _: cage_pb2.AttachRequest, __: RpcContext) -> AsyncIterator[JobOffer]:
        if self._attached:
            raise RefusedError(f"{self._session} already has a worker. Stop that one first.")
        self._attached = True
        log.debug("worker.attached", extra={"session": self._session})
        try:
            yield JobOffer(session=self._session)
            sent_job_ids: set[str] = set()
            while True:
                self._job_added.clear()
                sent_job_ids.intersection_update(self._offered_jobs)
                for job_id in [
                    job_id for job_id in self._offered_jobs if job_id not in sent_job_ids
                ]:
                    sent_job_ids.add(job_id)
                    yield JobOffer(job_id=job_id, session=self._session)
                await self._job_added.wait()
        finally:
            self._attached = False

    async def Work(
        self, outputs: AsyncIterator[CommandOutput], _: RpcContext
    ) -> AsyncIterator[CommandInput]:
        first_message = await anext(outputs, CommandOutput())
        job = self._offered_jobs.pop(first_message.job_id, None)
        if job is None or job.outputs.done():
            raise NotFoundError(
                f"Job {first_message.job_id[:32]!r} is unknown, expired or already taken."
            )
        job.outputs.set_result(outputs)
        async for message in _read_until_closed(job.inputs):
            yield message

    async def run_job(self, inputs: AsyncIterator[CommandInput]) -> AsyncGenerator[CommandOutput]:
        async with self._job_semaphore:
            job_id = secrets.token_hex(8)
            job = self._offered_jobs[job_id] = _Job(
                inputs, asyncio.get_running_loop().create_future()
            )
            self._job_added.set()
            try:
                outputs = await asyncio.wait_for(job.outputs, OFFER_TIMEOUT_S)
            except TimeoutError:
                raise _build_no_worker_error(self._session) from None
            finally:
                self._offered_jobs.pop(job_id, None)
            yield CommandOutput(job_id=job_id)
            async for message in _read_until_closed(outputs):
                if delay_s := self._token_bucket.consume(1, now_s=time.monotonic()):
                    await asyncio.sleep(delay_s)
                yield message


class CagesService(CagesServicer):
    """The `Cages` servicer on the toolgate's service socket, which the runner calls."""

    def __init__(self, worker_services: Mapping[str, WorkerService]) -> None:
        self._worker_services = worker_services
        self._active_count = 0
        self._idle = asyncio.Event()

    async def wait_until_idle(self) -> None:
        """Wait until no command is running. New commands are still accepted while waiting."""
        if self._active_count:
            log.info("stop.waiting", extra={"commands": self._active_count})
            await self._idle.wait()

    async def Spawn(
        self, inputs: AsyncIterator[CommandInput], _: RpcContext
    ) -> AsyncIterator[CommandOutput]:
        session = (await anext(inputs, CommandInput())).session
        if session not in self._worker_services:
            raise _build_no_worker_error(session)
        self._active_count += 1
        self._idle.clear()
        try:
            async with aclosing(self._worker_services[session].run_job(inputs)) as outputs:
                async for message in outputs:
                    yield message
        finally:
            self._active_count -= 1
            if not self._active_count:
                self._idle.set()


async def _read_until_closed(messages: AsyncIterator[MessageT]) -> AsyncIterator[MessageT]:
    """Yield `messages`, the request stream of another call, until it ends or fails."""
    with suppress(grpc.aio.BaseError):
        async for message in messages:
            yield message


def _build_no_worker_error(session: str) -> UnavailableError:
    return UnavailableError(
        f"No worker is attached to {session}. Start its container, which runs `rota cage`."
    )
