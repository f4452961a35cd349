"""Public-key encryption with HPKE (RFC 9180): X25519, HKDF-SHA256 and AES-256-GCM.

A ciphertext does not authenticate its sender, so the enclosing message must be signed. `purpose`
is authenticated, so a ciphertext created for one purpose fails to decrypt for another.
"""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def encrypt_for_recipient(recipient_key: str, plaintext: bytes, purpose: str) -> bytes:
    """Encrypt `plaintext` for `recipient_key`, the `public_key` of an `HpkeKeyPair`."""
    public_key = X25519PublicKey.from_public_bytes(bytes.fromhex(recipient_key))
    return _SUITE.encrypt(plaintext, public_key, info=purpose.encode())


def is_valid_public_key(public_key: str) -> bool:
    """Return whether `public_key` is a hex X25519 key that is not a low-order point."""
    try:
        X25519PrivateKey.generate().exchange(
            X25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
        )
    except ValueError:
        return False
    return True


class HpkeKeyPair:
    """An X25519 key pair whose private key is the 32-byte `secret`."""

    def __init__(self, secret: bytes) -> None:
        self._private_key = X25519PrivateKey.from_private_bytes(secret)
        self.public_key = self._private_key.public_key().public_bytes_raw().hex()

    def decrypt(self, ciphertext: bytes, purpose: str) -> bytes | None:
        """Return the plaintext, or None if `ciphertext` is for another key or `purpose`."""
        try:
            return _SUITE.decrypt(ciphertext, self._private_key, info=purpose.encode())
        except InvalidTag:
            return None
