"""Fake Loam and Waku nodes on loopback."""

import base64
import itertools
import json
import socket
import socketserver
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from tests.support.ports import split_address
from tests.support.servers import serve_in_background
from tests.support.waiting import wait_until

MAX_MESSAGE_BYTES = 150 * 1024
# The default in Waku's published API. Newer nodes use 50.
MIN_CACHE_CAPACITY = 30


class _BackgroundServer:
    def _start_server(self, server):
        self._server = server
        self.address = "{}:{}".format(*server.server_address)
        serve_in_background(server)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _ThreadedTcpServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    block_on_close = False


class FakeLoamNode(_BackgroundServer):
    """A Loam peer that reads from inbound connections and writes to its outbound connection."""

    def __init__(self, phone, address="127.0.0.1:0"):
        self.client_hosts, self._inbound_connections, self._outbound_connection, self._phone = (
            [],
            [],
            None,
            phone,
        )
        node = self

        class RecordHandler(socketserver.StreamRequestHandler):
            def handle(self):
                node.client_hosts.append(self.client_address[0])
                node._inbound_connections.append(self.connection)
                with suppress(OSError):
                    while record := self.rfile.read(int.from_bytes(self.rfile.read(4))):
                        assert record[0] == 1
                        topic_end = 3 + int.from_bytes(record[1:3])
                        phone.receive_frame(record[3:topic_end].decode(), record[topic_end:])

        self._start_server(_ThreadedTcpServer(split_address(address), RecordHandler))

    def connect(self, address):
        source_address = (self._server.server_address[0], 0)
        self._outbound_connection = socket.create_connection(
            split_address(address), source_address=source_address
        )
        self._phone.send = self._send_frame

    def _send_frame(self, topic, frame):
        record_body = b"\x01" + len(topic).to_bytes(2) + topic.encode() + frame
        with suppress(OSError):
            self._outbound_connection.sendall(len(record_body).to_bytes(4) + record_body)

    def close(self):
        super().close()
        for connection in filter(None, [*self._inbound_connections, self._outbound_connection]):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()


def _encode_protobuf_field(number, value):
    if isinstance(value, int):
        return _encode_varint(number << 3) + _encode_varint(value)
    return _encode_varint(number << 3 | 2) + _encode_varint(len(value)) + value


def _encode_varint(value):
    return (
        bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encode_varint(value >> 7)
    )


def encode_relay_payload(topic, frame):
    return base64.b64encode(frame)


def encode_channel_payload(topic, frame, content=None):
    fields = {
        1: b"id",
        4: topic.encode(),
        5: content or encode_relay_payload(topic, frame),
        7: b"phone",
    }
    return b"".join(itertools.starmap(_encode_protobuf_field, fields.items()))


def encode_segment_payload(topic, frame):
    text = encode_relay_payload(topic, frame)
    fields = {1: b"h" * 32, 2: len(text), 4: 1, 7: text}
    return encode_channel_payload(
        topic, frame, b"".join(itertools.starmap(_encode_protobuf_field, fields.items()))
    )


PAYLOAD_ENCODERS = (encode_relay_payload, encode_channel_payload, encode_segment_payload)


class FakeWakuNode(_BackgroundServer):
    """Implements Waku's published relay API, and relays messages to and from `phone`.

    As in a real node, all topics share one bounded cache, which evicts the oldest message and also
    stores messages that the client publishes. Frames from `phone` cycle through `PAYLOAD_ENCODERS`.
    """

    def __init__(self, phone, address="127.0.0.1:0", *, cache_capacity=MIN_CACHE_CAPACITY):
        self.subscribed_topics = set()
        self.has_peers = True
        self.responsive = threading.Event()
        self.responsive.set()
        self._phone, self._cache, self._lock = phone, deque(maxlen=cache_capacity), threading.Lock()
        self._encoders = itertools.cycle(PAYLOAD_ENCODERS)
        phone.send = self._receive_from_phone
        node = self

        class RelayApiHandler(BaseHTTPRequestHandler):
            wbufsize = -1

            def do_GET(self):
                self.send_text(*node._handle_get(self.path))

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                is_json = self.headers["Content-Type"] == "application/json"
                self.send_text(
                    *node._handle_post(self.path, json.loads(body)) if is_json else (400, "")
                )

            def send_text(self, status, text):
                node.responsive.wait()
                head = f"HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {len(text)}"
                self.wfile.write(f"{head}\r\n\r\n{text}".encode())

        class RelayApiServer(socketserver.TCPServer):
            allow_reuse_address = True
            request_queue_size = 64

            def handle_error(self, request, client_address):
                """Ignore write errors caused by a client that timed out."""

        self._start_server(RelayApiServer(split_address(address), RelayApiHandler))
        self.url = f"http://{self.address}"

    def close(self):
        self.responsive.set()
        super().close()

    def cache_message(self, topic, payload):
        with self._lock:
            if topic in self.subscribed_topics:
                self._cache.append((topic, payload))

    def wait_for_topic(self, topic):
        wait_until(lambda: topic in self.subscribed_topics, "the bridge to subscribe")

    def _receive_from_phone(self, topic, frame):
        if len(payload := next(self._encoders)(topic, frame)) <= MAX_MESSAGE_BYTES:
            self.cache_message(topic, payload)
        time.sleep(0.001)  # An upper bound on a real phone's send rate.

    def _handle_get(self, path):
        encoded_topic = path.removeprefix("/relay/v1/auto/messages/")
        if "/" in encoded_topic or (topic := unquote(encoded_topic)) not in self.subscribed_topics:
            return 404, ""
        with self._lock:
            cached_messages = list(self._cache)
            self._cache.clear()
            self._cache.extend(message for message in cached_messages if message[0] != topic)
        messages = [
            {"payload": base64.b64encode(payload).decode(), "contentTopic": topic, "version": 0}
            for message_topic, payload in cached_messages
            if message_topic == topic
        ]
        return 200, json.dumps(messages)

    def _handle_post(self, path, body):
        if path == "/relay/v1/auto/subscriptions":
            self.subscribed_topics.update(body)
            return 200, "OK"
        if path != "/relay/v1/auto/messages":
            return 404, ""
        topic, payload = body["contentTopic"], base64.b64decode(body["payload"], validate=True)
        if len(payload) > MAX_MESSAGE_BYTES:
            return 400, "Failed to publish: Message size exceeded"
        if not self.has_peers:
            return 400, "Failed to publish: NoPeersToPublish"
        self.cache_message(topic, payload)
        self._phone.receive_frame(topic, base64.b64decode(payload, validate=True))
        return 200, "OK"
