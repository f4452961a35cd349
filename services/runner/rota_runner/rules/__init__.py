"""The runner's rules: pure functions that take the current time as a parameter."""
