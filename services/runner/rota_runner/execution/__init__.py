"""Executes one claimed run: checks, action, result and notices."""
