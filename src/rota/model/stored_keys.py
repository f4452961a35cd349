"""The keys under which the model's fields are stored or signed. A released key never changes.

Each key is also the name of its attribute, which tests/unit/rota/model/test_stored_keys.py checks.
"""

# In the edits of signed entries, and in the digests of `Routine.import_state`.
ROUTINE_KEYS = (
    "id",
    "title",
    "schedule",
    "prompt",
    "run",
    "notify",
    "checks",
    "enabled",
    "max_cost_usd",
    "timeout_ms",
    "missed",
    "max_late_ms",
    "lock_group",
    "report",
    "fresh",
    "model",
    "brief",
    "description",
    "location",
    "attendees",
    "duration_ms",
    "all_day",
    "remind_min",
    "include_stderr",
    "source",
    "import_state",
    "removed",
)
# Columns of the runner's table `runs`.
RUN_KEYS = (
    "id",
    "routine",
    "due_ms",
    "started_ms",
    "ended_ms",
    "outcome",
    "reason",
    "changed",
    "woke",
    "cost_usd",
    "result",
    "late",
    "count",
)
