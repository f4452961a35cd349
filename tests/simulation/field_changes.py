"""Checks that every field change is applied, superseded by a later edit, or reported.

The fields that an edit changed, and the entries that its author had, are read from the author's
store. Of an entry's own metadata, only the flag that marks a merge entry is trusted.
"""

from collections import defaultdict
from typing import NamedTuple

from tests.simulation.calendars import is_forbidden

POLICY_SUBJECT = ""
# By the field's label in a notice.
ROUTINE_KEYS = {
    "title": "title",
    "description": "description",
    "location": "location",
    "max cost": "maxCost",
    "timeout": "timeoutMin",
    "missed runs": "missed",
    "max lateness": "maxLateMin",
    "lock group": "lockGroup",
}
POLICY_KEYS = {"max wakes": "maxWakes", "max runs": "maxRuns", "max cost": "maxCost"} | {
    key: key for key in ("quiet", "paused", "writes")
}
# A notice shows these fields verbatim, so it must contain the discarded value.
VERBATIM_FIELDS = {"title", "description", "location", "state"}


class FieldChange(NamedTuple):
    entry: object
    field: str
    old_value: object
    new_value: object
    seen_ids: set


def find_lost_changes(history, session):
    """Yield a message for each change in `session` that is not applied, superseded or reported."""
    writes_by_subject = defaultdict(list)
    for entry in history.get_host_entries(session):
        if (subject := get_subject(entry)) is not None:
            writes_by_subject[subject].append(entry)
    for subject, writes in writes_by_subject.items():
        final_values = read_values(writes)
        changes = [change for entry in writes for change in list_changes(history, session, entry)]
        for change in changes:
            # A removal's placeholder schedule is part of its change of state.
            if change.field == "when" and change.entry.payload["fields"].get("removed"):
                continue
            if not (
                final_values[change.field] == change.new_value
                or any(supersedes_change(other_change, change) for other_change in changes)
                # Its change notice, required by `check_change_notices`, marks it as invalid.
                or is_forbidden(change.entry, history.get_host_entries(session))
                or is_reported(history, session, subject, change)
            ):
                yield (
                    f"{change.entry.id} set {change.field} of {subject or 'the policy'} to "
                    f"{change.new_value!r}; it is {final_values[change.field]!r}, with no notice"
                )


def get_subject(entry):
    """Return the routine's id, POLICY, or None for any other entry."""
    return {"event.put": entry.payload.get("id"), "rota.policy": POLICY_SUBJECT}.get(entry.type)


def read_values(writes):
    """Return the values that Scala's fold, or the policy's rule, gives for one subject's writes."""
    sorted_writes = sorted(writes, key=lambda entry: entry.sort_key)
    if get_subject(sorted_writes[0]) == POLICY_SUBJECT:
        settings = {key: value for entry in sorted_writes for key, value in entry.payload.items()}
        return {label: settings.get(key) for label, key in POLICY_KEYS.items()}
    event = sorted_writes[-1].payload | sorted_writes[-1].payload["fields"]
    state = "removed" if event.get("removed") else "enabled" if event["enabled"] else "paused"
    return {label: event.get(key, "") for label, key in ROUTINE_KEYS.items()} | {
        "state": state,
        "when": (event["startTime"], event.get("rule"), event.get("recur")),
    }


def list_changes(history, session, entry):
    machine, stored_count = history.origins[entry.id]
    stored_entries = history.stored_entries[machine, session.calendar_id][:stored_count]
    seen_entries = [other for other in stored_entries if get_subject(other) == get_subject(entry)]
    if not seen_entries or entry.payload.get("revision", {}).get("merge"):
        return []
    old_values, new_values = read_values(seen_entries), read_values([*seen_entries, entry])
    return [
        FieldChange(
            entry, field, old_values[field], new_values[field], {seen.id for seen in seen_entries}
        )
        for field in new_values
        if old_values[field] != new_values[field]
    ]


def supersedes_change(other_change, change):
    """Return whether the later `other_change` was made with `change` or its new value stored."""
    return (
        other_change.field == change.field
        and other_change.entry.sort_key > change.entry.sort_key
        and (change.entry.id in other_change.seen_ids or other_change.old_value == change.new_value)
    )


def is_reported(history, session, subject, change):
    is_verbatim = change.field in VERBATIM_FIELDS
    return all(
        any(
            difference.field == change.field
            and (not is_verbatim or difference.before == (change.new_value or ""))
            for notice in notices
            if (notice.session.endswith(f"/{session.name}") and notice.routine == subject)
            for difference in notice.differences
        )
        for notices in history.conflicts.values()
    )
