"""A set of background tasks that are cancelled together and whose exceptions are reported."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from rota.errors import UnavailableError

T = TypeVar("T")


class BackgroundTasks:
    """Passes a task's exception to `on_fault`. Unlike in a TaskGroup, other tasks continue."""

    def __init__(self, on_fault: Callable[[BaseException], None]) -> None:
        self._on_fault = on_fault
        self._running_tasks: set[asyncio.Task[Any]] = set()

    def start(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._running_tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    async def run_shielded(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Await `coroutine`, which is cancelled by `stop` but not by the caller's cancellation."""
        task = asyncio.create_task(coroutine)
        self._running_tasks.add(task)
        task.add_done_callback(self._running_tasks.discard)
        await asyncio.wait([task])
        if task.cancelled():
            raise UnavailableError(
                "The call was cancelled: the session was removed, or Rota is stopping."
            )
        return task.result()

    async def stop(self) -> None:
        while self._running_tasks:
            for task in self._running_tasks:
                task.cancel()
            await asyncio.wait(self._running_tasks)

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self._running_tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_fault(error)
