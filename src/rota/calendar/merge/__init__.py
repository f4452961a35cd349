"""Merges concurrent writes field by field."""
