"""The local logs: the SQLite store, the in-memory state, and the single write path to both."""
