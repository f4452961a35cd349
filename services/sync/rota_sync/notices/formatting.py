"""Formatting shared by all notices. A session's text is sanitized, and never starts a line."""

from collections.abc import Iterable
from dataclasses import replace

from rota.model import (
    Difference,
    Notice,
)
from rota.text import (
    escape_invisible,
    to_single_line,
)

# Notifications must fit a phone screen. `rota history` and `rota approve` show all changes.
MAX_CHANGES_SHOWN = 10
_MAX_VALUE_IN_TEXT_CHARS = 200
_MAX_DETAIL_BYTES = 2_800
_MAX_VALUE_CHARS = 4_000


def sanitize_notice(notice: Notice, session: str) -> Notice:
    """Escape control characters in `notice`, whose originating machine is untrusted."""
    return replace(
        notice,
        session=session,
        title=to_single_line(notice.title),
        text=escape_invisible(notice.text),
    )


def truncate_details(lines: list[str]) -> list[str]:
    """Drop indented lines, last first, until `lines` fit in _MAX_DETAIL_BYTES."""
    excess_bytes = sum(len(line.encode()) + 1 for line in lines) - _MAX_DETAIL_BYTES
    if excess_bytes <= 0:
        return lines
    kept_lines = []
    for line in reversed(lines):
        if excess_bytes > 0 and line.startswith(" "):
            excess_bytes -= len(line.encode()) + 1
        else:
            kept_lines.append(line)
    return [*reversed(kept_lines), "  (`rota history` has the fields that do not fit here.)"]


def join_summary_lines(lines: Iterable[str]) -> str:
    """Join `lines` without the differences, which are the indented lines."""
    return "\n".join(line for line in lines if line and not line.startswith(" "))


def format_differences(field_differences: Iterable[Difference]) -> list[str]:
    def format_value(text: str) -> str:
        return to_single_line(
            text[:_MAX_VALUE_CHARS].replace("\n", " ⏎ "), _MAX_VALUE_IN_TEXT_CHARS
        )

    lines = []
    for field, before, after in (
        (difference.field, difference.before, difference.after) for difference in field_differences
    ):
        if before and after:
            lines.append(f"  {field}: {format_value(before)} → {format_value(after)}")
        elif field != "title":
            lines.append(
                f"  {field}: {format_value(after)}"
                if after
                else f"  {field} was: {format_value(before)}"
            )
    return lines


def flatten_differences(
    difference_groups: Iterable[tuple[str, Iterable[Difference]]],
) -> tuple[Difference, ...]:
    """Flatten (title, differences) pairs, prefixing each field with its title if non-empty."""

    def truncate_value(text: str) -> str:
        return escape_invisible(text[:_MAX_VALUE_CHARS]) + "…" * (len(text) > _MAX_VALUE_CHARS)

    return tuple(
        Difference(
            f"{to_single_line(title, 40)}: {difference.field}" if title else difference.field,
            truncate_value(difference.before),
            truncate_value(difference.after),
            routine_title=to_single_line(title, 40),
            field_key=difference.field,
        )
        for title, group in difference_groups
        for difference in group
    )
