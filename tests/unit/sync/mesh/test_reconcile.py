import json
import random
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota_sync.mesh.reconcile import (
    MAX_LIST_BYTES,
    ReconcileResponse,
    build_initial_message,
    handle_message,
)
from rota_sync.storage import id_set
from rota_sync.storage.id_set import IdRange, IdSet, RangeSummary
from tests.support.conformance_data import get_shared_data_path


def generate_uuids(count, seed=1):
    rng = random.Random(seed)
    return [str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(count)]


@pytest.fixture
def catchup_vectors():
    return json.loads(get_shared_data_path("scala/catchup.json").read_text())


def test_fingerprints_match_scala_vectors(catchup_vectors):
    for case in catchup_vectors["fingerprints"]:
        assert IdSet.from_ids(case["ids"]).summary.fingerprint == case["fingerprint"]


@pytest.mark.parametrize("block_size", [3, 128])
def test_exchanges_match_scala_vectors(catchup_vectors, monkeypatch, block_size):
    monkeypatch.setattr(id_set, "IDS_PER_BLOCK", block_size)
    for case in catchup_vectors["exchanges"]:
        stored_ids = {"A": set(case["A"]), "B": set(case["B"])}
        assert build_initial_message(IdSet.from_ids(stored_ids["A"]), "A") == case["initial"]
        for step in case["steps"]:
            response = handle_message(
                IdSet.from_ids(stored_ids[step["me"]]), step["me"], step["msg"]
            )
            assert response == ReconcileResponse(step["replies"], step["serve"]), case["name"]
            stored_ids["B" if step["me"] == "A" else "A"].update(response.ids_to_send)
        assert stored_ids["A"] == stored_ids["B"]


def test_messages_ignored_by_scala_get_empty_response(catchup_vectors):
    for case in catchup_vectors["ignored"]:
        assert (
            handle_message(IdSet.from_ids(case["ids"]), case["me"], case["msg"])
            == ReconcileResponse()
        )


def test_fingerprint_matches_known_value():
    assert RangeSummary.from_ids(["a", "b"]).fingerprint == "03e804547dd32e9b71f0d2c78a1279a6"


id_strategy = st.text("abcé", max_size=4)


@given(st.lists(st.sets(id_strategy), max_size=5), st.none() | id_strategy, st.none() | id_strategy)
def test_incrementally_built_id_set_matches_sorted_list(batches, lower, upper):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(id_set, "IDS_PER_BLOCK", 2)
        stored_ids = set()
        ids = IdSet(lambda id_range: sorted(filter(id_range.contains, stored_ids)))
        for batch in batches:
            new_ids = batch - stored_ids
            stored_ids |= new_ids
            ids.register_ids(new_ids)
        id_range = IdRange(lower, upper)
        expected_ids = sorted(filter(id_range.contains, stored_ids))
        assert ids.copy_with_ids(["z"]).summary == RangeSummary.from_ids([*stored_ids, "z"])
        assert ids.summary == RangeSummary.from_ids(stored_ids)
        assert ids.summarize_range(id_range) == RangeSummary.from_ids(expected_ids)
        assert ids.find_split_points(id_range, 3) == expected_ids[:-1][2::3]


@given(st.sets(id_strategy), st.sets(id_strategy), st.booleans())
def test_any_two_sets_converge(ids_a, ids_b, skip_narrowing):
    stored_ids = {"A": set(ids_a), "B": set(ids_b)}
    pending_messages = [("B", build_initial_message(IdSet.from_ids(ids_a), "A"))]
    while pending_messages:
        receiver, message = pending_messages.pop(0)
        sender = "A" if receiver == "B" else "B"
        response = handle_message(
            IdSet.from_ids(stored_ids[receiver]), receiver, message, skip_narrowing=skip_narrowing
        )
        stored_ids[sender].update(response.ids_to_send)
        pending_messages += [(sender, reply) for reply in response.replies]
    assert stored_ids["A"] == stored_ids["B"] == ids_a | ids_b


def test_throttled_phone_converges_in_one_round_within_message_size_limit():
    local_ids = generate_uuids(20_000)
    phone_ids = IdSet.from_ids(local_ids[100:])
    replies = handle_message(
        IdSet.from_ids(local_ids),
        "us",
        build_initial_message(phone_ids, "phone"),
        skip_narrowing=True,
    ).replies
    assert {reply["t"] for reply in replies} == {"ids"}
    assert max(len(json.dumps(reply, separators=",:")) for reply in replies) < MAX_LIST_BYTES + 200
    need_messages = [
        need_message
        for reply in replies
        for need_message in handle_message(phone_ids, "phone", reply).replies
    ]
    assert {entry_id for need_message in need_messages for entry_id in need_message["ids"]} == set(
        local_ids[:100]
    )


def test_fingerprint_reads_bounded_number_of_blocks():
    all_ids = IdSet.from_ids(generate_uuids(50_000))
    read_sizes = []

    def read_range(id_range):
        range_ids = all_ids.read_range(id_range)
        read_sizes.append(len(range_ids))
        return range_ids

    ids = IdSet(read_range)
    read_sizes.clear()
    build_initial_message(ids, "A")
    assert sum(read_sizes) < 3_000


id_list_strategy = st.lists(id_strategy, max_size=4)
field_value_strategy = (
    st.none() | st.integers() | id_strategy | id_list_strategy | st.lists(st.integers(), max_size=2)
)


LOCAL_IDS = ["a", "b", *generate_uuids(30)]


@given(
    st.fixed_dictionaries(
        {"t": st.sampled_from(["fp", "ids", "need"]), "from": st.just("A")},
        optional=dict.fromkeys(["lo", "hi", "bounds", "fps", "ids"], field_value_strategy),
    )
)
def test_response_to_arbitrary_message_is_serializable(message):
    """Most such messages get no reply. The next two tests cover messages that require one."""
    response = handle_message(IdSet.from_ids(LOCAL_IDS), "B", message)
    assert json.loads(json.dumps(response.replies)) == response.replies
    assert {reply["from"] for reply in response.replies} <= {"B"}


@given(st.none() | id_strategy, st.none() | id_strategy, st.booleans())
def test_mismatched_fingerprint_gets_serializable_replies(lower, upper, skip_narrowing):
    message = {"t": "fp", "from": "A", "lo": lower, "hi": upper, "bounds": [], "fps": ["0" * 32]}
    response = handle_message(
        IdSet.from_ids(LOCAL_IDS), "B", message, skip_narrowing=skip_narrowing
    )
    assert {reply["from"] for reply in json.loads(json.dumps(response.replies))} == {"B"}


@given(st.sets(id_strategy.filter(lambda entry_id: entry_id not in LOCAL_IDS), min_size=1))
def test_unknown_ids_get_need_reply(unknown_ids):
    message = {"t": "ids", "from": "A", "ids": list(unknown_ids)}
    response = handle_message(IdSet.from_ids(LOCAL_IDS), "B", message)
    expected_reply = {"v": 2, "t": "need", "from": "B", "ids": sorted(unknown_ids)}
    assert json.loads(json.dumps(response.replies)) == [expected_reply]
