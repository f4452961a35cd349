"""Digests and diffs of check output."""

from hypothesis import given
from hypothesis import strategies as st

from rota.host.process.base import CommandResult
from rota_runner.rules.check_output import build_check_output
from rota_runner.rules.diffs import MAX_DIFF_CHARS, compute_diff, truncate_diff

LINES = st.lists(st.sampled_from("abcde"), min_size=1, max_size=12)


@given(LINES, LINES)
def test_added_and_removed_lines_cover_entire_change(old, new):
    lines = compute_diff("\n".join(old), "\n".join(new)).splitlines()
    added, removed = ([line[1:] for line in lines if line[0] == sign] for sign in "+-")
    assert sorted(old + added) == sorted(new + removed)
    assert bool(added or removed) == (old != new)


def test_diff_includes_context_lines():
    before = "\n".join(map(str, range(100)))
    assert (
        compute_diff(before, before.replace("50", "fifty"))
        == "[...]\n 48\n 49\n-50\n+fifty\n 51\n 52"
    )


def test_large_diff_is_truncated_with_marker():
    output = "\n".join(f"{index}" + "\x00" * (index % 50) for index in range(10_000))
    truncated_diff = truncate_diff(compute_diff("", output))
    assert len(truncated_diff) < MAX_DIFF_CHARS + 100
    assert truncated_diff.endswith("more changed lines]")


def test_change_past_output_limit_changes_digest():
    outputs = [
        build_check_output(
            [("dump", CommandResult(0, b"same", b"", dropped_bytes=9, dropped_digest=digest))]
        )
        for digest in ("a" * 64, "b" * 64)
    ]
    assert outputs[0].digest != outputs[1].digest
    assert "+[9 more bytes" in compute_diff(outputs[0].text, outputs[1].text)
