"""Lateness of 1,000 commands that are due in the same second.

Each is `echo N > FILE`, and its start time is the file's mtime. The measurement therefore depends
on no scheduler's own timestamps, and includes the creation of a cage.
"""

import math
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.harness import (
    BenchmarkContext,
    Measurement,
    PerformanceTarget,
    compute_p99,
    measure_elapsed_ms,
    wait_until_idle,
)
from bench.peers import Job, PeerNotInstalledError, Scheduler
from bench.peers.apscheduler import APScheduler
from bench.peers.rota import SESSION, Rota
from bench.peers.temporal import Temporal
from rota.v1.admin_pb2 import PrepareExecRequest
from rota_runner.cages.bwrap import ISOLATION_ARGUMENTS
from tests.support.waiting import wait_until

JOB_COUNT = 1_000
ROUND_COUNT = 3
THREAD_COUNT = 8
POLL_INTERVAL_S = 1
STALL_TIMEOUT_S = 30


class Burst:
    def __init__(self, bench: BenchmarkContext, directory: Path) -> None:
        numbers = bench.rng.sample(range(10**9), JOB_COUNT)
        self.marker_paths = [directory / str(number) for number in numbers]
        self.commands = [
            f"echo {marker_path.name} > {marker_path}" for marker_path in self.marker_paths
        ]
        for marker_path in self.marker_paths:
            marker_path.touch()

    def measure_lateness_s(self, due_s: float) -> float:
        """Wait until every command has run, and return the p99 of its lateness after `due_s`."""
        time.sleep(max(0, due_s - time.time()))
        pending_paths, last_progress_s = list(self.marker_paths), time.monotonic()
        while pending_paths:
            time.sleep(POLL_INTERVAL_S)
            if len(
                still_pending := [
                    marker_path for marker_path in pending_paths if not marker_path.stat().st_size
                ]
            ) < len(pending_paths):
                pending_paths, last_progress_s = still_pending, time.monotonic()
            elif time.monotonic() - last_progress_s > STALL_TIMEOUT_S:
                raise TimeoutError(f"{len(pending_paths)} commands did not run.")
        return compute_p99(marker_path.stat().st_mtime - due_s for marker_path in self.marker_paths)


