"""Connects one bridge transport of the Scala apps to the replicator."""

import asyncio
from collections.abc import AsyncIterator

from rota.concurrency.events import wait_for_event
from rota.host.clock import get_monotonic_ms
from rota.v1.bridge_pb2 import (
    CalendarFrames,
    CalendarIds,
    ExchangeFramesRequest,
    ExchangeFramesResponse,
    FrameBatch,
)
from rota_sync.mesh.replicator import BATCH_ENTRIES, Replicator
from rota_sync.storage.replica import Replica


async def relay_frames(
    replica: Replica,
    replicator: Replicator,
    fleet_log_id: str,
    requests: AsyncIterator[ExchangeFramesRequest],
) -> AsyncIterator[ExchangeFramesResponse]:
    """Exchange frames with one bridge transport until `requests` ends.

    Frames are encrypted only after the transport signals `ready`, so a stalled transport costs
    only a bounded list of entry ids.
    """
    wakeup_event, ready_event = asyncio.Event(), asyncio.Event()

    def is_calendar(log_id: str) -> bool:
        return log_id != fleet_log_id

    async def receive_frames() -> None:
        async for request in requests:
            for incoming in request.received:
                for start in range(0, len(incoming.frames), BATCH_ENTRIES):
                    frames = incoming.frames[start : start + BATCH_ENTRIES]
                    peer.receive_frames(incoming.calendar_id, frames, get_monotonic_ms())
                    await asyncio.sleep(0)
            if request.ready:
                ready_event.set()
                wakeup_event.set()

    while replicator.index_next_batch():
        await asyncio.sleep(0)
    peer = replicator.attach_peer(
        can_replicate=is_calendar, on_ready=wakeup_event.set, is_scala=True
    )
    # The replicator does not signal a closed calendar, so subscribe to the replica too.
    unsubscribe = replica.subscribe(lambda _: wakeup_event.set())
    receive_task = asyncio.create_task(receive_frames())
    receive_task.add_done_callback(lambda _: wakeup_event.set())
    sent_ids: list[str] | None = None
    try:
        while not receive_task.done():
            wakeup_event.clear()
            if (calendar_ids := list(filter(is_calendar, replica.logs))) != sent_ids:
                sent_ids = calendar_ids
                yield ExchangeFramesResponse(calendars=CalendarIds(ids=calendar_ids))
            elif ready_event.is_set() and (outgoing := peer.poll_frames(get_monotonic_ms())):
                ready_event.clear()
                batch = [
                    CalendarFrames(calendar_id=calendar_id, frames=frames)
                    for calendar_id, frames in outgoing
                ]
                yield ExchangeFramesResponse(batch=FrameBatch(calendars=batch))
            else:
                due_ms = peer.due_ms if ready_event.is_set() else None
                await wait_for_event(wakeup_event, due_ms and (due_ms - get_monotonic_ms()) / 1000)
        receive_task.result()
    finally:
        receive_task.cancel()
        unsubscribe()
        replicator.detach_peer(peer)
