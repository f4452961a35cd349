import shutil
import subprocess

import pytest

from tests.support.conformance_data import skip_outside_ci
from tests.support.installations import install_rota, run_uv
from tests.support.machine import ROTA, build_isolated_environment
from tests.support.paths import CHECKOUT
from tests.support.programs import require_program


def run_and_check_demo(executable, directory, **env):
    scratch_directory = directory / "scratch"
    scratch_directory.mkdir()
    env = build_isolated_environment() | {
        "TMPDIR": str(scratch_directory),
        "ROTA_HOME": str(directory / "real"),
        **env,
    }
    result = subprocess.run(
        [executable, "demo"], capture_output=True, text=True, env=env, cwd=directory
    )
    assert result.returncode == 0, result.stdout + result.stderr

    remaining_output = result.stdout
    for fragment in ['I added "Issue triage"', "unchanged", "+#3 Checkout", "agent] Urgent: #3"]:
        assert fragment in remaining_output, result.stdout
        remaining_output = remaining_output.partition(fragment)[2]
    assert "2 wakes" in remaining_output
    assert not list(scratch_directory.iterdir())
    assert not (directory / "real").exists()
    return result.stdout


def test_demo_prints_all_steps_in_cage(tmp_path):
    require_program("bwrap")
    assert "in a bubblewrap cage" in run_and_check_demo(ROTA, tmp_path)


@pytest.mark.long
def test_demo_without_cage_warns_and_approves_check(tmp_path):
    bin_directory = tmp_path / "bin"
    bin_directory.mkdir()
    for name in "sh", "cat", "grep":
        (bin_directory / name).symlink_to(shutil.which(name))
    output = run_and_check_demo(ROTA, tmp_path, PATH=str(bin_directory))
    assert "No cage is available" in output
    assert "approve the scripted check" in output


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("python_version", ["3.11", "3.14"])
def test_wheel_installs_without_compiler_and_runs_demo(tmp_path, wheel_path, python_version):
    python = shutil.which(f"python{python_version}")
    if not python:
        skip_outside_ci(f"python{python_version} is not installed")
    run_and_check_demo(install_rota(tmp_path / "installed", wheel_path, python=python), tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("platform", ["linux", "aarch64-unknown-linux-gnu", "macos"])
@pytest.mark.parametrize("python_version", ["3.11", "3.12", "3.13", "3.14"])
def test_every_dependency_has_wheel(python_version, platform):
    target = ["--python-version", python_version, "--python-platform", platform]
    run_uv("pip", "compile", "--only-binary", ":all:", *target, CHECKOUT / "pyproject.toml")


@pytest.mark.long
@pytest.mark.timeout(900)
def test_demo_runs_when_installed_from_git(tmp_path):
    require_program("git")
    run_and_check_demo(install_rota(tmp_path / "installed", f"git+{CHECKOUT.as_uri()}"), tmp_path)


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("dist")
    run_uv("build", "--out-dir", output_directory, CHECKOUT)
    (path,) = output_directory.glob("*.whl")
    return path
