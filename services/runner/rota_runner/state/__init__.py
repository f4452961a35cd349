"""A session's in-memory state. Only `state_machine.py` changes its scheduling state."""
