"""The diff shows a change wherever it is in a line or in a long output."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from rota_runner.rules.diffs import MAX_DIFF_CHARS, MAX_LINES, compute_diff, truncate_diff

JSON_LINE = json.dumps([{"id": index, "state": "open", "price": index % 7} for index in range(900)])
LONG_TEXTS = JSON_LINE, "x" * 30_000, "0," * 15_000, "ž" * 5_000, f"a\n{JSON_LINE}\nb\n{JSON_LINE}"


def get_lines(diff, sign):
    return "\n".join(line[1:] for line in diff.split("\n") if line.startswith(sign))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(LONG_TEXTS), st.floats(0, 1))
def test_diff_includes_change_at_any_offset_of_long_line(text, position):
    offset = round(position * len(text))
    before, after = (text[:offset] + marker + text[offset:] for marker in ("OLD", "NEWER"))
    diff = truncate_diff(compute_diff(before, after))
    assert "OLD" in get_lines(diff, "-")
    assert "NEWER" in get_lines(diff, "+")


def test_distant_changes_in_one_line_are_shown_as_short_excerpts():
    after = JSON_LINE
    for index in 3, 450, 899:
        after = after.replace(f'{index}, "state": "open"', f'{index}, "state": "closed"', 1)
    diff = compute_diff(JSON_LINE, after)
    assert get_lines(diff, "+").count("closed") == 3
    assert len(diff) < 3_000


def test_diff_includes_change_past_line_limit():
    before = "\n".join(map(str, range(MAX_LINES + 5_000)))
    after = "first\n" + before.replace(f"\n{MAX_LINES + 4_000}\n", "\nchanged\n")
    diff = compute_diff(before, after)
    assert get_lines(diff, "+") == "first\nchanged"
    assert get_lines(diff, "-") == str(MAX_LINES + 4_000)


def test_truncated_diff_shows_added_as_well_as_removed_lines():
    before, after = (
        "\n".join(f"{marker} {index}" for index in range(5_000)) for marker in ("old", "new")
    )
    diff = truncate_diff(compute_diff(before, after))
    assert "\n+new 0\n" in diff
    assert len(diff) < MAX_DIFF_CHARS + 100
