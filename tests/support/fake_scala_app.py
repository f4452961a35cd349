"""A fake of Scala's phone app, written from the format specification.

It reuses Rota's signing and encryption, which Scala's test vectors verify. Its catch-up protocol
is an independent implementation.
"""

import hashlib
import math
import queue
import threading
import time
import uuid
from bisect import bisect_right
from collections import Counter
from itertools import pairwise

import orjson

from rota.host.clock import get_now_ms
from rota.scala import Stamp
from rota_sync.crypto.frame_cipher import FrameCipher
from rota_sync.crypto.links import parse_link

THROTTLE_S = 10
SCALA_EVENT_KEYS = {
    *("id", "title", "startTime", "endTime", "description", "location", "url", "allDay"),
    *("reminderMin", "recur", "fields", "attachments"),
}


class PhoneReplica:
    """One calendar in the app. Stores the first entry received for each id, without validation."""

    def __init__(self, link):
        parsed = parse_link(link)
        self.topic = f"/scala/1/{parsed.calendar_id}/json"
        self.cipher = FrameCipher(parsed.key)
        self.entries = {}
        # The number of times that each entry id was received.
        self.receive_counts = Counter()
        self.fingerprint_handled_s = {}

    def get_event(self, event_id):
        put_entries = (
            entry for entry in list(self.entries.values()) if entry["type"] == "event.put"
        )
        versions = [
            put_entry for put_entry in put_entries if put_entry["payload"]["id"] == event_id
        ]
        newest = max(
            versions, key=lambda put_entry: (put_entry["hlc"]["wall"], put_entry["hlc"]["ctr"])
        )
        return newest["payload"]


