"""Detects machines that stop sending run results."""
