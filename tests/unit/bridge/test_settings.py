"""Loading, environment overrides and validation of the bridge's settings."""

import pytest

from rota.errors import BadInputError, RefusedError, StorageError
from rota.host.paths import Home
from rota.host.services import BRIDGE_VARIABLES
from rota.supervisor import service_selection
from rota.v1.bridge_pb2 import FeedSettings, LoamSettings, Overview, WakuSettings
from rota_bridge.feed import links, server
from rota_bridge.settings import SettingsStore
from rota_bridge.transports import loam, waku

ENVIRONMENT = {
    "ROTA_FEED": "0.0.0.0:7394",
    "ROTA_FEED_URL": "https://rota.example.org/calendars/",
    "ROTA_FEED_BEHIND_PROXY": "1",
    "ROTA_LOAM": "fd00::1",
    "ROTA_LOAM_PEERS": "fd00::2, [fd00::3]:7400",
    "ROTA_WAKU": "http://waku:8645",
    "ROTA_WATCH": "10m",
}


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def test_components_are_disabled_by_default(home, monkeypatch):
    for variable in (*BRIDGE_VARIABLES.values(), service_selection.ONE_PASS_VARIABLE):
        monkeypatch.delenv(variable, raising=False)
    assert not SettingsStore(home.bridge_settings, {}).current.ListFields()
    assert (
        service_selection.select_optional_services(home, "agent"),
        service_selection.select_optional_services(home, "bridge"),
    ) == (
        [],
        ["bridge"],
    )
    monkeypatch.setenv("ROTA_WAKU", "http://waku:8645")
    assert service_selection.select_optional_services(home, "agent") == ["bridge"]


def test_environment_configures_all_components_and_links_persist(home):
    settings = SettingsStore(home.bridge_settings, ENVIRONMENT)
    current = settings.current
    assert list(map(str, loam.LoamConfig.from_settings(current.loam).peers)) == [
        "[fd00::2]:7392",
        "[fd00::3]:7400",
    ]
    assert (current.waku.url, settings.alert_delay_ms) == ("http://waku:8645", 600_000)
    url = links.build_feed_links(current.feed, settings.feed_secret, []).url
    assert url.startswith("https://rota.example.org/calendars/")
    reloaded = SettingsStore(home.bridge_settings, ENVIRONMENT)
    assert links.authorize_request(url.partition(".org")[2].encode(), reloaded.feed_secret) == "all"
    with pytest.raises(RefusedError, match="ROTA_WAKU"):
        reloaded.require_no_override("waku")


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("", "cannot be read"),
        ("[1]", "cannot be read"),
        ('{"format": 1, "settings": {"feed": {}}}', "cannot be read"),
        ('{"format": 2, "novelty": 1}', "Upgrade Rota"),
    ],
)
def test_corrupt_or_newer_file_is_rejected_and_unmodified(home, text, expected_error):
    home.bridge_settings.parent.mkdir()
    home.bridge_settings.write_text(text)
    with pytest.raises(StorageError, match=expected_error):
        SettingsStore(home.bridge_settings, ENVIRONMENT)
    assert home.bridge_settings.read_text() == text


@pytest.mark.parametrize(
    ("component", "settings", "expected_error"),
    [
        (server, FeedSettings(listen="0.0.0.0:7394"), "unencrypted"),
        (server, FeedSettings(listen="127.0.0.1:99999"), "not an IP address"),
        (server, FeedSettings(listen="127.0.0.1:0", url="ftp://x"), "must be http or https"),
        (server, FeedSettings(listen="127.0.0.1:0", certificate=__file__), "not a pair"),
        (server, FeedSettings(listen="127.0.0.1:0", key=__file__), "requires a certificate"),
        (loam, LoamSettings(listen="127.0.0.1"), "No peer is allowed"),
        (loam, LoamSettings(listen="::", networks=["fd00::/64"]), "wildcard address"),
        (loam, LoamSettings(listen="127.0.0.1", networks=["0.0.0.0/0"]), "prefix length"),
        (loam, LoamSettings(listen="127.0.0.1", peers=["::1"]), "cannot be dialled"),
        (waku, WakuSettings(url="127.0.0.1:8645"), "must be http or https"),
        (waku, WakuSettings(url="http://me:secret@127.0.0.1"), "without credentials"),
    ],
)
def test_invalid_settings_are_rejected_with_hint(component, settings, expected_error):
    with pytest.raises(BadInputError, match=expected_error):
        component.validate_settings(settings, Overview())
