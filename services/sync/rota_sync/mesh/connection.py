"""A bidirectional packet stream to one machine. Inbound and outbound streams behave alike."""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Protocol

from rota.concurrency.events import wait_for_event
from rota.host.clock import get_monotonic_ms
from rota.v1.mesh_pb2 import Packet, ReachableMachines, SealedCall, SealedFrames, SealedResponse
from rota_sync.mesh.replicator import BATCH_BYTES, Replicator
from rota_sync.mesh.sealed_calls import MAX_CALL_BYTES

# Pending calls per direction. Each may occupy several megabytes.
MAX_OPEN_CALLS = 64
# Relay targets accepted from one peer. This exceeds the size of any fleet.
MAX_ROUTES = 1_000
# Frames of one log that are processed before yielding to the event loop.
_FRAMES_PER_YIELD = 1_000


class ConnectionHost(Protocol):
    """The operations that a `MeshConnection` requires from the local machine."""

    def can_replicate(self, machine_id: str, log_id: str) -> bool: ...
    def list_relay_targets(self) -> list[str]: ...
    def refresh_routes(self) -> None: ...
    async def handle_call(self, call: SealedCall) -> bytes: ...


class MeshConnection:
    """Multiplexes replication frames, routes and sealed calls over one stream to `machine_id`."""

    def __init__(
        self, host: ConnectionHost, replicator: Replicator, machine_id: str, *, is_outbound: bool
    ) -> None:
        self.machine_id = machine_id
        self.is_outbound = is_outbound
        # Ids of the machines to which the peer can relay a call.
        self.relay_targets: frozenset[str] = frozenset()
        self._host = host
        self._replicator = replicator
        self._wakeup_event = asyncio.Event()
        self._closed_event = asyncio.Event()
        self._peer = replicator.attach_peer(
            can_replicate=lambda log_id: host.can_replicate(machine_id, log_id),
            on_ready=self._wakeup_event.set,
        )
        self._advertised_relay_targets: list[str] | None = None
        self._send_queue: deque[SealedCall | SealedResponse] = deque()
        self._call_ids = itertools.count(1)
        self._outbound_calls: dict[int, asyncio.Future[bytes]] = {}
        self._inbound_call_tasks: set[asyncio.Task[None]] = set()

    @property
    def is_in_sync(self) -> bool:
        return self._peer.is_in_sync

    def wake_writer(self) -> None:
        self._wakeup_event.set()

    def close(self) -> None:
        self._closed_event.set()

    async def run(
        self, incoming_packets: AsyncIterable[Packet], send: Callable[[Packet], Awaitable[None]]
    ) -> None:
        """Exchange packets until either side closes the stream. Raises the first task error."""
        coroutines = (
            self._read_packets(incoming_packets),
            self._write_packets(send),
            self._closed_event.wait(),
        )
        tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
        try:
            done_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if errors := [
                error for task in done_tasks if not task.cancelled() and (error := task.exception())
            ]:
                raise errors[0]
        finally:
            self.close()
            self._replicator.detach_peer(self._peer)
            for task in (*tasks, *self._inbound_call_tasks):
                task.cancel()
            for call_id in self._outbound_calls:
                self._complete_call(call_id, b"")

    async def call(self, machine_id: str, ciphertext: bytes) -> bytes:
        """Send a sealed call to `machine_id`. Returns the encrypted response, or b"" on failure."""
        if self._closed_event.is_set() or len(self._outbound_calls) >= MAX_OPEN_CALLS:
            return b""
        call = SealedCall(id=next(self._call_ids), machine_id=machine_id, box=ciphertext)
        response = self._outbound_calls[call.id] = asyncio.Future[bytes]()
        try:
            self._enqueue(call)
            return await response
        finally:
            del self._outbound_calls[call.id]

    async def _read_packets(self, incoming_packets: AsyncIterable[Packet]) -> None:
        async for packet in incoming_packets:
            for frame_batch in packet.frames:
                for start in range(0, len(frame_batch.frames), _FRAMES_PER_YIELD):
                    frames = frame_batch.frames[start : start + _FRAMES_PER_YIELD]
                    self._peer.receive_frames(frame_batch.log_id, frames, get_monotonic_ms())
                    await asyncio.sleep(0)
            if packet.HasField("reach"):
                self.relay_targets = frozenset(packet.reach.machine_ids[:MAX_ROUTES])
                self._host.refresh_routes()
            for call in packet.calls:
                self._accept_call(call)
            for response in packet.responses:
                self._complete_call(response.id, response.box)

    async def _write_packets(self, send: Callable[[Packet], Awaitable[None]]) -> None:
        while True:
            self._wakeup_event.clear()
            packet = self._build_packet()
            if packet.ListFields():
                await send(packet)
                continue
            due_ms = self._peer.due_ms
            await wait_for_event(
                self._wakeup_event, due_ms and (due_ms - get_monotonic_ms()) / 1000
            )

    def _build_packet(self) -> Packet:
        batches = self._peer.poll_frames(get_monotonic_ms())
        packet = Packet(
            frames=[SealedFrames(log_id=log_id, frames=frames) for log_id, frames in batches]
        )
        if (relay_targets := self._host.list_relay_targets()) != self._advertised_relay_targets:
            self._advertised_relay_targets = relay_targets
            packet.reach.CopyFrom(ReachableMachines(machine_ids=relay_targets))
        remaining_bytes = BATCH_BYTES
        while self._send_queue and remaining_bytes > 0:
            item = self._send_queue.popleft()
            remaining_bytes -= len(item.box)
            if isinstance(item, SealedResponse):
                packet.responses.append(item)
            elif item.id in self._outbound_calls:
                packet.calls.append(item)
        return packet

    def _accept_call(self, call: SealedCall) -> None:
        # Bounds memory when a peer sends calls without reading the responses.
        if len(self._send_queue) > 4 * MAX_OPEN_CALLS:
            self.close()
        elif len(self._inbound_call_tasks) >= MAX_OPEN_CALLS or len(call.box) > 2 * MAX_CALL_BYTES:
            self._enqueue(SealedResponse(id=call.id))
        else:
            task = asyncio.create_task(self._handle_call(call))
            self._inbound_call_tasks.add(task)
            task.add_done_callback(self._inbound_call_tasks.discard)

    async def _handle_call(self, call: SealedCall) -> None:
        ciphertext = b""
        try:
            ciphertext = await self._host.handle_call(call)
        finally:
            self._enqueue(SealedResponse(id=call.id, box=ciphertext))

    def _complete_call(self, call_id: int, ciphertext: bytes) -> None:
        if (response := self._outbound_calls.get(call_id)) and not response.done():
            response.set_result(ciphertext)

    def _enqueue(self, item: SealedCall | SealedResponse) -> None:
        self._send_queue.append(item)
        self.wake_writer()
