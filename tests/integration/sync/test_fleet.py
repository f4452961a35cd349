import random
import shutil
from dataclasses import replace

import pytest

from rota.calendar.entries import builders
from rota.calendar.entries.signer import EntryDraft, EntrySigner
from rota.errors import BadInputError, ConflictError, NotFoundError, RefusedError
from rota.model import Notice, NoticeKind, Policy
from rota.scala import SigningKey
from rota.v1.notice_pb2 import Target
from rota_sync import setup
from rota_sync.crypto.links import parse_link
from rota_sync.fleet import grants, records, targets
from rota_sync.fleet.join_tokens import format_token
from rota_sync.fleet.machines import add_machine, remove_machine
from rota_sync.fleet.records import MachineRole
from rota_sync.fleet.state import FleetState
from tests.support.nodes import (
    InMemoryLink,
    add_session,
    announce_session,
    build_routine,
    create_member_node,
    create_owner_node,
    deliver_entries,
    flush_links,
    get_calendar,
    open_node,
    save_routines,
    sync_nodes,
)


@pytest.fixture
def owner(tmp_path):
    return create_owner_node(tmp_path)


def join_with_session(owner, directory, machine, session):
    node = create_member_node(owner, directory, machine)
    announce_session(node, session)
    sync_nodes(owner, node)
    grants.grant_schedule(owner.fleet_writer, owner.fleet.get_session(f"{machine}/{session}"))
    sync_nodes(owner, node)
    return node


def get_session_state(node, name):
    return node.fleet.get_session_state(node.fleet.get_session(name))


def read_directory_bytes(directory):
    return b"".join(path.read_bytes() for path in directory.iterdir())


def test_local_grant_is_claimed_immediately_and_restart_writes_nothing(owner, tmp_path):
    session = add_session(owner, "a", Policy(max_wakes=3))
    view = get_calendar(owner, "a").view
    assert (owner.fleet.get_session_state(session), view.refusal_reason, view.policy.max_wakes) == (
        "active",
        "",
        3,
    )
    reopened_node = open_node(tmp_path / "laptop")
    reopened_node.reconciler.announce_sessions([session.announcement])
    grants.grant_schedule(reopened_node.fleet_writer, reopened_node.fleet.get_session("a"))
    assert reopened_node.store.last_seq == owner.store.last_seq


def test_repeated_grant_repairs_calendar_settings(owner):
    add_session(owner, "a")
    calendar = get_calendar(owner, "a")
    signer = owner.keyring.create_session_signer(calendar)
    invalid_settings = [
        EntryDraft("cal.meta", {"open": True, "schema": []}),
        builders.build_invite(SigningKey.generate().address),
        EntryDraft("member.set", {"member": SigningKey.generate().address, "role": "editor"}),
        EntryDraft("member.set", {"member": calendar.anchors.session, "role": "remove"}),
    ]
    owner.replica.append_entries({calendar: [signer.sign(draft, 1) for draft in invalid_settings]})
    assert "rota session grant" in owner.describe_session(owner.fleet.get_session("a")).refusal
    grants.grant_schedule(owner.fleet_writer, owner.fleet.get_session("a"))
    assert calendar.view.refusal_reason == ""
    assert calendar.view.settings.get("schema")


def test_recreated_session_starts_empty_and_can_recover_routines(owner):
    old_calendar_id = add_session(owner, "a").calendar_id
    save_routines(owner, "a", build_routine("digest"))
    owner.reconciler.announce_sessions([])
    assert (owner.fleet.sessions, list(owner.replica.logs)) == ([], [owner.fleet.log.id])
    announce_session(owner, "a")
    [advice] = grants.grant_schedule(owner.fleet_writer, owner.fleet.get_session("a"))
    assert "had 1 routine: `rota session grant laptop/a --from laptop/a`" in advice.text
    assert get_calendar(owner, "a").id != old_calendar_id
    assert not get_calendar(owner, "a").view.routines
    save_routines(owner, "a", build_routine("new"))
    grants.move_schedule(owner.fleet_writer, owner.fleet.get_session("a"), source="a")
    assert sorted(get_calendar(owner, "a").view.routines) == ["digest", "new"]


