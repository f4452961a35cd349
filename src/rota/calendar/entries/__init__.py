"""Builders, parsers and indexes for calendar entries, one module per entry type."""
