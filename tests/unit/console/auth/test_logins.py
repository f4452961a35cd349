from contextlib import closing

import pytest

from rota.errors import BadInputError
from rota_console.auth.logins import LINK_LIFETIME_MS, LOGIN_LIFETIME_MS, LoginStore
from rota_console.web.address import SiteAddress


@pytest.fixture
def login_store(tmp_path):
    with closing(LoginStore(tmp_path / "logins.db")) as store:
        store.set_port(7393)
        yield store


def log_in(store):
    return store.redeem_token(store.create_link_token(now_ms=0), browser="Firefox", now_ms=1)


def test_links_and_logins_expire(login_store):
    assert not login_store.redeem_token(
        login_store.create_link_token(now_ms=0), browser="", now_ms=LINK_LIFETIME_MS
    )
    login_id = log_in(login_store).login_id
    assert login_store.is_active(login_id, now_ms=LOGIN_LIFETIME_MS)
    assert not login_store.is_active(login_id, now_ms=LOGIN_LIFETIME_MS + 1)


def test_port_change_revokes_logins(login_store):
    login_id = log_in(login_store).login_id
    login_store.set_port(7393)
    assert login_store.is_active(login_id, now_ms=2)
    login_store.set_port(40_000)
    assert not login_store.is_active(login_id, now_ms=2)


def test_store_contains_no_plaintext_secret(login_store, tmp_path):
    credentials = log_in(login_store)
    stored_bytes = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert credentials.login_id.encode() in stored_bytes
    assert credentials.cookie_secret.encode() not in stored_bytes
    assert credentials.path_secret.encode() not in stored_bytes


@pytest.mark.parametrize(
    ("host", "external_url", "url", "accepted_host", "rejected_host"),
    [
        ("127.0.0.1", "", "http://127.0.0.1:7393", "localhost:7393", "127.0.0.1:7394"),
        ("::1", "", "http://[::1]:7393", "[::1]:7393", "example.org:7393"),
        ("100.64.0.1", "", "http://100.64.0.1:7393", "100.64.0.1:7393", "localhost:7393"),
        ("0.0.0.0", "", "http://127.0.0.1:7393", "127.0.0.1:7393", "0.0.0.0:7393"),
        ("0.0.0.0", "https://Rota.example:443/", "https://rota.example", "rota.example", ""),
    ],
)
def test_address_derives_url_and_accepted_hosts(
    host, external_url, url, accepted_host, rejected_host
):
    site_address = SiteAddress.from_listener(host, 7393, external_url=external_url)
    assert site_address.url == url
    assert site_address.accepts_host(accepted_host)
    assert not site_address.accepts_host(rejected_host)


@pytest.mark.parametrize(
    "external_url", ["rota.example", "ftp://a", "https://a/rota", "http://a:x"]
)
def test_invalid_external_url_is_rejected(external_url):
    with pytest.raises(BadInputError, match="ROTA_CONSOLE_URL"):
        SiteAddress.from_listener("127.0.0.1", 7393, external_url=external_url)
