"""Virtual time, and simulated processes: event loops that can be suspended and killed."""

import asyncio
import heapq
import itertools
import math

SECOND, MINUTE, HOUR, DAY = 1_000, 60_000, 3_600_000, 86_400_000
# 20 times the step count of a busy seed. Exceeding it indicates a livelock.
MAX_STEPS = 500_000


class ProcessKilled(BaseException):
    """Unwinds the tasks of a killed process. `except Exception` does not catch it."""


class VirtualScheduler:
    """Runs the callbacks of all processes in a total order, advancing virtual time between them."""

    def __init__(self, start_ms):
        self.start_ms = start_ms
        self.elapsed_us = 0
        self.step_count = 0
        self.current_process = None
        self.serial_counter = itertools.count()
        self.queue = []
        self.errors = []

    @property
    def now_ms(self):
        """The true time, which simulated machines cannot read."""
        return self.start_ms + self.elapsed_us // 1000

    def run_until(self, is_done):
        try:
            while not is_done():
                self._run_step(*heapq.heappop(self.queue))
        finally:
            self.current_process = None
            asyncio._set_running_loop(None)

    def _run_step(self, at_us, serial, uptime_us, process, handle):
        if handle.cancelled() or (not process.is_alive and isinstance(handle, asyncio.TimerHandle)):
            return
        self.elapsed_us = max(self.elapsed_us, at_us)
        uptime = process.uptime
        if uptime.suspended_callbacks is not None and process.is_alive:
            uptime.suspended_callbacks.append((at_us, serial, uptime_us, process, handle))
        elif (due_us := uptime_us + uptime.suspended_us) > self.elapsed_us and process.is_alive:
            heapq.heappush(self.queue, (due_us, serial, uptime_us, process, handle))
        else:
            self.step_count += 1
            if self.step_count > MAX_STEPS:
                raise RuntimeError(f"{process.name} exceeded {MAX_STEPS:,} scheduler steps")
            self.current_process = process
            asyncio._set_running_loop(process)
            handle._run()


class MonotonicClock:
    """A machine's monotonic clock. As on Linux, it does not advance during a suspend."""

    def __init__(self, scheduler):
        self._scheduler = scheduler
        self.suspended_us = 0
        self.suspended_callbacks = None
        self._suspended_at_us = 0

    @property
    def now_us(self):
        at_us = (
            self._scheduler.elapsed_us
            if self.suspended_callbacks is None
            else self._suspended_at_us
        )
        return at_us - self.suspended_us

    def suspend(self):
        self.suspended_callbacks, self._suspended_at_us = [], self._scheduler.elapsed_us

    def resume(self):
        self.suspended_us += self._scheduler.elapsed_us - self._suspended_at_us
        for queue_item in self.suspended_callbacks:
            heapq.heappush(self._scheduler.queue, queue_item)
        self.suspended_callbacks = None


class _DeterministicTask(asyncio.Task):
    """A task hashed by `serial` instead of address, so that task sets iterate deterministically."""

    def __init__(self, coroutine, serial, **options):
        self._serial = serial
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._serial


class SimulatedProcess(asyncio.AbstractEventLoop):
    """An event loop on the virtual scheduler that represents one operating system process."""

    def __init__(self, name, scheduler, uptime):
        self.name, self.uptime, self._scheduler = name, uptime, scheduler
        self.is_alive = True
        self.exit_callbacks = []
        self.crash_countdown = 0
        """If nonzero, the number of crash points until the process is killed."""
        self._tasks = set()

    def check_crash_point(self):
        """Raise ProcessKilled if a crash is due. Call before and after each external effect."""
        if self.crash_countdown == 1:
            self.kill()
        self.crash_countdown = max(self.crash_countdown - 1, 0)
        if not self.is_alive:
            raise ProcessKilled

    def kill(self):
        """Cancel all tasks. They still unwind, but their disk and network operations fail."""
        if self.is_alive:
            self.is_alive = False
            for callback in list(self.exit_callbacks):
                callback()
            for task in list(self._tasks):
                task.cancel()

    def time(self):
        return self.uptime.now_us / 1e6

    def call_soon(self, callback, *args, context=None):
        return self._enqueue(self.uptime.now_us, asyncio.Handle(callback, args, self, context))

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        return self._enqueue(max(math.ceil(when * 1e6), self.uptime.now_us), handle)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        task = _DeterministicTask(
            coroutine, next(self._scheduler.serial_counter), loop=self, **options
        )
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if not self.is_alive:
            task.cancel()
        return task

    def start_task(self, coroutine):
        """Run `coroutine` as a background task whose exception fails the seed."""

        def report_failure(task):
            if not task.cancelled() and (error := task.exception()):
                self.call_exception_handler({"exception": error})

        task = self.create_task(coroutine)
        task.add_done_callback(report_failure)
        return task

    def call_exception_handler(self, context):
        if self.is_alive:
            self._scheduler.errors.append(
                context.get("exception") or RuntimeError(context["message"])
            )

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def _timer_handle_cancelled(self, handle):
        pass

    def _enqueue(self, uptime_us, handle):
        at_us = uptime_us + self.uptime.suspended_us
        heapq.heappush(
            self._scheduler.queue,
            (at_us, next(self._scheduler.serial_counter), uptime_us, self, handle),
        )
        return handle


async def sleep_ms(duration_ms):
    await asyncio.sleep(duration_ms / 1000)
