"""Builds the mount plan of a bwrap cage. Paths that are not listed do not exist in the cage."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from rota.errors import BadInputError
from rota.host.installation import find_rota_script
from rota_runner.cages.base import CageSpec
from rota_runner.cages.program_dependencies import ProgramDependencies

HOME_DIR = Path("/run/rota/home")
SOCKET_DIR = Path("/run/rota/socket")
BIN_DIR = Path("/run/rota/bin")

SYSTEM_MOUNTS = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc"),
    # Often symlinks to paths outside /etc, as with systemd-resolved.
    *("/etc/resolv.conf", "/etc/localtime", "/etc/ssl/certs"),
    # Where these package managers keep the system's programs.
    *("/nix/store", "/run/current-system/sw", "/home/linuxbrew/.linuxbrew"),
)
# Variables that point to custom CA certificates, such as those of a TLS-inspecting proxy.
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")
# These would expose other processes' memory and files, or the block devices.
KERNEL_DIRECTORIES = (Path("/proc"), Path("/sys"), Path("/dev"))


def validate_mount_path(path: Path, private_directories: Iterable[Path], *, field: str) -> Path:
    """Return the real path of a working directory or share, or raise `BadInputError`."""
    real_path = Path(os.path.realpath(path))
    if not real_path.exists():
        raise BadInputError(f"{path} does not exist. Create it, or use another path.", field=field)
    for state_directory in (directory.resolve() for directory in private_directories):
        if state_directory.is_relative_to(real_path) or real_path.is_relative_to(state_directory):
            relation = "contains" if state_directory.is_relative_to(real_path) else "is inside"
            raise BadInputError(
                f"{path} {relation} Rota's state ({state_directory}), with its keys. "
                "Use a directory outside it, or move the state by setting ROTA_HOME.",
                field=field,
            )
    if real_path in KERNEL_DIRECTORIES or real_path.is_relative_to("/proc"):
        raise BadInputError(f"{path} would expose the whole machine to the session.", field=field)
    return real_path


def build_mount_plan(spec: CageSpec) -> tuple[list[str], list[str]]:
    """Return bwrap's mount arguments, and the PATH directories of the agent's programs."""
    private_directories = [directory.resolve() for directory in spec.private_directories]
    writable_paths = [
        spec.working_directory,
        *(share.path for share in spec.shares if share.writable),
    ]

    system_dependencies = ProgramDependencies(is_untrusted=lambda _: False)
    for name in (*SYSTEM_MOUNTS, *filter(None, map(os.environ.get, CERTIFICATE_VARIABLES))):
        system_dependencies.add_path(Path(name))
    system_dependencies.add_rota()
    agent_dependencies = ProgramDependencies(
        is_untrusted=lambda path: _is_within(path, writable_paths + private_directories)
    )
    for program in spec.programs:
        agent_dependencies.add_program(program)

    # Rota's code is read-only even in the working directory, since it also runs outside the cage.
    required_paths = system_dependencies.paths | agent_dependencies.paths
    mounts = {
        path: "--ro-bind" for path in required_paths if not _is_within(path.parent, required_paths)
    }
    mounts |= {share.path: "--ro-bind" for share in spec.shares}
    mounts |= dict.fromkeys(writable_paths, "--bind")
    links = system_dependencies.links | agent_dependencies.links
    return [
        *("--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--dir", "/tmp"),
        *_build_mount_arguments(mounts, links, private_directories),
        *("--bind", str(spec.home), str(HOME_DIR)),
        # The directory is mounted because a restarted toolgate recreates the socket.
        *("--ro-bind", str(spec.socket.parent), str(SOCKET_DIR)),
        *("--symlink", str(find_rota_script()), str(BIN_DIR / "rota")),
    ], agent_dependencies.search_path


def _build_mount_arguments(
    mounts: dict[Path, str], links: dict[Path, Path], private_directories: list[Path]
) -> list[str]:
    """Return the arguments that create `mounts` and `links`, and mask private paths in them."""
    operations = [(path, [option, str(path), str(path)]) for path, option in mounts.items()]
    operations += [
        (link, ["--symlink", str(target), str(link)])
        for link, target in links.items()
        if not _is_within(link, mounts)
    ]
    hidden_paths = {
        path
        for path in (*private_directories, *_find_private_system_files())
        if _is_within(path, mounts)
    }
    operations += [
        (path, ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)])
        for path in hidden_paths
        if path.exists() and not _is_within(path.parent, hidden_paths)
    ]
    # A directory comes before what is mounted inside it.
    operations.sort(key=lambda operation: operation[0])
    return [argument for _, arguments in operations for argument in arguments]


def _is_within(path: Path, directories: Iterable[Path]) -> bool:
    return any(path.is_relative_to(directory) for directory in directories)


def _find_private_system_files(directory: str = "/etc") -> Iterator[Path]:
    """Yield the paths in `directory` that this user can read but that are not world-readable."""
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_symlink() or not os.access(entry, os.R_OK):
                continue
            stat_result = entry.stat()
            if not stat_result.st_mode & stat.S_IROTH:
                if stat_result.st_size:
                    yield Path(entry)
            elif entry.is_dir():
                yield from _find_private_system_files(entry.path)
