"""Scala's frame format: `nonce | tag | ciphertext`, under AES-256-GCM with the calendar's key."""

import os
import re

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12
_HEADER_BYTES = _NONCE_BYTES + 16
# Scala rejects shorter frames.
MIN_FRAME_BYTES = 44

# Scala parses each character pair with C's strtol. Its keys are UUIDs, so a dash is a minus sign.
_HEX_PREFIX_PATTERN = re.compile(r" ?([+-]?[0-9a-fA-F]+)")


def derive_aes_key(key: str) -> bytes:
    matches = (_HEX_PREFIX_PATTERN.match(key[start : start + 2]) for start in range(0, 64, 2))
    return bytes(int(match[1], 16) % 256 if match else 0 for match in matches)


class FrameCipher:
    """Encrypts and decrypts the frames of one log."""

    def __init__(self, key: str) -> None:
        self._aes_gcm = AESGCM(derive_aes_key(key))

    def encrypt(self, plaintext: bytes) -> bytes:
        # Random, because the apps' nonce derived from the entry id repeats across plaintexts.
        nonce = os.urandom(_NONCE_BYTES)
        ciphertext_and_tag = self._aes_gcm.encrypt(nonce, plaintext, None)
        return nonce + ciphertext_and_tag[-16:] + ciphertext_and_tag[:-16]

    def decrypt(self, frame: bytes) -> bytes | None:
        """Return the plaintext of `frame`, or None if it is too short or fails authentication."""
        if len(frame) < MIN_FRAME_BYTES:
            return None
        nonce, tag = frame[:_NONCE_BYTES], frame[_NONCE_BYTES:_HEADER_BYTES]
        try:
            return self._aes_gcm.decrypt(nonce, frame[_HEADER_BYTES:] + tag, None)
        except InvalidTag:
            return None
