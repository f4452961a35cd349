import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil

from rota.host.paths import Home
from rota.supervisor.log_relay import format_for_terminal
from rota.supervisor.service_process import ServiceProcess
from tests.support.machine import ROTA, is_alive
from tests.support.waiting import wait_until

MNEMONIC = " ".join(["abandon"] * 11 + ["about"])


def test_up_restarts_services_rejects_second_instance_and_stops_cleanly(new_machine):
    machine = new_machine(up=["--words"])
    (machine.directory / "grpc.py").write_text(
        "raise SystemExit('imported from the working directory')"
    )
    machine.start(stdin=MNEMONIC)
    machine.add_session("work")
    assert set(machine.get_pids()) == {"sync", "toolgate", "runner"}
    assert "already running" in machine.run_cli("up", status=1).stderr
    if (maps_path := Path(f"/proc/{machine.process.pid}/maps")).exists():
        assert "cygrpc" not in maps_path.read_text()

    # The first write is in flight when its service is killed; later ones arrive during a restart.
    os.kill(machine.get_pids()["sync"], signal.SIGSTOP)
    with psutil.Popen([ROTA, "add", "One", "--when", "in 1h"], env=machine.env) as add_process:
        wait_until(
            lambda: add_process.num_threads() > 1 and add_process.net_connections("unix"),
            "the call",
        )
        machine.kill_service("sync")
        assert add_process.wait() == 0
    machine.kill_service("toolgate")
    machine.run_cli("add", "Two", "--when", "in 2h", inside="work")
    machine.kill_service("runner")
    assert machine.run_json("session", "show", "work")["setup"]["cage"] == "none"
    assert [routine["title"] for routine in machine.run_json("list")] == ["One", "Two"]

    assert machine.stop(signal.SIGINT) == 0
    assert "abandon" not in machine.read_log()
    assert "Traceback" not in machine.read_log()
    assert "`rota up`" in machine.run_cli("list", status=1).stderr


def test_tick_starts_services_for_one_pass_after_crash(machine):
    directory = machine.add_session("work")
    machine.add_routine("work", "Later", run="true")
    os.kill(machine.get_pids()["runner"], signal.SIGSTOP)
    machine.add_routine("work", "Soon", "in 1s", run="touch ran; exit 5")
    due_s = time.time() + 2
    machine.crash()
    wait_until(lambda: time.time() > due_s)
    assert not (directory / "ran").exists()

    response = machine.run_json("tick")
    outcomes = {routine["title"]: routine["outcome"] for routine in response["routines"]}
    assert (outcomes, response["errors"]) == ({"Soon": "failed", "Later": "skipped"}, 1)
    assert (directory / "ran").exists()
    machine.run_cli("list", status=1)


def test_services_exit_when_supervisor_is_killed(machine):
    services = [psutil.Process(pid) for pid in machine.get_pids().values()]
    assert len(services) == 3
    machine.process.kill()
    wait_until(lambda: not any(map(is_alive, services)), "the services to stop themselves")


def test_unrecoverable_service_error_stops_up_with_reason(new_machine):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        result = new_machine().run_cli("up", "--mesh", address, status=1)
    assert result.stdout == ""
    assert address in result.stderr.rpartition("Error: The sync service cannot run.")[2]


def test_invalid_mnemonic_creates_no_state(new_machine):
    machine = new_machine()
    result = machine.run_cli("up", "--words", stdin="abandon " * 12, status=1)
    assert "not a recovery phrase" in result.stderr
    assert not machine.home.get_state_directory("sync").exists()


def test_full_stderr_pipe_does_not_block_services(new_machine):
    machine = new_machine()
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    os.write(write_fd, bytes(1024 * 1024))
    os.set_blocking(write_fd, True)
    with subprocess.Popen(
        [ROTA, "up"], stdout=subprocess.PIPE, stderr=write_fd, env=machine.env
    ) as process:
        try:
            assert process.stdout.readline().startswith(b"ready")
            machine.add_session("work")
            assert (
                machine.run_now(machine.add_routine("work", "Job", run="true")).run.outcome == "ok"
            )
        finally:
            process.terminate()
    assert process.returncode == 0
    os.close(read_fd)
    os.close(write_fd)


def test_restart_delay_doubles_and_resets_after_stable_uptime(tmp_path):
    service = ServiceProcess("sync", Home(tmp_path), on_line=print)
    delays = [service.schedule_restart(now_s=1) for _ in range(10)]
    assert delays == [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30]
    assert service.schedule_restart(now_s=60) == 0.1


def test_terminal_log_omits_info_records():
    line = b'{"level": "%b", "service": "runner", "event": "run.failed", "title": "a\\u001bb"}'
    assert format_for_terminal(line % b"info") == ""
    assert format_for_terminal(line % b"error")[9:] == r"runner run.failed title=a\x1bb"
