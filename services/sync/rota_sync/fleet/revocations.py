"""Copies the owner's revocations from the store that a restore replaced into the restored one."""

import logging
from contextlib import closing
from pathlib import Path

from rota.errors import StorageError
from rota.host.services import REPLACED_DIRECTORY_PREFIX, RESTORED_MARKER
from rota.scala import VerifiedEntry
from rota_sync.fleet import records
from rota_sync.fleet.fleet import Fleet
from rota_sync.storage.store import SyncStore

logger = logging.getLogger(__name__)


def reapply_revocations(fleet: Fleet, store_path: Path) -> None:
    """On the first start after a restore, append the revocations that the backup predates."""
    marker_path = store_path.with_name(RESTORED_MARKER)
    if not marker_path.exists():
        return
    for replaced_path in store_path.parent.glob(f"{REPLACED_DIRECTORY_PREFIX}*/{store_path.name}"):
        try:
            with closing(SyncStore(replaced_path)) as replaced_store:
                entries = [stored.entry for stored in replaced_store.read_entries(fleet.log.id)]
        except StorageError as error:
            # Corruption is the usual reason for a restore. Peers still have the entries.
            logger.warning("restore.replaced_store_unreadable", extra={"reason": str(error)})
        else:
            fleet.replica.append_entries({fleet.log: list(filter(_is_revocation, entries))})
    marker_path.unlink()


def _is_revocation(entry: VerifiedEntry) -> bool:
    """Return whether `entry` revokes access. A key pin does: it invalidates a used join token."""
    match records.parse_record(entry):
        case (
            records.MachineRemovedRecord()
            | records.KeyPinRecord()
            | records.RevocationRecord()
            | records.TargetRecord(ciphertext="")
        ):
            return True
    return False
