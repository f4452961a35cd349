"""Terminal output primitives. They escape control characters in all text."""

import json
import os
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

import click

from rota.client.json_values import message_to_dict, to_local_datetime
from rota.text import escape_invisible, to_single_line

TextStyle = Literal["", "strong", "faint", "good", "warn", "bad"]

_STYLES: dict[TextStyle, dict[str, Any]] = {
    "strong": {"bold": True},
    "faint": {"dim": True},
    "good": {"fg": "green"},
    "warn": {"fg": "yellow"},
    "bad": {"fg": "red"},
}
_COLUMN_GAP = "  "
_MAX_CELL_CHARS = 200
# A column is not truncated below this width; the line wraps instead.
_MIN_TRUNCATED_WIDTH = 16


class StyledText(NamedTuple):
    text: str
    style: TextStyle


Cell = str | StyledText


def print_line(*parts: Cell, err: bool = False) -> None:
    click.echo(
        "".join(
            _apply_style(escape_invisible(text), style)
            for text, style in map(_to_styled_text, parts)
        ),
        err=err,
    )


def print_note(text: str) -> None:
    """Print `text` to standard error, so that it does not mix with piped output."""
    print_line(text, err=True)


def print_error(text: str) -> None:
    print_line(StyledText("Error: ", "bad"), text, err=True)


def print_advice(advice: Iterable[str]) -> None:
    for message in dict.fromkeys(advice):
        print_block(
            message, first_prefix=StyledText("Note: ", "warn"), continuation_prefix="      "
        )


def print_block(
    text: str, *, first_prefix: Cell = "  ", continuation_prefix: Cell = "  ", style: TextStyle = ""
) -> None:
    """Print each line of `text` after a prefix, so that it cannot imitate Rota's own output."""
    for index, line in enumerate(escape_invisible(text).split("\n")):
        print_line(continuation_prefix if index else first_prefix, StyledText(line, style))


def print_qr_code(url: str, *, err: bool = False) -> None:
    import segno

    segno.make_qr(url).terminal(out=sys.stderr if err else sys.stdout, compact=True, border=2)


def print_fields(pairs: Iterable[tuple[str, Cell]], *, indent: str = "") -> None:
    """Print the (label, value) `pairs` untruncated, omitting empty values."""
    visible_fields = [
        (label, cell) for label, value in pairs if (cell := _to_styled_text(value)).text
    ]
    width = max((len(label) for label, _ in visible_fields), default=0) + len(_COLUMN_GAP)
    for label, (text, style) in visible_fields:
        first_prefix = StyledText(indent + label.ljust(width), "faint")
        print_block(
            text, first_prefix=first_prefix, continuation_prefix=indent + " " * width, style=style
        )


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[Cell]], *, truncatable: Sequence[str] = ()
) -> None:
    """Print `rows`, omitting empty columns. Columns in `truncatable` shrink to fit a terminal."""
    cells = [
        [
            StyledText(to_single_line(text, _MAX_CELL_CHARS), style)
            for text, style in map(_to_styled_text, row)
        ]
        for row in rows
    ]
    visible_indexes = [
        index for index in range(len(headings)) if any(row[index].text for row in cells)
    ]
    cells.insert(0, [StyledText(heading.upper(), "faint") for heading in headings])
    widths = {
        index: max(_measure_width(row[index].text) for row in cells) for index in visible_indexes
    }
    if sys.stdout.isatty():
        _shrink_columns(
            widths, [index for index in visible_indexes if headings[index] in truncatable]
        )
    click.echo(
        "\n".join(
            _COLUMN_GAP.join(
                _fit_cell(row[index], widths[index]) for index in visible_indexes
            ).rstrip()
            for row in cells
        )
    )


def print_json(value: object, *, single_line: bool = False) -> None:
    """Print `value` as JSON. It may contain protobuf messages at any depth."""
    indent = 2 if sys.stdout.isatty() and not single_line else None
    click.echo(json.dumps(value, indent=indent, default=message_to_dict))


def format_local_time(timestamp: int | str, *, show_seconds: bool = False) -> str:
    """Format `timestamp` (epoch milliseconds or ISO text) in the local zone: "Mon 4 Jan 08:00"."""
    if not timestamp:
        return ""
    try:
        instant = (
            datetime.fromisoformat(timestamp).astimezone()
            if isinstance(timestamp, str)
            else to_local_datetime(timestamp)
        )
    except (ValueError, OverflowError, OSError):
        return str(timestamp)  # A timestamp from another machine may be out of range.
    year = "" if instant.year == datetime.now().astimezone().year else f" {instant.year}"
    return f"{instant:%a} {instant.day} {instant:%b}{year} {instant:%H:%M}" + (
        f":{instant:%S}" if show_seconds else ""
    )


def is_local_offset(instant: datetime) -> bool:
    """Return whether `instant` has the same UTC offset as the local zone."""
    return instant.utcoffset() == instant.astimezone().utcoffset()


def format_in_both_zones(iso_time: str, zone: str, *, show_seconds: bool = False) -> str:
    """Format `iso_time` in the local zone and, if the offset differs, also in `zone`."""
    instant, local_text = (
        datetime.fromisoformat(iso_time),
        format_local_time(iso_time, show_seconds=show_seconds),
    )
    if is_local_offset(instant):
        return local_text
    weekday = "" if instant.date() == instant.astimezone().date() else f"{instant:%a} "
    return f"{local_text} ({weekday}{instant:%H:%M} {zone})"


def _to_styled_text(cell: Cell) -> StyledText:
    return StyledText(cell, "") if isinstance(cell, str) else cell


def _apply_style(text: str, style: TextStyle) -> str:
    if not style or not text or os.environ.get("NO_COLOR"):
        return text
    return click.style(text, **_STYLES[style])


def _measure_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
        if unicodedata.category(char) not in ("Mn", "Me", "Cf")
    )


def _shrink_columns(widths: dict[int, int], truncatable_indexes: list[int]) -> None:
    import shutil

    available_width = shutil.get_terminal_size().columns - len(_COLUMN_GAP) * (len(widths) - 1)
    while truncatable_indexes and sum(widths.values()) > available_width:
        widest_index = max(truncatable_indexes, key=widths.__getitem__)
        if widths[widest_index] <= _MIN_TRUNCATED_WIDTH:
            return
        widths[widest_index] -= 1


def _fit_cell(cell: StyledText, width: int) -> str:
    text = cell.text
    while _measure_width(text) > width:
        text = text[:-2] + "…"
    return _apply_style(text, cell.style) + " " * (width - _measure_width(text))
