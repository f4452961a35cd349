"""The oracle's independent fold of signed entries into timelines of routines and the policy."""

import math
from collections import defaultdict
from itertools import takewhile
from typing import NamedTuple


class ExpectedRoutineState(NamedTuple):
    version: str
    written_ms: int
    rule_written_ms: int
    """The time of the oldest write since which `rule` has been enabled without interruption."""
    rule: str
    is_enabled: bool
    is_removed: bool
    has_checks: bool
    max_cost_usd: float
    lead_times_ms: tuple
    """Offsets before each occurrence at which the action (0) and each reminder are due."""


class Timeline:
    """A sequence of values, each with the true time at which the session's machine stored it."""

    def __init__(self):
        self.changes = []

    @property
    def last_value(self):
        return self.changes[-1][1]

    def get_values_between(self, from_ms, to_ms):
        end_times_ms = [at_ms for at_ms, _ in self.changes[1:]] + [math.inf]
        return [
            value
            for (start_ms, value), end_ms in zip(self.changes, end_times_ms, strict=True)
            if start_ms <= to_ms and end_ms >= from_ms
        ]


class ReferenceCalendar:
    def __init__(self, entries):
        self.routines = defaultdict(Timeline)
        self.policy = Timeline()
        writes, policies = defaultdict(list), []
        for entry in entries:
            if entry.type == "event.put":
                routine_writes = writes[entry.payload["id"]]
                routine_writes.append(entry)
                self.routines[entry.payload["id"]].changes.append(
                    (entry.at_ms, _compute_routine_state(routine_writes, policies))
                )
            elif entry.type == "rota.policy":
                policies.append(entry)
                sorted_entries = sorted(policies, key=lambda policy_entry: policy_entry.sort_key)
                settings = {
                    key: value
                    for policy_entry in sorted_entries
                    for key, value in policy_entry.payload.items()
                }
                self.policy.changes.append((entry.at_ms, settings))
                for routine, routine_writes in writes.items():
                    if (state := _compute_routine_state(routine_writes, policies)) != self.routines[
                        routine
                    ].last_value:
                        self.routines[routine].changes.append((entry.at_ms, state))


def is_forbidden(write, entries):
    """Return whether a session's `write` sorts after a policy, seen or not, that forbids it."""
    policies = (
        entry for entry in entries if entry.type == "rota.policy" and "writes" in entry.payload
    )
    newest = max(
        (entry for entry in policies if entry.sort_key < write.sort_key),
        key=lambda entry: entry.sort_key,
        default=None,
    )
    is_exempt = write.by_owner or write.payload["fields"].get("removed")
    return not is_exempt and newest is not None and newest.payload["writes"] != "free"


def _compute_routine_state(writes, policies):
    """Fold `writes`. The highest stamp wins; a pause in it or in the owner's newest applies."""
    sorted_entries = sorted(writes, key=lambda entry: entry.sort_key)
    newest = sorted_entries[-1]
    last_owner_writes = [entry for entry in sorted_entries if entry.by_owner][-1:]
    fields = newest.payload["fields"]
    same_rule_writes = takewhile(
        lambda entry: entry.rule == newest.rule and entry.payload["fields"]["enabled"],
        reversed(sorted_entries),
    )
    return ExpectedRoutineState(
        version=newest.id,
        written_ms=newest.written_ms,
        rule_written_ms=min(entry.written_ms for entry in (newest, *same_rule_writes)),
        rule=newest.rule,
        is_enabled=all(entry.payload["fields"]["enabled"] for entry in (newest, *last_owner_writes))
        and not (_has_active_owner_pause(sorted_entries) or is_forbidden(newest, policies)),
        is_removed=bool(fields.get("removed")),
        has_checks=bool(fields.get("checks")),
        max_cost_usd=fields.get("maxCost"),
        lead_times_ms=(0, *[30 * 60_000] * bool(fields.get("remindMin"))),
    )


def _has_active_owner_pause(writes):
    """Return whether an owner's pause or removal is not in the `lifts` of a later owner write."""
    pause_ids = set()
    for entry in writes:
        revision = entry.payload["revision"]
        if entry.by_owner and "state" in revision.get("changed", ["state"]):
            pause_ids.difference_update(revision.get("lifts", ()))
            if not entry.payload["fields"]["enabled"]:
                pause_ids.add(revision["id"])
    return bool(pause_ids)
