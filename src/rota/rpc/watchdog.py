"""Detects a hung service and kills it, so that `rota up` or Docker restarts it.

Failed health checks are counted, and elapsed time is not, so a suspended machine loses at most one
check. A check does not count against a process that is computing, or waiting for a CPU or a disk.
Like `rota.rpc.health`, this never loads gRPC.
"""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

from rota.host.services import Service
from rota.rpc.health import HealthStatus, check_health

CHECK_TIMEOUT_S = 5.0
MAX_STALLED_CHECKS = 4
# Far more than the largest import takes. Past this, the event loop is in an infinite loop.
MAX_BUSY_CPU_S = 300.0
# gRPC's own threads use less than this during one check, even while the event loop is blocked.
_MIN_PROGRESS_CPU_S = 0.03
_INIT_PID = 1


@dataclass(frozen=True)
class ProcessSample:
    """A process's cumulative CPU time and scheduler status."""

    cpu_s: float
    status: str
    """One of psutil's `STATUS_*` values."""

    @classmethod
    def read(cls, pid: int) -> Self:
        import psutil  # Loaded only after a failed check.

        try:
            process = psutil.Process(pid)
            return cls(sum(process.cpu_times()[:2]), process.status())
        except psutil.NoSuchProcess:
            return cls(0.0, psutil.STATUS_DEAD)


class HangDetector:
    """Classifies one sequence of consecutive failed health checks. No I/O."""

    def __init__(self, first_sample: ProcessSample) -> None:
        self._first_sample = self._previous_sample = first_sample
        self._stalled_count = 1

    def record_failed_check(self, sample: ProcessSample) -> bool:
        """Return whether the process is hung, given its `sample` after another failed check."""
        used_cpu_s = sample.cpu_s - self._previous_sample.cpu_s
        is_busy = used_cpu_s >= _MIN_PROGRESS_CPU_S or sample.status in ("running", "disk-sleep")
        self._stalled_count = 0 if is_busy else self._stalled_count + 1
        self._previous_sample = sample
        return (
            self._stalled_count >= MAX_STALLED_CHECKS
            or sample.cpu_s - self._first_sample.cpu_s >= MAX_BUSY_CPU_S
        )


def detect_hang(socket_path: str, pid: int) -> bool:
    """Repeat the health check until process `pid` responds (False) or proves to be hung (True)."""
    detector = None
    while True:
        started_s = time.monotonic()
        status = check_health(socket_path, CHECK_TIMEOUT_S)
        if status in (HealthStatus.SERVING, HealthStatus.NOT_SERVING):
            return False
        sample = ProcessSample.read(pid)
        # A service that is not listening yet may be waiting for sync, which is not its own fault.
        is_starting = status is HealthStatus.NOT_LISTENING and sample.status != "stopped"
        if is_starting or sample.status in ("dead", "zombie"):
            return False
        if detector is None:
            detector = HangDetector(sample)
        elif detector.record_failed_check(sample):
            return True
        time.sleep(max(0.0, started_s + CHECK_TIMEOUT_S - time.monotonic()))


def write_hang_marker(path: Path) -> None:
    """Create `path` for the restarted service to report. A write error is ignored."""
    with suppress(OSError):
        path.touch(mode=0o600)


def main(service: Service, socket_path: str) -> None:
    """Run a container's health check, and kill a hung `service`: Docker restarts only on exit."""
    status = check_health(socket_path, CHECK_TIMEOUT_S)
    if status is HealthStatus.SERVING:
        return
    import psutil

    from rota.host.paths import Home

    for process in psutil.Process(_INIT_PID).children():
        if process.cmdline()[-1:] == [f"rota_{service}"] and detect_hang(socket_path, process.pid):
            write_hang_marker(Home.from_environment().get_hang_marker(service))
            process.kill()
    sys.exit(f"The health check of {socket_path} failed: {status.value}.")


if __name__ == "__main__":
    main(cast(Service, sys.argv[1]), *sys.argv[2:])
