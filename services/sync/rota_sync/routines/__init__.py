"""Routine lookup, indexes, listings, permissions and advice, shared by the layers above."""
