"""Encoding and decoding of Loam records and Waku payloads."""

import base64

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rota_bridge.transports import loam_framing, waku_payloads
from rota_bridge.transports.sync_stream import TopicFrame, format_topic
from rota_sync.crypto.frame_cipher import FrameCipher
from tests.support.conformance_data import load_scala_vectors
from tests.support.fake_scala_app import compute_fingerprint
from tests.support.transports import PAYLOAD_ENCODERS, encode_channel_payload

FRAMES = [
    TopicFrame("/a", b"one"),
    TopicFrame("/scala/1/ž/json", b""),
    TopicFrame("t" * 1024, bytes(300)),
]


def as_bytes(payload):
    """Convert `payload` from any of the representations that Loam's test vectors use."""
    match payload:
        case {"payload": inner}:
            return as_bytes(inner)
        case {"_bytes": text}:
            return base64.urlsafe_b64decode(text + "==")
        case str():
            return payload.encode()
        case list():
            return bytes(payload)
    return b""


def test_both_transports_match_scala_vectors():
    cases = load_scala_vectors("transport")["cases"]
    assert len(cases) == 3
    for case in cases:
        frame = TopicFrame(case["topic"], bytes.fromhex(case["sealed"]))
        assert format_topic(case["topic"].split("/")[3]) == case["topic"]
        assert loam_framing.encode_record(frame).hex() == case["meshFrame"]
        assert loam_framing.RecordDecoder().feed(bytes.fromhex(case["meshFrame"])) == [frame]
        assert waku_payloads.encode_payload(frame.ciphertext).decode() == case["wakuPayload"]
        received = waku_payloads.decode_payload(frame.topic, base64.b64decode(case["restPayload"]))
        assert received == frame
        assert FrameCipher(case["key"]).decrypt(received.ciphertext)


def test_waku_payloads_match_loam_delivery_vectors():
    data = load_scala_vectors("upstream/loam-delivery-vectors")
    assert len(data["receive"]) == 11
    for case in data["receive"]:
        expected = None
        if case["result"] == "frame":
            content = bytes.fromhex(case["bytesHex"])
            # Loam returns a channel's content in base64, and the app decodes it.
            expected = TopicFrame(
                case["topic"], base64.b64decode(content) if case["sender"] else content
            )
        assert (
            waku_payloads.decode_payload(case["topicArg"], as_bytes(case["payload"])) == expected
        ), case["name"]
    send_vector = data["send"]
    assert waku_payloads.encode_payload(bytes.fromhex(send_vector["bytesHex"])) == bytes(
        send_vector["payload"]
    )


def test_fake_app_fingerprints_match_scala_vectors():
    cases = load_scala_vectors("catchup")["fingerprints"]
    assert [compute_fingerprint(case["ids"]) for case in cases] == [
        case["fingerprint"] for case in cases
    ]


def test_record_encoding_matches_expected_bytes():
    assert loam_framing.encode_record(TopicFrame("/t", b"xyz")) == b"\0\0\0\x08\x01\0\x02/txyz"


@given(st.integers(1, 2000))
def test_decoder_handles_any_chunk_size(chunk_size):
    stream, decoder = (
        b"".join(map(loam_framing.encode_record, FRAMES)),
        loam_framing.RecordDecoder(),
    )
    chunks = (stream[start : start + chunk_size] for start in range(0, len(stream), chunk_size))
    assert [frame for chunk in chunks for frame in decoder.feed(chunk)] == FRAMES
    assert not decoder.is_corrupt


@pytest.mark.parametrize(
    "header",
    [
        pytest.param(b"\0\0\0\x08\x02\0\x02", id="another version"),
        pytest.param(b"\0\0\0\x08\x01\0\0", id="no topic"),
        pytest.param(b"\0\0\x10\0\x01\x04\x01", id="a topic of 1,025 bytes"),
        pytest.param(b"\0\0\0\x04\x01\0\x02", id="a topic longer than its record"),
        pytest.param(b"\0\x80\0\x01\x01\0\x02", id="a byte over 8 MiB"),
    ],
)
def test_invalid_header_marks_stream_corrupt_and_keeps_earlier_frames(header):
    decoder = loam_framing.RecordDecoder()
    assert decoder.feed(loam_framing.encode_record(FRAMES[0]) + header) == FRAMES[:1]
    assert decoder.is_corrupt


@pytest.mark.parametrize("encode", PAYLOAD_ENCODERS)
@given(ciphertext=st.binary(min_size=1, max_size=400))
def test_each_payload_format_round_trips(encode, ciphertext):
    assert waku_payloads.decode_payload("/t", encode("/t", ciphertext)) == TopicFrame(
        "/t", ciphertext
    )


@pytest.mark.parametrize(
    "payload",
    [
        pytest.param(b"", id="empty"),
        pytest.param(b"aG k=", id="relay with invalid base64"),
        pytest.param(encode_channel_payload("/t", b"", b"aG k="), id="channel with invalid base64"),
        pytest.param(b"\x22\x02/t", id="channel without content"),
        pytest.param(b"\x28\x01", id="channel with integer content"),
        pytest.param(b"\x2a\x08aGk=", id="truncated channel"),
        pytest.param(
            encode_channel_payload("/t", b"", b"\x0a\x01h\x20\x02\x3a\x04aGk="),
            id="one of two segments",
        ),
        pytest.param(
            encode_channel_payload("/t", b"", b"\x0a\x01h\x20\x01\x30\x01\x3a\x04aGk="),
            id="parity segment",
        ),
    ],
)
def test_payload_without_complete_frame_is_rejected(payload):
    assert waku_payloads.decode_payload("/t", payload) is None


@given(st.binary() | st.binary().map(lambda data: b"\x2a" + bytes([len(data) % 128]) + data))
@example(b"aGk=")
@example(b"\x2a\x04aGk=")
def test_decoders_return_only_frames_that_input_contains(data):
    if frame := waku_payloads.decode_payload("/t", data):
        # Base64 ignores the trailing bits of its last character, so that one may differ.
        assert frame.ciphertext
        assert base64.b64encode(frame.ciphertext).rstrip(b"=")[:-1] in data
    assert len(loam_framing.RecordDecoder().feed(data)) <= len(data) // 8
