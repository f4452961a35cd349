"""Rota on an ordinary host: a low descriptor limit, a proxy, and a target that never responds."""

import socket
import stat
import time
from contextlib import closing
from pathlib import Path

import pytest

from rota.host.sqlite import open_database
from rota.v1.schedule_pb2 import ListSessionsRequest
from tests.support.machine import ROTA
from tests.support.waiting import wait_until


def test_toolgate_serves_more_connections_than_inherited_soft_limit(new_machine, tmp_path):
    wrapper = tmp_path / "limited-rota"
    wrapper.write_text(f'#!/bin/sh\nulimit -Sn 100\nexec "{ROTA}" "$@"\n')
    wrapper.chmod(0o755)
    machine = new_machine(executable=wrapper).start()
    names = [f"s{index}" for index in range(60)]
    for name in names:
        machine.add_session(name, grant=False)
    for name in names:
        machine.as_session(name).ListSessions(ListSessionsRequest(), timeout=10)
    machine.add_session("work")
    routine = machine.add_routine("work", "Limit", run="ulimit -n")
    assert int(machine.run_now(routine).run.result) <= 10_240


@pytest.mark.parametrize("manager", ["systemd", "launchd"])
def test_service_install_stores_network_variables_in_private_file(offline_cli, tmp_path, manager):
    variables = {
        "HTTPS_PROXY": "http://user:hunter2@127.0.0.1:3128",
        "no_proxy": "intranet.example",
        "SSL_CERT_FILE": "/etc/company.pem",
        "NODE_EXTRA_CA_CERTS": "/etc/node.pem",
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=swordfish",
    }
    env = {"HOME": tmp_path, "XDG_CONFIG_HOME": "", "PATH": "/none"}
    install_arguments = "service", "install", "--manager", manager
    path = Path(offline_cli.run_json(*install_arguments, env=env)["path"])
    path.chmod(0o644)  # As an earlier version left it.
    offline_cli.run_json(*install_arguments, env=env | variables | {"GH_TOKEN": "unrelated"})
    definition = path.read_text()
    assert all(name in definition and value in definition for name, value in variables.items())
    assert "unrelated" not in definition
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_stores_enable_full_fsync(tmp_path):
    with closing(open_database(tmp_path / "store.db", ["CREATE TABLE t (c)"])) as database:
        assert database.execute("PRAGMA fullfsync").fetchone() == (1,)


@pytest.mark.long
@pytest.mark.parametrize(("is_running", "max_duration_s"), [(True, 12), (False, 25)])
def test_tick_does_not_wait_for_unresponsive_target(machine, is_running, max_duration_s):
    with socket.create_server(("127.0.0.1", 0)) as target:
        machine.add_session("work")
        machine.run_cli(
            "notify", "add", "slow", f"json://127.0.0.1:{target.getsockname()[1]}/?rto=40"
        )
        for title in "One", "Two":
            machine.add_routine("work", title, "in 2s", notify="Now.")
        wait_until(lambda: len(machine.list_runs()) == 2, "the reminders")
        if not is_running:
            machine.stop()
        started_s = time.monotonic()
        machine.run_cli("tick")
        assert time.monotonic() - started_s < max_duration_s
        if not is_running:
            machine.start()
        assert [run["delivery"] for run in machine.run_json("runs")] == ["pending", "pending"]


def test_show_mentions_approval_only_without_cage(machine):
    for session, cage in ("caged", "worker"), ("uncaged", "none"):
        machine.add_session(session, cage=cage)
        machine.add_routine(session, session, run="true")
        assert ("without a cage" in machine.run_cli("show", session).stdout) is (cage == "none")