class FakeScalaApp:
    """A transport sets `send(topic, frame)` and calls `receive_frame`. Offline until then."""

    def __init__(self, signer):
        self.signer = signer
        self.name = f"phone-{uuid.uuid4().hex[:8]}"
        self.send = lambda topic, frame: None
        self.replicas = {}
        self.served_count = 0
        self.last_activity_s = 0.0
        self._stamp = Stamp(0, 0)
        self._received_frames = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._thread = threading.Thread(target=self._run_receive_loop, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._received_frames.put(None)
        self._thread.join()

    def join(self, link):
        replica = PhoneReplica(link)
        self.replicas[replica.topic] = replica
        return replica

    def receive_frame(self, topic, frame):
        self._received_frames.put((topic, frame))

    def start_catch_up(self, replica):
        """Start a catch-up, as the app does at launch, on a timer and after progress."""
        with self._lock:
            self._send_sync_message(
                replica, self._build_fingerprint_message(sorted(replica.entries), None, None)
            )

    def start_catch_up_if_idle(self, replica, idle_s=1.0):
        if time.monotonic() - self.last_activity_s > idle_s and self._received_frames.empty():
            self.start_catch_up(replica)

    def edit_event(self, replica, event, **changes):
        """Save `event` with `changes`. Like the app's editor, this drops non-Scala keys."""
        payload = {key: value for key, value in event.items() if key in SCALA_EVENT_KEYS}
        if "recur" in payload:
            known_keys = ("freq", "interval", "until")
            payload["recur"] = {
                key: value for key, value in payload["recur"].items() if key in known_keys
            }
        with self._lock:
            wall, counter = self._stamp
            self._stamp = (
                Stamp(get_now_ms(), 0) if get_now_ms() > wall else Stamp(wall, counter + 1)
            )
            entry = self.signer.sign(str(uuid.uuid4()), "event.put", self._stamp, payload | changes)
        return self.publish(replica, entry.to_json())

    def publish(self, replica, entry):
        with self._lock:
            replica.entries[entry["id"]] = entry
            self._send_entry(replica, entry)
        return entry

    def _run_receive_loop(self):
        while (received := self._received_frames.get()) is not None:
            topic, frame = received
            if (replica := self.replicas.get(topic)) and (
                plaintext := replica.cipher.decrypt(frame)
            ):
                with self._lock:
                    self.last_activity_s = time.monotonic()
                    self._handle_entry(replica, orjson.loads(plaintext))

    def _handle_entry(self, replica, entry):
        self._stamp = max(self._stamp, Stamp(entry["hlc"]["wall"], entry["hlc"]["ctr"]))
        if entry["type"] != "sync.req":
            replica.receive_counts[entry["id"]] += 1
            replica.entries.setdefault(entry["id"], entry)
        elif (message := entry["payload"])["from"] != self.name:
            {"fp": self._handle_fingerprints, "ids": self._handle_ids, "need": self._handle_need}[
                message["t"]
            ](replica, message)

    def _handle_fingerprints(self, replica, message):
        if (
            time.monotonic() - replica.fingerprint_handled_s.get(message["from"], -math.inf)
            < THROTTLE_S
        ):
            return
        replica.fingerprint_handled_s[message["from"]] = time.monotonic()
        ids = sorted(replica.entries)
        ranges = pairwise([message.get("lo"), *message["bounds"], message.get("hi")])
        for (lower, upper), peer_fingerprint in zip(ranges, message["fps"], strict=True):
            local_ids = _slice_range(ids, lower, upper)
            if compute_fingerprint(local_ids) != peer_fingerprint:
                ids_message = {"t": "ids", "ids": local_ids, **_encode_bounds(lower, upper)}
                self._send_sync_message(
                    replica,
                    ids_message
                    if len(local_ids) <= 8
                    else self._build_fingerprint_message(local_ids, lower, upper),
                )

    def _handle_ids(self, replica, message):
        peer_ids = set(message["ids"])
        local_ids = _slice_range(sorted(replica.entries), message.get("lo"), message.get("hi"))
        self._handle_need(
            replica, {"ids": [entry_id for entry_id in local_ids if entry_id not in peer_ids]}
        )
        if missing_ids := sorted(peer_ids - replica.entries.keys()):
            self._send_sync_message(replica, {"t": "need", "ids": missing_ids})

    def _handle_need(self, replica, message):
        for entry in filter(None, map(replica.entries.get, message["ids"])):
            self.served_count += 1
            self._send_entry(replica, entry)

    def _build_fingerprint_message(self, ids, lower, upper):
        bucket_size = math.ceil(len(ids) / min(8, len(ids))) if ids else 1
        buckets = [
            ids[start : start + bucket_size] for start in range(0, len(ids), bucket_size)
        ] or [[]]
        bounds, fingerprints = (
            [bucket[-1] for bucket in buckets[:-1]],
            list(map(compute_fingerprint, buckets)),
        )
        return {"t": "fp", "bounds": bounds, "fps": fingerprints, **_encode_bounds(lower, upper)}

    def _send_sync_message(self, replica, message):
        payload = {"v": 2, "from": self.name, **message}
        stamp = {"wall": get_now_ms(), "ctr": 0, "dev": self.name}
        envelope = {"v": 1, "id": str(uuid.uuid4()), "type": "sync.req", "hlc": stamp}
        self._send_entry(replica, envelope | {"dev": self.name, "payload": payload})

    def _send_entry(self, replica, entry):
        self.last_activity_s = time.monotonic()
        self.send(replica.topic, replica.cipher.encrypt(orjson.dumps(entry)))


def compute_fingerprint(ids):
    xor_digest = 0
    for entry_id in ids:
        xor_digest ^= int.from_bytes(hashlib.sha256(entry_id.encode()).digest())
    return hashlib.sha256(xor_digest.to_bytes(32) + len(ids).to_bytes(4)).hexdigest()[:32]


def _slice_range(ids, lower, upper):
    start = 0 if lower is None else bisect_right(ids, lower)
    return ids[start : None if upper is None else bisect_right(ids, upper)]


def _encode_bounds(lower, upper):
    return {name: bound for name, bound in (("lo", lower), ("hi", upper)) if bound is not None}