def measure_scheduled_lateness_s(bench: BenchmarkContext, scheduler: Scheduler) -> float:
    # Loading a sample that is never due estimates the lead time that the real jobs need.
    distant_due_s = int(time.time()) + 10**6
    sample = [
        Job(bench.rng.randbytes(8).hex(), distant_due_s, "true") for _ in range(JOB_COUNT // 20)
    ]
    estimated_load_s = (
        measure_elapsed_ms(lambda: scheduler.add_all(sample)) / 1000 * JOB_COUNT / len(sample)
    )
    burst = Burst(bench, scheduler.directory)
    due_s = math.ceil(time.time() + 1.5 * estimated_load_s + scheduler.lead_time_s)
    marker_commands = zip(burst.marker_paths, burst.commands, strict=True)
    scheduler.add_all(
        [Job(marker_path.name, due_s, command) for marker_path, command in marker_commands]
    )
    if time.time() > due_s:
        raise RuntimeError(f"{scheduler.name} was still storing its jobs when they fell due.")
    return burst.measure_lateness_s(due_s)


def measure_unscheduled_lateness_s(
    bench: BenchmarkContext, directory: Path, wrapper: Sequence[str | Path] = ()
) -> float:
    """Return the p99 lateness of the commands when a thread pool starts them, with no scheduler."""
    burst, due_s = Burst(bench, directory), time.time()
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        argvs = ([*wrapper, "/bin/sh", "-c", command] for command in burst.commands)
        list(pool.map(subprocess.check_call, argvs))
    return burst.measure_lateness_s(due_s)


def measure_rota_lateness_s(bench: BenchmarkContext, rota: Rota) -> tuple[float, int]:
    """Return the p99 lateness, and the number of runs that the ledger does not record as `ok`."""
    initial_run_count = len(rota.machine.list_runs(limit=ROUND_COUNT * JOB_COUNT))
    lateness_s = measure_scheduled_lateness_s(bench, rota)
    wait_until(
        lambda: (
            len(rota.machine.list_runs(limit=ROUND_COUNT * JOB_COUNT))
            >= initial_run_count + JOB_COUNT
        ),
        "the ledger",
    )
    # Publishing the runs to the calendar continues, and must not slow the next measurement.
    wait_until_idle(rota.list_processes())
    return lateness_s, JOB_COUNT - sum(
        run.outcome == "ok" for run in rota.machine.list_runs(limit=JOB_COUNT)
    )


def build_median_measurement(
    name: str, rounds: Sequence[float], target: PerformanceTarget | None = None
) -> Measurement:
    note = f"{min(rounds):.2f} to {max(rounds):.2f}"
    return Measurement(name, statistics.median(rounds), "s", target, note)


def measure_uncaged(bench: BenchmarkContext) -> Iterator[Measurement]:
    # Interleaved, so that background load affects all schedulers equally.
    with Rota(bench) as rota, APScheduler(bench) as peer:
        rounds = [
            (
                measure_unscheduled_lateness_s(bench, bench.create_directory()),
                measure_scheduled_lateness_s(bench, peer),
                *measure_rota_lateness_s(bench, rota),
            )
            for _ in range(ROUND_COUNT)
        ]
    spawn_samples, peer_samples, rota_samples, missing_counts = zip(*rounds, strict=True)
    yield build_median_measurement("p99 lateness: spawning alone", spawn_samples)
    yield (peer_measurement := build_median_measurement("p99 lateness: APScheduler", peer_samples))
    yield build_median_measurement(
        "p99 lateness: Rota, uncaged",
        rota_samples,
        peer_measurement.derive_target(0.5, "half of APScheduler's"),
    )
    yield Measurement(
        "runs missed or not recorded, uncaged", sum(missing_counts), target=PerformanceTarget(0)
    )


def measure_caged(bench: BenchmarkContext) -> Iterator[Measurement]:
    if not (bwrap := shutil.which("bwrap")):
        yield Measurement("p99 lateness: Rota, caged", None, note="`bwrap` is not on PATH")
        return
    with Rota(bench, cage="bwrap") as rota:
        directory = str(rota.directory)
        minimal_argv = [
            bwrap,
            *ISOLATION_ARGUMENTS,
            "--proc",
            "/proc",
            "--dev",
            "/dev",
            "--bind",
            directory,
            directory,
        ]
        for path in filter(Path.exists, map(Path, ("/usr", "/bin", "/lib", "/lib64"))):
            is_symlink = path.is_symlink()
            minimal_argv += (
                ["--symlink", path.readlink(), path] if is_symlink else ["--ro-bind", path, path]
            )
        rota_argv = rota.machine.admin.PrepareExec(
            PrepareExecRequest(session=SESSION, argv=["sh"])
        ).argv
        rounds = [
            (
                measure_unscheduled_lateness_s(bench, rota.directory, minimal_argv),
                measure_unscheduled_lateness_s(bench, rota.directory, rota_argv[:-1]),
                *measure_rota_lateness_s(bench, rota),
            )
            for _ in range(ROUND_COUNT)
        ]
    minimal_samples, same_cage_samples, rota_samples, missing_counts = zip(*rounds, strict=True)
    yield (
        minimal_measurement := build_median_measurement(
            "p99 lateness: bwrap alone, showing only /usr", minimal_samples
        )
    )
    yield (
        same_cage_measurement := build_median_measurement(
            "p99 lateness: bwrap alone, making Rota's cage", same_cage_samples
        )
    )
    yield (rota_measurement := build_median_measurement("p99 lateness: Rota, caged", rota_samples))
    for name, baseline in (
        ("only /usr", minimal_measurement),
        ("the same cage", same_cage_measurement),
    ):
        yield Measurement(
            f"Rota against bwrap with {name}",
            rota_measurement.value / baseline.value,
            "x",
            PerformanceTarget(1.3),
        )
    yield Measurement(
        "runs missed or not recorded, caged", sum(missing_counts), target=PerformanceTarget(0)
    )


def run_benchmark(bench: BenchmarkContext) -> Iterator[Measurement]:
    yield from measure_uncaged(bench)
    yield from measure_caged(bench)
    name = "p99 lateness: Temporal"
    try:
        with Temporal(bench) as temporal:
            yield Measurement(
                name, measure_scheduled_lateness_s(bench, temporal), "s", note="one round"
            )
    except PeerNotInstalledError as error:
        yield Measurement(name, None, note=str(error))