def test_replacement_machine_with_same_name_inherits_routines(owner, tmp_path):
    join_with_session(owner, tmp_path, "crib", "a")
    save_routines(owner, "a", build_routine("digest"))
    remove_machine(owner.fleet_writer, owner.fleet.get_machine("crib"))
    join_with_session(owner, tmp_path / "again", "crib", "a")
    grants.move_schedule(owner.fleet_writer, owner.fleet.get_session("a"), source="crib/a")
    assert list(get_calendar(owner, "a").view.routines) == ["digest"]


def test_move_preserves_destination_policy(owner):
    add_session(owner, "old", Policy(zone="UTC", max_wakes=500))
    add_session(owner, "strict", Policy(zone="UTC", max_wakes=1))
    save_routines(owner, "old", build_routine("digest"))
    advice = grants.move_schedule(
        owner.fleet_writer, owner.fleet.get_session("strict"), source="old"
    )
    assert get_calendar(owner, "strict").view.policy.max_wakes == 1
    assert (get_session_state(owner, "old"), "laptop/old has no schedule" in advice[1].text) == (
        "announced",
        True,
    )


def test_agent_machine_does_not_report_other_agent_machine_in_sync(owner, tmp_path):
    join_with_session(owner, tmp_path, "crib", "a")
    other_node = join_with_session(owner, tmp_path, "shed", "b")
    assert owner.network.is_in_sync(owner.fleet.get_machine("crib"))
    assert not other_node.network.is_in_sync(other_node.fleet.get_machine("crib"))


def test_machine_stops_only_on_owner_signed_removal(owner, tmp_path):
    agent_node = join_with_session(owner, tmp_path, "crib", "a")
    relay = create_member_node(owner, tmp_path, "vps", MachineRole.BRIDGE)
    signer = EntrySigner(agent_node.fleet.log.id, relay.identity.signer, by_owner=False)
    forged_removal = signer.sign(
        records.MachineRemovedRecord(agent_node.fleet.local_machine.id).to_draft(
            relay.identity.membership_proof
        ),
        1,
    )
    for encoded_entry in (b"", b"[]", forged_removal.to_wire()):
        agent_node.fleet_writer.receive_removal_entry(encoded_entry)
    assert [session.name for session in agent_node.fleet.sessions] == ["a"]

    remove_machine(owner.fleet_writer, owner.fleet.get_machine("crib"))
    agent_node.fleet_writer.receive_removal_entry(
        owner.fleet.get_removal_entry(agent_node.fleet.local_machine.id)
    )
    agent_node.store.close()
    agent_node = open_node(tmp_path / "crib")
    assert agent_node.fleet.sessions == []
    assert [
        "has stopped" in machine_notice.notice.title
        for machine_notice in agent_node.fleet.list_notices()
    ] == [True]
    # Its runner can still start and announce its existing sessions.
    announce_session(agent_node, "a")
    with pytest.raises(RefusedError, match="removed crib"):
        announce_session(agent_node, "b")


def test_ambiguous_session_name_and_duplicate_machine_name_are_rejected(owner, tmp_path):
    add_session(owner, "a")
    join_with_session(owner, tmp_path, "crib", "a")
    with pytest.raises(BadInputError, match="laptop/a, crib/a"):
        owner.fleet.get_session("a")
    with pytest.raises(ConflictError, match="already a machine"):
        add_machine(owner.fleet_writer, "crib", MachineRole.AGENT)


def test_agent_machine_gets_own_calendars_and_relay_gets_all_keys_without_tickets(owner, tmp_path):
    agent_node = join_with_session(owner, tmp_path, "crib", "a")
    other_node = join_with_session(owner, tmp_path, "shed", "b")
    relay = create_member_node(owner, tmp_path, "vps", MachineRole.BRIDGE)
    flush_links(
        InMemoryLink(owner, relay),
        InMemoryLink(relay, agent_node),
        InMemoryLink(relay, other_node),
        InMemoryLink(agent_node, other_node),
    )
    calendar_id_a, calendar_id_b = (get_calendar(owner, name).id for name in "ab")
    assert [
        set(node.replica.logs) & {calendar_id_a, calendar_id_b}
        for node in (agent_node, other_node, relay)
    ] == [{calendar_id_a}, {calendar_id_b}, {calendar_id_a, calendar_id_b}]
    assert agent_node.keyring.decrypt_shared_secret(calendar_id_b) is None
    assert parse_link(relay.keyring.decrypt_shared_secret(calendar_id_a).decode()).ticket == ""
    assert get_session_state(agent_node, "b") == "active"
    with pytest.raises(RefusedError, match="not held on crib"):
        get_calendar(agent_node, "b")
    with pytest.raises(RefusedError, match="owner device"):
        save_routines(relay, "a", build_routine("x"))
    with pytest.raises(RefusedError, match="own machine"):
        save_routines(relay, "a", build_routine("x"), by_owner=False)


