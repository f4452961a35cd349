"""Folds a log as a Scala app does, without Rota's admission."""

from rota.scala import fold_entries, read_log, select_first_by_id


def fold_log(calendar_id, log):
    """Return a Scala app's state after it receives `log` in order. Never raises."""
    return fold_entries(calendar_id, select_first_by_id(read_log(log)).values())
