"""Decides which occurrences are due, and claims them."""
