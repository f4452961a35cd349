"""Measurements, targets, timers and temporary machines, shared by all topics.

A topic is a module with `run_benchmark(bench)`, which yields each `Measurement` as it is taken.
"""

import math
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.machine import Machine

MIB = 1024**2
# Services that use less than this fraction of a core count as idle.
IDLE_CPU_FRACTION = 0.05
IDLE_POLL_INTERVAL_S = 0.25
IDLE_TIMEOUT_S = 60


@dataclass(frozen=True)
class PerformanceTarget:
    maximum: float
    reason: str = ""


@dataclass(frozen=True)
class Measurement:
    name: str
    value: float | None
    """None if it could not be measured; `note` then has the reason."""
    unit: str = ""
    target: PerformanceTarget | None = None
    note: str = ""

    @property
    def meets_target(self) -> bool:
        return (
            self.target is not None and self.value is not None and self.value <= self.target.maximum
        )

    def derive_target(self, fraction: float, reason: str) -> PerformanceTarget | None:
        """Return a target of `fraction` times this value, or None if it was not measured."""
        return None if self.value is None else PerformanceTarget(self.value * fraction, reason)

    def __str__(self) -> str:
        remarks = [self.note] if self.note else []
        if self.target:
            limit = f"{_format_number(self.target.maximum)} {self.unit}".strip()
            reason = f" ({self.target.reason})" if self.target.reason else ""
            remarks.insert(
                0, f"{'met' if self.meets_target else 'MISSED'}: at most {limit}{reason}"
            )
        value, unit = (
            ("skipped", "") if self.value is None else (_format_number(self.value), self.unit)
        )
        return f"  {self.name:58}{value:>9} {unit:4} {'; '.join(remarks)}".rstrip()


def _format_number(value: float) -> str:
    is_integral = isinstance(value, int) or abs(value) >= 100
    return f"{value:,.0f}" if is_integral else f"{value:.{1 if abs(value) >= 10 else 2}f}"


@dataclass(frozen=True)
class BenchmarkContext:
    root: Path
    rng: random.Random
    """Seeded generator of every random input."""

    def create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))

    def create_machine(self, *, console: bool = False) -> Machine:
        """Return a `rota up` with default settings, to use as a context manager."""
        up_arguments = ["--console", "127.0.0.1:0"] if console else []
        return Machine(self.create_directory(), up=up_arguments, env={"ROTA_LOG": "info"})


def measure_elapsed_ms(
    operation: Callable[[], object], clock: Callable[[], float] = time.perf_counter
) -> float:
    started_s = clock()
    operation()
    return (clock() - started_s) * 1000


def measure_median_ms(
    operation: Callable[[], object], repeat_count: int, *, time_limit_s: float = math.inf
) -> float:
    """Return the median time of `repeat_count` calls, stopping early after `time_limit_s`."""
    elapsed_ms = [measure_elapsed_ms(operation)]
    while len(elapsed_ms) < repeat_count and sum(elapsed_ms) < time_limit_s * 1000:
        elapsed_ms.append(measure_elapsed_ms(operation))
    return statistics.median(elapsed_ms)


def compute_p99(values: Iterable[float]) -> float:
    sorted_values = sorted(values)
    return sorted_values[math.ceil(len(sorted_values) * 0.99) - 1]


def list_process_tree(*pids: int) -> list[psutil.Process]:
    """Return the processes `pids` and all their descendants."""
    parents = list(map(psutil.Process, pids))
    return [process for parent in parents for process in (parent, *parent.children(recursive=True))]


def get_cpu_time_s(processes: Iterable[psutil.Process]) -> float:
    """Return the total CPU time of `processes`, in nanosecond resolution; psutil's is 10 ms."""
    # The clock id that Linux's clock_getcpuclockid computes for a process.
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)


def get_memory_mib(processes: Iterable[psutil.Process]) -> float:
    return sum(process.memory_full_info().pss for process in processes) / MIB


def wait_until_idle(processes: list[psutil.Process]) -> None:
    """Wait until `processes` use under `IDLE_CPU_FRACTION` of a core, or `IDLE_TIMEOUT_S`."""
    deadline, used_s = time.monotonic() + IDLE_TIMEOUT_S, get_cpu_time_s(processes)
    while time.monotonic() < deadline:
        time.sleep(IDLE_POLL_INTERVAL_S)
        before_s, used_s = used_s, get_cpu_time_s(processes)
        if used_s - before_s < IDLE_CPU_FRACTION * IDLE_POLL_INTERVAL_S:
            return
