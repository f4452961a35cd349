"""The states of a run and the legal transitions between them."""

from enum import StrEnum


class RunState(StrEnum):
    """The in-memory state of a run. `LedgerStage` is the part that crash recovery needs."""

    CLAIMED = "claimed"
    """The ledger has the run, but its task has not been created."""
    RUNNING = "running"
    """Its checks or its action may have a process."""
    WAITING = "waiting"
    """It is blocked on a lock group or on the session's turn lock."""
    RETRYING = "retrying"
    """It sleeps between two attempts."""
    FINISHED = "finished"
    """The ledger has its outcome."""
    REQUEUED = "requeued"
    """It was deleted from the ledger before its action started, so its occurrence is due again."""


RUN_TRANSITIONS: dict[RunState, set[RunState]] = {
    RunState.CLAIMED: {RunState.RUNNING, RunState.FINISHED},
    RunState.RUNNING: {RunState.WAITING, RunState.RETRYING, RunState.FINISHED, RunState.REQUEUED},
    RunState.WAITING: {RunState.RUNNING, RunState.FINISHED, RunState.REQUEUED},
    RunState.RETRYING: {RunState.RUNNING, RunState.FINISHED},
    RunState.FINISHED: set(),
    RunState.REQUEUED: set(),
}


class IllegalTransitionError(RuntimeError):
    """A state change that `RUN_TRANSITIONS` does not list, which indicates a bug."""
