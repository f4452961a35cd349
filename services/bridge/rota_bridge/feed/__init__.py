"""The read-only iCalendar feed."""
