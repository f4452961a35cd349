"""The record types of the fleet log, and its admission rules.

Each entry is validated in isolation, so admission is independent of arrival order:

1. Its id certifies it for this fleet's log, and its stamp is within limits.
2. Its payload has the fields and types of a known record.
3. An `OwnerSignedRecord` is signed by the owner. A `MachineSignedRecord` includes its author's
   membership proof and has no machine field, so it can only describe its author.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, ClassVar, Self

from rota.calendar.entries.ids import MAX_TIME_MS, has_valid_id
from rota.calendar.entries.signer import EntryDraft, is_within_limits
from rota.errors import BadInputError
from rota.host.paths import validate_name
from rota.model.notice import Notice, NoticeKind
from rota.scala import VerifiedEntry
from rota.serialization import Key, RecordCodec
from rota_sync.addresses import MAX_ADDRESSES, NetworkAddress
from rota_sync.crypto.hpke import is_valid_public_key
from rota_sync.crypto.membership_proof import MembershipProof, is_valid_proof

# Sized for an encrypted target or a notice's text. Other fields are much shorter.
MAX_TEXT_CHARS = 8_000
# HPKE purpose of a target encrypted for the owner. A shared secret uses its subject as the purpose.
TARGET_PURPOSE = "target"


class MachineRole(StrEnum):
    AGENT = "agent"
    BRIDGE = "bridge"
    OWNER = "owner"


@dataclass(frozen=True)
class FleetRecord:
    """The payload of a fleet log entry whose entry type is `type`."""

    type: ClassVar[str]

    def validate(self) -> None:
        """Raise BadInputError or ValueError if a field has an invalid value."""

    def to_draft(self, proof: MembershipProof | None = None) -> EntryDraft:
        payload = _CODECS[type(self)].to_dict(self)
        return EntryDraft(self.type, payload | {"pass": list(proof)} if proof else payload)


class OwnerSignedRecord(FleetRecord):
    """A record that only the owner's key may sign."""


class MachineSignedRecord(FleetRecord):
    """A record that a machine signs about itself."""


@dataclass(frozen=True)
class MachineAddedRecord(OwnerSignedRecord):
    type = "rota.machine"
    machine_id: Annotated[str, Key("machine")]
    name: Annotated[str, Key("name")]
    role: Annotated[str, Key("role")]
    address: Annotated[str, Key("address")]

    def validate(self) -> None:
        MachineRole(self.role)


@dataclass(frozen=True)
class KeyPinRecord(OwnerSignedRecord):
    """Pins the key that a machine joined with, which invalidates any reuse of its token."""

    type = "rota.machine.pin"
    machine_id: Annotated[str, Key("machine")]
    signer_address: Annotated[str, Key("signer")]


@dataclass(frozen=True)
class MachineRemovedRecord(OwnerSignedRecord):
    type = "rota.machine.remove"
    machine_id: Annotated[str, Key("machine")]


@dataclass(frozen=True)
class GrantRecord(OwnerSignedRecord):
    """Grants a session's offer. The fields define the trust anchors of the calendar."""

    type = "rota.grant"
    calendar_id: Annotated[str, Key("calendar")]
    machine_id: Annotated[str, Key("machine")]
    session_name: Annotated[str, Key("name")]
    serial: Annotated[int, Key("serial")]
    session_address: Annotated[str, Key("session")]
    first_wall_ms: Annotated[int, Key("first_wall")]
    # The session claims only once this many entries are stored, so it never runs without a policy.
    initial_entry_count: Annotated[int, Key("size")]


@dataclass(frozen=True)
class RevocationRecord(OwnerSignedRecord):
    type = "rota.revoke"
    calendar_id: Annotated[str, Key("calendar")]


@dataclass(frozen=True)
class TargetRecord(OwnerSignedRecord):
    """A notification target, encrypted for the owner. An empty `ciphertext` removes it."""

    type = "rota.target"
    name: Annotated[str, Key("name")]
    ciphertext: Annotated[str, Key("box")]


@dataclass(frozen=True)
class TargetEditRecord(TargetRecord):
    """The written form of `TargetRecord`. Admission does not require the two additional fields."""

    # The id of the target's newest entry known to the writer, and the writer's machine id.
    replaced_entry_id: Annotated[str, Key("replaces")]
    machine_id: Annotated[str, Key("machine")]


@dataclass(frozen=True)
class SharedSecretRecord(OwnerSignedRecord):
    """A secret encrypted for `machine_id`. `subject` is a calendar id or a target's entry id."""

    type = "rota.share"
    machine_id: Annotated[str, Key("machine")]
    subject: Annotated[str, Key("subject")]
    ciphertext: Annotated[str, Key("box")]


@dataclass(frozen=True)
class DismissalRecord(OwnerSignedRecord):
    type = "rota.dismiss"
    notice_ids: Annotated[list[str], Key("notices")]


