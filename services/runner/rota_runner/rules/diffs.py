"""The diff between two outputs of a routine's checks, computed in linear time."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, zip_longest
from os.path import commonprefix
from typing import NamedTuple

from rota.text import escape_invisible, format_count

# About 4,000 tokens, which fits a day's new issues and costs a few cents per wake.
MAX_DIFF_CHARS = 16_000
# For a longer line, the diff contains only excerpts around the changes.
MAX_LINE_CHARS = 2_000
CONTEXT_LINES = 2
CONTEXT_CHARS = 200
# Further lines are compared as one long line, which bounds the time and memory of a diff.
MAX_LINES = 100_000
# Removed and added lines alternate in groups, so that a truncated diff shows both.
_LINE_GROUP = re.compile(r"(?:[^\n]*\n){1,20}")
_MIN_SEGMENT_CHARS, _MAX_SEGMENT_CHARS = 64, 1_024
_TOKEN = re.compile(r"[^,;>}\s]{0,64}[,;>}\s]|.{1,64}")


class _Hunk(NamedTuple):
    """Unchanged items, and the change that follows them."""

    unchanged: list[str]
    removed: list[str]
    added: list[str]


def compute_diff(before: str | None, after: str) -> str:
    """Return the whole diff, in which each line starts with "+", "-", a space or "["."""
    old_lines = [] if before is None else before.split("\n", MAX_LINES)
    lines: list[str] = []
    for unchanged, removed, added in _find_hunks(old_lines, after.split("\n", MAX_LINES)):
        changed = list(_format_change(removed, added))
        trailing = unchanged[:CONTEXT_LINES] if lines else []
        leading = unchanged[len(trailing) :][-CONTEXT_LINES:] if changed else []
        has_gap = changed and len(trailing) + len(leading) < len(unchanged)
        lines += [*_format_context(trailing), *["[...]"] * bool(has_gap)]
        lines += [*_format_context(leading), *changed]
    return "\n".join(lines)


def truncate_diff(diff: str) -> str:
    """Return the first `MAX_DIFF_CHARS` of `diff`, followed by a count of omitted lines."""
    if len(diff) <= MAX_DIFF_CHARS:
        return diff
    end = diff.rfind("\n", MAX_DIFF_CHARS - MAX_LINE_CHARS, MAX_DIFF_CHARS)
    end = MAX_DIFF_CHARS if end < 0 else end
    line_count = diff.count("\n+", end) + diff.count("\n-", end) + (diff[end] != "\n")
    return f"{diff[:end]}\n[cut: about {format_count(line_count, 'more changed line')}]"


def _format_context(lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        displayed_line = line[:MAX_LINE_CHARS].partition("\n")[0]
        if len(line) > MAX_LINE_CHARS:
            displayed_line = f"{displayed_line[:CONTEXT_CHARS]}…"
        yield f" {escape_invisible(displayed_line)}"


def _format_change(removed: list[str], added: list[str]) -> Iterator[str]:
    before, after = "\n".join(removed), "\n".join(added)
    is_long = any(len(line) > MAX_LINE_CHARS or "\n" in line for line in removed + added)
    if removed and added and is_long:
        for old_excerpt, new_excerpt in _find_changed_excerpts(before, after):
            yield _interleave_lines(old_excerpt, new_excerpt)
    elif removed or added:
        yield _interleave_lines(before if removed else None, after if added else None)


def _interleave_lines(removed: str | None, added: str | None) -> str:
    """Prefix and alternate groups of lines, without a list of millions of lines in memory."""
    output = bytearray()
    groups = (
        _LINE_GROUP.finditer("" if text is None else f"{text}\n") for text in (removed, added)
    )
    for pair in zip_longest(*groups):
        for prefix, group in zip(("\n-", "\n+"), pair, strict=True):
            if group:
                output += (
                    prefix + prefix.join(map(escape_invisible, group[0][:-1].split("\n")))
                ).encode()
    return str(memoryview(output)[1:], "utf-8")


def _find_changed_excerpts(before: str, after: str) -> Iterator[tuple[str, str]]:
    """Yield the old and the new text around each change, with "…" where a line continues."""
    old_offset = new_offset = 0
    for hunk in _find_hunks(_split_segments(before), _split_segments(after)):
        unchanged, removed, added = map("".join, hunk)
        old_offset, new_offset = old_offset + len(unchanged), new_offset + len(unchanged)
        old_end, new_end = old_offset + len(removed), new_offset + len(added)
        if removed != added:
            prefix = _count_common_prefix(removed, added)
            suffix = _count_common_prefix(removed[prefix:][::-1], added[prefix:][::-1])
            yield (
                _get_excerpt(before, old_offset + prefix, old_end - suffix),
                _get_excerpt(after, new_offset + prefix, new_end - suffix),
            )
        old_offset, new_offset = old_end, new_end


def _count_common_prefix(first: str, second: str) -> int:
    return len(commonprefix([first, second]))  # noqa: RUF071 - these are texts, not paths


def _get_excerpt(text: str, start: int, end: int) -> str:
    """Return `text[start:end]` with up to `CONTEXT_CHARS` of its lines on each side."""
    leading = text[max(0, start - CONTEXT_CHARS - 1) : start].rpartition("\n")[2]
    trailing = text[end : end + CONTEXT_CHARS + 1].partition("\n")[0]
    if len(leading) > CONTEXT_CHARS:
        leading = f"…{leading[1:]}"
    if len(trailing) > CONTEXT_CHARS:
        trailing = f"{trailing[:-1]}…"
    return leading + text[start:end] + trailing


def _split_segments(text: str) -> list[str]:
    """Split at boundaries that depend on content, so an insertion changes only nearby segments."""
    segments, start = [], 0
    for token in _TOKEN.finditer(text):
        end = token.end()
        if (length := end - start) >= _MIN_SEGMENT_CHARS and (
            length >= _MAX_SEGMENT_CHARS or zlib.crc32(text[end - 24 : end].encode()) % 8 == 0
        ):
            segments.append(text[start:end])
            start = end
    return [*segments, text[start:]]


def _find_hunks(old: list[str], new: list[str]) -> Iterator[_Hunk]:
    unchanged: list[str] = []
    for is_unchanged, group in groupby(_generate_edits(old, new), lambda edit: edit[0] == " "):
        edits = list(group)
        if is_unchanged:
            unchanged = [item for _, item in edits]
        else:
            removed, added = (
                [item for sign, item in edits if sign == expected_sign] for expected_sign in "-+"
            )
            yield _Hunk(unchanged, removed, added)
            unchanged = []
    yield _Hunk(unchanged, [], [])


def _generate_edits(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    """Yield edits from `old` to `new` in linear time. difflib takes minutes in its worst case."""
    surplus = Counter(old)
    surplus.subtract(new)
    old_index = new_index = 0
    while old_index < len(old) and new_index < len(new):
        if old[old_index] == new[new_index]:
            yield " ", old[old_index]
            old_index, new_index = old_index + 1, new_index + 1
        elif surplus[old[old_index]] <= 0 and (
            surplus[new[new_index]] < 0 or new[new_index + 1 : new_index + 2] == [old[old_index]]
        ):
            yield "+", new[new_index]
            surplus[new[new_index]] += 1
            new_index += 1
        else:
            yield "-", old[old_index]
            surplus[old[old_index]] -= 1
            old_index += 1
    yield from (("-", line) for line in old[old_index:])
    yield from (("+", line) for line in new[new_index:])
