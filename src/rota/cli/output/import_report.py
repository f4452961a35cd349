"""The output of `rota import`, as text or JSON."""

from collections import Counter
from collections.abc import Callable, Iterable
from os.path import commonprefix
from typing import Any

from rota.cli.output import terminal
from rota.cli.output.terminal import StyledText
from rota.client.imports.results import ImportResult, ImportRow
from rota.formats.import_collector import SESSION_PLACEHOLDER, ImportCollector
from rota.serialization import RecordCodec
from rota.text import format_count, quote_text, shorten_id, to_single_line

# Limits the rows of a real import, so that the notes stay visible. --dry-run and --json show all.
_MAX_ROWS = 50
_MAX_NOTES = 30
_MAX_VALUE_CHARS = 300
_ROW_CODEC = RecordCodec(ImportRow)


def print_import_report(result: ImportResult, collector: ImportCollector, *, as_json: bool) -> None:
    """Print the imported routines, their differences, the omitted fields and follow-up commands."""
    sessions = {row.session for row in result.rows}
    session = (sessions.pop() if len(sessions) == 1 else "") or SESSION_PLACEHOLDER
    steps = {
        heading: [
            command.replace(f"set {SESSION_PLACEHOLDER} ", f"set {session} ")
            for command in dict.fromkeys(commands)
        ]
        for heading, commands in collector.next_steps.items()
    }
    omissions = [f"Left out: {error}" for error in collector.errors] + collector.dropped
    if as_json:
        terminal.print_json(
            {
                "routines": [_ROW_CODEC.to_dict(row) for row in result.rows],
                "dropped": omissions,
                "advice": [*result.advice, *(heading for heading in steps if not steps[heading])],
                "commands": [command for commands in steps.values() for command in commands],
                "dry_run": result.dry_run,
                **({"request": result.request_id} if result.request_id else {}),
            }
        )
    else:
        _print_text_report(result, omissions, steps)


def _print_text_report(
    result: ImportResult, omissions: list[str], steps: dict[str, list[str]]
) -> None:
    rows = sorted(result.rows, key=lambda row: row.state == "unchanged")
    _print_rows(rows if result.dry_run else rows[:_MAX_ROWS])
    _print_summary(result)
    _print_differences(result.rows)
    if omissions:
        terminal.print_line("\n", StyledText("Not carried over", "strong"))
        for text in omissions:
            terminal.print_block(text, first_prefix="  ", continuation_prefix="    ")
    if result.advice:
        terminal.print_line()
        terminal.print_advice(result.advice[:_MAX_NOTES])
        if omitted_notes := result.advice[_MAX_NOTES:]:
            terminal.print_line(f"--json has {format_count(len(omitted_notes), 'more note')}.")
    for heading, commands in steps.items():
        terminal.print_line("\n", heading)
        for command in commands:
            terminal.print_block(command)


def _print_rows(rows: list[ImportRow]) -> None:
    def format_state(row: ImportRow) -> StyledText:
        if row.is_new and not row.enabled:
            return StyledText("paused", "warn")
        if row.state == "unchanged":
            return StyledText(row.state, "faint")
        return StyledText(row.state, "good" if row.state in ("new", "updated") else "warn")

    has_multiple_sessions = len({row.session for row in rows}) > 1
    if rows:
        terminal.print_table(
            ["title", "session", "state", "when", "next"],
            [
                [
                    row.title,
                    row.session if has_multiple_sessions else "",
                    format_state(row),
                    f"{row.when} ({row.zone})",
                    ", ".join(
                        terminal.format_local_time(due, show_seconds=due[17:19] != "00")
                        for due in row.next_times[:3]
                    ),
                ]
                for row in rows
            ],
            truncatable=["title", "when"],
        )


def _print_summary(result: ImportResult) -> None:
    counts = Counter(row.state for row in result.rows)
    new_count = counts["new"]
    state_labels = {name: name for name in ("updated", "removed", "unchanged")} | {
        "conflict": "in conflict"
    }
    counts_text = ", ".join(
        f"{counts[name]:,} {label}" for name, label in state_labels.items() if counts[name]
    )
    existing_text = f" Of those imported earlier: {counts_text}." if counts_text else ""
    if result.request_id:  # the advice says how to approve it
        terminal.print_line(StyledText("Not imported yet. ", "warn"), result.request_reason)
    elif result.dry_run:
        summary = (
            f"Would import {format_count(new_count, 'routine')}.{existing_text} Nothing was saved."
        )
        terminal.print_line(f"{summary} {result.request_reason}".strip())
    else:
        terminal.print_line(
            StyledText(
                f"Imported {format_count(new_count, 'routine')}.", "good" if new_count else ""
            ),
            existing_text,
        )


def _trim_common_prefix(*values: str) -> list[str]:
    """Return `values` without a common prefix so long that truncation would hide the difference."""
    offset = len(commonprefix(values)) - _MAX_VALUE_CHARS // 2  # noqa: RUF071 - text, not paths
    return [f"…{value[offset:]}" if offset > 0 else value for value in values]


def _print_differences(rows: list[ImportRow]) -> None:
    def print_section(
        heading: StyledText,
        get_differences: Callable[[ImportRow], Iterable[dict[str, Any]]],
        labels: tuple[str, str],
        limit: int,
    ) -> None:
        differences = [(row, difference) for row in rows for difference in get_differences(row)]
        if differences:
            terminal.print_line("\n", heading)
        for row, difference in differences[:limit]:
            terminal.print_line(
                f"  {quote_text(row.title)} ({shorten_id(row.id)}), {difference['field']}"
            )
            values = _trim_common_prefix(difference["before"], difference["after"])
            for label, value in zip(labels, values, strict=True):
                terminal.print_line(
                    f"    {label} {to_single_line(value, _MAX_VALUE_CHARS) or '(none)'}"
                )
        if len(differences) > limit:
            terminal.print_line(f"  --json has {len(differences) - limit:,} more.")

    print_section(
        StyledText("Updated", "strong"), lambda row: row.differences, ("was:", "now:"), _MAX_NOTES
    )
    heading = StyledText("Conflicts: changed both in Rota and in the source", "warn")
    print_section(heading, lambda row: row.conflicts, ("in Rota:", "source: "), _MAX_ROWS)
