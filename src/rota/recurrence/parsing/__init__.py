"""Parses phrases, cron expressions, dates and durations."""
