"""Runs a large write cooperatively, so that sync can handle other calls meanwhile.

A task is a generator that yields after each change, and stores nothing before its last yield. It
is valid only for the state that it has read, so a concurrent write to that state discards it.
"""

import asyncio
import itertools
from collections.abc import Callable, Generator
from typing import TypeVar

from rota_sync.storage.logs import CalendarLog
from rota_sync.storage.replica import LogChangeEvent, Replica

T = TypeVar("T")
CooperativeTask = Generator[None, None, T]

# About ten milliseconds of work. A call needs a few event loop iterations to complete.
STEPS_PER_SLICE = 25
# The next attempt blocks other calls, so that continuous session writes cannot starve the owner.
MAX_COOPERATIVE_ATTEMPTS = 3


def run_to_completion(task: CooperativeTask[T]) -> T:
    try:
        while True:
            next(task)
    except StopIteration as stop:
        result: T = stop.value
        return result


async def run_cooperatively(
    create_task: Callable[[], CooperativeTask[T]],
    replica: Replica,
    depends_on: Callable[[CalendarLog], bool],
) -> T:
    """Run a task in slices, restarting it when a calendar that it `depends_on` is written."""
    for _ in range(MAX_COOPERATIVE_ATTEMPTS):
        if (
            result := await _run_unless_invalidated(create_task(), replica, depends_on)
        ) is not None:
            return result
    return run_to_completion(create_task())


async def _run_unless_invalidated(
    task: CooperativeTask[T], replica: Replica, depends_on: Callable[[CalendarLog], bool]
) -> T | None:
    """Return the result of `task`, or None, with nothing stored, after a concurrent write."""
    is_invalidated = False

    def on_log_change(event: LogChangeEvent) -> None:
        nonlocal is_invalidated
        log = event.log
        is_dependency = not isinstance(log, CalendarLog) or depends_on(log)
        # No write depends on a run summary. Any owner write may have used the same request id.
        is_invalidated |= event.is_reset or any(
            not stored.run and (is_dependency or stored.entry.author == log.owner_address)
            for stored in event.entries
        )

    unsubscribe = replica.subscribe(on_log_change)
    try:
        for step in itertools.count(1):
            if is_invalidated:
                break
            next(task)
            if step % STEPS_PER_SLICE == 0:
                await asyncio.sleep(0)
    except StopIteration as stop:
        result: T = stop.value
        return result
    finally:
        unsubscribe()
    return None
