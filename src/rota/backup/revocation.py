"""Prevents a restore from reactivating console logins and feed links revoked after the backup."""

import secrets
from contextlib import suppress
from pathlib import Path

from google.protobuf import json_format

from rota.backup import archive_format
from rota.host.files import write_durably
from rota.host.paths import Home
from rota.host.services import BRIDGE_SETTINGS_FILE, LOGIN_STORE_FILE
from rota.v1.bridge_pb2 import StoredBridgeSettings

_FEED_SECRET_BYTES = 32


def revoke_logins(staged_console: Path) -> bool:
    """Delete the staged login store. Returns whether the backup had one."""
    login_store = staged_console / LOGIN_STORE_FILE
    had_login_store = login_store.exists()
    login_store.unlink(missing_ok=True)
    return had_login_store


def replace_feed_secret(home: Home, staged_sync: Path, staged_bridge: Path) -> bool:
    """Set the staged bridge's feed secret to the current one in `home`, or else to a new one.

    Returns whether the secret is new, so that subscribers need new links.
    """
    staged_path = staged_bridge / BRIDGE_SETTINGS_FILE
    staged = _read_settings(staged_path)
    if not staged.feed_secret:
        return False
    current_secret = ""
    with suppress(OSError):
        staged_identity = (staged_sync / archive_format.IDENTITY_PATH.name).read_bytes()
        if (home.root / archive_format.IDENTITY_PATH).read_bytes() == staged_identity:
            current_secret = _read_settings(home.bridge_settings).feed_secret
    staged.feed_secret = current_secret or secrets.token_hex(_FEED_SECRET_BYTES)
    write_durably(staged_path, json_format.MessageToJson(staged).encode())
    return not current_secret


def _read_settings(path: Path) -> StoredBridgeSettings:
    """Parse the bridge settings at `path`. Returns empty settings if it is absent or invalid."""
    try:
        return json_format.Parse(path.read_bytes(), StoredBridgeSettings())
    except (OSError, ValueError, json_format.ParseError):
        return StoredBridgeSettings()