@dataclass(frozen=True)
class HelloRecord(MachineSignedRecord):
    type = "rota.hello"
    hpke_public_key: Annotated[str, Key("box_key")]
    addresses: Annotated[list[str], Key("addresses")]

    def validate(self) -> None:
        if not is_valid_public_key(self.hpke_public_key) or len(self.addresses) > MAX_ADDRESSES:
            raise ValueError
        for address in self.addresses:
            NetworkAddress.parse_reachable(address)


@dataclass(frozen=True)
class SessionRecord(MachineSignedRecord):
    """A session and its open offer: the `address` that it will use in its next calendar.

    The calendar id is derived from `serial`. An unused offer always exists, so the owner can move
    a session to a new calendar while its machine is offline. Grants with a serial below
    `first_serial` belong to a previous session of the same name.
    """

    type = "rota.session"
    name: Annotated[str, Key("name")]
    agent: Annotated[str, Key("agent")]
    cage: Annotated[str, Key("cage")]
    cost_note: Annotated[str, Key("cost_note")]
    first_serial: Annotated[int, Key("since")]
    serial: Annotated[int, Key("serial")]
    address: Annotated[str, Key("address")]
    is_withdrawn: Annotated[bool, Key("withdrawn")] = False

    def validate(self) -> None:
        validate_name(self.name, kind="session")


@dataclass(frozen=True)
class NoticeRecord(MachineSignedRecord):
    """A notice reported by the signing machine."""

    type = "rota.notice"
    id: Annotated[str, Key("id")]
    kind: Annotated[str, Key("kind")]
    session: Annotated[str, Key("session")]
    routine: Annotated[str, Key("routine")]
    at_ms: Annotated[int, Key("at_ms")]
    title: Annotated[str, Key("title")]
    text: Annotated[str, Key("text")]

    def validate(self) -> None:
        NoticeKind(self.kind)

    @classmethod
    def from_notice(cls, notice: Notice) -> Self:
        return cls(
            id=notice.id,
            kind=notice.kind.value,
            session=notice.session,
            routine=notice.routine,
            at_ms=notice.at_ms,
            title=notice.title,
            text=notice.text,
        )

    def to_notice(self) -> Notice:
        return Notice(
            id=self.id,
            kind=NoticeKind(self.kind),
            session=self.session,
            routine=self.routine,
            at_ms=self.at_ms,
            title=self.title,
            text=self.text,
        )


_RECORD_CLASSES = {
    record_class.type: record_class
    for base_class in (OwnerSignedRecord, MachineSignedRecord)
    for record_class in base_class.__subclasses__()
}


_CODECS: dict[type[FleetRecord], RecordCodec[FleetRecord]] = {
    record_class: RecordCodec(record_class)
    for record_class in (*_RECORD_CLASSES.values(), TargetEditRecord)
}


def parse_record(entry: VerifiedEntry) -> FleetRecord:
    """Deserialize the payload of the admitted `entry`."""
    codec = _CODECS[_RECORD_CLASSES[entry.type]]
    return codec.from_dict({key: entry.payload[key] for key in codec.types_by_key})


def parse_membership_proof(entry: VerifiedEntry) -> MembershipProof:
    return MembershipProof(*entry.payload["pass"])


def get_rejection_reason(entry: VerifiedEntry, *, fleet_id: str, owner_address: str) -> str:
    """Return the reason that `entry` is rejected, or an empty string if it is admitted."""
    by_owner = entry.author == owner_address
    if not has_valid_id(fleet_id, entry) or not is_within_limits(entry.stamp, by_owner=by_owner):
        return "its id or stamp is invalid for this fleet"
    record_class = _RECORD_CLASSES.get(entry.type)
    if record_class is None or not _is_well_formed(entry, record_class):
        return "it is not a record of the fleet log, or one of its fields is too long"
    if by_owner != issubclass(record_class, OwnerSignedRecord):
        return "its author may not write this record type"
    if not by_owner and not _has_valid_proof(entry, fleet_id, owner_address):
        return "its author is not a machine that the owner added"
    return ""


def _is_well_formed(entry: VerifiedEntry, record_class: type[FleetRecord]) -> bool:
    types_by_key = _CODECS[record_class].types_by_key
    if not all(
        _matches_type(entry.payload.get(key), expected_type)
        for key, expected_type in types_by_key.items()
    ):
        return False
    try:
        parse_record(entry).validate()
    except (BadInputError, ValueError):
        return False
    return True


def _matches_type(value: Any, expected_type: object) -> bool:
    if expected_type == list[str]:
        return isinstance(value, list) and all(_matches_type(item, str) for item in value)
    if expected_type is str:
        return isinstance(value, str) and len(value) <= MAX_TEXT_CHARS
    return type(value) is expected_type and 0 <= value <= MAX_TIME_MS


def _has_valid_proof(entry: VerifiedEntry, fleet_id: str, owner_address: str) -> bool:
    proof_fields: Any = entry.payload.get("pass")
    return (
        _matches_type(proof_fields, list[str])
        and len(proof_fields) == len(MembershipProof._fields)
        and is_valid_proof(
            MembershipProof(*proof_fields),
            fleet_id=fleet_id,
            owner_address=owner_address,
            signer_address=entry.author,
        )
    )
