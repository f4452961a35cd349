"""The local replica of the fleet log."""

from collections.abc import Sequence

from rota.scala import VerifiedEntry
from rota_sync.fleet import records
from rota_sync.fleet.records import MachineAddedRecord, MachineRole
from rota_sync.fleet.state import FleetMachine, FleetSession, FleetState
from rota_sync.identity import MachineIdentity
from rota_sync.storage.logs import MIB, OWNER_QUOTA, ReplicatedLog, StorageQuota
from rota_sync.storage.store import StoredEntry, SyncStore

# Per machine. Every machine keeps these entries in memory. Sessions and notices have separate
# quotas, each enough for thousands, so exhausting the notice quota cannot block an announcement.
MAX_MACHINE_BYTES = 8 * MIB


class FleetLog(ReplicatedLog):
    """Validates fleet records and folds them into the current machines and sessions."""

    def __init__(self, store: SyncStore, identity: MachineIdentity) -> None:
        membership = identity.membership
        super().__init__(
            store, membership.fleet_id, membership.fleet_key.hex(), membership.owner_address
        )
        role = (
            MachineRole.OWNER
            if identity.owner
            else MachineRole.BRIDGE
            if membership.bridge
            else MachineRole.AGENT
        )
        self.local_machine_record = MachineAddedRecord(
            membership.machine_id, membership.name, role.value, membership.address
        )
        self._local_signer_address = identity.signer.address
        self.state = FleetState(self.local_machine_record)
        self.apply_entries(self.read_entries())

    def get_rejection_reason(self, entry: VerifiedEntry) -> str:
        return records.get_rejection_reason(
            entry, fleet_id=self.id, owner_address=self.owner_address
        )

    def get_quota(self, stored: StoredEntry) -> StorageQuota:
        entry = stored.entry
        if entry.author == self.owner_address:
            return OWNER_QUOTA
        kind = "notices" if entry.type == records.NoticeRecord.type else "sessions"
        return StorageQuota(
            f"{records.parse_membership_proof(entry).machine_id} {kind}",
            MAX_MACHINE_BYTES,
            f"This machine has reached its {MAX_MACHINE_BYTES // MIB} MiB fleet log quota for "
            f"{kind}. Add it again under a new name.",
        )

    def apply_entries(self, entries: Sequence[StoredEntry]) -> None:
        for stored in entries:
            self.state.add(stored.seq, stored.entry)
        # These include removed machines and their sessions.
        self.machines: dict[str, FleetMachine] = self.state.build_machines()
        self.sessions: list[FleetSession] = [
            session
            for machine in self.machines.values()
            # If another machine used this token first, its sessions must not also run here.
            if not machine.is_local or machine.signer_address == self._local_signer_address
            for session in self.state.build_sessions(machine)
        ]
        self.sessions_by_calendar_id: dict[str, FleetSession] = {
            session.calendar_id: session for session in self.sessions if session.grant
        }
