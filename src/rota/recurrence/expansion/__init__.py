"""Expands recurrence rules into occurrences."""
