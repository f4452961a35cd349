"""In-process sync nodes, connected by in-memory links that the test drives."""

import uuid
from dataclasses import dataclass

from rota.calendar.entries import builders
from rota.host.clock import get_now_ms
from rota.host.services import SYNC_STORE_FILE
from rota.model import Routine
from rota.recurrence.parsing.parser import parse_schedule
from rota.scala import Stamp
from rota.v1.session_pb2 import Announcement
from rota_sync import setup
from rota_sync.crypto.key_derivation import generate_mnemonic
from rota_sync.fleet import grants
from rota_sync.fleet.join_tokens import format_token
from rota_sync.fleet.machines import add_machine
from rota_sync.fleet.records import MachineRole
from rota_sync.node import start_node
from rota_sync.storage.store import SyncStore


def open_node(directory, clock=get_now_ms):
    return start_node(
        setup.ensure_identity(directory), SyncStore(directory / SYNC_STORE_FILE), clock
    )


def create_owner_node(directory, name="laptop", *, mnemonic=None, clock=get_now_ms):
    setup.set_up_owner_device(directory / name, mnemonic or generate_mnemonic(), name=name)
    return open_node(directory / name, clock)


def create_member_node(owner, directory, name, role=MachineRole.AGENT, *, clock=get_now_ms):
    setup.join_fleet(directory / name, format_token(add_machine(owner.fleet_writer, name, role)))
    return open_node(directory / name, clock)


def announce_session(node, name, cage="bwrap"):
    """Announce the additional session `name` on `node`, as its runner does."""
    existing_announcements = [
        session.announcement for session in node.fleet.sessions if session.is_local
    ]
    node.reconciler.announce_sessions(
        [*existing_announcements, Announcement(name=name, agent="command", cage=cage)]
    )


def add_session(node, name, policy=None, cage="bwrap"):
    """Announce, grant and claim session `name` on the owner device `node`, and return it."""
    announce_session(node, name, cage)
    grants.grant_schedule(node.fleet_writer, node.fleet.get_local_session(name), policy)
    return node.fleet.get_local_session(name)


def get_calendar(node, session):
    return node.fleet.require_calendar(node.fleet.get_session(session))


@dataclass
class TrafficStats:
    frame_count: int = 0
    byte_count: int = 0


class InMemoryLink:
    """A link between two nodes. Frames move only in `transfer_frames` or `flush_links`."""

    def __init__(self, first_node, second_node):
        self._nodes = (first_node, second_node)
        self.peers = (_attach_peer(first_node, second_node), _attach_peer(second_node, first_node))
        self.traffic = TrafficStats()

    def transfer_frames(self, at_ms=0, transform=list):
        """Pass one batch each way through `transform`. Returns whether any frame was sent."""
        frame_count_before = self.traffic.frame_count
        for sender, receiver in (self.peers, self.peers[::-1]):
            for log_id, frames in sender.poll_frames(at_ms):
                self.traffic.frame_count += len(frames)
                self.traffic.byte_count += sum(map(len, frames))
                receiver.receive_frames(log_id, transform(frames), at_ms)
        return self.traffic.frame_count > frame_count_before

    def disconnect(self):
        for node, peer in zip(self._nodes, self.peers, strict=True):
            node.replicator.detach_peer(peer)


def flush_links(*links, at_ms=0):
    """Transfer frames until all `links` are idle."""
    for _ in range(1_000):
        transferred = [link.transfer_frames(at_ms) for link in links]
        if not any(transferred):
            return
    raise AssertionError("The links were not idle after 1,000 transfer rounds.")


def sync_nodes(first_node, second_node):
    """Replicate between two nodes until idle, disconnect them, and return the traffic."""
    link = InMemoryLink(first_node, second_node)
    flush_links(link)
    link.disconnect()
    return link.traffic


def _attach_peer(node, remote_node):
    machine_id = remote_node.identity.machine_id
    return node.replicator.attach_peer(
        can_replicate=lambda log_id: node.fleet.can_replicate(machine_id, log_id),
        on_ready=lambda: None,
    )


def build_routine(title, **fields):
    schedule = parse_schedule("daily at 08:00", zone="UTC", now_ms=get_now_ms())
    return Routine(
        **{"id": title, "title": title, "schedule": schedule, "prompt": "Look."} | fields
    )


def save_routines(node, session, *routines, by_owner=True):
    """Sign and store `routines`, bypassing the write checks. Returns the entries."""
    calendar = get_calendar(node, session)
    signer = (
        node.keyring.create_owner_signer(calendar)
        if by_owner
        else node.keyring.create_session_signer(calendar)
    )
    at_ms = node.replica.clock()
    entries = [
        signer.sign(builders.build_put(routine, calendar.anchors), at_ms) for routine in routines
    ]
    node.replica.append_entries({calendar: entries})
    return entries


def sign_app_entry(
    node, session, title, *, signer=None, entry_id=None, wall_ms=None, session_field=None
):
    """Sign an event as a Scala app does, with a UUID as its id. `signer` defaults to the owner."""
    calendar = get_calendar(node, session)
    event = builders.build_put(build_routine(title), calendar.anchors).payload
    if session_field is not None:
        event["fields"]["session"] = session_field
    stamp = Stamp(wall_ms or calendar.highest_stamp.wall + 1, 0)
    signer = signer or node.identity.owner.signer
    return signer.sign(entry_id or str(uuid.uuid4()), "event.put", stamp, event)


def deliver_entries(node, log, *entries):
    """Pass `entries` to `node` as a peer does. Returns the ids that were not stored."""
    return node.replica.receive_entries(log, [entry.to_json() for entry in entries], source="peer")
