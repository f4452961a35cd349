"""Access to the local machine: paths, clock, databases and processes."""
