import random

import orjson
import pytest

from rota.scala import Entry, SigningKey
from rota_sync.fleet import grants
from rota_sync.fleet.records import MachineRole
from rota_sync.mesh import reconcile, replication_state
from rota_sync.storage.id_set import IdSet
from tests.support.nodes import (
    InMemoryLink,
    add_session,
    announce_session,
    build_routine,
    create_member_node,
    create_owner_node,
    flush_links,
    get_calendar,
    open_node,
    save_routines,
    sign_app_entry,
    sync_nodes,
)


@pytest.fixture
def nodes(tmp_path):
    """An owner device, a relay, and the machine of session `a`, in sync and disconnected."""
    owner = create_owner_node(tmp_path)
    relay = create_member_node(owner, tmp_path, "vps", MachineRole.BRIDGE)
    agent_node = create_member_node(owner, tmp_path, "crib")
    announce_session(agent_node, "a")
    sync_nodes(owner, agent_node)
    grants.grant_schedule(owner.fleet_writer, owner.fleet.get_session("a"))
    for pair in ((owner, agent_node), (owner, relay), (relay, agent_node)):
        sync_nodes(*pair)
    return owner, relay, agent_node


def list_titles(node):
    return sorted(get_calendar(node, "a").view.routines)


def test_entry_floods_ring_topology_without_looping(nodes):
    owner, relay, agent_node = nodes
    ring = [
        InMemoryLink(owner, relay),
        InMemoryLink(relay, agent_node),
        InMemoryLink(agent_node, owner),
    ]
    flush_links(*ring)
    frame_count_before = sum(link.traffic.frame_count for link in ring)
    save_routines(owner, "a", build_routine("digest"))
    flush_links(*ring)
    assert list_titles(relay) == list_titles(agent_node) == ["digest"]
    assert sum(link.traffic.frame_count for link in ring) - frame_count_before < 20
    assert all(peer.is_in_sync for link in ring for peer in link.peers)


def test_edit_polls_only_changed_calendar(nodes, monkeypatch):
    owner, relay, _ = nodes
    add_session(owner, "b")
    flush_links(link := InMemoryLink(owner, relay))
    polled_log_ids = set()
    original_method = replication_state.MeshReplicationState.enqueue_due_messages
    monkeypatch.setattr(
        replication_state.MeshReplicationState,
        "enqueue_due_messages",
        lambda state, at_ms: (polled_log_ids.add(state.log.id), original_method(state, at_ms)),
    )
    save_routines(owner, "a", build_routine("digest"))
    flush_links(link)
    assert (list_titles(relay), polled_log_ids) == (["digest"], {get_calendar(owner, "a").id})
    flush_links(link, at_ms=replication_state.STATUS_INTERVAL_MS)
    assert polled_log_ids == owner.replica.logs.keys()


@pytest.mark.parametrize("seed", range(4))
def test_replicas_converge_after_loss_duplication_and_reordering(nodes, seed):
    owner, relay, agent_node = nodes
    rng = random.Random(seed)
    links = [InMemoryLink(owner, relay), InMemoryLink(relay, agent_node)]

    def corrupt_delivery(frames):
        return rng.choices(frames, k=len(frames)) if rng.random() < 0.6 else []

    for step in range(40):
        writer = rng.choice([owner, agent_node])
        save_routines(
            writer, "a", build_routine(f"r{step % 7}", prompt=str(step)), by_owner=writer is owner
        )
        rng.choice(links).transfer_frames(step * 300, corrupt_delivery)
    for minute in range(1, 8):
        flush_links(*links, at_ms=minute * 60_000)
    routine_states = [dict(get_calendar(node, "a").view.routines) for node in nodes]
    assert routine_states[0] == routine_states[1] == routine_states[2]
    assert len({get_calendar(node, "a").ids.summary for node in nodes}) == 1
    assert get_calendar(owner, "a").list_undelivered_ids() == []


def test_reconciliation_repairs_send_queue_overflow(nodes, monkeypatch):
    monkeypatch.setattr(replication_state, "MAX_QUEUED_IDS", 10)
    owner, _, agent_node = nodes
    link = InMemoryLink(owner, agent_node)
    flush_links(link)
    save_routines(owner, "a", *(build_routine(f"r{index}") for index in range(35)))
    flush_links(link)
    assert len(list_titles(agent_node)) == 10
    for seconds in range(0, 60, 5):
        flush_links(link, at_ms=seconds * 1000)
    assert len(list_titles(agent_node)) == 35


def test_delivery_acknowledgement_propagates_through_relay(nodes, tmp_path):
    owner, relay, agent_node = nodes
    (first_entry,) = save_routines(owner, "a", build_routine("first"))
    sync_nodes(owner, relay)
    assert get_calendar(owner, "a").list_undelivered_ids() == [first_entry.id]
    sync_nodes(relay, agent_node)
    (second_entry,) = save_routines(owner, "a", build_routine("second"))
    sync_nodes(owner, relay)
    assert get_calendar(owner, "a").list_undelivered_ids() == [second_entry.id]
    assert get_calendar(open_node(tmp_path / "laptop"), "a").list_undelivered_ids() == [
        second_entry.id
    ]


