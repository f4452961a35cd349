"""A service's subprocess, with its log pipe and restart backoff."""

import json
import math
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress

from rota.concurrency.backoff import ExponentialBackoff
from rota.host.launcher import build_module_command
from rota.host.paths import Home
from rota.host.services import SUPERVISED_VARIABLE, Service
from rota.supervisor.health_monitor import HealthMonitor

INITIAL_DELAY_S = 0.1
# A service that cannot start is retried twice a minute, which is cheap and recovers quickly.
MAX_DELAY_S = 30.0
# After this uptime, an exit resets the backoff.
STABLE_UPTIME_S = 10.0
_READ_BYTES = 65_536


class ServiceProcess:
    """Starts and reaps one service, and passes each line of its output to `on_line`."""

    def __init__(self, service: Service, home: Home, on_line: Callable[[bytes], None]) -> None:
        self.service = service
        self.process: subprocess.Popen[bytes] | None = None
        self.monitor: HealthMonitor | None = None
        self.log_pipe: int | None = None
        self.start_at_s = 0.0
        self.exit_count = 0
        self.last_error = ""
        self._home = home
        self._on_line = on_line
        self._started_s = 0.0
        self._backoff = ExponentialBackoff(INITIAL_DELAY_S, MAX_DELAY_S)
        self._partial_line = b""

    def start(self, now_s: float) -> None:
        self.log_pipe, log_write_fd = os.pipe()
        os.set_blocking(self.log_pipe, False)
        self.process = subprocess.Popen(
            build_module_command(f"rota_{self.service}"),
            # Never written to. It closes when the supervisor exits, which stops the service.
            stdin=subprocess.PIPE,
            stdout=log_write_fd,
            stderr=log_write_fd,
            cwd=self._home.root,
            env={**os.environ, "ROTA_HOME": str(self._home.root), SUPERVISED_VARIABLE: "1"},
        )
        os.close(log_write_fd)
        self.monitor = HealthMonitor(self._home, self.service, self.process)
        self.monitor.start()
        self._started_s, self.start_at_s, self.last_error = now_s, math.inf, ""

    def read_log(self) -> None:
        if self.log_pipe is None:
            return
        with suppress(BlockingIOError):
            if not (data := os.read(self.log_pipe, _READ_BYTES)):
                self._close_log()
                return
            *lines, remainder = (self._partial_line + data).split(b"\n")
            self._partial_line = remainder[-_READ_BYTES:]
            for line in filter(None, lines):
                self._record_last_error(line)
                self._on_line(line)

    def reap(self) -> int | None:
        """Return the exit status, once, if the process has ended."""
        if self.process is None or (exit_code := self.process.poll()) is None:
            return None
        self.read_log()
        self._close_log()
        assert self.monitor
        self.monitor.cancelled.set()
        assert self.process.stdin
        self.process.stdin.close()
        self.process = None
        self.exit_count += 1
        return exit_code

    def schedule_restart(self, now_s: float) -> float:
        if now_s - self._started_s >= STABLE_UPTIME_S:
            self._backoff.reset()
        delay_s = self._backoff.advance()
        self.start_at_s = now_s + delay_s
        return delay_s

    def _close_log(self) -> None:
        if self.log_pipe is not None:
            os.close(self.log_pipe)
        self.log_pipe, self._partial_line = None, b""

    def _record_last_error(self, line: bytes) -> None:
        if not line.startswith(b"{"):
            self.last_error = line.decode(errors="replace")
        elif b'"service.failed"' in line:
            with suppress(ValueError):
                self.last_error = str(json.loads(line).get("reason", ""))
