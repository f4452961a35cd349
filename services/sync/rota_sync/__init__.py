"""The sync service: signed logs, their views, the single write path, and replication.

`storage` persists the logs, `fleet` determines which logs exist, and `mesh` replicates them. `node`
composes the three. `writes` and `reports` operate on a node, resolve names through `routines`,
and are served to each role by `api`.
"""