def test_reconciling_newest_entries_uses_little_control_traffic(nodes):
    owner, _, agent_node = nodes
    save_routines(owner, "a", *(build_routine(f"old {index}") for index in range(1_000)))
    sync_nodes(owner, agent_node)
    entries = save_routines(owner, "a", *(build_routine(f"new {index}") for index in range(100)))
    traffic = sync_nodes(owner, agent_node)
    assert len(list_titles(agent_node)) == 1_100
    assert traffic.byte_count - sum(len(entry.to_wire()) + 28 for entry in entries) < 12_000


def test_unauthorized_machine_with_calendar_key_cannot_read_or_write(nodes, tmp_path):
    owner, _, _ = nodes
    other_node = create_member_node(owner, tmp_path, "shed")
    link = InMemoryLink(owner, other_node)
    flush_links(link)
    calendar = get_calendar(owner, "a")
    sync_request = {"v": 2, "t": "ids", "from": "shed", "ids": []}
    plaintexts = [
        Entry("1", "sync.req", 0, 0, "", sync_request).to_wire(),
        sign_app_entry(owner, "a", "x").to_wire(),
    ]
    link.peers[0].receive_frames(calendar.id, map(calendar.cipher.encrypt, plaintexts), 0)
    assert (link.peers[0].poll_frames(0), list_titles(owner)) == ([], [])


class FakeScalaApp:
    """A Scala app on its own transport. It stores every entry and signs no `sync.req`."""

    def __init__(self, node, entries=()):
        self.log = get_calendar(node, "a")
        self.stored_entries = {entry.id: entry.to_wire() for entry in entries}
        self.peer = node.replicator.attach_peer(
            can_replicate=lambda log_id: log_id == self.log.id, on_ready=lambda: None, is_scala=True
        )
        self.sent_entry_count = self.received_entry_count = 0

    def send_frames(self, messages, ids, at_ms):
        plaintexts = [Entry("1", "sync.req", 0, 0, "", message).to_wire() for message in messages]
        plaintexts += [self.stored_entries[entry_id] for entry_id in ids]
        self.sent_entry_count += len(ids)
        self.peer.receive_frames(
            self.log.id, [self.log.cipher.encrypt(plaintext) for plaintext in plaintexts], at_ms
        )

    def run_reconciliation_round(self, at_ms):
        """Start reconciliation and ignore every `fp` reply, like a throttled phone."""
        self.send_frames(
            [reconcile.build_initial_message(IdSet.from_ids(self.stored_entries), "phone")],
            [],
            at_ms,
        )
        while batches := self.peer.poll_frames(at_ms):
            for plaintext in map(self.log.cipher.decrypt, batches[0].frames):
                value = orjson.loads(plaintext)
                if value["type"] != "sync.req":
                    self.stored_entries[value["id"]] = plaintext
                    self.received_entry_count += 1
                elif value["payload"]["t"] != "fp":
                    response = reconcile.handle_message(
                        IdSet.from_ids(self.stored_entries), "phone", value["payload"]
                    )
                    self.send_frames(response.replies, response.ids_to_send, at_ms)


def test_throttled_phone_converges_in_one_round_without_echo(nodes):
    owner, relay, _ = nodes
    save_routines(owner, "a", *(build_routine(f"r{index}") for index in range(300)))
    sync_nodes(owner, relay)
    entry_count = get_calendar(relay, "a").entry_count
    phone = FakeScalaApp(relay, [sign_app_entry(owner, "a", "from the phone")])
    phone.run_reconciliation_round(0)
    assert "from the phone" in list_titles(relay)
    assert (len(phone.stored_entries), phone.received_entry_count) == (entry_count + 1, entry_count)


def test_rejected_entries_are_not_requested_again(nodes):
    owner, relay, _ = nodes
    unknown_signer = SigningKey.generate()
    phone = FakeScalaApp(
        relay,
        [sign_app_entry(owner, "a", f"junk {index}", signer=unknown_signer) for index in range(40)],
    )
    for round_index in range(10):
        phone.run_reconciliation_round(round_index * 45_000)
    assert (phone.sent_entry_count, list_titles(relay)) == (40, [])


def test_replayed_full_log_request_is_rate_limited(nodes, monkeypatch):
    monkeypatch.setattr(replication_state.ScalaReplicationState, "burst", 1_000)
    phone = FakeScalaApp(nodes[1])
    response_count = 0
    for _ in range(100):
        phone.send_frames([{"v": 2, "t": "ids", "from": "phone", "ids": []}], [], 0)
        response_count += bool(phone.peer.poll_frames(0))
    assert 0 < response_count < 10


def test_malformed_frames_are_ignored(nodes):
    phone = FakeScalaApp(nodes[1])
    entry_count = phone.log.entry_count
    values = [None, [], {"id": 1}, {"id": "x", "hlc": 3}, {"type": "sync.req", "payload": [1]}]
    plaintexts = [orjson.dumps(value).ljust(20) for value in values] + [b"[" * 5_000, b"\xff" * 20]
    phone.peer.receive_frames(
        phone.log.id, [b"", b"junk" * 20, *map(phone.log.cipher.encrypt, plaintexts)], 0
    )
    phone.peer.receive_frames("unknown", [b"junk" * 20], 0)
    assert (phone.log.entry_count, phone.log.rejected_entries) == (entry_count, [])
