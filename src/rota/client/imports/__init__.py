"""`rota import`: reads files, routes each job to a session and routine, and saves them.

Sync decides what a job changes: it deduplicates by source, merges fields and reports conflicts.
"""