def test_session_claims_calendar_only_after_policy_arrives(owner, tmp_path):
    agent_node = create_member_node(owner, tmp_path, "crib")
    announce_session(agent_node, "a")
    sync_nodes(owner, agent_node)
    grants.grant_schedule(owner.fleet_writer, owner.fleet.get_session("a"), Policy(paused=True))
    deliver_entries(
        agent_node,
        agent_node.fleet.log,
        *(stored.entry for stored in owner.fleet.log.read_entries()),
    )
    meta, policy, invite = (stored.entry for stored in get_calendar(owner, "a").read_entries())
    deliver_entries(agent_node, get_calendar(agent_node, "a"), meta, invite)
    assert get_session_state(agent_node, "a") == "granted"
    deliver_entries(agent_node, get_calendar(agent_node, "a"), policy)
    assert get_session_state(agent_node, "a") == "active"


def test_fleet_log_rejects_unauthorized_records(owner, tmp_path):
    agent_node = join_with_session(owner, tmp_path, "crib", "a")
    other_fleet = create_owner_node(tmp_path, "theirs")
    log, proof = owner.fleet.log, agent_node.identity.membership_proof
    hello = records.HelloRecord(agent_node.identity.hpke_key.public_key, [])
    promotion_record = records.MachineAddedRecord(
        agent_node.identity.machine_id, "crib", "owner", ""
    )
    unauthorized_drafts = [
        (agent_node.identity.signer, promotion_record.to_draft(proof)),
        (agent_node.identity.signer, hello.to_draft()),
        (agent_node.identity.signer, replace(hello, addresses=["unix:/run/x"]).to_draft(proof)),
        (agent_node.identity.signer, replace(hello, hpke_public_key="00" * 32).to_draft(proof)),
        (agent_node.identity.signer, EntryDraft("rota.hello", {"pass": list(proof), "box_key": 1})),
        (SigningKey.generate(), hello.to_draft(proof)),
        (other_fleet.identity.signer, hello.to_draft(other_fleet.identity.membership_proof)),
    ]
    entries = [
        EntrySigner(log.id, key, by_owner=False).sign(draft, 1)
        for key, draft in unauthorized_drafts
    ]
    entries.append(
        EntrySigner("other", owner.identity.owner.signer, by_owner=True).sign(
            promotion_record.to_draft(), 1
        )
    )
    assert deliver_entries(owner, log, *entries) == sorted(entry.id for entry in entries)
    assert (
        deliver_entries(
            owner, log, *agent_node.keyring.sign_records([replace(hello, addresses=["[::1]:1"])])
        )
        == []
    )


def test_reused_token_gets_no_secret_and_is_reported(owner, tmp_path):
    token = format_token(add_machine(owner.fleet_writer, "crib", MachineRole.AGENT))
    for directory_name in ("first", "second"):
        setup.join_fleet(tmp_path / directory_name, token)
    first_node, second_node = open_node(tmp_path / "first"), open_node(tmp_path / "second")
    announce_session(first_node, "a")
    announce_session(second_node, "intruder")
    for node in (first_node, second_node):
        sync_nodes(owner, node)
    grants.grant_schedule(owner.fleet_writer, owner.fleet.get_session("a"))
    for node in (second_node, first_node):
        sync_nodes(owner, node)
    assert [session.name for session in owner.fleet.sessions] == ["a"]
    assert owner.fleet.get_machine("crib").is_token_reused
    assert (get_session_state(first_node, "a"), len(second_node.replica.logs)) == ("active", 1)
    assert second_node.fleet.sessions == []
    with pytest.raises(RefusedError, match="also used elsewhere"):
        announce_session(second_node, "another")


