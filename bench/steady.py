"""Steady-state costs of a scheduler: adding a job, running one that is due, and idling."""

import math
import os
import select
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import psutil

from bench import inputs
from bench.harness import (
    BenchmarkContext,
    Measurement,
    PerformanceTarget,
    get_cpu_time_s,
    get_memory_mib,
    measure_elapsed_ms,
    wait_until_idle,
)
from bench.peers import DAY_S, Job, PeerNotInstalledError, Scheduler
from bench.peers.apscheduler import APScheduler
from bench.peers.rota import Rota
from bench.peers.temporal import Temporal

SMALL_SIZE, MEDIUM_SIZE, LARGE_SIZE = 10, 1_000, 10_000
# In several batches, since a virtual machine's speed varies from one second to the next.
ADD_COUNT, BATCH_COUNT, BATCH_INTERVAL_S = 200, 10, 0.5
DUE_JOB_COUNT = 7
IDLE_S = 10
TIMEOUT_S = 60
# Two medians of the same work differ by up to this much.
NOISE_FACTOR = 1.2


@dataclass
class SchedulerResults:
    """Measurements of one scheduler. Every value is None if the scheduler is not installed."""

    add_ms: float | None = None
    late_ms: float | None = None
    memory_mib: float | None = None
    processor_percent: float | None = None
    written_bytes: int | None = None
    note: str = ""


def generate_idle_jobs(bench: BenchmarkContext, count: int) -> list[Job]:
    soonest_s = int(time.time()) + DAY_S // 2
    return [
        Job(
            inputs.generate_title(bench.rng),
            soonest_s + bench.rng.randrange(DAY_S // 4),
            f"echo {index}",
        )
        for index in range(count)
    ]


def measure_adds_ms(bench: BenchmarkContext, *schedulers: Scheduler) -> list[float]:
    """Return each scheduler's median time to add a job, measured in interleaved batches."""
    elapsed_ms: dict[Scheduler, list[float]] = {scheduler: [] for scheduler in schedulers}
    for _ in range(BATCH_COUNT):
        for scheduler, samples_ms in elapsed_ms.items():
            jobs = generate_idle_jobs(bench, ADD_COUNT // BATCH_COUNT)
            samples_ms += (measure_elapsed_ms(partial(scheduler.add, job)) for job in jobs)
            time.sleep(BATCH_INTERVAL_S)
    return list(map(statistics.median, elapsed_ms.values()))


def measure_add_scaling(bench: BenchmarkContext) -> Measurement:
    with Rota(bench) as small, Rota(bench) as large:
        small.add_all(generate_idle_jobs(bench, SMALL_SIZE))
        large.add_all(generate_idle_jobs(bench, LARGE_SIZE))
        wait_until_idle(large.list_processes())
        small_ms, large_ms = measure_adds_ms(bench, small, large)
    name = f"add among {LARGE_SIZE:,} against among {SMALL_SIZE}: Rota"
    return Measurement(name, large_ms / small_ms, "x", PerformanceTarget(NOISE_FACTOR, "flat"))


def measure_lateness_ms(bench: BenchmarkContext, scheduler: Scheduler) -> float:
    """Return the median time from a job's due time until its command writes to a named pipe."""
    os.mkfifo(pipe := scheduler.directory / "pipe")
    first_s = math.ceil(time.time()) + 2
    due_times_s = range(first_s, first_s + DUE_JOB_COUNT)
    samples_s = []
    with pipe.is_open("r+b", buffering=0) as reader:
        scheduler.add_all(
            [
                Job(inputs.generate_title(bench.rng), due_s, f"echo {due_s} > {pipe}")
                for due_s in due_times_s
            ]
        )
        for _ in due_times_s:
            if not select.select([reader], [], [], TIMEOUT_S)[0]:
                raise TimeoutError(f"{scheduler.name} did not run a job.")
            samples_s.append(time.time() - int(reader.readline()))
    return statistics.median(samples_s) * 1000


def measure_idle(processes: list[psutil.Process], results: SchedulerResults) -> None:
    def count_written_bytes() -> int:
        return sum(process.io_counters().write_bytes for process in processes)

    used_s, initial_bytes = get_cpu_time_s(processes), count_written_bytes()
    time.sleep(IDLE_S)
    results.processor_percent = (get_cpu_time_s(processes) - used_s) / IDLE_S * 100
    results.written_bytes = count_written_bytes() - initial_bytes
    results.memory_mib = get_memory_mib(processes)


def measure_scheduler(
    bench: BenchmarkContext,
    scheduler_class: type[Scheduler],
    *,
    max_job_count: int = LARGE_SIZE,
    include_idle: bool = True,
) -> SchedulerResults:
    def add_jobs(count: int) -> None:
        scheduler.add_all(generate_idle_jobs(bench, count))
        wait_until_idle(scheduler.list_processes())

    results = SchedulerResults()
    try:
        with scheduler_class(bench) as scheduler:
            add_jobs(SMALL_SIZE)
            [results.add_ms] = measure_adds_ms(bench, scheduler)
            add_jobs(MEDIUM_SIZE - SMALL_SIZE - ADD_COUNT)
            if include_idle:
                time.sleep(scheduler.cooldown_s)
                measure_idle(scheduler.list_processes(), results)
            if max_job_count > MEDIUM_SIZE:
                add_jobs(max_job_count - MEDIUM_SIZE)
            results.late_ms = measure_lateness_ms(bench, scheduler)
    except PeerNotInstalledError as error:
        results.note = str(error)
    return results


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    # APScheduler is a library in this process, so it has no idle cost of its own.
    apscheduler = measure_scheduler(bench, APScheduler, include_idle=False)
    # Storing 10,000 schedules would take Temporal minutes. Fewer can only favour it.
    temporal = measure_scheduler(bench, Temporal, max_job_count=MEDIUM_SIZE)
    rota = measure_scheduler(bench, Rota)

    def compare_schedulers(
        name: str, field: str, unit: str, fraction: float, fraction_label: str
    ) -> Iterator[Measurement]:
        if (value := getattr(apscheduler, field)) is not None:
            yield Measurement(f"{name}: APScheduler, in process", value, unit)
        peer = Measurement(f"{name}: Temporal", getattr(temporal, field), unit, note=temporal.note)
        yield peer
        target = peer.derive_target(fraction, f"{fraction_label} of Temporal's")
        yield Measurement(f"{name}: Rota", getattr(rota, field), unit, target)

    yield from compare_schedulers(f"add among {SMALL_SIZE}", "add_ms", "ms", 1 / 4, "a quarter")
    yield measure_add_scaling(bench)
    yield from compare_schedulers("lateness of one among idle", "late_ms", "ms", 1 / 10, "a tenth")
    yield from compare_schedulers("idle memory (PSS)", "memory_mib", "MiB", 1 / 2, "half")
    yield from compare_schedulers("idle processor", "processor_percent", "%", 1 / 2, "half")
    yield Measurement("idle disk writes: Temporal", temporal.written_bytes, "B", note=temporal.note)
    yield Measurement("idle disk writes: Rota", rota.written_bytes, "B", PerformanceTarget(0))
