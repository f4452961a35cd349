"""The runner's SQLite database, with one repository module per group of tables."""
