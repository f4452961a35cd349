"""The fold of the fleet log's admitted entries. It is independent of arrival order."""

from bisect import insort
from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from rota.calendar.entries.ids import compute_digest
from rota.calendar.entries.signer import ZERO_STAMP
from rota.model.notice import Notice
from rota.scala import SortKey, Stamp, VerifiedEntry
from rota.session_name import SessionName
from rota_sync.fleet import records
from rota_sync.fleet.records import (
    GrantRecord,
    HelloRecord,
    MachineAddedRecord,
    MachineRole,
    SessionRecord,
    TargetRecord,
)
from rota_sync.identity import as_uuid

K = TypeVar("K")
R = TypeVar("R")


class RecordVersion(NamedTuple, Generic[R]):
    """A record with the sort key and id of its entry."""

    order: SortKey
    entry_id: str
    record: R


@dataclass(frozen=True, kw_only=True)
class FleetMachine:
    """A machine as the fleet log describes it."""

    id: str
    name: str
    role: MachineRole
    addresses: tuple[str, ...]
    is_local: bool
    is_removed: bool
    # Both are empty until the machine has joined, and while two unpinned keys use its token.
    signer_address: str
    hpke_public_key: str
    # More than one machine has used its token.
    is_token_reused: bool

    @property
    def is_full_replica(self) -> bool:
        return self.role is not MachineRole.AGENT


@dataclass(frozen=True, kw_only=True)
class FleetSession:
    """An announced session, its machine, and its current grant."""

    machine: FleetMachine
    announcement: SessionRecord
    # None while it has no schedule.
    grant: GrantRecord | None

    @property
    def name(self) -> str:
        return self.announcement.name

    @property
    def full_name(self) -> str:
        return str(SessionName(self.machine.name, self.name))

    @property
    def is_local(self) -> bool:
        return self.machine.is_local

    @property
    def calendar_id(self) -> str:
        return self.grant.calendar_id if self.grant else ""


class MachineNotice(NamedTuple):
    seq: int
    machine_id: str
    notice: Notice


def derive_calendar_id(signer_address: str, session_name: str, serial: int) -> str:
    """Return the calendar id of an offer. It is a hash, so a machine cannot choose another's id."""
    return as_uuid(bytes.fromhex(compute_digest("calendar", signer_address, session_name, serial)))


