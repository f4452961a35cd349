import json
import os
import pty
import stat
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.errors import BadInputError, RefusedError, StorageError
from rota.host.services import IDENTITY_FILE, SYNC_STORE_FILE
from rota_sync import setup
from rota_sync.addresses import NetworkAddress, list_advertised_addresses, select_listen_address
from rota_sync.fleet.join_tokens import create_invitation, format_token, parse_token
from rota_sync.identity import MachineIdentity, OwnerKeys

MNEMONIC = "abandon " * 11 + "about"
OWNER = OwnerKeys(MNEMONIC)
TOKEN = format_token(create_invitation(OWNER, "crib", address="127.0.0.1:7400"))


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("ROTA_")]:
        monkeypatch.delenv(name)


def test_first_start_creates_owner_identity_with_mode_0600(tmp_path, monkeypatch):
    monkeypatch.setenv("ROTA_MACHINE", "desk")
    created_identity = setup.ensure_identity(tmp_path / "sync")
    reloaded_identity = setup.ensure_identity(tmp_path / "sync")
    assert (reloaded_identity.membership.name, reloaded_identity.owner.mnemonic) == (
        "desk",
        created_identity.owner.mnemonic,
    )
    assert created_identity.signer.address != created_identity.owner.signer.address
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "sync").iterdir()] == [0o600]


def test_secrets_are_read_from_files_and_empty_file_is_rejected(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("\n")
    (tmp_path / "words").write_text(MNEMONIC + "\n")
    monkeypatch.setenv("ROTA_WORDS_FILE", str(tmp_path / "words"))
    assert setup.ensure_identity(tmp_path / "a").owner.mnemonic == MNEMONIC
    monkeypatch.setenv("ROTA_JOIN_TOKEN_FILE", str(tmp_path / "token"))
    with pytest.raises(BadInputError, match="which is empty"):
        setup.ensure_identity(tmp_path / "b")
    (tmp_path / "token").write_text(TOKEN)
    joined_identity = setup.ensure_identity(tmp_path / "b")
    assert (joined_identity.membership.name, joined_identity.owner) == ("crib", None)
    (tmp_path / "token").unlink()
    with pytest.raises(BadInputError, match="ROTA_JOIN_TOKEN_FILE"):
        setup.ensure_identity(tmp_path / "c")


def test_existing_identity_is_never_overwritten(tmp_path):
    original_identity = setup.set_up_owner_device(tmp_path, MNEMONIC, name="desk")
    with pytest.raises(RefusedError, match="already set up, as desk"):
        setup.join_fleet(tmp_path, TOKEN)
    assert MachineIdentity.load(tmp_path).machine_id == original_identity.machine_id


@pytest.mark.parametrize("corrupt_content", [b"", b"{}", b"\xff{", b'{"formatVersion": 1}'])
def test_corrupt_identity_raises_storage_error(tmp_path, corrupt_content):
    (tmp_path / IDENTITY_FILE).write_bytes(corrupt_content)
    with pytest.raises(StorageError, match="damaged"):
        setup.ensure_identity(tmp_path)


def test_newer_format_or_missing_identity_is_rejected(tmp_path):
    (tmp_path / IDENTITY_FILE).write_text(json.dumps({"formatVersion": 2, "more": 1}))
    with pytest.raises(StorageError, match="newer"):
        setup.ensure_identity(tmp_path)
    (tmp_path / IDENTITY_FILE).rename(tmp_path / SYNC_STORE_FILE)
    with pytest.raises(StorageError, match="missing"):
        setup.ensure_identity(tmp_path)


def test_mnemonic_is_printed_only_to_terminal(tmp_path):
    setup.set_up_owner_device(tmp_path / "sync", MNEMONIC)
    command = [sys.executable, "-m", "rota_sync.setup", "recovery"]
    env = os.environ | {"ROTA_HOME": str(tmp_path)}
    piped_result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (piped_result.returncode, piped_result.stdout) == (1, "")
    master_fd, slave_fd = pty.openpty()
    subprocess.run(command, env=env, stdout=slave_fd, check=True)
    assert os.read(master_fd, 1000).decode().strip() == MNEMONIC
    os.close(master_fd)
    os.close(slave_fd)


def test_only_owner_device_token_contains_mnemonic():
    assert not parse_token(TOKEN).membership.owner_mnemonic
    assert parse_token(
        format_token(create_invitation(OWNER, "nas", as_owner=True))
    ).membership.owner_mnemonic


def test_token_parses_after_line_wrapping():
    wrapped_token = "\r\n".join(TOKEN[start : start + 70] for start in range(0, len(TOKEN), 70))
    assert parse_token(wrapped_token) == parse_token(TOKEN)


@given(st.integers(0, len(TOKEN) - 2), st.integers(0, 50), st.text(max_size=5))
def test_modified_token_is_rejected_or_parses_identically(start, deleted_length, inserted_text):
    try:
        invitation = parse_token(TOKEN[:start] + inserted_text + TOKEN[start + deleted_length :])
    except BadInputError as error:
        assert TOKEN[10:30] not in str(error)
    else:
        assert invitation == parse_token(TOKEN)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("vps.example", "vps.example:7392"),
        ("10.0.0.2:80", "10.0.0.2:80"),
        ("fd00::1", "[fd00::1]:7392"),
        ("[fd00::1]:7400", "[fd00::1]:7400"),
        (":7400", "[::]:7400"),
    ],
)
def test_address_parses_to_canonical_form(text, expected):
    assert str(NetworkAddress.parse(text)) == expected


@pytest.mark.parametrize(
    "text", ["", "7392", "a:0", "a:70000", "unix:/run/x", "a b", "[1]:2", ":1"]
)
def test_parse_reachable_rejects_invalid_address(text):
    with pytest.raises(BadInputError):
        NetworkAddress.parse_reachable(text)


@given(st.text("[]:.af09%/", max_size=12))
def test_arbitrary_address_text_round_trips_or_is_rejected(text):
    try:
        address = NetworkAddress.parse(text)
    except BadInputError:
        return
    assert NetworkAddress.parse(str(address)) == address


def test_listen_address_is_most_specific_for_public_address():
    local_ips = ["127.0.0.1", "192.0.2.7", "fe80::1%eth0"]
    public_hosts = ["127.0.0.2", "localhost", "192.0.2.7", "198.51.100.1", "vps.example"]
    hosts = [
        select_listen_address(NetworkAddress(host, 1), local_ips).host for host in public_hosts
    ]
    assert hosts == ["127.0.0.2", "localhost", "192.0.2.7", "::", "::"]
    assert list_advertised_addresses(NetworkAddress("0.0.0.0", 1), "desk", local_ips) == [
        "192.0.2.7:1",
        "desk:1",
    ]
