from contextlib import suppress

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.scala import (
    MAX_ENTRY_BYTES,
    MAX_NESTING,
    MAX_SIGNED_BYTES,
    BadEntryError,
    Entry,
    SigningKey,
    Stamp,
    VerifiedEntry,
    encode_canonical,
    is_portable,
    load_verified_entry,
    round_portably,
    verify_batch,
    verify_entry,
)
from rota.scala.canonical_json import _encode_as_javascript
from tests.support.json_values import json_values
from tests.support.scala_app import fold_log

SIGNING_KEY = SigningKey(bytes(31) + b"\1")
ENTRY = SIGNING_KEY.sign("id", "event.put", Stamp(5, 1), {"id": "e", "title": "Čaj", "n": [0.5]})


def sign_payload(payload):
    return SIGNING_KEY.sign("id", "type", Stamp(1, 0), payload)


def test_signed_text_matches_scala_format():
    expected = (
        f'scala-sig-v1|event.put|5|1|{SIGNING_KEY.address}|id|{{"id":"e","n":[0.5],"title":"Čaj"}}'
    )
    assert ENTRY.build_signed_text() == expected.encode()


def test_signing_key_repr_omits_secret():
    signing_key = SigningKey.generate()
    assert signing_key.secret.hex() not in repr(signing_key)
    assert SigningKey(signing_key.secret).address == signing_key.address


@given(json_values)
def test_arbitrary_payload_round_trips_through_wire_format(value):
    entry = sign_payload({"value": value})
    assert (
        verify_entry(Entry.parse(entry.to_wire())) == entry == load_verified_entry(entry.to_wire())
    )


@settings(max_examples=300)
@given(json_values)
def test_canonical_fast_path_matches_slow_path(value):
    assert encode_canonical([value]) == _encode_as_javascript([value])


def test_equivalent_number_literals_normalize_to_one_value():
    wire = sign_payload({"n": 2**53}).to_wire().replace(b"9007199254740992", b"9007199254740993")
    assert verify_entry(Entry.parse(wire)).payload == {"n": 2**53}


@pytest.mark.parametrize("value", [0.00001, 0.000649, 100.0001, 2**53, 1e15, {"é": 1}])
def test_engine_dependent_value_is_not_portable(value):
    assert not is_portable({"value": [value]})


@given(st.floats(-1e12, 1e12))
def test_rounding_makes_any_amount_portable(number):
    assert is_portable(round_portably(number))


def build_nested_payload(depth):
    return {"a": build_nested_payload(depth - 1)} if depth > 1 else {}


def test_signing_enforces_reader_limits():
    assert sign_payload(build_nested_payload(MAX_NESTING))
    for payload, message in (
        (build_nested_payload(MAX_NESTING + 1), "nested"),
        ({"text": "x" * MAX_SIGNED_BYTES}, "at most 65536 bytes"),
        ({"text": "\ud800"}, "Unicode"),
    ):
        with pytest.raises(BadEntryError, match=message):
            sign_payload(payload)


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b"\xff",
        b"[]",
        b"[" * 50_000,
        b'{"payload":' + b"[" * 900 + b"]" * 900 + b"}",
        b'{"hlc":{"wall":true}}',
        b'{"hlc":{"wall":NaN}}',
        b'{"id":"' + b"x" * 201 + b'"}',
        b"{}" + b" " * MAX_ENTRY_BYTES,
    ],
    ids=lambda raw: repr(raw[:20]),
)
def test_malformed_bytes_are_rejected(raw):
    with pytest.raises(BadEntryError):
        Entry.parse(raw)


def test_batch_verification_returns_results_in_order():
    entries = [SIGNING_KEY.sign(f"id-{index}", "type", Stamp(index, 0), {}) for index in range(301)]
    entries[7] = entries[7]._replace(sig="")
    entries[300] = entries[300]._replace(ctr=1)
    results = verify_batch(entries)
    assert [index for index, result in enumerate(results) if isinstance(result, BadEntryError)] == [
        7,
        300,
    ]
    assert results[8:300] == entries[8:300]


def assert_only_original_verifies(raw):
    with suppress(BadEntryError):
        entry = verify_entry(Entry.parse(raw))
        assert isinstance(entry, VerifiedEntry)
        assert entry.build_signed_text() == ENTRY.build_signed_text()


@settings(max_examples=300)
@given(st.integers(0, len(ENTRY.to_wire())), st.integers(0, 4), st.binary(max_size=4))
def test_corrupted_bytes_are_rejected_or_equivalent(start, length, patch):
    wire = ENTRY.to_wire()
    assert_only_original_verifies(wire[:start] + patch + wire[start + length :])


@settings(max_examples=300)
@given(
    st.dictionaries(st.sampled_from(sorted(ENTRY.to_json())), json_values, max_size=1),
    st.dictionaries(st.sampled_from(["wall", "ctr", "dev"]), json_values, max_size=1),
)
def test_arbitrary_envelope_is_rejected_or_equivalent(top_level, hlc):
    value = ENTRY.to_json() | {"hlc": ENTRY.to_json()["hlc"] | hlc} | top_level
    assert_only_original_verifies(orjson.dumps(value))
    assert len(fold_log("calendar", [value, top_level, hlc])["events"]) <= 1
