"""Test hosts: each is a copy of the project directory, run by Docker Compose."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import contextmanager
from pathlib import Path

import platformdirs
import pytest

from tests.support.machine import build_isolated_environment
from tests.support.paths import CHECKOUT
from tests.support.ports import find_free_address
from tests.support.programs import require_program

PROJECT_FILES = (
    "compose.yaml Dockerfile .dockerignore deploy LICENSE README.md pyproject.toml src services"
)
# The wheels are built by this interpreter, so the base image needs the same Python version.
DEBIAN_SUITE_BY_PYTHON = {(3, 11): "bookworm", (3, 13): "trixie"}
# Includes the cage's packages, because the test builds have no network.
BASE_PACKAGES = "python3-venv,passwd,tzdata,ca-certificates,curl,gh,git"
# On a busy engine that lacks the kernel's overlayfs, a build takes five minutes.
COMMAND_TIMEOUT_S = 1_200


def run_command(*argv, status=0, stdin="", **options):
    result = subprocess.run(
        list(map(str, argv)),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=COMMAND_TIMEOUT_S,
        **options,
    )
    assert status in (None, result.returncode), (
        f"{argv}:\n{result.stdout[-4000:]}{result.stderr[-4000:]}"
    )
    return result


def run_docker(*arguments, **options):
    return run_command("docker", *arguments, **options).stdout.strip()


def find_compose():
    """Return the command of a current Compose, or skip."""
    for command in ["docker", "compose"], ["docker-compose"]:
        # The versions that support compose.yaml are those that have `ls`.
        if shutil.which(command[0]) and not run_command(*command, "ls", status=None).returncode:
            return command
    pytest.skip("Docker Compose 2.24 or later is not installed")


def require_engine():
    require_program("docker")
    if (result := run_command("docker", "info", status=None)).returncode:
        pytest.skip(f"no Docker engine answers: {result.stderr.strip()[:200]}")


def ensure_base_image():
    """Return the tag of a cached substitute for the Python image, built from Debian packages."""
    suite = DEBIAN_SUITE_BY_PYTHON.get(sys.version_info[:2]) or pytest.skip(
        "no Debian has this Python"
    )
    tag = f"rota-test-base:{_compute_digest(suite, BASE_PACKAGES)}"
    if run_command("docker", "image", "inspect", tag, status=None).returncode:
        with tempfile.TemporaryDirectory() as scratch_directory:
            run_command(
                require_program("mmdebstrap"),
                "--variant=apt",
                f"--include={BASE_PACKAGES}",
                *(
                    f"--dpkgopt=path-exclude=/usr/share/{name}/*"
                    for name in ("doc", "man", "locale")
                ),
                '--customize-hook=rm -f "$1"/etc/apt/sources.list "$1"/etc/apt/sources.list.d/*',
                suite,
                root := Path(scratch_directory, "root.tar"),
            )
            path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
            run_docker("import", "--change", path, root, tag)
    return tag


@contextmanager
def create_labelled_image(base, label):
    """Yield the tag of `base` with `label` added. On exit, remove all images that inherit it."""
    tag, list_arguments = f"{label}-base", ("image", "ls", "--quiet", f"--filter=label={label}")
    run_docker("build", "--tag", tag, "-", stdin=f"FROM {base}\nLABEL {label}=1\n")
    try:
        yield tag
    finally:
        # Two passes, because an image cannot be removed before its child images.
        for _ in range(2):
            if ids := run_docker(*list_arguments).split():
                run_docker("image", "rm", *ids, status=None)


def ensure_wheel_directory():
    """Return a cached directory with the wheels of all dependencies of the images."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    requirements = project["project"]["dependencies"] + project["build-system"]["requires"]
    cache = platformdirs.user_cache_path("rota-tests", ensure_exists=True)
    directory = cache / f"wheels-{_compute_digest(sys.version, *requirements)}"
    if not directory.exists():
        temporary_directory = Path(tempfile.mkdtemp(dir=cache))
        pip = sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", temporary_directory
        run_command(*pip, *requirements)
        run_command(*pip, "--no-deps", "claude-agent-sdk")
        temporary_directory.rename(directory)
    return directory


