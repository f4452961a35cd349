"""Notification targets, which the owner sets once and encrypts for each machine."""

import re

from rota.errors import BadInputError, LimitError, NotFoundError
from rota.host.clock import get_local_zone
from rota.host.paths import validate_name
from rota.model.policy import DailyWindow
from rota.recurrence import get_zone
from rota.v1.notice_pb2 import Target
from rota_sync.crypto.hpke import encrypt_for_recipient
from rota_sync.fleet.keyring import Keyring
from rota_sync.fleet.records import TARGET_PURPOSE, TargetEditRecord
from rota_sync.fleet.writer import FleetWriter

# Every notification is sent to each target.
MAX_TARGETS = 20
# Allows a webhook URL with several tokens, and still fits a fleet log field when encrypted.
MAX_URL_BYTES = 3_000

_URL_PATTERN = re.compile(r"([A-Za-z][A-Za-z0-9+]{0,30})://.*")


def list_targets(keyring: Keyring) -> list[Target]:
    """Return the targets that this machine can decrypt, including their secret URLs."""
    return list(map(Target.FromString, keyring.decrypt_targets()))


def redact_target(target: Target) -> Target:
    # Several services put their token in the host component, so only the scheme is safe.
    url = f"{target.url.partition('://')[0]}://…"
    return Target(name=target.name, url=url, night=target.night, zone=target.zone)


def put_target(writer: FleetWriter, target: Target) -> None:
    """Validate `target` and add it, replacing any target of the same name."""
    owner = writer.fleet.identity.require_owner()
    validate_name(target.name, kind="target")
    if not _URL_PATTERN.fullmatch(target.url) or len(target.url.encode()) > MAX_URL_BYTES:
        raise BadInputError(
            f"A target is an Apprise URL of up to {MAX_URL_BYTES:,} bytes, such as "
            "ntfys://ntfy.sh/TOPIC.",
            field="url",
        )
    zone = target.zone or get_local_zone()
    get_zone(zone)
    night_hours = target.night and str(DailyWindow.parse(target.night, field="night"))
    if (
        len({target.name, *(existing.name for existing in list_targets(writer.keyring))})
        > MAX_TARGETS
    ):
        raise LimitError(f"There can be {MAX_TARGETS} notification targets. Remove one.")
    secret = Target(name=target.name, url=target.url, night=night_hours, zone=zone)
    public_key = owner.hpke_key.public_key
    ciphertext = encrypt_for_recipient(public_key, secret.SerializeToString(), TARGET_PURPOSE)
    _write_target(writer, target.name, ciphertext.hex())


def remove_target(writer: FleetWriter, name: str) -> None:
    writer.fleet.identity.require_owner()
    if all(target.name != name for target in list_targets(writer.keyring)):
        raise NotFoundError(f"There is no target {name[:80]!r}. `rota notify list` names them.")
    _write_target(writer, name, "")


def _write_target(writer: FleetWriter, name: str, ciphertext: str) -> None:
    fleet = writer.fleet
    newest_version = fleet.log.state.targets.get(name)
    replaced_id = newest_version.entry_id if newest_version else ""
    writer.append_records([TargetEditRecord(name, ciphertext, replaced_id, fleet.local_machine.id)])
