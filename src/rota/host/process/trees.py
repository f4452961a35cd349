"""Finds and terminates process trees. As a script, it terminates the trees of an exited parent.

A process belongs to a tree if it is in the leader's session, has the tree's marker in its
environment, or descends from such a process. So it is found even after `setsid`, a double fork or
`env -i`.
"""

import contextlib
import os
import signal
import sys
import time
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable

import psutil

from rota.host.process.tree_table import MARKER_VARIABLE, SLOT_TYPE

# Grace period after SIGTERM: enough to remove a lock file, but not to continue working.
TERM_GRACE_S = 1.0
# SIGKILL takes effect at once, unless the process is stuck in a driver.
KILL_TIMEOUT_S = 5.0
# Each scan sends SIGSTOP to its matches, so only a fork bomb needs more than two scans.
MAX_SEARCHES = 20


def terminate_trees(
    leader_pids: Collection[int],
    marker_prefixes: tuple[str, ...],
    *,
    wrapper_pids: Collection[int] = (),
) -> None:
    """Send SIGTERM to the trees (except `wrapper_pids`), then SIGKILL after `TERM_GRACE_S`."""
    members = _find_members(leader_pids, marker_prefixes, set())
    if not members:
        return
    # Parents first: if only its child is killed, a shell continues with its next command.
    parents_first = sorted(members, key=lambda member: (member.pid not in leader_pids, member.pid))
    _send_signal(
        (member for member in parents_first if member.pid not in wrapper_pids), signal.SIGTERM
    )
    _wait_for_exit(members, TERM_GRACE_S)
    stopped: set[psutil.Process] = set()
    for _ in range(MAX_SEARCHES):
        new_members = _find_members(leader_pids, marker_prefixes, members | stopped) - stopped
        if not new_members:
            break
        # A stopped process cannot fork, and keeps its children where the next search finds them.
        _send_signal(new_members, signal.SIGSTOP)
        stopped |= new_members
    _send_signal(stopped, signal.SIGKILL)
    _wait_for_exit(stopped, KILL_TIMEOUT_S)


def _find_members(
    leader_pids: Collection[int],
    marker_prefixes: tuple[str, ...],
    known_members: set[psutil.Process],
) -> set[psutil.Process]:
    children = defaultdict(list)
    pending = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            children[process.ppid()].append(process)
            if (
                process in known_members
                or os.getsid(pid) in leader_pids
                or process.environ().get(MARKER_VARIABLE, "").startswith(marker_prefixes)
            ):
                pending.append(process)
    members = set()
    while pending:
        members.add(process := pending.pop())
        pending += children.pop(process.pid, [])
    return members


def _send_signal(processes: Iterable[psutil.Process], signal_number: signal.Signals) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(signal_number)


def _wait_for_exit(processes: Iterable[psutil.Process], timeout_s: float) -> None:
    # Not psutil.wait_procs, which would reap the child and consume its exit code.
    deadline = time.monotonic() + timeout_s
    for process in processes:
        with contextlib.suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)


def _terminate_orphaned_trees(marker_prefix: str, table_fd: int) -> None:
    table = array(SLOT_TYPE, os.pread(table_fd, os.fstat(table_fd).st_size, 0))
    leader_pids = {abs(pid) for pid in table if pid}
    terminate_trees(leader_pids, (marker_prefix,), wrapper_pids={-pid for pid in table if pid < 0})


if __name__ == "__main__":
    _terminate_orphaned_trees(sys.argv[1], int(sys.argv[2]))
