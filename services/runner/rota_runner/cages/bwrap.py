"""The cage `bwrap`: runs each command in new bubblewrap namespaces, sharing only the network."""

import os
import shutil
import site
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rota.errors import BadInputError
from rota.host.installation import get_user_site
from rota.host.paths import ensure_private_directory
from rota.host.process.base import Process, SpawnError
from rota.host.process.local import LocalProcess
from rota_runner.cages import mounts
from rota_runner.cages.base import Cage, CageSpec, ExecSpec

# When started by root, bwrap keeps its capabilities unless `--cap-drop` is passed.
ISOLATION_ARGUMENTS = ("--unshare-all", "--share-net", "--cap-drop", "ALL", "--die-with-parent")
SYSTEM_PATH = (
    *("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"),
    *("/run/current-system/sw/bin", "/home/linuxbrew/.linuxbrew/bin"),
)
# The only variables inherited from the runner's environment. Others must be set as secrets.
INHERITED_VARIABLES = (
    *("LANG", "LC_ALL", "TZ", "USER", "LOGNAME", *mounts.CERTIFICATE_VARIABLES),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
)
# Agents self-update by replacing a symlink, so a cached mount plan becomes stale.
MOUNT_PLAN_TTL_S = 30.0
PROBE_TIMEOUT_S = 30.0

_ALTERNATIVE_CAGES_HINT = (
    "Or use `--cage worker` and run `rota cage` in a container or VM; "
    "or `--cage none`, which gives the agent all that your own user has."
)
_APPARMOR_REMEDIATION = """\
Ubuntu's AppArmor policy prevents bubblewrap from creating a cage. Allow it, once:
  sudo tee /etc/apparmor.d/bwrap <<'END'
abi <abi/4.0>,
profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }
END
  sudo apparmor_parser -r /etc/apparmor.d/bwrap"""


class BwrapCage(Cage):
    """Wraps each command in `bwrap`, with a mount plan cached for `MOUNT_PLAN_TTL_S`."""

    def __init__(self, spec: CageSpec) -> None:
        super().__init__(spec)
        self._argv: list[str] = []
        self._env: dict[str, str] = {}
        self._plan_expires_at_s = 0.0

    async def _start_process(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        self._refresh_mount_plan()
        # Secrets are passed in the environment, which bwrap forwards: argv is world-readable.
        return LocalProcess([*self._argv, "--", *argv], {**self._env, **env}, is_wrapper=True)

    def build_exec_spec(self, argv: Sequence[str]) -> ExecSpec:
        self._refresh_mount_plan()
        # If the kernel allows TIOCSTI input injection, detach the cage from the caller's terminal.
        session_arguments = (
            [] if _read_sysctl("dev/tty/legacy_tiocsti") == "0" else ["--new-session"]
        )
        return ExecSpec([*self._argv, *session_arguments, "--", *argv], dict(self._env), Path("/"))

    def _refresh_mount_plan(self) -> None:
        spec = self.spec
        paths = spec.working_directory, *(share.path for share in spec.shares)
        for path in paths:
            # A cage with write access to a parent directory could have created a symlink here.
            if os.path.realpath(path) != str(path):
                raise SpawnError(
                    f"{path} has become a symbolic link, so it is not mounted for {spec.session}. "
                    "Restore it, or set the new path with `rota session set`."
                )
        if time.monotonic() < self._plan_expires_at_s:
            return
        bwrap = _find_bwrap()
        try:
            for path in paths:
                mounts.validate_mount_path(path, spec.private_directories, field="dir")
            for directory in spec.home, spec.socket.parent:
                ensure_private_directory(directory)
            mount_arguments, program_path = mounts.build_mount_plan(_add_gh_program(spec))
        except (BadInputError, OSError) as error:
            raise SpawnError(f"Cannot create the cage of {spec.session}: {error}") from error
        self._argv = [
            bwrap,
            *ISOLATION_ARGUMENTS,
            *mount_arguments,
            "--chdir",
            str(spec.working_directory),
        ]
        self._env = _build_environment(spec, program_path)
        self._plan_expires_at_s = time.monotonic() + MOUNT_PLAN_TTL_S


def _add_gh_program(spec: CageSpec) -> CageSpec:
    """Add `gh` to `spec.programs` unless it is on `SYSTEM_PATH`. Check presets require it."""
    if shutil.which("gh", path=os.pathsep.join(SYSTEM_PATH)):
        return spec
    return replace(spec, programs=(*spec.programs, "gh"))


def _build_environment(spec: CageSpec, program_path: list[str]) -> dict[str, str]:
    system_path = [directory for directory in SYSTEM_PATH if Path(directory).is_dir()]
    mounted_paths = [spec.working_directory, *(share.path for share in spec.shares)]
    shared_path = [
        directory
        for directory in os.get_exec_path()
        if any(Path(directory).is_relative_to(path) for path in mounted_paths)
    ]
    path = [
        str(mounts.BIN_DIR),
        *shared_path,
        *program_path,
        *system_path,
        f"{mounts.HOME_DIR}/.local/bin",
    ]
    return {
        "LANG": "C.UTF-8",
        **{name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ},
        **({"PYTHONUSERBASE": site.getuserbase()} if get_user_site() else {}),
        "PATH": os.pathsep.join(dict.fromkeys(path)),
        **spec.secrets,
        "HOME": str(mounts.HOME_DIR),
        "ROTA_SESSION": spec.session,
        "ROTA_SOCKET": str(mounts.SOCKET_DIR / spec.socket.name),
    }


async def probe_bwrap() -> None:
    """Raise `SpawnError` with a remediation hint if bwrap cannot create a cage on this host."""
    argv = [
        _find_bwrap(),
        *ISOLATION_ARGUMENTS,
        "--ro-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
    ]
    completed = await LocalProcess([*argv, "/bin/sh", "-c", ":"], {}).communicate(
        timeout_s=PROBE_TIMEOUT_S
    )
    if completed.exit_code:
        is_restricted = _read_sysctl("kernel/apparmor_restrict_unprivileged_userns") == "1"
        raise SpawnError(
            format_probe_error(completed.stderr.decode(errors="replace"), apparmor=is_restricted)
        )


def format_missing_bwrap_error(platform: str) -> str:
    if platform != "linux":
        return (
            f"The bwrap cage requires Linux; this platform is {platform}. {_ALTERNATIVE_CAGES_HINT}"
        )
    return (
        "bubblewrap is not installed. Install it: `sudo apt install bubblewrap`, "
        f"`sudo dnf install bubblewrap` or `sudo pacman -S bubblewrap`. {_ALTERNATIVE_CAGES_HINT}"
    )


def format_probe_error(stderr: str, *, apparmor: bool) -> str:
    remediation = (
        _APPARMOR_REMEDIATION
        if apparmor
        else "bubblewrap needs user namespaces, which containers usually forbid. On a host, see "
        "`sysctl user.max_user_namespaces kernel.unprivileged_userns_clone`: neither may be 0."
    )
    return (
        f"Cannot create a bwrap cage ({stderr.strip()}).\n{remediation}\n{_ALTERNATIVE_CAGES_HINT}"
    )


def _find_bwrap() -> str:
    if bwrap := shutil.which("bwrap"):
        return bwrap
    raise SpawnError(format_missing_bwrap_error(sys.platform))


def _read_sysctl(name: str) -> str | None:
    path = Path("/proc/sys", name)
    return path.read_text().strip() if os.access(path, os.R_OK) else None
