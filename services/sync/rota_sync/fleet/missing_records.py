"""Computes the records that the fleet log lacks. Each function yields nothing once they exist."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from rota.host.paths import validate_name
from rota_sync.crypto.hpke import encrypt_for_recipient
from rota_sync.crypto.links import format_link
from rota_sync.fleet.log import FleetLog
from rota_sync.fleet.records import (
    TARGET_PURPOSE,
    FleetRecord,
    HelloRecord,
    KeyPinRecord,
    MachineRole,
    SessionRecord,
    SharedSecretRecord,
)
from rota_sync.fleet.state import FleetMachine, derive_calendar_id
from rota_sync.identity import MachineIdentity, OwnerKeys


class SessionDescription(Protocol):
    """The fields of a session that its runner reports."""

    @property
    def name(self) -> str: ...
    @property
    def agent(self) -> str: ...
    @property
    def cage(self) -> str: ...
    @property
    def cost_note(self) -> str: ...


def list_missing_owner_records(log: FleetLog, owner: OwnerKeys) -> Iterator[FleetRecord]:
    """Yield key pins for new machines, and the secrets not yet shared with each machine."""
    state = log.state
    if log.local_machine_record.machine_id not in state.machine_records:
        yield log.local_machine_record
    for machine in log.machines.values():
        if machine.is_removed or not machine.hpke_public_key:
            continue
        if machine.id not in state.pinned_keys:
            yield KeyPinRecord(machine.id, machine.signer_address)
        # An owner device derives or decrypts all of these secrets itself.
        if machine.role is not MachineRole.OWNER:
            for subject, secret in _list_unshared_secrets(log, owner, machine):
                ciphertext = encrypt_for_recipient(machine.hpke_public_key, secret, subject)
                yield SharedSecretRecord(machine.id, subject, ciphertext.hex())


def list_missing_hello_records(
    log: FleetLog, identity: MachineIdentity, addresses: Sequence[str]
) -> Iterator[FleetRecord]:
    """Yield a `HelloRecord` if the published `addresses` or HPKE public key are out of date."""
    hello = HelloRecord(identity.hpke_key.public_key, list(addresses))
    published = log.state.hello_records[identity.machine_id].get(identity.signer.address)
    if published is None or published.record != hello:
        yield hello


def list_offer_renewals(log: FleetLog, identity: MachineIdentity) -> Iterator[FleetRecord]:
    """Yield a `SessionRecord` with a new offer for each local offer that has been granted."""
    for _, _, announcement in log.state.session_records[identity.signer.address].values():
        grant = log.state.find_newest_grant(identity.machine_id, announcement.name)
        if grant and grant.serial >= announcement.serial and not announcement.is_withdrawn:
            yield _build_offer(identity, announcement, grant.serial + 1)


def list_session_updates(
    log: FleetLog, identity: MachineIdentity, sessions: Sequence[SessionDescription]
) -> Iterator[FleetRecord]:
    """Yield the records that make `sessions` this machine's exact set of published sessions."""
    published_records = {
        name: version.record
        for name, version in log.state.session_records[identity.signer.address].items()
    }
    for name, session in {session.name: session for session in sessions}.items():
        validate_name(name, kind="session")
        session_fields = name, session.agent, session.cage, session.cost_note
        previous = published_records.pop(name, None)
        if previous is None or previous.is_withdrawn:
            # Start after the last offer, so that a grant still in transit does not apply.
            first_serial = previous.serial + 1 if previous else 0
            record = SessionRecord(*session_fields, first_serial, first_serial, "")
            yield _build_offer(identity, record, first_serial)
        else:
            offer_fields = previous.first_serial, previous.serial, previous.address
            if (record := SessionRecord(*session_fields, *offer_fields)) != previous:
                yield record
    yield from (
        replace(stale_record, is_withdrawn=True)
        for stale_record in published_records.values()
        if not stale_record.is_withdrawn
    )


def _build_offer(
    identity: MachineIdentity, announcement: SessionRecord, serial: int
) -> SessionRecord:
    calendar_id = derive_calendar_id(identity.signer.address, announcement.name, serial)
    return replace(
        announcement,
        serial=serial,
        address=identity.root_key.derive_calendar_signer(calendar_id).address,
    )


def _list_unshared_secrets(
    log: FleetLog, owner: OwnerKeys, machine: FleetMachine
) -> Iterator[tuple[str, bytes]]:
    shares = log.state.shared_secrets
    for calendar_id, session in log.sessions_by_calendar_id.items():
        is_session_host = session.machine.id == machine.id
        if (is_session_host or machine.is_full_replica) and (machine.id, calendar_id) not in shares:
            link = owner.derive_link(calendar_id, with_ticket=is_session_host)
            yield calendar_id, format_link(link).encode()
    for _, entry_id, target in log.state.targets.values():
        if (machine.id, entry_id) not in shares and (
            secret := owner.hpke_key.decrypt(bytes.fromhex(target.ciphertext), TARGET_PURPOSE)
        ):
            yield entry_id, secret
