"""Creates and restores single-file backups of a machine's state."""
