import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.errors import BadInputError
from rota_sync.crypto.frame_cipher import FrameCipher, derive_aes_key
from rota_sync.crypto.hpke import HpkeKeyPair, encrypt_for_recipient, is_valid_public_key
from rota_sync.crypto.key_derivation import RootKey, generate_mnemonic, validate_mnemonic
from rota_sync.crypto.links import CalendarLink, format_link, parse_link
from tests.support.conformance_data import load_scala_vectors

MNEMONIC = "abandon " * 11 + "about"


def test_derived_identities_match_loam_vectors():
    for case in load_scala_vectors("hd")["cases"]:
        root_key = RootKey(case["mnemonic"], case["passphrase"])
        signer = (
            root_key.derive_calendar_signer(case["context"], case["app"])
            if case["app"]
            else root_key.main_signer
        )
        assert signer.address == case["address"], case["path"]


def test_derived_keys_differ_by_calendar_and_label():
    root_key = RootKey(generate_mnemonic())
    assert (
        len(
            {
                root_key.main_signer.address,
                *(root_key.derive_calendar_signer(calendar_id).address for calendar_id in "ab"),
            }
        )
        == 3
    )
    assert root_key.derive_secret("a") != root_key.derive_secret("b")
    assert root_key.derive_secret("a") != RootKey(MNEMONIC).derive_secret("a")


def test_validate_mnemonic_normalizes_case_and_whitespace():
    assert validate_mnemonic(f"  {MNEMONIC.upper().replace(' ', '  ')}\n") == MNEMONIC


@pytest.mark.parametrize(
    ("mnemonic", "expected_message"),
    [
        (MNEMONIC.replace("about", "abuot"), "Word 12 of the recovery phrase is invalid"),
        ("abandon " * 12, "These 12 words"),
        ("", "These 0 words"),
    ],
)
def test_invalid_mnemonic_error_omits_mnemonic(mnemonic, expected_message):
    with pytest.raises(BadInputError, match=expected_message) as exc_info:
        validate_mnemonic(mnemonic)
    assert "abandon" not in str(exc_info.value)
    assert "abuot" not in str(exc_info.value)


def test_frame_cipher_matches_scala_vectors():
    test_vectors = load_scala_vectors("sealing")
    for case in test_vectors["derive"]:
        assert derive_aes_key(case["key"]).hex() == case["aesKey"]
    for case in test_vectors["cases"] + test_vectors["accept"]:
        assert (
            FrameCipher(case["key"]).decrypt(bytes.fromhex(case["sealed"])).decode()
            == case["plaintext"]
        )
    for case in test_vectors["reject"]:
        assert FrameCipher(case["key"]).decrypt(bytes.fromhex(case["sealed"])) is None, case["name"]


@given(key=st.text(max_size=80), text=st.binary(min_size=16), random_bytes=st.binary())
def test_frame_cipher_round_trips_with_unique_nonces_and_rejects_random_bytes(
    key, text, random_bytes
):
    cipher = FrameCipher(key)
    first_frame, second_frame = cipher.encrypt(text), cipher.encrypt(text)
    assert cipher.decrypt(first_frame) == cipher.decrypt(second_frame) == text
    assert first_frame[:12] != second_frame[:12]
    assert cipher.decrypt(random_bytes) is None


@given(text=st.binary(), random_bytes=st.binary())
def test_hpke_decryption_requires_matching_key_and_purpose(text, random_bytes):
    key, other_key = HpkeKeyPair(b"k" * 32), HpkeKeyPair(b"o" * 32)
    ciphertext = encrypt_for_recipient(key.public_key, text, "grant")
    assert key.decrypt(ciphertext, "grant") == text
    assert key.decrypt(ciphertext, "call") is None
    assert other_key.decrypt(ciphertext, "grant") is None
    assert key.decrypt(random_bytes, "grant") is None


def test_invalid_hpke_public_keys_are_rejected():
    assert is_valid_public_key(HpkeKeyPair(b"k" * 32).public_key)
    assert not any(map(is_valid_public_key, ["", "zz", "00" * 32, "09" * 31]))


def test_links_match_scala_vectors():
    test_vectors = load_scala_vectors("links")
    for case in test_vectors["build"]:
        link = CalendarLink(case["id"], case["key"], case["name"], case.get("inv", ""))
        assert format_link(link) == case["desktop"]
    for case in test_vectors["parse"]:
        if expected := case.get("expected", case.get("desktop")):
            fields = (expected[name] for name in ("id", "key", "name", "inv"))
            assert parse_link(case["link"]) == CalendarLink(*fields)
        else:
            with pytest.raises(BadInputError):
                parse_link(case["link"])


@given(st.text(min_size=1, max_size=40), st.text(min_size=1, max_size=72), st.text(max_size=40))
def test_link_round_trips(calendar_id, key, name):
    link = CalendarLink(calendar_id, key, name, "0" * 63 + "1")
    assert parse_link(format_link(link)) == link


@given(st.lists(st.sampled_from(["id=", "key=", "inv=", "&", "%", "QQ"]) | st.text(max_size=5)))
def test_arbitrary_link_text_parses_or_raises_bad_input_error(parts):
    try:
        link = parse_link("scala://join?" + "".join(parts))
    except BadInputError as error:
        assert error.field == "link"
    else:
        assert link.calendar_id and link.key
