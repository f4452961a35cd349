"""The program that Compose runs before the services, on the state of a real machine."""

import shutil
import subprocess
import sys

import pytest

from tests.support.machine import Machine, build_isolated_environment
from tests.support.waiting import wait_until


def run_volume_check(root, *arguments):
    argv = [sys.executable, "-m", "rota.backup.volumes", *arguments]
    env = build_isolated_environment() | {"ROTA_HOME": str(root)}
    return subprocess.run(argv, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def used_home(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("used"), env={"ROTA_CONSOLE": "127.0.0.1:0"}) as machine:
        pass
    return machine.home.root


@pytest.mark.parametrize("lost_volumes", [[], ["sync"], ["runner"], ["sync", "runner"]])
def test_lost_volumes_are_reported_until_loss_is_accepted(used_home, tmp_path, lost_volumes):
    for volume in {"sync", "runner", "console"}.difference(lost_volumes):
        shutil.copytree(used_home / volume, tmp_path / volume)
    result = run_volume_check(tmp_path)
    assert result.returncode == bool(lost_volumes)
    assert [
        name for name in ("sync", "runner") if f"`{name}` is empty" in result.stderr
    ] == lost_volumes
    assert run_volume_check(tmp_path, "--accept-loss").returncode == 0
    assert run_volume_check(tmp_path).returncode == 0


def test_first_start_passes_if_only_runner_has_started(new_machine):
    machine = new_machine()
    assert run_volume_check(machine.home.root).returncode == 0
    argv = [sys.executable, "-m", "rota_runner"]
    with subprocess.Popen(argv, env=machine.env, stderr=subprocess.DEVNULL) as runner:
        try:
            wait_until(machine.home.get_service_socket("runner").exists, "the runner")
        finally:
            runner.terminate()
    assert run_volume_check(machine.home.root).returncode == 0