class FleetState:
    """The current records of the fleet log, indexed by machine, session, calendar and target."""

    def __init__(self, local_record: MachineAddedRecord) -> None:
        """`local_record` substitutes for the owner's record of this machine until it arrives."""
        self._local_record = local_record
        self.machine_records: dict[str, RecordVersion[MachineAddedRecord]] = {}
        self.pinned_keys: dict[str, RecordVersion[str]] = {}
        # By machine id. The signed entry is kept as proof to send to the removed machine.
        self.removal_entries: dict[str, VerifiedEntry] = {}
        # By machine id, then by signer address.
        self.hello_records: defaultdict[str, dict[str, RecordVersion[HelloRecord]]] = defaultdict(
            dict
        )
        # By signer address, then by session name.
        self.session_records: defaultdict[str, dict[str, RecordVersion[SessionRecord]]] = (
            defaultdict(dict)
        )
        self.grants: dict[str, GrantRecord] = {}
        self.revoked_calendar_ids: set[str] = set()
        self.targets: dict[str, RecordVersion[TargetRecord]] = {}
        # By name, in the log's order.
        self.target_entries: defaultdict[str, list[VerifiedEntry]] = defaultdict(list)
        self.shared_secrets: dict[tuple[str, str], str] = {}
        self.dismissed_notice_ids: set[str] = set()
        self._newest_grants: dict[tuple[str, str], GrantRecord] = {}
        self._notices: dict[tuple[str, str], tuple[str, MachineNotice]] = {}
        self._highest_stamps: dict[str, Stamp] = {}

    def add(self, seq: int, entry: VerifiedEntry) -> None:
        self._highest_stamps[entry.author] = max(entry.stamp, self.get_highest_stamp(entry.author))
        match record := records.parse_record(entry):
            case MachineAddedRecord():
                _store_if_newer(self.machine_records, record.machine_id, entry, record)
            case records.KeyPinRecord():
                pin = RecordVersion(entry.sort_key, entry.id, record.signer_address)
                self.pinned_keys[record.machine_id] = min(
                    pin, self.pinned_keys.get(record.machine_id, pin)
                )
            case records.MachineRemovedRecord():
                candidates = (entry, self.removal_entries.get(record.machine_id, entry))
                self.removal_entries[record.machine_id] = min(
                    candidates, key=attrgetter("sort_key")
                )
            case GrantRecord():
                self._add_grant(record)
            case records.RevocationRecord():
                self.revoked_calendar_ids.add(record.calendar_id)
            case TargetRecord():
                _store_if_newer(self.targets, record.name, entry, record)
                insort(
                    self.target_entries[record.name],
                    entry,
                    key=attrgetter("sort_key"),
                )
            case records.SharedSecretRecord():
                self.shared_secrets[record.machine_id, record.subject] = record.ciphertext
            case records.DismissalRecord():
                self.dismissed_notice_ids.update(record.notice_ids)
            case HelloRecord():
                hello_records = self.hello_records[records.parse_membership_proof(entry).machine_id]
                _store_if_newer(hello_records, entry.author, entry, record)
            case SessionRecord():
                _store_if_newer(self.session_records[entry.author], record.name, entry, record)
            case records.NoticeRecord():
                notice = record.to_notice()
                machine_notice = MachineNotice(
                    seq, records.parse_membership_proof(entry).machine_id, notice
                )
                self._notices.setdefault((entry.author, record.id), (entry.author, machine_notice))

    def get_highest_stamp(self, author: str) -> Stamp:
        """Return the highest stamp of `author`. One author's stamps cannot advance another's."""
        return self._highest_stamps.get(author, ZERO_STAMP)

    def build_machines(self) -> dict[str, FleetMachine]:
        """Return all machines by id, oldest first, including removed ones."""
        machine_records = [version.record for version in sorted(self.machine_records.values())]
        if self._local_record.machine_id not in self.machine_records:
            machine_records.append(self._local_record)
        machines: dict[str, FleetMachine] = {}
        used_names: set[str] = set()
        for record in machine_records:
            # Two disconnected owner devices may have assigned the same name.
            has_name_conflict = (
                record.name in used_names and record.machine_id not in self.removal_entries
            )
            name = f"{record.name}-{record.machine_id[:4]}" if has_name_conflict else record.name
            machines[record.machine_id] = self._build_machine(record, name)
            if record.machine_id not in self.removal_entries:
                used_names.add(name)
        return machines

    def build_sessions(self, machine: FleetMachine) -> list[FleetSession]:
        return [
            FleetSession(
                machine=machine,
                announcement=announcement,
                grant=self._find_active_grant(machine, announcement),
            )
            for _, (_, _, announcement) in sorted(
                self.session_records.get(machine.signer_address, {}).items()
            )
            if not announcement.is_withdrawn
        ]

    def find_newest_grant(self, machine_id: str, session_name: str) -> GrantRecord | None:
        """Return the newest grant to `session_name` on `machine_id`, even if it was revoked."""
        return self._newest_grants.get((machine_id, session_name))

    def list_grants(self, machine_id: str, session_name: str) -> list[GrantRecord]:
        """Return every grant to `session_name` on `machine_id`, newest first."""
        matching_grants = (
            candidate
            for candidate in self.grants.values()
            if (candidate.machine_id, candidate.session_name) == (machine_id, session_name)
        )
        return sorted(matching_grants, key=lambda grant: grant.serial, reverse=True)

    def list_notices(self, machines: dict[str, FleetMachine]) -> list[MachineNotice]:
        return [
            machine_notice
            for signer_address, machine_notice in self._notices.values()
            if (machine := machines.get(machine_notice.machine_id))
            and machine.signer_address == signer_address
        ]

    def has_notice(self, signer_address: str, notice_id: str) -> bool:
        return (signer_address, notice_id) in self._notices

    def _add_grant(self, grant: GrantRecord) -> None:
        # Two owner devices may grant one offer. The earlier first stamp admits entries of both.
        candidates = (grant, self.grants.get(grant.calendar_id, grant))
        grant = self.grants[grant.calendar_id] = min(
            candidates,
            key=lambda candidate: (candidate.first_wall_ms, candidate.initial_entry_count),
        )
        newest = self.find_newest_grant(grant.machine_id, grant.session_name)
        if newest is None or newest.serial <= grant.serial:
            self._newest_grants[grant.machine_id, grant.session_name] = grant

    def _find_active_grant(
        self, machine: FleetMachine, announcement: SessionRecord
    ) -> GrantRecord | None:
        grant = self.find_newest_grant(machine.id, announcement.name)
        if (
            grant
            and grant.serial >= announcement.first_serial
            and grant.calendar_id not in self.revoked_calendar_ids
        ):
            return grant
        return None

    def _build_machine(self, record: MachineAddedRecord, name: str) -> FleetMachine:
        hello_records = self.hello_records.get(record.machine_id, {})
        if pin := self.pinned_keys.get(record.machine_id):
            signer_address = pin.record
        else:
            signer_address = next(iter(hello_records)) if len(hello_records) == 1 else ""
        hello = (
            hello_records[signer_address].record
            if signer_address in hello_records
            else HelloRecord("", [])
        )
        return FleetMachine(
            id=record.machine_id,
            name=name,
            role=MachineRole(record.role),
            addresses=tuple(dict.fromkeys(filter(None, [record.address, *hello.addresses]))),
            is_local=record.machine_id == self._local_record.machine_id,
            is_removed=record.machine_id in self.removal_entries,
            signer_address=signer_address,
            hpke_public_key=hello.hpke_public_key,
            is_token_reused=len(hello_records) > 1,
        )


def _store_if_newer(
    table: dict[K, RecordVersion[R]], key: K, entry: VerifiedEntry, record: R
) -> None:
    if key not in table or table[key].order < entry.sort_key:
        table[key] = RecordVersion(entry.sort_key, entry.id, record)
