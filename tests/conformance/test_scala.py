"""Compares Rota with recorded Scala output. Where the engines differ, Rota matches the phone."""

import json
import random
from hashlib import sha256

import pytest

from rota.scala import (
    BadEntryError,
    Entry,
    Fold,
    SigningKey,
    VerifiedEntry,
    build_claim_payload,
    build_claim_text,
    load_verified_entry,
    verify_batch,
    verify_entry,
)
from tests.support.conformance_data import get_shared_data_path
from tests.support.scala_app import fold_log


def load_vectors(name):
    return json.loads(get_shared_data_path(f"scala/{name}").read_text())


def as_json(value):
    """Serialize `value`, so that 1 and true compare as different."""
    return json.dumps(value, sort_keys=True, indent=1)


def is_valid(text):
    try:
        verify_entry(Entry.parse(text))
    except BadEntryError:
        return False
    return True


def test_key_addresses_match_scala():
    for key in load_vectors("canonical.json")["keys"].values():
        signer = SigningKey(bytes.fromhex(key["priv"]))
        assert (signer.pub, signer.address) == (key["pub"], key["address"])


def test_signed_texts_digests_and_signatures_match_both_engines():
    cases = load_vectors("canonical.json")["cases"]
    assert len(cases) == 81
    for case in cases:
        entry = verify_entry(Entry.parse(case["entryText"]))
        assert entry.build_signed_text().decode() == case["canonical"], case["name"]
        assert sha256(entry.build_signed_text()).hexdigest() == case["digest"]
        assert (
            SigningKey(bytes.fromhex(case["priv"])).sign_text(entry.build_signed_text())
            == case["sig"]
        )
        assert load_verified_entry(entry.to_wire()) == entry


def test_divergent_signed_texts_match_phone_engine():
    for case in load_vectors("canonical.json")["divergent"]:
        if case["name"] == "lone surrogate":
            assert not is_valid(case["entryText"])
        else:
            entry = verify_entry(Entry.parse(case["entryText"]))
            assert entry.build_signed_text().decode() == case["phone"]["canonical"], case["name"]


def test_altered_entry_is_valid_only_if_both_engines_accept_it():
    for case in load_vectors("canonical.json")["verify"]:
        accepted_by_both = case["desktop"] is True and case["phone"] is True
        assert is_valid(case["entryText"]) == accepted_by_both, case["name"]


def test_claim_payloads_match_scala():
    for case in load_vectors("canonical.json")["claims"]:
        ticket, member = SigningKey(bytes.fromhex(case["ticketPriv"])), case["payload"]["member"]
        assert build_claim_text(case["calId"], ticket.address, member).decode() == case["message"]
        assert build_claim_payload(case["calId"], ticket, member) == case["payload"]


@pytest.mark.parametrize(
    ("name", "case_count"),
    [("fold.json", 60), ("fold-upstream.json", 3), ("fold-hostile.json", 21)],
)
def test_fold_matches_both_engines(name, case_count):
    cases = [case for case in load_vectors(name)["cases"] if "expected" in case]
    assert len(cases) == case_count
    for case in cases:
        state = fold_log(case["calId"], case["log"])
        assert as_json(state) == as_json(case["expected"]), case["name"]


def test_divergent_fold_matches_one_engine():
    for case in load_vectors("fold-hostile.json")["cases"]:
        if "expected" not in case:
            state = fold_log(case["calId"], case["log"])
            assert state in (case["desktop"], case["phone"]), case["name"]


def test_incremental_fold_matches_scala_in_any_order():
    for seed, case in enumerate(load_vectors("fold.json")["cases"]):
        results = verify_batch(map(Entry.from_json, case["log"]))
        entries = [entry for entry in results if isinstance(entry, VerifiedEntry)]
        random.Random(seed).shuffle(entries)
        calendar = Fold(case["calId"])
        for entry in entries:
            calendar.add([entry])
        assert as_json(calendar.build_state()) == as_json(case["expected"]), case["name"]


def test_upstream_invite_fixture_folds_to_recorded_roles():
    fixture = load_vectors("upstream/scala-invites.json")
    (recorded,) = (
        case for case in load_vectors("fold-upstream.json")["cases"] if "invite" in case["name"]
    )
    state = fold_log(fixture["calId"], fixture["log"])
    assert state["roles"]
    for key in ("owner", "roles", "invites"):
        assert state[key] == recorded["expected"][key]
