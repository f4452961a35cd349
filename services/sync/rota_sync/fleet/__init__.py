"""The fleet log: machines, sessions, and the calendar granted to each session."""
