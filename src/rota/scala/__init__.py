"""Scala's calendar format: entries, signatures, invites and the fold. No I/O."""

from rota.scala.canonical_json import BadEntryError, encode_canonical, is_portable, round_portably
from rota.scala.entry import (
    MAX_ENTRY_BYTES,
    MAX_NESTING,
    MAX_SIGNED_BYTES,
    Entry,
    Payload,
    SortKey,
    Stamp,
    get_text_field,
)
from rota.scala.fold import EVENT_TYPES, Fold, FoldUpdate, fold_entries
from rota.scala.invites import build_claim_payload, build_claim_text
from rota.scala.log_reader import LogItem, read_log, select_first_by_id
from rota.scala.settings import SETTINGS_TYPES, CalendarSettings, SettingChange
from rota.scala.signing import (
    SigningKey,
    VerifiedEntry,
    derive_address,
    is_signed_by,
    load_verified_entry,
    verify_batch,
    verify_entry,
)

__all__ = [
    "EVENT_TYPES",
    "MAX_ENTRY_BYTES",
    "MAX_NESTING",
    "MAX_SIGNED_BYTES",
    "SETTINGS_TYPES",
    "BadEntryError",
    "CalendarSettings",
    "Entry",
    "Fold",
    "FoldUpdate",
    "LogItem",
    "Payload",
    "SettingChange",
    "SigningKey",
    "SortKey",
    "Stamp",
    "VerifiedEntry",
    "build_claim_payload",
    "build_claim_text",
    "derive_address",
    "encode_canonical",
    "fold_entries",
    "get_text_field",
    "is_portable",
    "is_signed_by",
    "load_verified_entry",
    "read_log",
    "round_portably",
    "select_first_by_id",
    "verify_batch",
    "verify_entry",
]
