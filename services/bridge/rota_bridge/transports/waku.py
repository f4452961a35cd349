"""The Logos Delivery transport, through a Waku node.

The node supports only polling, and caches a few dozen messages across all topics, including those
that the bridge publishes. An active topic is therefore polled often, and after each published
batch. Catch-up recovers messages that are evicted before a poll.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from contextlib import aclosing

from rota.concurrency.events import wait_for_event
from rota.errors import BadInputError, RefusedError
from rota.v1.bridge_pb2 import Overview, WakuSettings
from rota_bridge.component_status import ComponentStatus
from rota_bridge.settings import SettingsStore
from rota_bridge.sync_client import SyncClient
from rota_bridge.transports import waku_payloads
from rota_bridge.transports.sync_stream import SyncFrameStream, TopicFrame
from rota_bridge.transports.waku_client import WakuClient, parse_node_url

log = logging.getLogger(__name__)

# Waku's limit of 150 KiB includes the topic and the envelope.
MAX_PAYLOAD_BYTES = 149 * 1024
# Every relay of the shard forwards each message. This rate syncs 6,000 entries per minute.
DEFAULT_MESSAGES_PER_S = 100
MAX_MESSAGES_PER_S = 100_000
POLL_INTERVAL_S = 1.0
# Each calendar needs one request, so the poll interval grows with the number of calendars.
IDLE_POLLS_PER_S = 20
ACTIVE_POLL_INTERVAL_S = 0.02
# A peer's response to a message arrives within this time.
ACTIVE_DURATION_S = 1.0
# One third of the smallest default cache capacity of a node.
PUBLISH_BATCH_SIZE = 10
# A node that echoes published messages does so within one or two polls.
_MAX_PUBLISHED_HASHES = 1_000


def validate_settings(requested: WakuSettings, overview: Overview) -> WakuSettings:
    parse_node_url(requested.url)
    if requested.rate > MAX_MESSAGES_PER_S:
        raise BadInputError(
            f"The rate is {requested.rate:,} messages per second; "
            f"the limit is {MAX_MESSAGES_PER_S:,}.",
            field="rate",
        )
    return requested


async def run_component(
    settings: SettingsStore, sync_client: SyncClient, status: ComponentStatus
) -> None:
    waku_settings, stream = settings.current.waku, SyncFrameStream(sync_client, status)
    status.detail = waku_settings.url
    async with aclosing(WakuClient(waku_settings.url)) as client, asyncio.TaskGroup() as task_group:
        transport = _WakuTransport(client, stream, status)
        task_group.create_task(stream.run())
        await stream.ready.wait()
        await transport.start()
        task_group.create_task(transport.run_poll_loop())
        await transport.run_publish_loop(waku_settings.rate or DEFAULT_MESSAGES_PER_S)


class _WakuTransport:
    def __init__(
        self, client: WakuClient, stream: SyncFrameStream, status: ComponentStatus
    ) -> None:
        self._client, self._stream, self._status = client, stream, status
        self._subscribed_topics: set[str] = set()
        self._active_until_s: dict[str, float] = {}
        self._wakeup_event = asyncio.Event()
        self._published_hashes: OrderedDict[int, None] = OrderedDict()

    async def start(self) -> None:
        topics = list(self._stream.calendar_ids_by_topic)
        await self._subscribe_topics(topics)
        for topic in topics:
            await self._poll_topic(topic)
        # With any topic, the first successful publish sets the state, and it follows immediately.
        if not topics:
            self._status.mark_working()

    async def run_poll_loop(self) -> None:
        next_full_poll_s = time.monotonic() + POLL_INTERVAL_S
        while True:
            self._wakeup_event.clear()
            now_s = time.monotonic()
            active_until_s = {
                topic: end_s for topic, end_s in self._active_until_s.items() if end_s > now_s
            }
            self._active_until_s = active_until_s
            is_full_poll = now_s >= next_full_poll_s
            for topic in list(
                self._stream.calendar_ids_by_topic if is_full_poll else active_until_s
            ):
                await self._poll_topic(topic)
            if is_full_poll:
                interval_s = max(
                    POLL_INTERVAL_S, len(self._stream.calendar_ids_by_topic) / IDLE_POLLS_PER_S
                )
                next_full_poll_s = time.monotonic() + interval_s
            if self._active_until_s:
                await asyncio.sleep(ACTIVE_POLL_INTERVAL_S * len(self._active_until_s))
            else:
                await wait_for_event(self._wakeup_event, next_full_poll_s - time.monotonic())

    async def run_publish_loop(self, messages_per_s: int) -> None:
        while True:
            frames = await self._stream.read_outgoing()
            for start in range(0, len(frames), PUBLISH_BATCH_SIZE):
                batch, started_s = frames[start : start + PUBLISH_BATCH_SIZE], time.monotonic()
                for frame in batch:
                    await self._publish_frame(frame)
                for topic in {frame.topic for frame in batch}:
                    await self._poll_topic(topic)
                    self._mark_active(topic)
                await asyncio.sleep(started_s + len(batch) / messages_per_s - time.monotonic())

    async def _publish_frame(self, frame: TopicFrame) -> None:
        payload = waku_payloads.encode_payload(frame.ciphertext)
        if len(payload) > MAX_PAYLOAD_BYTES:
            log.warning("waku.too_large", extra={"bytes": len(payload)})
            return
        if frame.topic not in self._subscribed_topics:
            await self._subscribe_topics([frame.topic])
        self._published_hashes[hash(payload)] = None
        if len(self._published_hashes) > _MAX_PUBLISHED_HASHES:
            self._published_hashes.popitem(last=False)
        try:
            await self._client.publish(frame.topic, payload)
        except RefusedError as error:
            # The error may be specific to this message, so continue with the others.
            self._status.mark_failing(str(error))
        else:
            self._status.record_sent()
            self._status.mark_working()

    async def _poll_topic(self, topic: str) -> None:
        payloads = await self._client.poll(topic) if topic in self._subscribed_topics else None
        if payloads is None:  # The calendar is new, or the node has restarted.
            await self._subscribe_topics([topic])
            return
        peer_frames = (
            waku_payloads.decode_payload(topic, payload)
            for payload in payloads
            if hash(payload) not in self._published_hashes
        )
        if frames := list(filter(None, peer_frames)):
            self._mark_active(topic)
            await self._stream.write_incoming(frames)

    def _mark_active(self, topic: str) -> None:
        self._active_until_s[topic] = time.monotonic() + ACTIVE_DURATION_S
        self._wakeup_event.set()

    async def _subscribe_topics(self, topics: list[str]) -> None:
        await self._client.subscribe(topics)
        self._subscribed_topics.update(topics)
