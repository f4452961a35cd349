"""Secrets are redacted in each encoding, at any chunk boundary and before truncation."""

import asyncio
import base64
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rota.host.process.base import MAX_STDERR_BYTES, MAX_STDOUT_BYTES
from rota.redaction import RedactingStream, Redactor
from rota_runner.agents import Failure, FailureKind, TurnResult
from rota_runner.agents.failures import MAX_MESSAGE_CHARS
from rota_runner.agents.redaction import redact_turn_result
from rota_runner.cages import build_shell_argv
from tests.support.cages import create_test_cage

SECRET = "Zq7/wK+9 p'x\"&é=Lm2"
PLACEHOLDER = "[redacted TOK]"
REDACTOR = Redactor({"TOK": SECRET})
VALUES = st.text(
    st.characters(codec="utf-8", exclude_categories=["C", "Z"]), min_size=8, max_size=120
)


@settings(deadline=None, derandomize=True)
@given(VALUES, st.sampled_from([str, quote, quote_plus, lambda text: json.dumps(text)[1:-1]]))
def test_encoded_value_is_redacted(value, encode):
    assert Redactor({"TOK": value}).redact_text(f"\t{encode(value)}\t") == f"\t{PLACEHOLDER}\t"


@settings(deadline=None, derandomize=True)
@given(VALUES, st.integers(0, 80), st.sampled_from([base64.encodebytes, base64.urlsafe_b64encode]))
def test_base64_is_redacted_at_any_alignment_and_line_wrap(value, prefix_bytes, encode):
    encoded = encode(b"\x01" * prefix_bytes + value.encode()).decode()
    redacted = Redactor({"TOK": value}).redact_text(encoded)
    prefix = redacted.strip().removesuffix(PLACEHOLDER).replace("\n", "")
    assert prefix == base64.b64encode(b"\x01" * prefix_bytes).decode()[: prefix_bytes * 8 // 6]


@pytest.mark.parametrize("text", [shlex.quote(SECRET), SECRET.replace("'", "'\\''"), repr(SECRET)])
def test_quoted_value_is_redacted(text):
    assert REDACTOR.redact_text(text).strip("'") == PLACEHOLDER


def test_each_line_of_multiline_value_is_redacted():
    redactor = Redactor({"TOK": "first-line-of-key\nsecond-line-of-key\nend\n"})
    assert redactor.redact_text("first-line-of-key\r\nsecond-line-of-key\r\nend") == PLACEHOLDER
    assert redactor.redact_text("2: second-line-of-key") == f"2: {PLACEHOLDER}"


@pytest.mark.parametrize(
    "token",
    [
        "ghp_" + "a1" * 18,
        "github_pat_" + "b_2" * 25,
        "sk-ant-api03-" + "c-3" * 30,
        "sk-proj-" + "d4" * 30,
        "AKIA" + "E5" * 8,
        "xoxb-" + "6-f" * 12,
        f"eyJ{'g' * 20}.eyJ{'h' * 30}.{'i' * 43}",
        "-----BEGIN {0}-----\n{1}\n{1}\nAA==\n-----END {0}-----".format("PRIVATE KEY", "j" * 64),
    ],
)
def test_well_known_token_is_redacted(token):
    redacted = Redactor({}).redact_text(f"<{token}>")
    assert redacted.startswith("<[redacted ")
    assert redacted.endswith("]>")


def test_non_secret_text_and_settings_are_unchanged():
    text = f"1 production /usr/bin:/bin task-{'a' * 40} risk-admin-{'b' * 30} {'0f' * 20}"
    redactor = Redactor({"DEBUG": "1", "NODE_ENV": "production", "PATH": "/usr/bin:/bin"})
    assert redactor.redact_text(text) == text


def test_redaction_is_idempotent():
    redactor = Redactor({"PASSWORD": "PASS"})
    assert redactor.redact_text(redactor.redact_text("PASS")) == "[redacted PASSWORD]"


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(65_500, 65_540), st.integers(7, 70_000))
def test_stream_is_redacted_across_chunks_and_blocks(offset, chunk_bytes):
    template = "." * offset + "{0}" + "." * 30_000 + "{0}"
    data, stream = template.format(SECRET).encode(), RedactingStream(REDACTOR)
    chunks = (data[start : start + chunk_bytes] for start in range(0, len(data), chunk_bytes))
    redacted = b"".join(map(stream.feed, chunks)) + stream.flush()
    assert redacted.decode() == template.format(PLACEHOLDER)


def test_truncated_output_contains_no_secret_fragment(tmp_path):
    cage = create_test_cage(tmp_path, "none", secrets={"TOK": SECRET})
    script = (
        f'printf "%{MAX_STDOUT_BYTES - 10}s%s" "" "$TOK"; '
        f'printf "%s%{MAX_STDERR_BYTES - 10}s" "$TOK" "" >&2'
    )
    completed = asyncio.run(cage.run(build_shell_argv(script), timeout_s=30))
    assert completed.stdout.strip().decode() == PLACEHOLDER[:10].strip()
    assert completed.stderr.strip().decode() == PLACEHOLDER[-10:]


def test_truncated_agent_error_contains_no_secret_fragment():
    padding = "." * (MAX_MESSAGE_CHARS - 12)
    result = TurnResult(failure=Failure(FailureKind.OTHER, padding + SECRET[:12]))
    assert redact_turn_result(result, REDACTOR).failure.message == padding
