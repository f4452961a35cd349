"""Derives every key of an owner or a machine from one BIP-39 mnemonic.

Signing keys use Loam's hardened BIP-32 paths, so the same mnemonic signs as the same owner in the
Scala apps. Other secrets are HMACs of the seed and a label.
"""

import hashlib
import hmac
import struct
import unicodedata
from collections.abc import Iterable
from functools import cached_property

from mnemonic import Mnemonic

from rota.errors import BadInputError
from rota.scala import SigningKey
from rota.scala.signing import GROUP_ORDER

_HARDENED_BIT = 1 << 31
_LOAM_PATH = (43, 60, 1581)


def generate_mnemonic() -> str:
    return Mnemonic("english").generate(strength=128)


def validate_mnemonic(text: str) -> str:
    """Return the mnemonic `text` in normalized form. Errors never include any part of it."""
    mnemonic_words = unicodedata.normalize("NFKD", text).lower().split()
    bip39 = Mnemonic("english")
    for position, word in enumerate(mnemonic_words, start=1):
        if word not in bip39.wordlist:
            raise BadInputError(
                f"Word {position} of the recovery phrase is invalid. Check its spelling.",
                field="words",
            )
    mnemonic = " ".join(mnemonic_words)
    if not bip39.check(mnemonic):
        raise BadInputError(
            f"These {len(mnemonic_words)} words are not a recovery phrase. Enter all 12, in order.",
            field="words",
        )
    return mnemonic


class RootKey:
    """The BIP-39 seed of `mnemonic`, from which signers and secrets are derived."""

    def __init__(self, mnemonic: str, passphrase: str = "") -> None:
        self._seed = Mnemonic.to_seed(mnemonic, passphrase)

    @cached_property
    def main_signer(self) -> SigningKey:
        """The signer that is shared by all calendars."""
        return self._derive_signer((*_LOAM_PATH, 0, 0))

    def derive_calendar_signer(self, calendar_id: str, app: str = "scala") -> SigningKey:
        """Return a signer for `calendar_id` that is unlinkable to this key's other signers."""
        account = _hash_to_path_indexes(f"loam-app:{app}")[0]
        context = _hash_to_path_indexes(f"loam-ctx:{app}:{calendar_id}")[:4]
        return self._derive_signer((*_LOAM_PATH, account, *context))

    def derive_secret(self, label: str) -> bytes:
        """Return a 32-byte secret that reveals neither the seed nor another `label`'s secret."""
        return hmac.digest(self._seed, f"rota/v1|{label}".encode(), "sha256")

    def _derive_signer(self, path: Iterable[int]) -> SigningKey:
        node = hmac.digest(b"Bitcoin seed", self._seed, "sha512")
        key, chain_code = node[:32], node[32:]
        for index in path:
            node = hmac.digest(
                chain_code, b"\0" + key + (index | _HARDENED_BIT).to_bytes(4), "sha512"
            )
            child_key = (int.from_bytes(node[:32]) + int.from_bytes(key)) % GROUP_ORDER
            key, chain_code = child_key.to_bytes(32), node[32:]
        return SigningKey(key)


def _hash_to_path_indexes(text: str) -> list[int]:
    digest = hashlib.sha256(text.encode()).digest()
    return [value & ~_HARDENED_BIT for value in struct.unpack(">8I", digest)]
