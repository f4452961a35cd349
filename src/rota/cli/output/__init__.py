"""Formats responses for a terminal."""
