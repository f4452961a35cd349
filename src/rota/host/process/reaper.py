"""Tracks this process's children, so that their process trees are never orphaned.

A watchdog shell blocks on a pipe from this process. When this process exits for any reason, the
pipe closes and the watchdog runs `rota.host.process.trees` on a table of the running children.
"""

import asyncio
import functools
import itertools
import os
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass

from rota.host.descriptors import SPAWNING_LIMIT, raise_descriptor_limit
from rota.host.process.tree_table import SLOT_TYPE

_SLOT = struct.Struct(SLOT_TYPE)


@dataclass(slots=True)
class ProcessTree:
    """A child process and its descendants, which inherit `marker` in their environment."""

    leader_pid: int
    marker: str
    is_wrapper: bool
    slot: int | None
    """Index in the watchdog's table; None after the leader has exited."""


class _Watchdog:
    def __init__(self) -> None:
        self.marker_prefix = f"{os.urandom(8).hex()}."
        self.serial_numbers = itertools.count()
        self.free_slots: list[int] = []
        self.new_slots = itertools.count()
        with tempfile.TemporaryFile() as table:
            self._table_fd = os.dup(table.fileno())
        # The write end stays open until this process exits; EOF then triggers the cleanup.
        liveness_fd, _ = os.pipe()
        cleanup_argv = [
            sys.executable,
            "-Pm",
            "rota.host.process.trees",
            self.marker_prefix,
            str(self._table_fd),
        ]
        self._shell = subprocess.Popen(
            [
                "/bin/sh",
                "-c",
                'trap "" HUP INT TERM; read _; exec "$@"',
                "rota-watchdog",
                *cleanup_argv,
            ],
            stdin=liveness_fd,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._table_fd],
            start_new_session=True,
        )
        os.close(liveness_fd)

    def write_slot(self, slot: int, value: int) -> None:
        os.pwrite(self._table_fd, _SLOT.pack(value), slot * _SLOT.size)


@functools.cache
def _get_watchdog() -> _Watchdog:
    raise_descriptor_limit(SPAWNING_LIMIT)
    return _Watchdog()


def create_marker() -> str:
    """Return a unique value of `MARKER_VARIABLE` for a new child."""
    watchdog = _get_watchdog()
    return f"{watchdog.marker_prefix}{next(watchdog.serial_numbers)}."


def register_tree(leader_pid: int, marker: str, *, is_wrapper: bool) -> ProcessTree:
    """Add `leader_pid` to the watchdog's table. A wrapper's pid is stored negated."""
    watchdog = _get_watchdog()
    slot = watchdog.free_slots.pop() if watchdog.free_slots else next(watchdog.new_slots)
    watchdog.write_slot(slot, -leader_pid if is_wrapper else leader_pid)
    return ProcessTree(leader_pid, marker, is_wrapper, slot)


def unregister_tree(tree: ProcessTree) -> None:
    """Remove the exited leader of `tree` from the table, before its pid can be reused."""
    if tree.slot is not None:
        _get_watchdog().write_slot(tree.slot, 0)
        _get_watchdog().free_slots.append(tree.slot)
        tree.slot = None


_batches: dict[asyncio.AbstractEventLoop, tuple[list[ProcessTree], asyncio.Task[None]]] = {}


async def terminate_tree(tree: ProcessTree) -> None:
    """Terminate `tree`. Concurrent calls are batched into one scan of the process table."""
    loop = asyncio.get_running_loop()
    if loop not in _batches:
        _batches[loop] = [], loop.create_task(_terminate_batch(loop))
    trees, termination_task = _batches[loop]
    trees.append(tree)
    await asyncio.shield(termination_task)


async def _terminate_batch(loop: asyncio.AbstractEventLoop) -> None:
    from rota.host.process.trees import terminate_trees  # psutil is needed only now.

    try:
        await asyncio.sleep(0.02)
    finally:
        trees, _ = _batches.pop(loop)
    await asyncio.to_thread(
        terminate_trees,
        {tree.leader_pid for tree in trees},
        tuple(tree.marker for tree in trees),
        wrapper_pids={tree.leader_pid for tree in trees if tree.is_wrapper},
    )
