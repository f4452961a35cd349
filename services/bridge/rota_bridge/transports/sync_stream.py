"""The frame stream between a transport and sync. Maps calendar ids to and from topics."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from rota.errors import UnavailableError
from rota.v1.bridge_pb2 import CalendarFrames, ExchangeFramesRequest
from rota_bridge.component_status import ComponentStatus
from rota_bridge.sync_client import SYNC_UNAVAILABLE_MESSAGE, SyncClient

# Backpressure: a transport stops reading while this many requests are queued for sync.
_MAX_QUEUED_REQUESTS = 4


class TopicFrame(NamedTuple):
    """An encrypted frame and the topic of its calendar."""

    topic: str
    ciphertext: bytes


def format_topic(calendar_id: str) -> str:
    return f"/scala/1/{calendar_id}/json"


class SyncFrameStream:
    """One transport's bidirectional frame RPC to sync."""

    def __init__(self, sync_client: SyncClient, status: ComponentStatus) -> None:
        self._sync_client, self._status = sync_client, status
        self._requests: asyncio.Queue[ExchangeFramesRequest] = asyncio.Queue(_MAX_QUEUED_REQUESTS)
        self._batches: asyncio.Queue[list[TopicFrame]] = asyncio.Queue()
        self.calendar_ids_by_topic: dict[str, str] = {}
        self.ready = asyncio.Event()

    async def run(self) -> None:
        """Receive responses from sync. Raises UnavailableError when the stream ends."""
        async for response in self._sync_client.exchange_frames(self._iter_requests()):
            if response.HasField("calendars"):
                self.calendar_ids_by_topic = {
                    format_topic(calendar_id): calendar_id for calendar_id in response.calendars.ids
                }
                self.ready.set()
            else:
                self._batches.put_nowait(
                    [
                        TopicFrame(format_topic(calendar.calendar_id), ciphertext)
                        for calendar in response.batch.calendars
                        for ciphertext in calendar.frames
                    ]
                )
        raise UnavailableError(SYNC_UNAVAILABLE_MESSAGE)

    async def read_outgoing(self) -> list[TopicFrame]:
        """Request the next batch of outgoing frames. Sync buffers them until this is called."""
        await self._requests.put(ExchangeFramesRequest(ready=True))
        return await self._batches.get()

    async def write_incoming(self, frames: Iterable[TopicFrame]) -> None:
        """Forward `frames` to sync, except those whose topic is not one of its calendars."""
        frames_by_calendar: defaultdict[str, list[bytes]] = defaultdict(list)
        for topic, ciphertext in frames:
            if calendar_id := self.calendar_ids_by_topic.get(topic):
                frames_by_calendar[calendar_id].append(ciphertext)
        if frames_by_calendar:
            self._status.record_received(sum(map(len, frames_by_calendar.values())))
            incoming = [
                CalendarFrames(calendar_id=key, frames=ciphertexts)
                for key, ciphertexts in frames_by_calendar.items()
            ]
            await self._requests.put(ExchangeFramesRequest(received=incoming))

    async def _iter_requests(self) -> AsyncIterator[ExchangeFramesRequest]:
        while True:
            yield await self._requests.get()
