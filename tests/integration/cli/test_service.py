"""`rota service`, with fake `systemctl` and `launchctl` scripts that only record their calls."""

import plistlib
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import require_program

SPECIAL_CHARACTER_PATH = '/opt/my "node"/100%/$HOME\\bin'


@pytest.fixture
def user_env(tmp_path):
    bin_directory = tmp_path / "bin"
    bin_directory.mkdir()
    for name in "systemctl", "launchctl":
        script = f'case "$*" in *is-active*|print*) exit 3;; esac; echo "$*" >> {tmp_path}/calls'
        (bin_directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (bin_directory / name).chmod(0o755)
    return {
        "HOME": tmp_path,
        "XDG_CONFIG_HOME": "",
        "PATH": f"{bin_directory}:{SPECIAL_CHARACTER_PATH}",
    }


def test_systemd_accepts_generated_unit(offline_cli, user_env, tmp_path):
    systemd_analyze = require_program("systemd-analyze")
    manager_options = ["--manager", "systemd"]
    unit_path = Path(
        offline_cli.run_json(
            "service", "install", *manager_options, "--mesh", ":7392", env=user_env
        )["path"]
    )

    result = subprocess.run([systemd_analyze, "verify", unit_path], capture_output=True, text=True)
    assert (result.returncode, unit_path.name in result.stderr) == (0, False), result.stderr
    assert unit_path.parent == tmp_path / ".config/systemd/user"
    assert r':/opt/my \"node\"/100%%/$HOME\\bin"' in unit_path.read_text()
    assert '"up" "--mesh=:7392"' in unit_path.read_text()
    assert (
        offline_cli.run_json("service", "status", *manager_options, env=user_env)["installed"]
        is True
    )

    offline_cli("service", "uninstall", *manager_options, env=user_env)
    assert not unit_path.exists()
    assert (tmp_path / "calls").read_text().splitlines() == [
        "--user daemon-reload",
        f"--user enable {unit_path.name}",
        f"--user restart {unit_path.name}",
        f"--user disable --now {unit_path.name}",
    ]


def test_plist_contains_path_and_home(offline_cli, user_env, tmp_path):
    path = Path(
        offline_cli.run_json("service", "install", "--manager", "launchd", env=user_env)["path"]
    )
    agent = plistlib.loads(path.read_bytes())
    assert path == tmp_path / "Library/LaunchAgents" / f"{agent['Label']}.plist"
    assert agent["ProgramArguments"] == [sys.executable, "-P", "-m", "rota", "up"]
    assert agent["EnvironmentVariables"]["PATH"] == user_env["PATH"]
    assert agent["EnvironmentVariables"]["ROTA_HOME"] == str(tmp_path / "home")


def test_service_definition_contains_address_variables(offline_cli, user_env):
    addresses = {
        "ROTA_CONSOLE": "127.0.0.1:7393",
        "ROTA_CONSOLE_URL": "https://rota.example.org",
        "ROTA_MESH": ":7392",
        "ROTA_MESH_ADDRESS": "crib.example.org:7392",
    }
    env = user_env | addresses | {"GH_TOKEN": "hunter2"}
    output = offline_cli("service", "install", "--manager", "launchd", "--print", env=env).out
    assert addresses.items() <= plistlib.loads(output.encode())["EnvironmentVariables"].items()
    assert "hunter2" not in output


def test_install_without_service_manager_reports_not_started(offline_cli, user_env):
    output = offline_cli(
        "service", "install", "--manager", "systemd", env=user_env | {"PATH": "/none"}
    ).out
    assert "not started. This system has no systemctl." in output
