"""Cages: the environments that run a session's commands. There is no fallback between kinds."""

from rota.errors import BadInputError
from rota.host.process.base import CommandResult, Process, SpawnError
from rota_runner.cages import bwrap
from rota_runner.cages.base import (
    Cage,
    CageSpec,
    ExecSpec,
    NoWorkerError,
    SharedPath,
    WorkerLostError,
    build_shell_argv,
)
from rota_runner.cages.mounts import validate_mount_path
from rota_runner.cages.uncaged import NullCage
from rota_runner.cages.worker import WorkerCage

__all__ = [
    "CAGE_KINDS",
    "Cage",
    "CageSpec",
    "CommandResult",
    "ExecSpec",
    "NoWorkerError",
    "Process",
    "SharedPath",
    "SpawnError",
    "WorkerLostError",
    "build_shell_argv",
    "create_cage",
    "probe_cage",
    "validate_mount_path",
]

_CAGE_CLASSES: dict[str, type[Cage]] = {
    "bwrap": bwrap.BwrapCage,
    "worker": WorkerCage,
    "none": NullCage,
}
CAGE_KINDS = tuple(_CAGE_CLASSES)


def create_cage(spec: CageSpec) -> Cage:
    return _get_cage_class(spec.kind)(spec)


async def probe_cage(kind: str) -> None:
    """Raise an error with a remediation hint if this machine cannot create a cage of `kind`."""
    if _get_cage_class(kind) is bwrap.BwrapCage:
        await bwrap.probe_bwrap()


def _get_cage_class(kind: str) -> type[Cage]:
    if kind not in _CAGE_CLASSES:
        raise BadInputError(
            f"There is no cage {kind!r}. Use {', '.join(_CAGE_CLASSES)}.", field="cage"
        )
    return _CAGE_CLASSES[kind]
