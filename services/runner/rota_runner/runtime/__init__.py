"""The clock and background tasks."""
