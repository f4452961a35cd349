"""Importers of other schedulers' job files."""