def test_restored_machine_republishes_state_bounded_number_of_times(owner, tmp_path):
    agent_node = join_with_session(owner, tmp_path, "crib", "a")
    shutil.copytree(tmp_path / "crib", tmp_path / "backup")
    announce_session(agent_node, "later")
    sync_nodes(owner, agent_node)
    restored_node = open_node(tmp_path / "backup")
    restored_node.reconciler.announce_sessions(
        [session.announcement for session in restored_node.fleet.sessions]
    )
    sync_nodes(owner, restored_node)
    assert [session.name for session in owner.fleet.sessions] == ["a"]
    flush_links(InMemoryLink(owner, agent_node), InMemoryLink(owner, restored_node))
    assert owner.fleet.log.entry_count < 30


def test_concurrent_grants_create_one_calendar(owner, tmp_path):
    skewed_clock = lambda: owner.replica.clock() + 60_000  # noqa: E731
    second_owner = create_member_node(owner, tmp_path, "nas", MachineRole.OWNER, clock=skewed_clock)
    agent_node = create_member_node(owner, tmp_path, "crib")
    announce_session(agent_node, "a")
    sync_nodes(owner, agent_node)
    sync_nodes(owner, second_owner)
    for device in (owner, second_owner):
        grants.grant_schedule(device.fleet_writer, device.fleet.get_session("a"))
        save_routines(device, "a", build_routine(device.fleet.local_machine.name))
    sync_nodes(second_owner, agent_node)
    flush_links(InMemoryLink(owner, agent_node), InMemoryLink(second_owner, agent_node))
    for node in (owner, second_owner, agent_node):
        view = get_calendar(node, "a").view
        assert (sorted(view.routines), view.refusal_reason) == (["laptop", "nas"], "")


def test_move_rotates_key_and_drops_approvals(owner, tmp_path):
    agent_node = join_with_session(owner, tmp_path, "crib", "a")
    old_calendar = get_calendar(owner, "a")
    checked_routine = build_routine("checked", checks=("true",))
    save_routines(
        owner,
        "a",
        checked_routine,
        build_routine("paused", enabled=False),
        build_routine("gone", removed=True),
    )
    signer = owner.keyring.create_owner_signer(old_calendar)
    drafts = [builders.build_approval(checked_routine), builders.build_policy(Policy(max_wakes=2))]
    owner.replica.append_entries({old_calendar: [signer.sign(draft, 1) for draft in drafts]})
    assert old_calendar.view.routines["checked"].commands_approved
    grants.move_schedule(owner.fleet_writer, owner.fleet.get_session("a"))
    with pytest.raises(RefusedError, match="has not yet received the last grant"):
        grants.move_schedule(owner.fleet_writer, owner.fleet.get_session("a"))
    sync_nodes(owner, agent_node)
    new_calendar = get_calendar(agent_node, "a")
    routine_states = {
        name: (state.enabled, state.commands_approved)
        for name, state in new_calendar.view.routines.items()
    }
    assert routine_states == {"checked": (True, False), "paused": (False, False)}
    assert (new_calendar.view.policy.max_wakes, new_calendar.view.refusal_reason) == (2, "")
    assert new_calendar.anchors.session != old_calendar.anchors.session
    assert old_calendar.cipher.decrypt(new_calendar.cipher.encrypt(b"x" * 20)) is None
    assert old_calendar.id not in agent_node.replica.logs


def test_routines_of_removed_machine_move_to_another_session(owner, tmp_path):
    agent_node = join_with_session(owner, tmp_path, "crib", "a")
    save_routines(agent_node, "a", build_routine("theirs"), by_owner=False)
    sync_nodes(owner, agent_node)
    add_session(owner, "b")
    save_routines(owner, "b", build_routine("ours"))
    assert (
        "--from crib/a"
        in remove_machine(owner.fleet_writer, owner.fleet.get_machine("crib"))[0].text
    )
    with pytest.raises(NotFoundError):
        owner.fleet.get_session("crib/a")
    assert not owner.fleet.can_replicate(agent_node.identity.machine_id, owner.fleet.log.id)
    grants.move_schedule(owner.fleet_writer, owner.fleet.get_session("b"), source="crib/a")
    assert sorted(get_calendar(owner, "b").view.routines) == ["ours", "theirs"]


