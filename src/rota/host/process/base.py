"""The `Process` interface to a local or remote command: streams, exit code and termination."""

import asyncio
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

from rota.errors import RefusedError
from rota.host.process.output_buffer import OutputBuffer

# Fits a long issue list, and bounds the memory that a command's output can use.
MAX_STDOUT_BYTES = 256 * 1024
# The tail of stderr usually contains the cause of a failure. This fits a long traceback.
MAX_STDERR_BYTES = 16 * 1024
# An error summary fits in a run's reason, after the command.
MAX_ERROR_SUMMARY_CHARS = 400

_ERROR_LINE = re.compile(r"(?:fatal|error)\b", re.IGNORECASE)


class SpawnError(RefusedError):
    """The command did not start: its program, working directory or cage is missing or unsafe."""


@dataclass(frozen=True, slots=True)
class CommandResult:
    """Exit code and captured output of a completed command."""

    exit_code: int
    """As a shell reports it: 128 + N after signal N."""
    stdout: bytes
    """The start of standard output."""
    stderr: bytes
    """The end of standard error."""
    timed_out: bool = False
    dropped_bytes: int = 0
    """How much standard output followed `stdout`."""
    dropped_digest: str = ""
    """SHA-256 of the dropped output, so that a change in it can still be detected."""

    @property
    def last_stderr_line(self) -> str:
        """The last line of standard error."""
        return self.stderr.decode(errors="replace").strip().rpartition("\n")[2]

    def summarize_error(self) -> str:
        """Return the lines of standard error that most likely hold the cause, as one line.

        git and many other programs end with advice, and print the cause at or just before the
        first `fatal:` or `error:` line. Other programs print it last.
        """
        lines = self.stderr.decode(errors="replace").splitlines()
        lines = [line.strip() for line in lines if line.strip() and not line.startswith("hint:")]
        for index, line in enumerate(lines):
            if _ERROR_LINE.match(line):
                context = _join_last_lines(lines[:index], MAX_ERROR_SUMMARY_CHARS // 2)
                return " ".join([context, *lines[index:]]).strip()
        return _join_last_lines(lines, MAX_ERROR_SUMMARY_CHARS // 2)


def _join_last_lines(lines: list[str], max_chars: int) -> str:
    """Join the last line and as many lines before it as fit in `max_chars`."""
    joined = ""
    for line in reversed(lines):
        if joined and len(line) + len(joined) >= max_chars:
            break
        joined = f"{line} {joined}".strip()
    return joined


class Process(ABC):
    """A running command. Use `async with` or `communicate`; both terminate its process tree."""

    stdout: OutputBuffer
    stderr: OutputBuffer

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Write `data` to stdin. Data is discarded if the command has closed its stdin."""

    @abstractmethod
    async def close_stdin(self) -> None: ...

    @abstractmethod
    async def wait(self) -> int:
        """Return the exit code, once the command has exited and its output has been received."""

    @abstractmethod
    async def kill(self) -> None:
        """Terminate the command and its descendants. Does nothing if it has exited."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.kill()

    async def send_all(self, data: bytes) -> None:
        await self.write(data)
        await self.close_stdin()

    async def communicate(
        self, *, timeout_s: float, stdin: bytes = b"", max_stdout_bytes: int = MAX_STDOUT_BYTES
    ) -> CommandResult:
        """Write `stdin`, capture the output, and kill the command after `timeout_s` seconds."""
        self.stdout.start_capture(max_stdout_bytes)
        self.stderr.start_capture(MAX_STDERR_BYTES, keep_tail=True)
        timed_out = False
        try:
            async with asyncio.timeout(timeout_s):
                await self.send_all(stdin)
                await self.wait()
        except TimeoutError:
            timed_out = True
        finally:
            await self.kill()
        return CommandResult(
            exit_code=await self.wait(),
            stdout=self.stdout.take_collected(),
            stderr=self.stderr.captured_bytes,
            timed_out=timed_out,
            dropped_bytes=self.stdout.dropped_bytes,
            dropped_digest=self.stdout.dropped_digest,
        )
