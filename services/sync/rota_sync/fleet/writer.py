"""Appends records to the fleet log."""

from collections.abc import Iterable

import orjson

from rota.model.notice import Notice
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.keyring import Keyring
from rota_sync.fleet.records import DismissalRecord, FleetRecord, MachineRemovedRecord, NoticeRecord

# Keeps one entry well under the size limit.
_DISMISSALS_PER_ENTRY = 200


class FleetWriter:
    """Write access to the log of `fleet`. Records are signed with `keyring`."""

    def __init__(self, fleet: Fleet, keyring: Keyring) -> None:
        self.fleet = fleet
        self.keyring = keyring

    def append_records(self, records: Iterable[FleetRecord]) -> None:
        self.fleet.replica.append_entries({self.fleet.log: self.keyring.sign_records(records)})

    def record_notices(self, notices: Iterable[Notice]) -> None:
        """Append `notices` as this machine's records, skipping ids that are already recorded."""
        signer_address = self.fleet.identity.signer.address
        self.append_records(
            NoticeRecord.from_notice(notice)
            for notice in {notice.id: notice for notice in notices}.values()
            if not self.fleet.log.state.has_notice(signer_address, notice.id)
        )

    def dismiss_notices(self, notice_ids: Iterable[str]) -> None:
        """Append the owner's dismissal of each of `notice_ids` that is not yet dismissed."""
        new_ids = sorted(set(notice_ids) - self.fleet.log.state.dismissed_notice_ids)
        self.append_records(
            DismissalRecord(new_ids[start : start + _DISMISSALS_PER_ENTRY])
            for start in range(0, len(new_ids), _DISMISSALS_PER_ENTRY)
        )

    def receive_removal_entry(self, encoded_entry: bytes) -> None:
        """Admit `encoded_entry`, a peer's `Fleet.get_removal_entry` result, by the normal rules."""
        try:
            value = orjson.loads(encoded_entry)
        except orjson.JSONDecodeError:
            return
        if isinstance(value, dict) and value.get("type") == MachineRemovedRecord.type:
            self.fleet.replica.receive_entries(self.fleet.log, [value], source=self)
