"""Events observed from outside the code under test. They are the oracle's only input.

`at_ms` is always the true time, and `clock_ms` is the reading of a machine's clock.
"""

import json
import math
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

# A runner that has been healthy this long has received sync's state and read the clock.
STARTUP_GRACE_MS = 30_000
# The maximum delay from an entry's commit in sync to its commit in the runner.
PROPAGATION_DELAY_MS = 2_000


@dataclass(kw_only=True)
class ObservedExecution:
    """A check, a command, or a turn that reached the model."""

    kind: str
    session: str
    routine: str
    run_id: str | None
    """The id of the run that was claimed in the ledger when the execution started."""
    at_ms: int
    clock_ms: int
    text: str
    """The output of a check, or the input of an action."""
    succeeded: bool = False
    reply: str = ""
    budget_usd: float = 0.0
    cost_usd: float = 0.0


@dataclass
class ObservedClaim:
    """The interval during which the committed ledger listed a run as running."""

    session: str
    series_key: str
    from_ms: int
    to_ms: float = math.inf
    start_times_ms: set = field(default_factory=set)
    """By the machine's clock. A requeued run has several start times."""


class SentNotification(NamedTuple):
    machine: str
    at_ms: int
    title: str
    body: str


class ObservedEntry(NamedTuple):
    """A signed entry and the time at which one machine stored it."""

    id: str
    type: str
    payload: dict
    sort_key: tuple
    by_owner: bool
    at_ms: int
    written_ms: int
    """By its writer's clock."""
    rule: str = ""
    """For an event, its schedule in the format of `rules.expand_occurrences`."""


class SimulatedSession(NamedTuple):
    name: str
    machine: str
    calendar_id: str
    zone: str
    is_caged: bool


class MachineHistory:
    """A machine's clock skews and healthy intervals (awake, both services up, disk not full)."""

    def __init__(self):
        self.runner_exit_times_ms = []
        self._clock_skews = [(0, 0)]
        self._healthy_intervals = []

    def record_clock_skew(self, at_ms, skew_ms):
        self.record_health(at_ms, is_healthy=False)
        self._clock_skews.append((at_ms, skew_ms))

    def record_health(self, at_ms, *, is_healthy):
        was_healthy = bool(self._healthy_intervals) and self._healthy_intervals[-1][1] == math.inf
        if is_healthy and not was_healthy:
            self._healthy_intervals.append([at_ms, math.inf])
        elif was_healthy and not is_healthy:
            self._healthy_intervals[-1][1] = at_ms

    def was_clock_changed_before(self, at_ms):
        return any(0 < changed_ms <= at_ms for changed_ms, _ in self._clock_skews)

    def get_clock_ms(self, at_ms):
        return at_ms + self._clock_skews[bisect_right(self._clock_skews, (at_ms, math.inf)) - 1][1]

    def get_clock_range(self, from_ms, to_ms):
        """Return the minimum and maximum clock readings in [from_ms, to_ms]."""
        jump_times_ms = (at_ms for at_ms, _ in self._clock_skews if from_ms < at_ms <= to_ms)
        sample_times_ms = [
            from_ms,
            to_ms,
            *(at_ms - offset_ms for at_ms in jump_times_ms for offset_ms in (0, 1)),
        ]
        readings = list(map(self.get_clock_ms, sample_times_ms))
        return min(readings), max(readings)

    def list_stable_intervals(self, from_ms, to_ms):
        """Return the intervals in [from_ms, to_ms] in which the runner had to be responsive."""
        intervals = (
            (max(start + STARTUP_GRACE_MS, from_ms), min(end - PROPAGATION_DELAY_MS, to_ms))
            for start, end in self._healthy_intervals
        )
        return [(start, end) for start, end in intervals if start <= end]

    def get_synced_until_ms(self, at_ms):
        """Return the time up to which the runner must have received sync's state by `at_ms`."""
        intervals = self.list_stable_intervals(0, at_ms)
        return intervals[-1][1] - PROPAGATION_DELAY_MS if intervals else 0


@dataclass
class SimulationHistory:
    sessions: dict = field(default_factory=dict)
    machine_histories: dict = field(default_factory=dict)
    executions: list = field(default_factory=list)
    notifications: list = field(default_factory=list)
    stored_entries: dict = field(default_factory=lambda: defaultdict(list))
    """By (machine, log id), in arrival order, excluding run summaries."""
    acknowledged_writes: list = field(default_factory=list)
    """(session, entry id, draft) for each write that returned success."""
    written_ms: dict = field(default_factory=dict)
    origins: dict = field(default_factory=dict)
    """By entry id: the machine that wrote it, and that machine's entry count of the log then."""
    rules: dict = field(default_factory=dict)
    """By an event's schedule fields: the description that they were first saved with."""
    claims: dict = field(default_factory=dict)
    skipped_ms: dict = field(default_factory=dict)
    """By run id: the commit time of each skipped run."""

    # These are read once, at the end.
    end_ms: int = 0
    runs: list = field(default_factory=list)
    """Every row of every ledger."""
    replicas: dict = field(default_factory=dict)
    """By machine and log: each entry's id, bytes and run."""
    listings: dict = field(default_factory=dict)
    """By owner device and routine: its newest version, and whether it is enabled."""
    policies: dict = field(default_factory=dict)
    """By owner device and session, as the API gives them."""
    inboxes: dict = field(default_factory=dict)
    """By owner device: the ids of the changes that its notices cover."""
    conflicts: dict = field(default_factory=dict)
    """By owner device: its conflict notices."""
    full_replica_names: list = field(default_factory=list)
    """The machines that must replicate every calendar."""

    def record_stored_entry(self, machine, row, at_ms, clock_ms):
        entry_json = json.loads(row["wire"])
        sort_key = entry_json["hlc"]["wall"], entry_json["hlc"]["ctr"], entry_json["id"]
        written_ms = self.written_ms.setdefault(entry_json["id"], clock_ms)
        stored_entries, payload = self.stored_entries[machine, row["log"]], entry_json["payload"]
        self.origins.setdefault(entry_json["id"], (machine, len(stored_entries)))
        rule = self._get_rule(payload) if entry_json["type"] == "event.put" else ""
        stored_entries.append(
            ObservedEntry(
                entry_json["id"],
                entry_json["type"],
                payload,
                sort_key,
                row["by_owner"],
                at_ms,
                written_ms,
                rule,
            )
        )

    def _get_rule(self, event):
        """A merge may take the schedule from one version and the description from another."""
        if event["fields"].get("removed"):
            return event["description"]
        key = repr(
            (event["id"], event["startTime"], event.get("recur"), event["fields"].get("rule"))
        )
        return self.rules.setdefault(key, event["description"])

    def record_runs(self, rows, previous_running_ids, at_ms):
        """Take a ledger's running and skipped rows, and return the ids of the former."""
        running_ids = set()
        for run_id, session, series_key, outcome, started_ms in rows:
            if outcome == "skipped":
                self.skipped_ms.setdefault(run_id, at_ms)
            else:
                running_ids.add(run_id)
                claim = self.claims.setdefault(run_id, ObservedClaim(session, series_key, at_ms))
                claim.to_ms = math.inf
                claim.start_times_ms.add(started_ms)
        for run_id in previous_running_ids - running_ids:
            self.claims[run_id].to_ms = at_ms
        return running_ids

    def get_host_entries(self, session):
        return self.stored_entries[session.machine, session.calendar_id]
