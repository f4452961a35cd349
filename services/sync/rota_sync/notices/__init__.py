"""Derives notices from calendars, and groups and formats them."""
