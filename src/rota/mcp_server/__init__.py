"""The `schedule` tool, with which a model reads and changes its own session's calendar."""
