"""Forwards one session's Schedule calls to sync without decoding them, and rate-limits them."""

import asyncio
import functools
import time
from typing import TypeAlias

import grpc

from rota.concurrency.token_bucket import TokenBucket
from rota.errors import LimitError
from rota.rpc.channels import SESSION_HEADER
from rota.rpc.server import RpcContext
from rota.rpc.servicers import RawBytesServicer
from rota.telemetry import api
from rota.v1 import schedule_pb2

RawUnaryCall: TypeAlias = "grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]"

SCHEDULE_SERVICE = schedule_pb2.DESCRIPTOR.services_by_name["Schedule"]

# A session's calls are serialized, so another session never waits behind more than one of them.
# The queue limit is well above the parallel tool calls of an agent and its subagents.
MAX_WAITING_CALLS = 64
# Calls differ in cost, so tokens are seconds of sync's processing time. The burst covers thousands
# of writes; after it a session gets one fifth of sync's time.
BURST_S = 10.0
SYNC_TIME_FRACTION = 0.2
# Delays each rejection, so that a client that retries immediately cannot saturate the toolgate.
REJECTION_DELAY_S = 0.1
# Longer than any real call; it only prevents a lost call from blocking the queue.
CALL_TIMEOUT_S = 60.0


class ScheduleProxy(RawBytesServicer):
    """The `Schedule` servicer on one session's socket."""

    def __init__(self, session: str, sync_channel: grpc.aio.Channel) -> None:
        super().__init__(SCHEDULE_SERVICE)
        # The caller's metadata is not forwarded: only the socket identifies the session.
        self._session_metadata = ((SESSION_HEADER, session),)
        self._span_attributes = {"rota.session": session}
        self._call_lock = asyncio.Lock()
        self._waiting_count = 0
        self._token_bucket = TokenBucket(rate_per_s=SYNC_TIME_FRACTION, burst=BURST_S)
        for method in SCHEDULE_SERVICE.methods:
            call: RawUnaryCall = sync_channel.unary_unary(
                f"/{SCHEDULE_SERVICE.full_name}/{method.name}"
            )
            setattr(self, method.name, functools.partial(self._forward_call, call))

    async def _forward_call(self, call: RawUnaryCall, request: bytes, _: RpcContext) -> bytes:
        api.set_span_attributes(self._span_attributes)
        if self._waiting_count >= MAX_WAITING_CALLS:
            await asyncio.sleep(REJECTION_DELAY_S)
            raise LimitError(
                f"This session already has {MAX_WAITING_CALLS} calls waiting. "
                "Let them finish, then try again."
            )
        self._waiting_count += 1
        try:
            await self._call_lock.acquire()
        finally:
            self._waiting_count -= 1
        # Sync continues if the caller disconnects, so the lock is held until the call completes.
        return await asyncio.shield(self._call_and_release_lock(call, request))

    async def _call_and_release_lock(self, call: RawUnaryCall, request: bytes) -> bytes:
        started_s = time.monotonic()
        try:
            return await call(request, metadata=self._session_metadata, timeout=CALL_TIMEOUT_S)
        finally:
            now_s = time.monotonic()
            # Capped, so that time spent waiting for a stalled sync is not charged to the session.
            elapsed_s = min(now_s - started_s, BURST_S / 2)
            if delay_s := self._token_bucket.consume(elapsed_s, now_s=now_s):
                asyncio.get_running_loop().call_later(delay_s, self._call_lock.release)
            else:
                self._call_lock.release()
