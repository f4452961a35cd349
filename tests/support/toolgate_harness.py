"""Runs the real toolgate and worker as subprocesses, against a fake sync service."""

import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rota.host.paths import Home, ensure_private_directory
from rota.rpc.address import get_grpc_address
from rota.rpc.channels import open_blocking_channel
from rota.v1 import runner_pb2, runner_pb2_grpc, schedule_pb2, schedule_pb2_grpc

WORKER_SCRIPT = "from rota.cli.commands.cage import run_cage_worker; run_cage_worker()"


class FakeSync(runner_pb2_grpc.GateServicer, schedule_pb2_grpc.ScheduleServicer):
    """Announces sessions, and records the metadata of each call that it receives."""

    def __init__(self, home, sessions):
        self.home, self.sessions = home, sessions
        self.calls = []
        self.unblocked = threading.Event()
        self._watchers = []

    def start(self):
        socket = self.home.get_sync_socket("toolgate")
        ensure_private_directory(socket.parent)
        self._server = grpc.server(ThreadPoolExecutor(16))
        runner_pb2_grpc.add_GateServicer_to_server(self, self._server)
        schedule_pb2_grpc.add_ScheduleServicer_to_server(self, self._server)
        self._server.add_insecure_port(get_grpc_address(socket))
        self._server.start()

    def stop(self):
        self.unblocked.set()
        self._server.stop(0).wait()

    def announce_sessions(self, *sessions):
        self.sessions = sessions
        for watcher in self._watchers:
            watcher.put(True)

    def WatchSessions(self, request, context):
        self._watchers.append(wakeups := queue.Queue())
        wakeups.put(True)
        context.add_callback(lambda: wakeups.put(False))
        while wakeups.get():
            yield runner_pb2.SessionNames(names=self.sessions)

    def GetHistory(self, request, context):
        self.calls.append([(key, value) for key, value in context.invocation_metadata()])
        if request.routine == "blocked":
            self.unblocked.wait()
        if request.routine == "bad":
            context.set_trailing_metadata([("rota-error", "1"), ("rota-field", "when")])
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "That is in the past.")
        return schedule_pb2.History()


def wait_until_serving(socket):
    with open_blocking_channel(socket) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        check(health_pb2.HealthCheckRequest(), wait_for_ready=True, timeout=60)


class ToolgateHarness:
    def __init__(self, root, sessions):
        self.home = Home(root)
        self.sync = FakeSync(self.home, sessions)

    def start(self):
        env = {**os.environ, "ROTA_HOME": str(self.home.root)}
        self.process = subprocess.Popen([sys.executable, "-m", "rota_toolgate"], env=env)
        wait_until_serving(self.home.get_service_socket("toolgate"))


@contextmanager
def run_toolgate(root, *sessions):
    harness = ToolgateHarness(root, sessions)
    harness.sync.start()
    try:
        harness.start()
        yield harness
    finally:
        harness.process.terminate()
        harness.sync.stop()
        harness.process.wait()


@contextmanager
def run_worker(spec, *, expected_output="ready"):
    argv = [
        sys.executable,
        "-c",
        WORKER_SCRIPT,
        "--socket",
        spec.socket,
        "--dir",
        spec.working_directory,
    ]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any(expected_output in line for line in process.stdout)
            yield process
        finally:
            process.terminate()
            process.wait()
