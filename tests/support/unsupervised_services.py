"""The real services without their supervisor, so that a test controls each start and exit."""

import json
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import grpc
import psutil

from rota.host.launcher import build_module_command
from rota.v1 import live_pb2
from tests.support.machine import Machine, is_alive
from tests.support.waiting import WAIT_TIMEOUT_S, wait_until

CORE_SERVICES = ("sync", "toolgate", "runner")


class UnsupervisedMachine(Machine):
    def __init__(self, directory, **options):
        super().__init__(directory, **options)
        self.processes = {}
        self._crash_point_path = self.directory / "crash-point"
        self.env |= {
            "PYTHONPATH": str(Path(__file__).with_name("crash_point")),
            "CRASH_POINT_FILE": str(self._crash_point_path),
        }

    def start(self):
        """Start each service that is not running, and wait until `GetStatus` succeeds."""
        for service in CORE_SERVICES:
            if service not in self.processes or self.processes[service].poll() is not None:
                self.spawn_service(service)
        if self not in Machine.running:
            Machine.running.append(self)
        wait_until(self._try_get_status, "the services to answer")
        return self

    def spawn_service(self, service):
        with self._log_path.open("a") as log:
            self.processes[service] = subprocess.Popen(
                build_module_command(f"rota_{service}"), stdout=log, stderr=log, env=self.env
            )
        return self.processes[service]

    def stop(self, signal_number=signal.SIGTERM):
        while self.processes:
            process = self.processes.popitem()[1]
            process.send_signal(signal_number)
            process.wait(WAIT_TIMEOUT_S)
        self._close_channels()
        with suppress(ValueError):
            Machine.running.remove(self)

    def set_crash_point(self, service, step, hit_count=1):
        """Make `service` crash at `step`, such as "before Store.append" or "after Store.append"."""
        self._crash_point_path.write_text(f"{step} {hit_count}")
        self.processes[service].send_signal(signal.SIGUSR1)
        wait_until(lambda: not self._crash_point_path.exists(), f"{service} to be armed")

    def wait_for_exit(self, service):
        """Wait for `service` to exit, and return its exit status."""
        return self.processes[service].wait(WAIT_TIMEOUT_S)

    def get_failure_reason(self):
        failures = [line for line in self.read_log().splitlines() if '"service.failed"' in line]
        return json.loads(failures[-1])["reason"]

    def get_status(self):
        return self.owner.GetStatus(live_pb2.StatusRequest())

    def _try_get_status(self):
        assert all(process.poll() is None for process in self.processes.values()), self.read_log()
        try:
            return self.get_status()
        except grpc.RpcError:
            self._close_channels()

    def _close_channels(self):
        while self._channels:
            self._channels.popitem()[1].close()


def list_processes_in(directory):
    processes = psutil.process_iter(["cwd"])
    return [
        process
        for process in processes
        if process.info["cwd"] == str(directory) and is_alive(process)
    ]


def read_lines(path):
    return path.read_text().splitlines() if path.exists() else []
