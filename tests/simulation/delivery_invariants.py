"""Invariants of notifications and replication. Each check yields a message per violation."""

import re
from collections import Counter

from tests.simulation.loop import DAY, HOUR
from tests.simulation.observed_session import OUTCOMES, PENDING_GRACE_MS

# A digest covers notifications delayed by the longest downtime, but no older ones.
MAX_NOTIFICATION_DELAY_MS = 5 * DAY
AGGREGATED_OUTCOMES = {"unchanged", "deferred", "skipped"}
POLICY_NAMES = {"maxWakes": "max_wakes", "maxRuns": "max_runs", "maxCost": "max_cost_usd"} | {
    name: name for name in ("quiet", "paused", "writes")
}


def check_change_notices(observed):
    """Each change by the session is in every inbox and was sent to the notifier."""
    changes = [
        entry for entry in observed.entries if entry.type == "event.put" and not entry.by_owner
    ]
    dismissals = str(
        [entry.payload for entry in observed.entries if entry.type == "rota.dismissal"]
    )
    notified_ids = set()
    for message in observed.notifications:
        earlier_ids = [change.id for change in changes if change.at_ms <= message.at_ms]
        if observed.is_digest(message):
            notified_ids.update(
                change.id
                for change in changes
                if 0 <= message.at_ms - change.at_ms < MAX_NOTIFICATION_DELAY_MS
            )
        elif restore_match := re.search(r"To undo .*`rota restore (\w+)`", message.body):
            count_match = re.search(r"made (\d+) changes", message.title)
            for index in (
                position
                for position, entry_id in enumerate(earlier_ids)
                if f"-{restore_match[1]}" in entry_id
            ):
                notified_ids.update(
                    earlier_ids[index:][: int(count_match[1]) if count_match else 1]
                )
    for change in changes:
        if _repeats_previous_write(change, observed.entries):
            continue
        for device, covered_ids in observed.history.inboxes.items():
            if change.id not in covered_ids:
                yield f"change {change.id} is not in the inbox on {device}"
        if change.id not in notified_ids and change.id not in dismissals:
            yield f"change {change.id} was never sent to the notifier"


def check_replies(observed):
    """Each reply is sent, and resent only if the runner exited before recording the send."""
    digest_times_ms = [
        message.at_ms for message in observed.notifications if observed.is_digest(message)
    ]
    for execution in observed.actions:
        if execution.reply and observed.runs[execution.run_id]["outcome"] == "ok":
            sent_times_ms = [
                message.at_ms
                for message in observed.notifications
                if message.body.startswith(execution.reply)
            ]
            is_recent = execution.at_ms > observed.history.end_ms - PENDING_GRACE_MS
            if not (
                sent_times_ms
                or is_recent
                or any(
                    0 < time_ms - execution.at_ms < MAX_NOTIFICATION_DELAY_MS
                    for time_ms in digest_times_ms
                )
            ):
                yield f"the reply of run {execution.run_id} was never sent to the notifier"
            exit_times_ms = [
                time_ms
                for time_ms in observed.machine_history.runner_exit_times_ms
                if sent_times_ms and sent_times_ms[0] <= time_ms <= sent_times_ms[-1]
            ]
            if len(sent_times_ms) > 1 + len(exit_times_ms):
                yield f"the reply of run {execution.run_id} was sent {len(sent_times_ms)} times"


def check_writes(observed):
    """Each acknowledged write is stored as requested, and retries created no duplicates."""
    put_payloads = {
        entry.id: entry.payload for entry in observed.entries if entry.type == "event.put"
    }
    for session, entry_id, draft in observed.history.acknowledged_writes:
        if session == observed.session:
            stored_fields = put_payloads.get(entry_id, {}) | put_payloads.get(entry_id, {}).get(
                "fields", {}
            )
            requested_keys = draft.keys() & {
                "title",
                "description",
                "location",
                "enabled",
                "prompt",
            }
            if not stored_fields or any(
                stored_fields.get(key) != draft[key] for key in requested_keys
            ):
                yield f"the acknowledged write {entry_id} is lost, or is not {draft}"
    title_counts = Counter(
        title for title, _ in {(put["title"], put["id"]) for put in put_payloads.values()}
    )
    yield from (
        f"{title!r} was added {count} times" for title, count in title_counts.items() if count > 1
    )


def check_replicas(observed):
    history, session = observed.history, observed.session
    host_entries = history.replicas[session.machine][session.calendar_id]
    for machine, logs in history.replicas.items():
        expected = (
            host_entries if machine in (*history.full_replica_names, session.machine) else set()
        )
        if differing_entries := logs[session.calendar_id] ^ expected:
            yield (f"{machine} differs from {session.machine} in {len(differing_entries)} entries")
    for device, listings in history.listings.items():
        for routine, timeline in observed.calendar.routines.items():
            if listings.get(routine) != (
                timeline.last_value.version,
                timeline.last_value.is_enabled,
            ):
                yield (
                    f"{device} lists {routine} as "
                    f"{listings.get(routine)}, not {timeline.last_value}"
                )
        policy = history.policies[device][session.name]
        expected_policy = observed.calendar.policy.last_value
        if any(getattr(policy, name) != expected_policy[key] for key, name in POLICY_NAMES.items()):
            yield f"the policy on {device} is not {expected_policy}"
    summary_counts = Counter(run for _, _, run in host_entries if run)
    for run in observed.runs.values():
        is_expected = (
            run["outcome"] in OUTCOMES - AGGREGATED_OUTCOMES
            and run["ended_ms"] < history.end_ms - HOUR
        )
        if summary_counts[run["id"]] > 1 or (is_expected and not summary_counts[run["id"]]):
            yield f"run {run['id']} is in the calendar {summary_counts[run['id']]} times"
    yield from (
        f"run {run} is in no ledger" for run in summary_counts.keys() - observed.runs.keys()
    )


def _repeats_previous_write(write, entries):
    """Return whether `write` equals the write before it, as when two authors make one edit."""
    earlier_writes = [
        entry
        for entry in entries
        if entry.type == "event.put"
        and entry.payload["id"] == write.payload["id"]
        and entry.sort_key < write.sort_key
    ]
    previous = max(earlier_writes, key=lambda entry: entry.sort_key, default=None)
    return previous is not None and previous.payload == write.payload
