"""Periodic health checks of one service process."""

import subprocess
import threading

from rota.host.paths import Home
from rota.host.services import Service
from rota.rpc.address import get_connect_path
from rota.rpc.watchdog import detect_hang, write_hang_marker

# Each round of checks costs about 10 ms of CPU, which is significant on an idle machine.
CHECK_INTERVAL_S = 25.0


class HealthMonitor(threading.Thread):
    """Kills `process` if it hangs. A thread, because a check blocks until its timeout."""

    def __init__(self, home: Home, service: Service, process: subprocess.Popen[bytes]) -> None:
        super().__init__(daemon=True)
        self.hang_detected = False
        self.cancelled = threading.Event()
        self._home, self._service, self._process = home, service, process

    def run(self) -> None:
        socket = self._home.get_service_socket(self._service)
        while not self.cancelled.wait(CHECK_INTERVAL_S):
            if detect_hang(get_connect_path(socket), self._process.pid):
                if not self.cancelled.is_set():
                    self.hang_detected = True
                    write_hang_marker(self._home.get_hang_marker(self._service))
                    self._process.kill()
                return
