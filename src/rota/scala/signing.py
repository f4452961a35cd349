"""Signing and verification. Only this module constructs a `VerifiedEntry`.

An entry is valid when it has an id and a type, its signed text is within the size limit, `pub`
is a compressed secp256k1 key whose address is the author, and `sig` is that key's low-S
signature over SHA-256 of the signed text.
"""

import os
import secrets
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from hashlib import sha256
from typing import Self

from btclib_secp256k1 import dsa, keys

from rota.scala.canonical_json import BadEntryError, normalize_payload
from rota.scala.entry import MAX_SIGNED_BYTES, Entry, Payload, Stamp

# The order of secp256k1's group (SEC 2, section 2.4.1). A private key lies between 0 and it.
GROUP_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141

# Below this, starting a thread costs more than it saves.
_MIN_ENTRIES_PER_THREAD = 64
# Beyond this, threads mostly wait for the GIL.
_MAX_THREADS = 4

# A digest, an uncompressed public key, and the signature's r and s.
_SignatureCheck = tuple[bytes, bytes, bytes]


class VerifiedEntry(Entry):
    """An entry whose signature has been verified."""

    __slots__ = ()


class SigningKey:
    """A secp256k1 private key: an identity, or an invite's ticket."""

    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        public_key = keys.pubkey_from_prvkey(secret)
        self.pub = public_key.hex()
        self.address = derive_address(public_key)

    @classmethod
    def generate(cls) -> Self:
        return cls((1 + secrets.randbelow(GROUP_ORDER - 1)).to_bytes(32))

    def __repr__(self) -> str:
        return f"Signer({self.address})"

    def sign_text(self, text: bytes) -> str:
        """Return r and s in hex. The nonce is RFC 6979's, so signatures are reproducible."""
        return dsa.sign(sha256(text).digest(), self.secret, compact=True, verify=False).hex()

    def sign(self, entry_id: str, entry_type: str, stamp: Stamp, payload: Payload) -> VerifiedEntry:
        """Return a signed entry, or raise BadEntryError if peers would reject it."""
        unsigned = Entry(entry_id, entry_type, *stamp, self.address, payload, self.pub)
        # The round trip applies the peers' limits and deep-copies the caller's payload.
        entry, text = _normalize_for_signing(Entry.parse(unsigned.to_wire()))
        return VerifiedEntry(*entry[:-1], self.sign_text(text))


def derive_address(public_key: bytes) -> str:
    return "0x" + sha256(public_key).digest()[-20:].hex()


def is_signed_by(address: str, text: bytes, *, pub: str, sig: str) -> bool:
    """Return whether `sig` is a low-S signature over `text` by the key with `address`."""
    try:
        return _verify_signature(_build_signature_check(address, text, pub, sig))
    except BadEntryError:
        return False


def verify_entry(entry: Entry) -> VerifiedEntry:
    """Return the entry as verified, or raise `BadEntryError`."""
    (result,) = verify_batch([entry])
    if isinstance(result, BadEntryError):
        raise result
    return result


def verify_batch(entries: Iterable[Entry]) -> list[VerifiedEntry | BadEntryError]:
    """Verify `entries` in parallel. Return one entry or error for each, in input order."""
    results: list[VerifiedEntry | BadEntryError] = []
    checks: list[_SignatureCheck] = []
    result_indexes: list[int] = []
    for received in entries:
        try:
            entry, text = _normalize_for_signing(received)
            checks.append(_build_signature_check(entry.author, text, entry.pub, entry.sig))
        except BadEntryError as error:
            results.append(error)
        else:
            result_indexes.append(len(results))
            results.append(VerifiedEntry._make(entry))
    for index, is_valid in zip(result_indexes, _verify_signatures(checks), strict=True):
        if not is_valid:
            results[index] = BadEntryError("The signature does not match the entry.")
    return results


def load_verified_entry(wire: bytes) -> VerifiedEntry:
    """Parse the output of `VerifiedEntry.to_wire` from local storage, without verification."""
    return VerifiedEntry._from_wire(wire)


def _normalize_for_signing(entry: Entry) -> tuple[Entry, bytes]:
    """Return `entry` without the variations that its signature ignores, and its signed text."""
    if not entry.id or not entry.type:
        raise BadEntryError("An entry needs an id and a type.")
    if len(entry.sig) == 129:
        # Both of Scala's engines ignore one surplus digit.
        entry = entry._replace(sig=entry.sig[:128])
    body, payload_text = normalize_payload(entry.body)
    try:
        text = entry._build_signed_prefix() + payload_text
    except UnicodeEncodeError as error:
        raise BadEntryError("An entry's id, type and author must be valid Unicode.") from error
    if len(text) > MAX_SIGNED_BYTES:
        raise BadEntryError(
            f"An entry may sign at most {MAX_SIGNED_BYTES} bytes; this has {len(text)}. Shorten it."
        )
    return (entry if body is entry.body else entry._replace(body=body)), text


def _build_signature_check(address: str, text: bytes, pub: str, sig: str) -> _SignatureCheck:
    try:
        key, key_address = _parse_public_key(pub)
        signature = bytes.fromhex(sig)
    except ValueError as error:
        raise BadEntryError("`pub` must be a compressed key and `sig` a signature.") from error
    if len(signature) != 64 or len(sig) != 128:
        raise BadEntryError("`sig` must have 128 hex digits.")
    if key_address != address:
        raise BadEntryError("The address of `pub` does not match the entry's author.")
    return sha256(text).digest(), key, signature


@lru_cache(maxsize=1024)
def _parse_public_key(pub: str) -> tuple[bytes, str]:
    encoded = bytes.fromhex(pub)
    if len(pub) != 66 or len(encoded) != 33:
        raise ValueError("`pub` must be a compressed public key of 66 hex digits.")
    # Decompressing costs a square root, so it is done once per key and not per signature.
    return keys.reserialize(encoded, compressed=False), derive_address(encoded)


def _verify_signature(check: _SignatureCheck) -> bool:
    try:
        # libsecp256k1 itself refuses a high S.
        return dsa.verify(*check, compact=True)
    except ValueError:  # r or s is not below the group order.
        return False


def _verify_signatures(checks: Sequence[_SignatureCheck]) -> list[bool]:
    thread_count = min(os.cpu_count() or 1, _MAX_THREADS, len(checks) // _MIN_ENTRIES_PER_THREAD)
    if thread_count < 2:
        return list(map(_verify_signature, checks))
    # The library releases the GIL, and all Python-level work was done beforehand.
    batch_size = -(-len(checks) // thread_count)
    batches = [checks[start : start + batch_size] for start in range(0, len(checks), batch_size)]
    with ThreadPoolExecutor(thread_count) as pool:
        batch_results = pool.map(lambda batch: list(map(_verify_signature, batch)), batches)
        return [is_valid for batch_result in batch_results for is_valid in batch_result]
