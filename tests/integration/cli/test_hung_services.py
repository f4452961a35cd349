"""`rota up` restarts a hung service and notifies the owner, but does not restart a slow one."""

import os
import signal
import time

import psutil
import pytest

from tests.support.ports import find_free_address
from tests.support.servers import NotificationRecorder
from tests.support.waiting import wait_until

SERVICES = ("sync", "toolgate", "runner", "console", "bridge")


@pytest.mark.long
@pytest.mark.timeout(300)
def test_every_hung_service_is_restarted_and_reported_once(new_machine):
    env = {"ROTA_CONSOLE": find_free_address(), "ROTA_FEED": find_free_address()}
    with new_machine(env=env) as machine, NotificationRecorder() as receiver:
        machine.run_cli("notify", "add", "phone", receiver.url)
        old_pids = machine.get_pids()
        assert old_pids.keys() == set(SERVICES)
        for pid in old_pids.values():
            os.kill(pid, signal.SIGSTOP)
        wait_until(
            lambda: len(receiver.find_messages("hung")) >= len(SERVICES),
            "notifications",
            timeout_s=120,
        )
        expected = sorted(
            f"The {item} service on laptop hung, and was restarted" for item in SERVICES
        )
        assert sorted(item["title"] for item in receiver.find_messages("hung")) == expected
        assert not set(machine.get_pids().values()) & set(old_pids.values())
        machine.restart()
        assert sorted(notice.title for notice in machine.list_notices()) == expected
        assert machine.run_json("health")["healthy"]


@pytest.mark.long
@pytest.mark.timeout(300)
def test_suspended_machine_restarts_nothing(machine):
    old_pids = machine.get_pids()
    pids = [machine.process.pid, *old_pids.values()]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(45)
    for pid in pids:
        os.kill(pid, signal.SIGCONT)
        time.sleep(1)
    assert machine.run_json("health")["healthy"]
    assert (machine.get_pids(), machine.list_notices()) == (old_pids, [])


@pytest.mark.long
@pytest.mark.timeout(300)
def test_live_call_times_out_if_hung_runner_is_not_restarted(machine):
    machine.add_session("work")
    machine.add_routine("work", "Job", run="true")
    pids = machine.process.pid, machine.get_pids()["runner"]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        assert "did not respond within 30 s" in machine.run_cli("run", "Job", status=None).stdout
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def test_health_reports_hung_toolgate(machine):
    toolgate = psutil.Process(machine.get_pids()["toolgate"])
    toolgate.suspend()
    report = machine.run_cli("health", status=1).stdout
    toolgate.resume()
    assert "The toolgate failed its health check" in report
    assert "Healthy." in machine.run_cli("health").stdout
