"""Hang detection distinguishes a blocked service from a busy one."""

import subprocess
import sys

import pytest

from rota.rpc import watchdog
from rota.rpc.watchdog import HangDetector, ProcessSample

# A gRPC server whose event loop runs the statement in argv[2] instead of handling requests.
BLOCKED_SERVER = """
import asyncio, pathlib, sys, time
from rota.rpc.server import serve_on_socket

async def main():
    async with serve_on_socket(pathlib.Path(sys.argv[1]), []):
        print("ready", flush=True)
        exec(sys.argv[2])
        await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("statement", "expected"),
    [("time.sleep(600)", True), ("while time.process_time() < 3: pass", False)],
)
def test_hang_detection_distinguishes_blocked_from_busy_event_loop(
    tmp_path_factory, monkeypatch, statement, expected
):
    monkeypatch.setattr(watchdog, "CHECK_TIMEOUT_S", 0.25)
    socket = str(tmp_path_factory.mktemp("hang") / "rota.sock")
    argv = [sys.executable, "-c", BLOCKED_SERVER, socket, statement]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline() == b"ready\n"
            assert watchdog.detect_hang(socket, server.pid) is expected
        finally:
            server.kill()


def test_infinite_loop_is_hung_after_cpu_limit():
    detector = HangDetector(ProcessSample(10, "running"))
    results = [
        detector.record_failed_check(ProcessSample(cpu_s, "running")) for cpu_s in (15, 309, 310)
    ]
    assert results == [False, False, True]


def test_disk_sleep_is_not_detected_as_hang():
    detector = HangDetector(sample := ProcessSample(10, "disk-sleep"))
    assert not any(detector.record_failed_check(sample) for _ in range(100))
