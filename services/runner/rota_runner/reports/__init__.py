"""Read-only queries that build the responses to live calls."""