def _compute_digest(*texts):
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:12]


class ComposeHost:
    """A Compose deployment. `network` simulates the internet, where its `sync` is `NAME.test`."""

    def __init__(self, directory, name, *, prefix, network, settings):
        self.name, self.directory, self.project = name, directory / name, f"{prefix}-{name}"
        self.console_port = find_free_address().rpartition(":")[2]
        self._compose_command = find_compose()
        self._cli_container = None
        self._env = {
            key: value
            for key, value in build_isolated_environment().items()
            if not key.startswith("COMPOSE_")
        }
        self.directory.mkdir()
        for entry in PROJECT_FILES.split():
            if (CHECKOUT / entry).is_dir():
                ignore_bytecode = shutil.ignore_patterns("__pycache__")
                shutil.copytree(CHECKOUT / entry, self.directory / entry, ignore=ignore_bytecode)
            else:
                shutil.copy(CHECKOUT / entry, self.directory)
        settings = {
            "COMPOSE_PROJECT_NAME": self.project,
            "ROTA_MACHINE": name,
            "ROTA_MESH_PUBLISH": "127.0.0.1:",
            "ROTA_FEED_PUBLISH": "127.0.0.1:",
            "ROTA_CONSOLE_PORT": self.console_port,
            "ROTA_HEALTH_INTERVAL": "10s",
            **settings,
        }
        (self.directory / ".env").write_text(
            "".join(f"{key}={value}\n" for key, value in settings.items())
        )
        sync = {"networks": {"default": {}, "wan": {"aliases": [f"{name}.test"]}}}
        offline_build = {"build": {"network": "none"}}
        override = {
            "services": {
                "sync": sync | offline_build,
                "cage-main": offline_build,
                **{name: {"networks": ["default", "wan"]} for name in ("runner", "otlp")},
            },
            "networks": {"wan": {"name": network, "external": True}},
        }
        (self.directory / "compose.override.yaml").write_text(json.dumps(override))

    def run_compose(self, *arguments, **options):
        return run_command(
            *self._compose_command, *arguments, cwd=self.directory, env=self._env, **options
        )

    def run_script(self, name, *arguments, **options):
        """Run the script `name` of deploy/, from outside the project directory."""
        program = self.directory / "deploy" / name
        return run_command(program, *arguments, cwd=self.directory.parent, env=self._env, **options)

    def start(self):
        self.run_compose("up", "--detach")

    def stop(self, *options):
        self.close_cli()
        self.run_compose("down", *options)

    def run_json(self, *arguments):
        """Run `rota ARGUMENTS --json` in a reused `cli` container, and return the parsed output."""
        if not self._cli_container:
            self._cli_container = f"{self.project}-cli"
            self.run_compose(
                "run", "--detach", "--name", self._cli_container, "cli", "sleep", "infinity"
            )
        return json.loads(run_docker("exec", self._cli_container, "rota", *arguments, "--json"))

    def close_cli(self):
        if self._cli_container:
            run_docker("rm", "--force", self._cli_container, status=None)
            self._cli_container = None

    def get_container_name(self, service):
        return f"{self.project}-{service}-1"

    def run_shell(self, service, command, **options):
        return run_docker(
            "exec", "-i", self.get_container_name(service), "sh", "-c", command, **options
        )

    def inspect_containers(self):
        """Return the `docker inspect` data of each running service, keyed by service name."""
        label = "com.docker.compose"
        project_filter = f"--filter=label={label}.project={self.project}"
        ids = run_docker(
            "ps", "--quiet", project_filter, f"--filter=label={label}.oneoff=False"
        ).split()
        containers = json.loads(run_docker("inspect", *ids)) if ids else []
        return {
            container["Config"]["Labels"][f"{label}.service"]: container for container in containers
        }

    def read_logs(self):
        return self.run_compose("logs", "--no-color", status=None).stdout

    def remove(self):
        self.close_cli()
        down_arguments = "--profile", "*", "down", "--volumes", "--remove-orphans", "--timeout", "0"
        self.run_compose(*down_arguments, status=None)
