"""Stores each series' scheduling progress and the baseline output of its checks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated

import orjson

from rota.serialization import Key, RecordCodec
from rota_runner.store.database import Database

# Per session. Beyond this total, only baselines up to SMALL_BASELINE_BYTES are stored.
MAX_BASELINES_BYTES = 64 * 1024 * 1024
# Baselines up to this size are always stored; the routine limit bounds their total size.
SMALL_BASELINE_BYTES = 2 * 1024


@dataclass(slots=True, kw_only=True)
class Progress:
    """The durable scheduling state of one series."""

    rule: Annotated[str, Key("rule")] = ""
    """The schedule that `cursor_ms` belongs to. Empty while the routine is paused."""
    rule_written_ms: Annotated[int, Key("rule_written_ms")] = 0
    """When the version that set `rule` was written."""
    cursor_ms: Annotated[int, Key("cursor_ms")] = 0
    """Occurrences up to this time have been claimed or skipped."""
    furthest_ms: Annotated[int, Key("furthest_ms")] = 0
    """The value of `cursor_ms` before the clock was set back, or 0."""
    excluded_ms: Annotated[list[int], Key("excluded_ms")] = field(default_factory=list)
    """Occurrences of `rule` after `cursor_ms` that were already past when `rule` was saved."""
    deferred_due_ms: Annotated[int, Key("owed_ms")] = 0
    """An occurrence before the cursor that was deferred before its action started, or 0."""
    deferred_attempt: Annotated[int, Key("owed_attempt")] = 0
    """The number of deferred runs of that occurrence. It stays set during the next attempt."""

    baseline_digest: Annotated[str, Key("baseline")] = ""
    """A digest of the checks' output when the action last succeeded."""
    last_output_digest: Annotated[str, Key("last_output")] = ""
    """A digest of the checks' most recent output."""
    consecutive_changes: Annotated[int, Key("changes_in_a_row")] = 0
    consecutive_failures: Annotated[int, Key("failures_in_a_row")] = 0
    failed_wake_count: Annotated[int, Key("vain_wakes")] = 0
    """The number of consecutive wakes that failed or were inconclusive."""
    failed_wake_ms: Annotated[int, Key("vain_ms")] = 0
    failed_wake_version: Annotated[str, Key("vain_version")] = ""

    last_run_id: Annotated[str, Key("last_run")] = ""
    last_outcome: Annotated[str, Key("last_outcome")] = ""
    written_ms: Annotated[int, Key("written_ms")] = 0
    """The time at which the series' latest run or summary was or will be published."""


_CODEC = RecordCodec(Progress)


class ProgressRepository:
    """Reads and writes the `progress` and `baselines` tables."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def load_all(self, session: str) -> dict[str, Progress]:
        rows = self._db.read("SELECT track, json FROM progress WHERE session = ?", session)
        return {series_key: self._db.decode_record(_CODEC, json) for series_key, json in rows}

    def save(self, session: str, series_key: str, progress: Progress) -> None:
        json = orjson.dumps(_CODEC.to_dict(progress))
        self._db.write("REPLACE INTO progress VALUES (?, ?, ?)", session, series_key, json)

    def get_baseline(self, session: str, series_key: str) -> str | None:
        sql = "SELECT output FROM baselines WHERE session = ? AND track = ?"
        output: bytes | None = self._db.read_value(sql, session, series_key)
        return None if output is None else output.decode()

    def set_baseline(self, session: str, series_key: str, output: str) -> None:
        """Store `output` if it fits. Otherwise the next diff contains the entire new output."""
        encoded = output.encode()
        with self._db.atomic():
            self._db.write(
                "DELETE FROM baselines WHERE session = ? AND track = ?", session, series_key
            )
            used_bytes_sql = "SELECT total(length(output)) FROM baselines WHERE session = ?"
            if (
                len(encoded) <= SMALL_BASELINE_BYTES
                or self._db.read_value(used_bytes_sql, session) + len(encoded)
                <= MAX_BASELINES_BYTES
            ):
                self._db.write(
                    "INSERT INTO baselines VALUES (?, ?, ?)", session, series_key, encoded
                )

    def redact_baselines(self, session: str, redact: Callable[[str], str]) -> None:
        sql = "SELECT track, output FROM baselines WHERE session = ?"
        for series_key, output in self._db.read(sql, session):
            if (redacted := redact(output.decode())).encode() != output:
                self.set_baseline(session, series_key, redacted)

    def delete(self, session: str, series_keys: Iterable[str]) -> None:
        for series_key in series_keys:
            for table in "progress", "baselines":
                sql = f"DELETE FROM {table} WHERE session = ? AND track = ?"
                self._db.write(sql, session, series_key)
