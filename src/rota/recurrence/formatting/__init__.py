"""Formats schedules as text."""
