"""The transports over which Scala apps exchange encrypted frames."""
