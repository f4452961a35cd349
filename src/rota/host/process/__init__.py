"""Starts, reads and terminates child processes."""
