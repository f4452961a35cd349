"""The `Cage` base class, which spawns a session's commands, and its configuration types."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType

from rota.errors import UnavailableError
from rota.host.process.base import MAX_STDOUT_BYTES, CommandResult, Process
from rota.redaction import RedactingStream, Redactor

EMPTY_ENV: Mapping[str, str] = MappingProxyType({})


class NoWorkerError(UnavailableError):
    """No worker accepted the command, so it has not started and is safe to retry."""


class WorkerLostError(UnavailableError):
    """The worker disconnected while the command was running. The command's outcome is unknown."""


@dataclass(frozen=True, slots=True)
class SharedPath:
    """An additional host path that is mounted in a cage."""

    path: Path
    writable: bool = False


@dataclass(frozen=True, slots=True)
class CageSpec:
    """Cage configuration. `working_directory` and `shares` have passed `validate_mount_path`."""

    session: str
    kind: str
    working_directory: Path
    home: Path
    """The session's own home directory, for its agent's login and transcripts."""
    socket: Path
    """The session's toolgate socket, the only file in its directory."""
    private_directories: tuple[Path, ...]
    """Rota's state and socket directories, which must not be visible in any cage."""
    workers_socket: Path
    """The toolgate's service socket, through which the runner reaches workers."""
    shares: tuple[SharedPath, ...] = ()
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    programs: tuple[str, ...] = ()
    """The agent's programs, by name or path, which must be visible inside."""


@dataclass(frozen=True, slots=True)
class ExecSpec:
    """The `os.execvpe` arguments that run a command in a cage, on the caller's terminal."""

    argv: list[str]
    env: dict[str, str] = field(repr=False)
    cwd: Path


class Cage(ABC):
    """Spawns one session's commands. Reuse an instance until the session's `CageSpec` changes."""

    caged = True

    def __init__(self, spec: CageSpec) -> None:
        self.spec = spec
        self._redactor = Redactor(spec.secrets)

    async def spawn(self, argv: Sequence[str], env: Mapping[str, str] = EMPTY_ENV) -> Process:
        """Start `argv` in the working directory, with `env` added to the session's environment.

        Raises `SpawnError` or `NoWorkerError`; in both cases nothing has run. Captured output is
        redacted; a caller that parses a stream incrementally must redact its result.
        """
        process = await self._start_process(argv, env)
        for output in process.stdout, process.stderr:
            output.redaction = RedactingStream(self._redactor)
        return process

    @abstractmethod
    async def _start_process(self, argv: Sequence[str], env: Mapping[str, str]) -> Process: ...

    @abstractmethod
    def build_exec_spec(self, argv: Sequence[str]) -> ExecSpec:
        """Return the exec arguments that run `argv` in this cage on the owner's terminal."""

    async def run(
        self,
        argv: Sequence[str],
        *,
        timeout_s: float,
        stdin: bytes = b"",
        env: Mapping[str, str] = EMPTY_ENV,
        max_stdout_bytes: int = MAX_STDOUT_BYTES,
        redact_stdout: bool = True,
    ) -> CommandResult:
        """Run `argv` to completion. A timeout or cancellation kills its whole process tree.

        Set `redact_stdout` to False only for output that Rota parses, such as paths and hashes.
        """
        process = await self.spawn(argv, env)
        if not redact_stdout:
            process.stdout.redaction = None
        return await process.communicate(
            timeout_s=timeout_s, stdin=stdin, max_stdout_bytes=max_stdout_bytes
        )


def build_shell_argv(command: str) -> list[str]:
    return ["/bin/sh", "-c", command]
