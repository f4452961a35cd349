"""The bridge's settings: the settings file, overridden by environment variables."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

from google.protobuf import json_format

from rota.errors import BadInputError, RefusedError, StorageError
from rota.host.files import write_durably
from rota.host.services import BRIDGE_VARIABLES
from rota.recurrence import parse_duration
from rota.v1.bridge_pb2 import BridgeSettings, StoredBridgeSettings

ComponentName = Literal["feed", "loam", "waku", "watch"]
COMPONENT_NAMES: tuple[ComponentName, ...] = get_args(ComponentName)

FORMAT_VERSION = 1
# Longer than a reboot, and than the mesh's reconnection delay.
DEFAULT_ALERT_DELAY_MS = 120_000
_SECRET_BYTES = 32


class SettingsStore:
    """Reads and writes the settings file. Environment variables override whole components."""

    def __init__(self, path: Path, environment: Mapping[str, str]) -> None:
        self._path = path
        self._stored = _read_settings_file(path)
        self._overrides = parse_environment(environment)
        if self._overrides.HasField("feed") and not self.feed_secret:
            self.rotate_feed_secret()

    @property
    def current(self) -> BridgeSettings:
        overrides, stored = self._overrides, self._stored.settings
        return BridgeSettings(
            **{
                name: get_component_settings(overrides, name)
                or get_component_settings(stored, name)
                for name in COMPONENT_NAMES
            }
        )

    @property
    def feed_secret(self) -> str:
        return self._stored.feed_secret

    @property
    def alert_delay_ms(self) -> int:
        """How long an incident must last before the owner is notified."""
        return self.current.watch.after_ms or DEFAULT_ALERT_DELAY_MS

    def get_override_variable(self, name: ComponentName) -> str:
        """Return the environment variable that overrides component `name`, or an empty string."""
        return BRIDGE_VARIABLES[name] if self._overrides.HasField(name) else ""

    def require_no_override(self, name: ComponentName) -> None:
        if variable := self.get_override_variable(name):
            raise RefusedError(
                f"The {name} settings are set by {variable}, in the environment of the bridge. "
                "Change them there."
            )

    def set_component_settings(self, name: ComponentName, component_settings: Any) -> None:
        """Store the settings of component `name`, or remove them if they are None."""
        stored_by_name = {
            component_name: get_component_settings(self._stored.settings, component_name)
            for component_name in COMPONENT_NAMES
        }
        settings = BridgeSettings(**stored_by_name | {name: component_settings})
        has_feed = settings.HasField("feed") or self._overrides.HasField("feed")
        self._save(settings, (self.feed_secret or _generate_secret()) if has_feed else "")

    def rotate_feed_secret(self) -> None:
        self._save(self._stored.settings, _generate_secret())

    def _save(self, settings: BridgeSettings, feed_secret: str) -> None:
        stored = StoredBridgeSettings(
            format=FORMAT_VERSION, settings=settings, feed_secret=feed_secret
        )
        try:
            if settings.ListFields() or feed_secret:
                write_durably(self._path, json_format.MessageToJson(stored).encode())
            else:
                # The supervisor starts the bridge if this file exists.
                self._path.unlink(missing_ok=True)
        except OSError as error:
            raise StorageError(
                f"{self._path} cannot be written: {error.strerror}. Nothing was changed."
            ) from None
        self._stored = stored


def get_component_settings(settings: BridgeSettings, name: ComponentName) -> Any:
    """Return the settings of component `name`, or None if they are unset."""
    return getattr(settings, name) if settings.HasField(name) else None


def parse_environment(environment: Mapping[str, str]) -> BridgeSettings:
    def get_variable(name: ComponentName, suffix: str = "") -> str:
        return environment.get(BRIDGE_VARIABLES[name] + suffix, "").strip()

    def is_enabled(name: ComponentName, suffix: str) -> bool:
        return get_variable(name, suffix).lower() in ("1", "true", "yes", "on")

    settings = BridgeSettings()
    if get_variable("feed") not in ("", "off"):
        feed = settings.feed
        feed.listen, feed.url = get_variable("feed"), get_variable("feed", "_URL")
        feed.certificate, feed.key = get_variable("feed", "_CERT"), get_variable("feed", "_KEY")
        feed.behind_proxy, feed.actions = (
            is_enabled("feed", "_BEHIND_PROXY"),
            is_enabled("feed", "_ACTIONS"),
        )
    if get_variable("loam") not in ("", "off"):
        settings.loam.listen = get_variable("loam")
        settings.loam.peers.extend(get_variable("loam", "_PEERS").replace(",", " ").split())
        settings.loam.networks.extend(get_variable("loam", "_NETWORKS").replace(",", " ").split())
    try:
        if get_variable("waku") not in ("", "off"):
            settings.waku.url = get_variable("waku")
            settings.waku.rate = int(get_variable("waku", "_RATE") or 0)
    except ValueError:
        raise BadInputError(
            f"ROTA_WAKU_RATE is {get_variable('waku', '_RATE')[:50]!r}. "
            "Give a whole number of messages per second."
        ) from None
    if get_variable("watch") == "off":
        settings.watch.off = True
    elif get_variable("watch"):
        try:
            settings.watch.after_ms = parse_duration(get_variable("watch"))
        except BadInputError as error:
            raise BadInputError(f"ROTA_WATCH must be off or a duration. {error}") from None
    return settings


def _generate_secret() -> str:
    return secrets.token_hex(_SECRET_BYTES)


def _read_settings_file(path: Path) -> StoredBridgeSettings:
    stored = StoredBridgeSettings()
    try:
        json_format.Parse(path.read_bytes(), stored, ignore_unknown_fields=True)
    except FileNotFoundError:
        return stored
    except (OSError, ValueError, json_format.ParseError):
        stored.Clear()
    if stored.format > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format {stored.format}, and this Rota reads up to {FORMAT_VERSION}. "
            "It was left untouched. Upgrade Rota."
        )
    if not stored.format or stored.settings.HasField("feed") > bool(stored.feed_secret):
        raise StorageError(
            f"{path} cannot be read. Restore it, or delete it and set the bridge up again."
        )
    return stored