def test_revoked_calendar_closes_on_session_machine(owner, tmp_path):
    agent_node = join_with_session(owner, tmp_path, "crib", "a")
    grants.revoke_schedule(owner.fleet_writer, owner.fleet.get_session("a"))
    sync_nodes(owner, agent_node)
    assert (get_session_state(agent_node, "a"), len(agent_node.replica.logs)) == ("announced", 1)


def test_mnemonic_restores_data_from_peer_under_unique_machine_name(owner, tmp_path):
    agent_node = join_with_session(owner, tmp_path, "crib", "a")
    save_routines(owner, "a", build_routine("digest"))
    targets.put_target(owner.fleet_writer, Target(name="phone", url="ntfy://127.0.0.1/topic"))
    sync_nodes(owner, agent_node)
    skewed_clock = lambda: owner.replica.clock() + 1_000  # noqa: E731
    new_owner = create_owner_node(
        tmp_path / "new", mnemonic=owner.identity.owner.mnemonic, clock=skewed_clock
    )
    sync_nodes(new_owner, agent_node)
    assert list(get_calendar(new_owner, "a").view.routines) == ["digest"]
    assert targets.list_targets(new_owner.keyring) == targets.list_targets(owner.keyring)
    assert new_owner.fleet.local_machine.name == f"laptop-{new_owner.identity.machine_id[:4]}"


def test_targets_replicate_encrypted_to_machine_that_joins_later(owner, tmp_path):
    url = "ntfy://127.0.0.1/very-secret-topic"
    targets.put_target(owner.fleet_writer, Target(name="phone", url=url, night="22-7"))
    agent_node = create_member_node(owner, tmp_path, "crib")
    sync_nodes(owner, agent_node)
    (target,) = targets.list_targets(agent_node.keyring)
    assert (target.url, target.night) == (url, "22:00-07:00")
    assert targets.redact_target(target).url == "ntfy://…"
    assert b"very-secret" not in read_directory_bytes(tmp_path / "crib")
    with pytest.raises(BadInputError, match="Apprise URL"):
        targets.put_target(owner.fleet_writer, Target(name="phone", url="nonsense"))
    targets.remove_target(owner.fleet_writer, "phone")
    sync_nodes(owner, agent_node)
    assert targets.list_targets(agent_node.keyring) == []


def test_machine_notice_is_recorded_once_and_dismissed_only_by_owner(owner, tmp_path):
    agent_node = create_member_node(owner, tmp_path, "crib")
    notice = Notice(id="disk", kind=NoticeKind.MACHINE, at_ms=5, title="Disk", text="It is full.")
    agent_node.fleet_writer.record_notices([notice, notice])
    agent_node.fleet_writer.record_notices([notice])
    sync_nodes(owner, agent_node)
    assert [machine_notice.notice for machine_notice in owner.fleet.list_notices()] == [notice]
    with pytest.raises(RefusedError):
        agent_node.fleet_writer.dismiss_notices(["disk"])
    owner.fleet_writer.dismiss_notices(["disk"])
    sync_nodes(owner, agent_node)
    assert agent_node.fleet.is_dismissed("disk")


def test_fleet_state_is_independent_of_arrival_order(owner, tmp_path):
    agent_node = join_with_session(owner, tmp_path, "crib", "a")
    join_with_session(owner, tmp_path, "shed", "b")
    grants.move_schedule(owner.fleet_writer, owner.fleet.get_session("a"))
    sync_nodes(owner, agent_node)
    remove_machine(owner.fleet_writer, owner.fleet.get_machine("shed"))
    log = owner.fleet.log
    entries = log.read_entries()
    for seed in range(20):
        random.Random(seed).shuffle(entries)
        state = FleetState(log.local_machine_record)
        for stored in entries:
            state.add(stored.seq, stored.entry)
        assert state.build_machines() == log.machines
        assert [
            session
            for machine in log.machines.values()
            for session in state.build_sessions(machine)
        ] == log.sessions
