"""iCalendar import and export."""
