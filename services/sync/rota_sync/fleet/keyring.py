"""The keys that this machine may use: entry signers and the secrets shared with it."""

from collections.abc import Iterable

from rota.calendar.entries.signer import EntrySigner
from rota.errors import RefusedError
from rota.scala import SigningKey, VerifiedEntry
from rota_sync.crypto.links import CalendarLink, parse_link
from rota_sync.fleet.fleet import Fleet
from rota_sync.fleet.records import TARGET_PURPOSE, FleetRecord, OwnerSignedRecord
from rota_sync.storage.logs import CalendarLog


class Keyring:
    """Signs as the owner, the machine or a local session, and decrypts shared secrets."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._identity = fleet.identity
        # By calendar id. Deriving a key costs several HMACs and a point multiplication.
        self._session_keys: dict[str, SigningKey] = {}

    def create_owner_signer(self, calendar: CalendarLog) -> EntrySigner:
        """Return the owner's signer for `calendar`. It is valid until the calendar next changes."""
        key = self._identity.require_owner().signer
        self._fleet.require_membership()
        self._fleet.require_initial_entries(calendar)
        return EntrySigner(calendar.id, key, by_owner=True, highest_stamp=calendar.highest_stamp)

    def create_session_signer(self, calendar: CalendarLog) -> EntrySigner:
        """Return the session's signer for `calendar`. The session must be on this machine."""
        if not calendar.is_local:
            raise RefusedError("Only a session's own machine can write as that session.")
        self._fleet.require_initial_entries(calendar)
        if (key := self._session_keys.get(calendar.id)) is None:
            key = self._identity.root_key.derive_calendar_signer(calendar.id)
            self._session_keys[calendar.id] = key
        return EntrySigner(calendar.id, key, by_owner=False, highest_stamp=calendar.highest_stamp)

    def evict_session_key(self, calendar_id: str) -> None:
        self._session_keys.pop(calendar_id, None)

    def sign_records(self, records: Iterable[FleetRecord]) -> list[VerifiedEntry]:
        """Sign each of `records` with the owner's key or the machine's, as its class requires."""
        signers: dict[bool, EntrySigner] = {}
        entries = []
        for record in records:
            by_owner = isinstance(record, OwnerSignedRecord)
            if by_owner not in signers:
                signers[by_owner] = self._create_record_signer(by_owner=by_owner)
            draft = record.to_draft(None if by_owner else self._identity.membership_proof)
            entries.append(signers[by_owner].sign(draft, self._fleet.replica.clock()))
        return entries

    def decrypt_shared_secret(self, subject: str) -> bytes | None:
        """Return the secret shared with this machine under `subject`, or None."""
        shared_secrets = self._fleet.log.state.shared_secrets
        ciphertext = shared_secrets.get((self._identity.machine_id, subject), "")
        return self._identity.hpke_key.decrypt(bytes.fromhex(ciphertext), subject)

    def decrypt_targets(self) -> list[bytes]:
        """Return the serialized notification targets that this machine can decrypt, by name."""
        owner = self._identity.owner
        plaintexts = (
            owner.hpke_key.decrypt(bytes.fromhex(record.ciphertext), TARGET_PURPOSE)
            if owner
            else self.decrypt_shared_secret(entry_id)
            for _, (_, entry_id, record) in sorted(self._fleet.log.state.targets.items())
        )
        return list(filter(None, plaintexts))

    def find_link(self, calendar_id: str) -> CalendarLink | None:
        """Return the link of `calendar_id`, or None if this machine was not given its key."""
        if self._identity.owner:
            return self._identity.owner.derive_link(calendar_id, with_ticket=True)
        secret = self.decrypt_shared_secret(calendar_id)
        return parse_link(secret.decode()) if secret else None

    def _create_record_signer(self, *, by_owner: bool) -> EntrySigner:
        key = self._identity.require_owner().signer if by_owner else self._identity.signer
        log = self._fleet.log
        highest_stamp = log.state.get_highest_stamp(key.address)
        return EntrySigner(log.id, key, by_owner=by_owner, highest_stamp=highest_stamp)
