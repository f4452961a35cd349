"""The record of a run. protos/rota/v1/run.proto describes each field."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum

from rota.units import HOUR_MS

# The ledger and the calendar share this limit, so both show the same reason.
MAX_REASON_CHARS = 600


class Outcome(StrEnum):
    OK = "ok"
    UNCHANGED = "unchanged"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    DEFERRED = "deferred"
    INTERRUPTED = "interrupted"
    SKIPPED = "skipped"
    RUNNING = "running"


# Repeated runs with these outcomes are written to the calendar once per interval, as a summary.
AGGREGATED_OUTCOMES = (Outcome.UNCHANGED, Outcome.SKIPPED, Outcome.DEFERRED)
SUMMARY_INTERVAL_MS = HOUR_MS


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    id: str
    routine: str
    due_ms: int
    started_ms: int = 0
    ended_ms: int = 0
    outcome: Outcome
    reason: str = ""
    changed: bool = False
    woke: bool = False
    cost_usd: float | None = 0.0
    result: str = ""
    late: bool = False
    count: int = 1


def compute_run_id(session: str, *key_parts: str | int) -> str:
    """Return the deterministic id of the single run of an occurrence or a run request."""
    return hashlib.sha256(repr((session, *key_parts)).encode()).hexdigest()[:20]


def get_series_key(routine_id: str, remind_min: int) -> str:
    """Return the series key from which the run ids of the reminder at `remind_min` derive."""
    return f"{routine_id} {remind_min}"
